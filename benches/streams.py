"""Keeps many completions streaming from one thread, and times their tokens."""

from __future__ import annotations

import json
import os
import random
import re
import select
import socket
import struct
import time
from dataclasses import dataclass, field

DUE = re.compile(rb'"due_us":([0-9]+)')
END = b"data: [DONE]"
# Linux's option for the time at which a socket got its data.
SO_TIMESTAMPNS = 35
TIMESPEC = struct.Struct("qq")


@dataclass
class Load:
    ports: list[int]
    model: str
    streams: int
    # The share of requests whose client hangs up part of the way through.
    hang_ups: float = 0
    prompt_words: int = 100
    output_tokens: tuple[int, int] = (200, 600)
    # The share of requests whose tokens are timed. Timing all would take the server's CPU.
    timed: float = 0


@dataclass
class Tally:
    tokens: int = 0
    requests: int = 0
    # Seconds from each token's simulated time to its arrival at our socket.
    lags: list[float] = field(default_factory=list)


@dataclass
class Stream:
    connection: socket.socket
    port: int
    tokens_wanted: int
    is_timed: bool


class Streams:
    def __init__(self, load: Load) -> None:
        self.load = load
        self.draws = random.Random(0)
        self.poller = select.epoll()
        self.open: dict[int, Stream] = {}
        self.words = [f"{self.draws.choice('abcdefgh')}{'etaoin'[n % 6]}" for n in range(1000)]

    def run(self, seconds: float) -> Tally:
        tally, end = Tally(), time.time() + seconds
        while time.time() < end:
            # A few at a time, so that they start out of step.
            for _ in range(min(2, self.load.streams - len(self.open))):
                self.start(self.load.ports[len(self.open) % len(self.load.ports)])
            for number, _ in self.poller.poll(0.002):
                self.read(number, tally)
        return tally

    def close(self) -> None:
        for stream in self.open.values():
            stream.connection.close()

    def read(self, number: int, tally: Tally) -> None:
        stream = self.open[number]
        if stream.is_timed:
            data, stamps, _, _ = stream.connection.recvmsg(1 << 14, 64)
            for _, _, stamp in stamps:
                seconds, nanos = TIMESPEC.unpack(stamp)
                tally.lags += [seconds + nanos / 1e9 - int(due) / 1e6 for due in DUE.findall(data)]
        else:
            data = os.read(number, 1 << 14)
        tokens = data.count(b'"text"')
        tally.tokens += tokens
        stream.tokens_wanted -= tokens
        if not data or END in data or stream.tokens_wanted < 0:
            tally.requests += 1
            self.open.pop(number).connection.close()
            self.start(stream.port)

    def start(self, port: int) -> None:
        load, draws = self.load, self.draws
        tokens, is_timed = draws.randint(*load.output_tokens), draws.random() < load.timed
        body = {
            "model": load.model,
            "prompt": " ".join(draws.choices(self.words, k=load.prompt_words)),
            "max_tokens": tokens,
            "ignore_eos": True,
            "stream": True,
        } | ({"stream_options": {"include_due_time": True}} if is_timed else {})
        text = json.dumps(body)
        head = "POST /v1/completions HTTP/1.1\r\nHost: x\r\nContent-Type: application/json"
        connection = socket.create_connection(("127.0.0.1", port))
        connection.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, is_timed)
        connection.sendall(f"{head}\r\nContent-Length: {len(text)}\r\n\r\n{text}".encode())
        wanted = draws.randrange(tokens) if draws.random() < load.hang_ups else 2 * tokens
        self.open[connection.fileno()] = Stream(connection, port, wanted, is_timed)
        self.poller.register(connection, select.EPOLLIN)
