"""Records what a build prints and writes for a wide, seeded set of commands.

A change that should alter no result leaves `diff -r` of two records empty:

    python benches/record.py OLD_PROGRAM /tmp/old && python benches/record.py NEW_PROGRAM /tmp/new
"""

from __future__ import annotations

import argparse
import hashlib
import random
import shlex
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

DEPLOYMENTS = [
    "llama-3.1-8b --gpu h100",
    "llama-3.1-8b --gpu l40s --tp 2",
    "qwen3-8b --gpu a100 --pp 2",
    "qwen3-32b --gpu h200 --pp 4 -q fp8",
    "qwen3-30b-a3b --gpu h100 --dp 2 --enable-expert-parallel",
    "qwen3-30b-a3b --gpu b200 --tp 2 --ep 2",
    "gpt-oss-20b --gpu h100",
    "gpt-oss-120b --gpu h200 --pp 2",
    "gemma-4-26b-a4b --gpu h200",
    "llama-4-scout --gpu h200 --tp 4 --max-model-len 32768",
    "deepseek-v3.2 --gpu b200 --dp 8 --ep 8",
    "deepseek-r1 --gpu mi300x --tp 8",
    "qwen3.5-35b-a3b --gpu h200",
    "nemotron-3-nano-30b-a3b --gpu h200 --dp 2",
    "qwen3-8b --gpu h100 --sliding-window 700",
]
ENGINES = {
    "vllm": ["", "0.8.5", "0.10.1", "0.20.2", "0.35.0"],
    "sglang": ["", "0.4.6", "0.5.9", "1.0.0"],
    "trtllm": ["", "0.20.0", "1.2.0"],
}
LOADS = [
    "--input-len 100..3000 --output-len 20..400 --request-rate 6",
    "--input-len 1024 --output-len 128 --max-concurrency 24",
    "--input-len 50..400 --output-len 1..900",
    "--input-len 6000..12000 --output-len 100..300 --request-rate 1 --burstiness 0.5",
    "--prefix-len 900 --input-len 200..900 --turns 2..5 --think-time 1 --request-rate 3",
    "--input-len 600 --output-len 50..700 --samples-per-prompt 4 --request-rate 2",
]
# Each feature's chance, and its forms. Some suit one engine only: refusals are recorded too.
FEATURES = [
    (0.5, ["--replicas 2", "--replicas 5", "--prefill-replicas 1 --decode-replicas 2"]),
    (0.2, ["--router least-loaded", "--router power-of-two --router-delay 0.2"]),
    (0.3, ["--router prefix-aware", "--router session", "--router random"]),
    (0.08, ["--autoscale requests --autoscale-target 4 --startup-delay 5 --autoscale-interval 2"]),
    (0.15, ["--speculative-method ngram --num-speculative-tokens 3 --acceptance-rate 0.6"]),
    (0.15, ["--speculative-method eagle3 --num-speculative-tokens 2 --acceptance-length 2.1"]),
    (0.2, ["--kv-offloading-size 8", "--kv-offloading-size 1 --kv-disk-size 50"]),
    (0.3, [f"--max-model-len 16384 --num-gpu-blocks-override {n}" for n in (2500, 20000)]),
    (0.3, ["--no-async-scheduling", "--no-enable-prefix-caching", "--no-enable-chunked-prefill"]),
    (0.3, ["--max-num-seqs 12", "--max-num-batched-tokens 700", "--block-size 64"]),
    (0.2, ["--enforce-eager", "--kv-cache-dtype fp8", "--gpu-memory-utilization 0.8"]),
    (0.15, ["--request-timeout 4", "--max-queued-requests 3", "--stream-interval 4"]),
    (0.1, ["--scheduling-policy priority", "--scheduling-policy lpm", "--linear-cost 4000,20"]),
    (0.1, ["--long-prefill-token-threshold 300", "--no-scheduler-reserve-full-isl"]),
    (0.1, ["--enable-mixed-chunk", "--chunked-prefill-size 1024", "--max-total-tokens 30000"]),
    (0.1, [f"--enable-lora --max-loras {n} --lora-adapters 12 --lora-skew 1" for n in (1, 4)]),
    (0.05, ["--capacity-scheduler-policy max-utilization", "--no-ignore-eos"]),
]
SERVE_ARGS = [
    "vllm serve Qwen/Qwen3-8B -tp 2 --max-num-seqs 64 --no-enable-prefix-caching --port 80",
    "vllm serve Qwen/Qwen3-30B-A3B -dp 2 --enable-expert-parallel --max-model-len 8k",
    "python -m sglang.launch_server --model-path Qwen/Qwen3-30B-A3B --tp 4 --dp 2 "
    "--enable-dp-attention --mem-fraction-static 0.8 --disable-radix-cache",
    "trtllm-serve Qwen/Qwen3-8B --tp_size 2 --max_batch_size 32 --max_num_tokens 4096",
]


def commands(count: int) -> Iterator[str]:
    for seed in range(count):
        draw = random.Random(seed)
        engine = draw.choice(["vllm", *ENGINES])
        version = draw.choice(ENGINES[engine])
        flags = f"--engine {engine}" + (version and f" --engine-version {version}")
        model = f"--model {draw.choice(DEPLOYMENTS)}"
        features = " ".join(draw.choice(it) for chance, it in FEATURES if draw.random() < chance)
        load = f"{draw.choice(LOADS)} --num-prompts 150 --seed {seed}"
        files = draw.choice(["", "", "--out out", "--timeline timeline.json"])
        yield f"simulate {model} {flags} {features} {load} {files} --json"
        if seed % 10 == 0:
            yield f"simulate {model} {flags} {features} {load}"
            yield f"step {model} {flags} --decode 32 --context 900 --prefill 500 --json"
        if seed % 25 == 0:
            model = draw.choice(["qwen3-8b", "qwen3-30b-a3b"])
            goal = f"--max-gpus 4 --slo p99_ttft_ms=900 {LOADS[0]}"
            yield f"plan --model {model} --gpu h100 {flags} {goal} --out out --json"
            yield f"fits --model {model} --gpu l40s,h100 {flags} --json"
    for line in SERVE_ARGS:
        yield f"simulate --gpu h100 --serve-args {shlex.quote(line)} {LOADS[1]} --out out --json"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--scenarios", type=int, default=600)
    args = parser.parse_args()
    scratch = args.folder / "scratch"
    for index, command in enumerate(commands(args.scenarios)):
        scratch.mkdir(parents=True)
        words = [args.program.resolve(), *shlex.split(command)]
        done = subprocess.run(words, cwd=scratch, capture_output=True, text=True, check=False)
        lines = [command, f"status {done.returncode}", done.stdout, done.stderr]
        for file in sorted(it for it in scratch.rglob("*") if it.is_file()):
            lines.append(f"{file.name} {hashlib.sha256(file.read_bytes()).hexdigest()}")
        (args.folder / f"{index:04}.txt").write_text("\n".join(lines))
        shutil.rmtree(scratch)


if __name__ == "__main__":
    main()
