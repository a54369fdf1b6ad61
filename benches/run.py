"""Runs servesim beside its peers in one sitting, and prints the ratios and peak memory."""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import aisimulate
import nccl_log
import traces
from measure import Command, side_by_side

ROOT = Path(__file__).resolve().parent.parent
SERVESIM = ROOT / "target/release/servesim"
AICONFIGURATOR = ("aiconfigurator", "aiconfigurator==0.12.0")
LLAMA = "--model llama-3.1-8b --gpu h100"


@dataclass(frozen=True)
class Places:
    data: Path
    peers: Path
    scratch: Path

    def peer(self, name: str, requirement: str) -> Path:
        """A peer's program, installed in an environment of its own on first use."""
        programs = self.peers / name / "bin"
        if not (programs / name).exists():
            subprocess.run([sys.executable, "-m", "venv", programs.parent], check=True)
            pip: Command = [programs / "pip", "install", "-q", "--only-binary", name, requirement]
            subprocess.run(pip, check=True)
        return programs / name


def replay(places: Places, replicas: int) -> tuple[Command, Command]:
    """Each replica gets the load of the original trace."""
    trace = places.data / "workloads/splitwise_conv.csv"
    converted = aisimulate.to_mooncake(trace, places.scratch / "trace.jsonl")
    return both_replay(places, (trace, converted), replicas, speedup=replicas, context=16384)


def mooncake(places: Places) -> tuple[Command, Command]:
    trace = places.data / "workloads/mooncake_conversation.jsonl"
    return both_replay(places, (trace, trace), 8, speedup=1, context=131072)


def both_replay(
    places: Places, files: tuple[Path, Path], replicas: int, *, speedup: int, context: int
) -> tuple[Command, Command]:
    flags = f"{LLAMA} --max-num-seqs 256 --max-model-len {context}"
    flags += f" --replicas {replicas} --speedup {speedup}"
    program = places.peer("aisimulate", aisimulate.REQUIREMENT)
    theirs = aisimulate.replay(
        program, files[1], places.scratch, replicas=replicas, speedup=speedup, context=context
    )
    return [SERVESIM, "simulate", *flags.split(), "--workload", files[0]], theirs


def step(places: Places) -> tuple[Command, Command]:
    theirs = "cli estimate --model-path meta-llama/Meta-Llama-3.1-8B --system h100_sxm"
    theirs += " --backend vllm --tp-size 1 --isl 1024 --osl 128 --batch-size 32"
    ours = f"step {LLAMA} --decode 32 --context 1024"
    return [SERVESIM, *ours.split()], [places.peer(*AICONFIGURATOR), *theirs.split()]


def generated(requests: int, replicas: int) -> Command:
    """Five requests a second for each replica."""
    flags = f"{LLAMA} --input-len 500..1500 --output-len 64..192 --num-prompts {requests}"
    flags += f" --replicas {replicas} --request-rate {5 * replicas}"
    return [SERVESIM, "simulate", *flags.split()]


def engine(places: Places, name: str, speedup: int) -> tuple[Command, Command]:
    """Another engine's rules beside vLLM's. A high speedup builds a long queue."""
    trace = places.data / "workloads/splitwise_conv.csv"
    flags = f"{LLAMA} --max-model-len 16384 --speedup {speedup}"
    vllm: Command = [SERVESIM, "simulate", *flags.split(), "--workload", trace]
    return [*vllm, "--engine", name], vllm


def feature(flags: str) -> tuple[Command, Command]:
    """One replica with a feature, beside the same without it."""
    load = "--input-len 512..1536 --output-len 128..384 --request-rate 8 --num-prompts 100000"
    plain: Command = [SERVESIM, "simulate", *LLAMA.split(), *load.split()]
    return [*plain, *flags.split()], plain


def fleet(router: str) -> tuple[Command, Command]:
    """A million turns of conversations on 1,000 replicas, beside a million single requests."""
    flags = (
        "--model llama-3.1-8b --gpu h100 --replicas 1000 --num-prompts 250000 --turns 4"
        " --request-rate 2500 --input-len 500..1500 --output-len 64..192 --think-time 5"
    )
    return [SERVESIM, "simulate", *flags.split(), "--router", router], generated(1_000_000, 1000)


def written(places: Places, flag: str, name: str) -> tuple[Command, Command]:
    """A run that writes files, beside the same without."""
    plain = generated(200_000, 64)
    return [*plain, flag, places.scratch / name], plain


def offload(places: Places) -> tuple[Command, Command]:
    """Two tiers of offload, beside none."""
    trace = places.data / "workloads/mooncake_conversation.jsonl"
    flags = "--model llama-3.1-8b --gpu h200 --replicas 8"
    plain: Command = [SERVESIM, "simulate", *flags.split(), "--workload", trace]
    return [*plain, "--kv-offloading-size", "256", "--kv-disk-size", "2000"], plain


def plan(places: Places, model: str, checkpoint: str, gpus: str) -> tuple[Command, Command]:
    """The peer plans for one type of GPU at a time, and gets only the H200."""
    ours = f"plan --model {model} --gpu {gpus} --max-gpus 32 --input-len 4000 --output-len 500"
    ours += " --request-rate 12 --slo p99_ttft_ms=1000 --slo p99_tpot_ms=25"
    theirs = f"cli default --model-path {checkpoint} --total-gpus 32 --system h200_sxm"
    theirs += " --backend vllm --isl 4000 --osl 500 --ttft 1000 --tpot 25"
    program = places.peer(*AICONFIGURATOR)
    return [SERVESIM, *ours.split()], [program, *theirs.split()]


def plan_chat(places: Places) -> tuple[Command, Command]:
    """A whole plan, beside one of the peer's replays."""
    flags = "--model llama-3.3-70b --gpu h100,h200,b200,a100,l40s --speedup 10"
    flags += " --slo p99_ttft_ms=2000 --slo p99_tpot_ms=50"
    trace = places.data / "workloads/azure_2023_conv.csv"
    return [SERVESIM, "plan", *flags.split(), "--workload", trace], replay(places, 1)[1]


def plan_agents(places: Places) -> tuple[Command, Command]:
    flags = (
        "--model minimax-m2.5 --gpu h200 --turns 10..30 --input-len 30000"
        " --turn-input-len 2000..4000 --output-len 200..600 --tool-time lognormal:5:1"
        " --request-rate 0.1 --slo p99_ttft_ms=5000 --slo p99_tpot_ms=50"
    )
    return [SERVESIM, "plan", *flags.split()], replay(places, 1)[1]


def validate(places: Places) -> tuple[Command, Command]:
    return [SERVESIM, "validate", places.data / "field/runs.csv"], replay(places, 1)[1]


def big_log(places: Places) -> tuple[Command, Command]:
    log = nccl_log.write(places.scratch / "nccl.log", megabytes=100)
    return [SERVESIM, "comm", "fit", log], ["grep", "-c", "Bytes ->", log]


def trace(places: Places, name: str) -> tuple[Command, Command]:
    big = traces.grow(places.data, places.scratch / "traces" / name)
    script = places.data / "reference/trace_summary.py"
    flags: Command = ["--trace-root", big.parent, "--output", places.scratch / "summary.json"]
    return [SERVESIM, "trace", "steps", big], [sys.executable, script, *flags]


def trace_unpack(places: Places) -> tuple[Command, Command]:
    big = traces.grow(places.data, places.scratch / "rank0.pt.trace.json.gz")
    return [SERVESIM, "trace", "steps", big], ["sh", "-c", 'gzip -dc "$0" > /dev/null', big]


def trace_ranks(places: Places) -> tuple[Command, Command]:
    ranks = traces.grow_ranks(places.data, places.scratch)
    return [SERVESIM, "trace", "steps", *ranks], [SERVESIM, "trace", "steps", ranks[0]]


CASES: dict[str, Callable[[Places], tuple[Command, Command]]] = {
    "replay": lambda places: replay(places, 1),
    "replay-64": lambda places: replay(places, 64),
    "mooncake": mooncake,
    "step": step,
    "ten-million": lambda _: (generated(10_000_000, 10), generated(1_000_000, 10)),
    "thousand": lambda _: (generated(1_000_000, 1000), generated(1_000_000, 10)),
    "window": lambda _: feature("--sliding-window 512"),
    "pipeline": lambda _: feature("--pp 2"),
    "speculation": lambda _: feature(
        "--speculative-method eagle --num-speculative-tokens 3 --acceptance-rate 0.7"
    ),
    "sglang": lambda places: engine(places, "sglang", 1),
    "sglang-queue": lambda places: engine(places, "sglang", 100),
    "trtllm": lambda places: engine(places, "trtllm", 1),
    "trtllm-queue": lambda places: engine(places, "trtllm", 100),
    "least-loaded": lambda _: fleet("least-loaded"),
    "prefix-aware": lambda _: fleet("prefix-aware"),
    "offload": offload,
    "out": lambda places: written(places, "--out", "run"),
    "report": lambda places: written(places, "--report", "run.html"),
    "plan": lambda places: plan(places, "qwen3-32b-fp8", "Qwen/Qwen3-32B-FP8", "h200"),
    "plan-moe": lambda places: plan(places, "gpt-oss-120b", "openai/gpt-oss-120b", "h100,h200"),
    "plan-chat": plan_chat,
    "plan-agents": plan_agents,
    "validate": validate,
    "nccl-log": big_log,
    "trace": lambda places: trace(places, "rank0.pt.trace.json"),
    "trace-gzip": lambda places: trace(places, "rank0.pt.trace.json.gz"),
    "trace-unpack": trace_unpack,
    "trace-ranks": trace_ranks,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of real data")
    parser.add_argument("--case", action="append", choices=CASES, help="default: all")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peers", type=Path, default=Path.home() / ".cache/servesim-peers")
    args = parser.parse_args()
    subprocess.run(["cargo", "build", "--quiet", "--release", "--locked"], cwd=ROOT, check=True)
    print(f"{'case':16}{'servesim':>22}{'beside':>22}{'ratio':>10}")
    for name in args.case or CASES:
        with tempfile.TemporaryDirectory() as scratch:
            places = Places(args.data.resolve(), args.peers.resolve(), Path(scratch))
            ours, theirs = side_by_side(*CASES[name](places), args.rounds)
        cells = "".join(f"{it.seconds:10.3f} s{it.peak_mb:7.0f} MB" for it in (ours, theirs))
        ratios = f"{theirs.seconds / ours.seconds:9.2f}x"
        if alone := aisimulate.simulation_seconds(theirs.output):
            ratios += f"  ({alone / ours.seconds:.0f}x its {alone:.1f} s of simulating)"
        print(f"{name:16}{cells}{ratios}", flush=True)


if __name__ == "__main__":
    main()
