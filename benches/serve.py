"""Streams from `servesim serve` and from Dynamo's mocker, or soaks `serve` with hang-ups. Linux."""

from __future__ import annotations

import argparse
import os
import resource
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from measure import Command
from streams import Load, Streams

SERVESIM = Path(__file__).resolve().parent.parent / "target/release/servesim"
MODEL = "mock"
STREAMS = 1000
WARM_UP_SECONDS = 8


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


@contextmanager
def serving(commands: list[Command], port: int) -> Iterator[list[int]]:
    """Their process ids, once `port` lists the model."""
    with ExitStack() as stack:
        scratch = stack.enter_context(tempfile.TemporaryDirectory())
        env = os.environ | {"DYN_FILE_KV": scratch, "DYN_TCP_RPC_HOST": "127.0.0.1"}
        env |= {"DYN_TCP_RESPONSE_STREAM_HOST": "127.0.0.1", "DYN_EVENT_PLANE_HOST": "127.0.0.1"}
        env |= {"DYN_LOG": "error"}
        log = stack.enter_context(open(Path(scratch) / "log", "w"))
        processes = [subprocess.Popen(it, env=env, stdout=log, stderr=log) for it in commands]
        for process in processes:
            stack.callback(process.wait)
            stack.callback(process.kill)
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        while all(process.poll() is None for process in processes):
            with suppress(OSError):
                if MODEL in direct.open(f"http://127.0.0.1:{port}/v1/models").read().decode():
                    yield [process.pid for process in processes]
                    return
            time.sleep(0.2)
        sys.exit(f"a server did not start:\n{Path(log.name).read_text()[-2000:]}")


def cpu_seconds(pids: list[int]) -> float:
    stats = [Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split() for pid in pids]
    return sum(int(it[11]) + int(it[12]) for it in stats) / os.sysconf("SC_CLK_TCK")


def megabytes(pids: list[int], key: str) -> float:
    lines = [line for pid in pids for line in Path(f"/proc/{pid}/status").read_text().split("\n")]
    return sum(int(line.split()[1]) for line in lines if line.startswith(key)) * 1024 / 1e6


def ours(port: int, flags: str) -> list[Command]:
    flags += f" --model llama-3.1-8b --served-model-name {MODEL} --port {port}"
    return [[SERVESIM, "serve", *flags.split()]]


def dynamo(port: int, python: Path, tokenizer: Path) -> list[Command]:
    """It takes its step times from a polynomial, and is sped up so that the host is its limit."""
    front = f"-m dynamo.frontend --http-host 127.0.0.1 --http-port {port} --discovery-backend file"
    mocker = f"-m dynamo.mocker --model-name {MODEL} --num-workers 4 --discovery-backend file"
    mocker += " --speedup-ratio 2 --model-path"
    return [[python, *front.split()], [python, *mocker.split(), tokenizer]]


def stream(name: str, commands: list[Command], load: Load, seconds: float) -> None:
    with serving(commands, load.ports[0]) as pids:
        streams = Streams(load)
        streams.run(WARM_UP_SECONDS)
        before = cpu_seconds(pids)
        tally = streams.run(seconds)
        cpu = (cpu_seconds(pids) - before) / max(tally.tokens, 1) * 1e6
        line = f"{name:20}{tally.tokens / seconds:8.0f} tokens/s{cpu:7.1f} CPU us a token"
        line += f"{megabytes(pids, 'VmHWM'):7.0f} MB"
        streams.close()
    if tally.lags:
        lags = statistics.quantiles(tally.lags, n=100)
        punctual = sum(lag <= 0.005 for lag in tally.lags) / len(tally.lags)
        line += f"  lag: median {lags[49] * 1e3:.1f} ms, p99 {lags[98] * 1e3:.1f} ms,"
        line += f" {punctual:.2%} within 5 ms"
    print(line, flush=True)


def soak(minutes: int) -> None:
    """Long prompts turn the KV cache over every few seconds."""
    load = Load([port := free_port()], MODEL, 100, hang_ups=0.3, prompt_words=2000)
    load.output_tokens = (10, 100)
    with serving(ours(port, "--gpu h100 --replicas 2"), port) as pids:
        streams = Streams(load)
        for minute in range(1, minutes + 1):
            requests = streams.run(60).requests
            print(f"minute {minute}: {requests} requests, {megabytes(pids, 'VmRSS'):.1f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--dynamo", type=Path, help="a Python that has ai-dynamo")
    parser.add_argument("--tokenizer", type=Path, help="a small model's folder, for both servers")
    parser.add_argument("--soak", type=int, metavar="MINUTES", help="watch memory instead")
    args = parser.parse_args()
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    if args.soak:
        return soak(args.soak)
    tokenizer = f"--tokenizer {args.tokenizer}" if args.tokenizer else ""
    # The first two come to about 50,000 tokens a second. A replica's tokens are due all at once.
    for replicas, gpu, scale in [(8, "a100", 1.12), (4, "h100", 0.75), (1, "h100", 1)]:
        load = Load([port := free_port()], MODEL, STREAMS, timed=0.1)
        commands = ours(port, f"--gpu {gpu} --replicas {replicas} --time-scale {scale} {tokenizer}")
        stream(f"servesim, {replicas} x {gpu}", commands, load, args.seconds)
    if args.dynamo:
        load = Load([port := free_port()], MODEL, STREAMS)
        stream("Dynamo's mocker", dynamo(port, args.dynamo, args.tokenizer), load, args.seconds)


if __name__ == "__main__":
    main()
