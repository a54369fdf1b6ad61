"""Probes a `serve` whose constants it is not told, and scores the profile on other loads."""

from __future__ import annotations

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

from serve import MODEL, SERVESIM, free_port, serving

# That of the newest vLLM, which is the default engine.
GENERATION = "vllm"
KERNELS = ("linear_", "moe_", "attention_", "collective_", "elementwise_")
OTHER_LOADS = [
    "--input-len 1024 --output-len 256 --max-concurrency 4 --num-prompts 40",
    "--input-len 800..1200 --output-len 200..400 --max-concurrency 32 --num-prompts 320",
    "--input-len 100..300 --output-len 300..900 --max-concurrency 200 --num-prompts 2000",
    "--input-len 12000..20000 --output-len 50..150 --max-concurrency 2 --num-prompts 40",
    "--input-len 3000..5000 --output-len 400..600 --request-rate 1 --num-prompts 500",
    "--input-len 500..1500 --output-len 100..300 --request-rate 5 --num-prompts 1000",
    "--input-len 50..150 --output-len 50..150 --request-rate 20 --num-prompts 2000",
]


def servesim(line: str) -> Any:
    return json.loads(subprocess.check_output([SERVESIM, *line.split(), "--json"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--deployment", default="--model llama-3.1-8b --gpu h100")
    deployment = parser.parse_args().deployment
    constants = json.loads((SERVESIM.parents[2] / "crates/cost/data/constants.json").read_text())
    # Kernels take a fifth longer, and the host twice as long.
    truth = ",".join(
        f"{name}={value * (2 if name.endswith('_us') else 1.2 if name.startswith(KERNELS) else 1)}"
        for name, value in constants[GENERATION].items()
    )
    port = free_port()
    server = f"serve {deployment} --constants {truth} --served-model-name {MODEL} --port {port}"
    with tempfile.TemporaryDirectory() as scratch:
        profile = Path(scratch) / "profile.json"
        with serving([[SERVESIM, *server.split()]], port):
            started = time.perf_counter()
            files = f"--out {scratch}/runs.csv --profile-out {profile}"
            servesim(f"probe 127.0.0.1:{port} {deployment} {files}")
            print(f"The probe and its fit took {time.perf_counter() - started:.0f} s.")
        print("TPOT before, after; TTFT before, after")
        for load in OTHER_LOADS:
            real, before, after = (
                servesim(f"simulate {deployment} {load} {cost}")
                for cost in [f"--constants {truth}", "", f"--profile {profile}"]
            )
            keys = ["mean_tpot_ms", "mean_ttft_ms"]
            errors = [run[key] / real[key] - 1 for key in keys for run in [before, after]]
            print("".join(f"{error:+8.1%}" for error in errors), "", load)


if __name__ == "__main__":
    main()
