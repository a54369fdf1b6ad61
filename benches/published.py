"""Prints what others published about optional features, with servesim's figures beside it.

Usage: python published.py SERVESIM

The table is that of docs/accuracy.md, which lists the settings that had to be assumed.
"""

from __future__ import annotations

import argparse
import json
import subprocess
from collections.abc import Iterator
from typing import Any

Json = dict[str, Any]
Row = tuple[str, str, str]
GIB = 2**30
DEEPSEEK = "--model deepseek-r1 --gpu h100 --engine sglang --gpu-memory-utilization 0.85"
PREFILL = f"{DEEPSEEK} --dp 32 --ep 32 --max-num-batched-tokens 16384"
DECODE = f"{DEEPSEEK} --dp 72 --ep 72 --context 2000"
EPLB = "--num-redundant-experts 32"


class Servesim:
    def __init__(self, program: str) -> None:
        self.program = program

    def run(self, words: str) -> Json:
        done = subprocess.run([self.program, *words.split(), "--json"], capture_output=True)
        if done.returncode:
            raise SystemExit(f"{words}\n{done.stderr.decode()}")
        result: Json = json.loads(done.stdout)
        return result

    def step_ms(self, flags: str) -> float:
        return float(self.run(f"step {flags}")["total_ms"])

    def kv_tokens(self, flags: str) -> int:
        run = self.run(f"simulate {flags} --num-prompts 1 --input-len 1 --output-len 1")
        return int(run["kv_cache_tokens"])

    def memory(self, flags: str) -> Json:
        sizes: Json = self.run(f"step {flags} --decode 1")["deployment"]["memory_bytes"]
        return sizes

    def prompts_per_s(self, flags: str) -> float:
        load = "--input-len 4096 --output-len 1 --num-prompts 2560"
        return float(self.run(f"simulate {flags} {load}")["request_throughput"])


def change(ratio: float) -> str:
    return f"{ratio - 1:+.0%}"


def context_parallelism(it: Servesim) -> Iterator[Row]:
    plain = "--model kimi-k2.5 --quantization nvfp4 --kv-cache-dtype fp8 --gpu b200 --tp 8"
    shared = f"{plain} --decode-context-parallel-size 8"
    context = it.kv_tokens(plain) // 64
    before, after = (
        1000 * batch / it.step_ms(f"{flags} --decode {batch} --context {context}") / 8
        for flags, batch in [(plain, 64), (shared, 512)]
    )
    yield "DCP: KV in use at 512 requests", "82%", f"{512 * context / it.kv_tokens(shared):.0%}"
    yield "DCP: tokens/s per GPU without, at 64 requests", "1,863", f"{before:,.0f}"
    yield "DCP: tokens/s per GPU with, at 512", "6,091", f"{after:,.0f}"
    yield "DCP: the gain", "3.3 times", f"{after / before:.1f} times"


def overlap(it: Servesim) -> Iterator[Row]:
    prefill = f"{PREFILL} {EPLB}"
    gain = it.prompts_per_s(f"{prefill} --enable-dbo") / it.prompts_per_s(prefill)
    yield "DBO: prefill throughput", "+27% to +35%", change(gain)
    for tokens, theirs in [(256, "+25.5%"), (128, "a gain"), (64, "a loss"), (32, "-27%")]:
        flags = f"{DECODE} {EPLB} --decode {tokens}"
        gain = it.step_ms(flags) / it.step_ms(f"{flags} --enable-dbo")
        yield f"DBO: decode throughput at {tokens} tokens a GPU", theirs, change(gain)


def balancing(it: Servesim) -> Iterator[Row]:
    copy = it.memory(f"{PREFILL} {EPLB}")["weights"] - it.memory(PREFILL)["weights"]
    yield "EPLB: one more expert on a rank", "2.38 GiB", f"{copy / GIB:.2f} GiB"
    prefill, decode = f"{PREFILL} --enable-dbo", f"{DECODE} --enable-dbo --decode 256"
    gain = it.prompts_per_s(f"{prefill} {EPLB}") / it.prompts_per_s(prefill)
    yield "EPLB: prefill throughput", "1.49 times", f"{gain:.2f} times"
    gain = it.step_ms(decode) / it.step_ms(f"{decode} {EPLB}")
    yield "EPLB: decode throughput", "2.54 times", f"{gain:.2f} times"


def images(it: Servesim) -> Iterator[Row]:
    load = "--num-prompts 1 --input-len 1 --output-len 1 --images 1 --image-size 640x640"
    tokens = it.run(f"simulate --model qwen3-vl-32b --gpu h200 {load}")["total_input_tokens"] - 1
    yield "Images: tokens of 640 x 640 in Qwen3-VL", "400", str(tokens)
    yield "Images: goodput with the encoder on its own GPUs", "2 to 2.5 times", "not simulated"


def lora(it: Servesim) -> Iterator[Row]:
    run = it.run(
        "simulate --model gpt-oss-20b --gpu h200 --enable-lora --max-loras 8 --max-lora-rank 32 "
        "--lora-adapters 8 --input-len 1600 --output-len 600 --max-concurrency 1 --num-prompts 16"
    )
    yield "LoRA: output tokens/s", "144", f"{run['output_throughput']:.0f}"
    yield "LoRA: TTFT", "135 ms", f"{run['mean_ttft_ms']:.0f} ms"


def attention_and_ffn(it: Servesim) -> Iterator[Row]:
    def per_gpu(layout: str, ranks: int, gpus: int) -> float:
        flags = f"--model deepseek-v3.2 --gpu h100 --expert-load uniform {layout}"
        batch = it.kv_tokens(flags) // 16384
        return batch * ranks / gpus / it.step_ms(f"{flags} --decode {batch} --context 16384")

    together = per_gpu("--dp 64 --ep 64", 64, 64)
    for ranks, theirs in [(48, "-5.3%"), (64, "+11.3%")]:
        apart = per_gpu(f"--attention-gpus {ranks} --ffn-gpus 16", ranks, ranks + 16)
        yield (
            f"Attention-FFN: {ranks} + 16 against EP 64, per GPU",
            theirs,
            change(apart / together),
        )


def energy(it: Servesim) -> Iterator[Row]:
    for batch, theirs in [(128, "0.209 J"), (512, "0.151 J")]:
        load = f"--length-shape sharegpt --max-concurrency {batch} --num-prompts {10 * batch}"
        joules = it.run(f"simulate --model qwen3-32b --gpu b200 {load}")["joules_per_output_token"]
        yield f"Energy: an output token at a batch of {batch}", theirs, f"{joules:.3f} J"


def compressed_kv(it: Servesim) -> Iterator[Row]:
    for model, theirs in [("deepseek-v4-pro", "9.62 GiB"), ("deepseek-v3.2", "83.9 GiB")]:
        flags = f"--model {model} --gpu b300 --tp 8 --kv-cache-dtype bf16"
        size = 2**20 * it.memory(flags)["kv"] / it.kv_tokens(flags)
        yield f"KV of 1,048,576 tokens of {model}", theirs, f"{size / GIB:.3g} GiB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("servesim")
    it = Servesim(parser.parse_args().servesim)
    print("| Figure | Published | servesim |\n|---|--:|--:|")
    of_layouts = [context_parallelism, overlap, balancing, attention_and_ffn]
    for rows in [*of_layouts, images, lora, energy, compressed_kv]:
        for row in rows(it):
            print(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    main()
