"""Checks `plan` and the verdict on stability on seeded questions near a deployment's capacity.

A winner must hold in a run 20 times as long on a new seed, and nothing smaller may pass that run.
"""

from __future__ import annotations

import argparse
import itertools
import json
import math
import os
import random
import shlex
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
# Each with the least TP that leaves room for a KV cache, and whether it has experts.
SERVERS = [
    ("--model llama-3.1-8b --gpu h100", 1, False),
    ("--model qwen3-8b --gpu h200", 1, False),
    ("--model qwen3-32b-fp8 --gpu h200", 1, False),
    ("--model llama-3.1-70b-fp8 --gpu b200", 1, False),
    ("--model qwen3-32b --gpu h100", 2, False),
    ("--model qwen3-30b-a3b --gpu h200", 1, True),
    ("--model gpt-oss-120b --gpu b200", 1, True),
]
LOADS = [
    "--input-len 128 --output-len 128",
    "--input-len 200 --output-len 800",
    "--input-len 50..400 --output-len 500..1500",
    "--input-len 1000 --output-len 1000",
    "--input-len 500..3000 --output-len 100..500",
    "--input-len 4000 --output-len 200",
    "--input-len 4000..12000 --output-len 20..200",
    "--input-len 2000 --turns 2..5 --turn-input-len 100..500 --output-len 100..300 --think-time 5",
    "--input-len 8000 --turns 4..8 --turn-input-len 500 --output-len 100 --tool-time 2",
]
ENGINES = ["vllm", "sglang", "trtllm"]
MOST_GPUS = 12
# The GiB a GPU that `plan` may offload to by default.
HOST_MEMORY = 200
TIMES_AS_LONG = 20
NEW_SEED = 1000
# Waits that grow without end double when the run does.
DIVERGING = 1.5
# A short run that misses a target by this factor rules a deployment out.
HOPELESS = 3.0
LEAST_HOLDING, LEAST_LEAN = 0.97, 0.9
# Multiples of the sustainable rate, and the verdict that each must never get.
FORBIDDEN = {0.4: "overloaded", 0.8: "overloaded", 1.1: "steady", 1.5: "steady", 4.0: "steady"}

Json = dict[str, Any]


def run(program: Path, flags: str) -> Json | None:
    """What a command prints, or nothing if it refuses."""
    command = [str(program), *shlex.split(flags), "--json"]
    # The questions share the cores.
    env = os.environ | {"HF_HUB_OFFLINE": "1", "RAYON_NUM_THREADS": "1"}
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    if done.returncode not in (0, 1):
        sys.exit(f"{flags} failed:\n{done.stderr}")
    return json.loads(done.stdout) if done.returncode == 0 else None


class Question:
    """A load and targets, at about the most that one small deployment takes."""

    def __init__(self, program: Path, seed: int) -> None:
        self.program, draw = program, random.Random(seed)
        server, self.tp, self.has_experts = draw.choice(SERVERS)
        self.shared = f"{server} --engine {ENGINES[seed % len(ENGINES)]} {draw.choice(LOADS)}"
        self.has_turns = "--turns" in self.shared
        self.is_split = seed % 4 == 3
        replicas = draw.randint(1, 2 if self.is_split else 3)
        pool = "--prefill-replicas 1 --decode-replicas" if self.is_split else "--replicas"
        router = "--router session" if self.has_turns else ""
        self.reference = f"--tp {self.tp} {pool} {replicas} {router}"

        light = self.simulate(f"{self.reference} --request-rate 0.05 --num-prompts 50")
        self.targets = {"p99_ttft_ms": round(light["p99_ttft_ms"] * draw.choice([4, 10]) + 200)}
        if draw.random() < 0.5:
            self.targets["p99_tpot_ms"] = round(light["p99_tpot_ms"] * draw.uniform(2, 8))
        self.rate = float(f"{self.highest_rate() * draw.uniform(0.85, 1.15):.3g}")

    def simulate(self, flags: str) -> Json:
        return run(self.program, f"simulate {self.shared} {flags}") or sys.exit(f"refused: {flags}")

    def strain(self, result: Json) -> float:
        return max(float(result[key] / limit) for key, limit in self.targets.items())

    def highest_rate(self) -> float:
        """At which the reference deployment passes a run of default length, to 2%."""
        low, high = 0.05, 2000.0
        while high / low > 1.02:
            rate = math.sqrt(low * high)
            result = self.simulate(f"{self.reference} --request-rate {rate}")
            passes = result["stability"] == "steady" and self.strain(result) <= 1
            low, high = (rate, high) if passes else (low, rate)
        return low

    def plan_flags(self) -> str:
        space = f"--tp {self.tp},{2 * self.tp} --pp 1 --dp 1 --max-gpus {MOST_GPUS} --top 1"
        targets = " ".join(f"--slo {key}={limit}" for key, limit in self.targets.items())
        pools = f"--disaggregation {'on' if self.is_split else 'off'}"
        return f"plan {self.shared} --request-rate {self.rate} {targets} {space} {pools}"

    def layouts(self, prefix: str) -> Iterator[tuple[int, str]]:
        for tp in (self.tp, 2 * self.tp):
            for ep in sorted({1, tp if self.has_experts else 1}):
                yield tp, f"--{prefix}tp {tp} --{prefix}ep {ep} --{prefix}replicas"

    def fleets(self, gpus: int) -> Iterator[tuple[int, str]]:
        """Every way to fill so many GPUs, with the TP of the pool that computes prompts."""
        if not self.is_split:
            budgets = ["", "--max-num-batched-tokens 2048", "--max-num-batched-tokens 512"]
            limits = itertools.product(budgets, ["", "--max-num-seqs 64"])
            for (tp, flags), (budget, seqs) in itertools.product(self.layouts(""), limits):
                if tp <= gpus:
                    yield tp, f"{flags} {gpus // tp} {budget} {seqs}"
            return
        pairs = itertools.product(self.layouts("prefill-"), self.layouts("decode-"))
        for (tp, prefill), (decode_tp, decode) in pairs:
            for count in range(1, (gpus - decode_tp) // tp + 1):
                yield tp, f"{prefill} {count} {decode} {(gpus - count * tp) // decode_tp}"

    def deployments(self, gpus: int) -> Iterator[str]:
        """Those fleets behind every router that could matter, and with offload."""
        routers = ["round-robin", "least-loaded", "session", "prefix-aware"]
        for tp, fleet in self.fleets(gpus):
            flags = f"{self.shared} --request-rate {self.rate} {fleet}"
            for router in routers if self.has_turns else routers[:1]:
                yield f"{flags} --router {router}"
            if self.has_turns:
                yield f"{flags} --router prefix-aware --kv-offloading-size {HOST_MEMORY * tp}"

    def long_run(self, flags: str, prompts: int) -> Json | None:
        count = prompts * TIMES_AS_LONG
        return run(self.program, f"simulate {flags} --seed {NEW_SEED} --num-prompts {count}")

    def is_met(self, result: Json) -> bool:
        return self.strain(result) <= 1 and result["completed"] == result["num_prompts"]

    def diverges(self, flags: str, prompts: int, result: Json) -> bool:
        half = self.long_run(flags, prompts // 2) or sys.exit(f"refused: {flags}")
        grows: bool = result["mean_e2el_ms"] > DIVERGING * half["mean_e2el_ms"]
        return grows or result["stability"] == "overloaded"

    def passes(self, flags: str, prompts: int) -> bool:
        short = run(self.program, f"simulate {flags} --num-prompts {prompts}")
        if short is None or self.strain(short) > HOPELESS or (short["sustained_share"] or 1) < 0.9:
            return False
        long = self.long_run(flags, prompts)
        return long is not None and self.is_met(long) and not self.diverges(flags, prompts, long)

    def wrong_verdicts(self) -> list[str]:
        """Of runs of default length, around the rate that long overloaded runs finish at."""
        rate = 1.2 * self.simulate(f"{self.reference} --num-prompts 4000")["request_throughput"]
        short, long = (
            self.simulate(f"{self.reference} --request-rate {rate} --num-prompts {count}")
            for count in (10_000, 30_000)
        )
        sustainable = 20_000 / (long["duration"] - short["duration"])
        return [
            f"{verdict} at {times} x {sustainable:.3g}/s: {self.shared} {self.reference}"
            for times, verdict in FORBIDDEN.items()
            for flags in [f"{self.reference} --request-rate {times * sustainable}"]
            if self.simulate(flags)["stability"] == verdict
        ]


@dataclass(frozen=True)
class Outcome:
    holds: bool
    diverges: bool
    is_lean: bool
    wrong_verdicts: int


def check(program: Path, seed: int) -> Outcome:
    question = Question(program, seed)
    plan = run(program, question.plan_flags()) or sys.exit(f"refused: {question.plan_flags()}")
    winner = plan["candidates"][0]
    args = winner["simulate_args"]
    prompts = int(args[args.index("--num-prompts") + 1])
    # A plan that approves nothing misleads only if something would have passed.
    holds, diverges, most_gpus = True, False, MOST_GPUS
    if winner["meets_slo"]:
        flags = shlex.join(args)
        long = question.long_run(flags, prompts) or sys.exit(f"refused: {flags}")
        holds, diverges = question.is_met(long), question.diverges(flags, prompts, long)
        most_gpus = winner["gpus"] - 1
    smaller = question.deployments(most_gpus)
    cheaper = next((it for it in smaller if question.passes(it, prompts)), None)
    # What a cache sustains depends on what it holds, so conversations have no one such rate.
    wrong = [] if question.has_turns else question.wrong_verdicts()

    faults = ["misses"] * (not holds) + ["diverges"] * diverges + wrong
    faults += [f"this passes too: {cheaper}"] if cheaper else []
    answer = f"{winner['gpus']} GPUs" if winner["meets_slo"] else "nothing"
    print("\n    ".join([f"{seed}: {answer} for {question.plan_flags()}", *faults]), flush=True)
    return Outcome(holds, diverges, cheaper is None, len(wrong))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--questions", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0, help="that of the first question")
    parser.add_argument("--program", type=Path, help="a servesim to use, and not a release build")
    args = parser.parse_args()
    if args.program is None:
        subprocess.run(["cargo", "build", "--release", "--quiet"], cwd=ROOT, check=True)
    program = args.program or ROOT / "target/release/servesim"

    seeds = range(args.seed, args.seed + args.questions)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        outcomes = list(pool.map(partial(check, program), seeds))
    holding, lean = sum(it.holds for it in outcomes), sum(it.is_lean for it in outcomes)
    diverging = sum(it.diverges for it in outcomes)
    wrong = sum(it.wrong_verdicts for it in outcomes)
    print(
        f"Of {len(seeds)} plans, {holding} hold, {diverging} diverge and {lean} are the smallest."
    )
    print(f"Wrong verdicts on stability: {wrong}.")
    is_enough = holding >= LEAST_HOLDING * len(seeds) and lean >= LEAST_LEAN * len(seeds)
    sys.exit(0 if is_enough and not diverging and not wrong else 1)


if __name__ == "__main__":
    main()
