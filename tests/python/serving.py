"""Starts servers on loopback for the tests that use other projects' clients, and reads them."""

import json
import os
import shutil
import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager

import pytest

PROGRAM = os.environ.get("SERVESIM", "servesim")
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not on the path")


def servesim(line):
    done = subprocess.run([PROGRAM, *line.split(), "--json"], stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout)


def run(line):
    subprocess.run(line.split(), check=True, timeout=300)


@contextmanager
def running(words, **streams):
    with subprocess.Popen(words, text=True, **streams) as process:
        try:
            yield process
        finally:
            process.terminate()
            try:
                process.wait(10)
            except subprocess.TimeoutExpired:
                process.kill()


@contextmanager
def serve(flags, *more, ports=1):
    """The URLs of `servesim serve`."""
    words = [PROGRAM, "serve", "--port", "0", *flags.split(), *more]
    with running(words, stderr=subprocess.PIPE) as process:
        urls = (line.split()[1] for line in process.stderr if line.startswith("listening:"))
        yield [next(urls) for _ in range(ports)]


def free_port(count=1):
    """The first of `count` free ports in a row."""
    while True:
        with socket.create_server(("127.0.0.1", 0)) as first:
            port = first.getsockname()[1]
        try:
            for other in range(port + 1, port + count):
                socket.create_server(("127.0.0.1", other)).close()
            return port
        except OSError:
            continue


def fetch(url, body=None):
    data = body and json.dumps(body).encode()
    request = urllib.request.Request(url, data, {"Content-Type": "application/json"})
    with DIRECT.open(request, timeout=30) as answer:
        return answer.read().decode()


def eventually(attempt, seconds=60):
    """The first true result of `attempt`, while a server comes up."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        try:
            if result := attempt():
                return result
        except OSError:
            pass
        time.sleep(0.1)
    raise TimeoutError(attempt)


def metric(url, name):
    """The sum of a metric's samples."""
    lines = fetch(f"{url}/metrics").splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith(name + "{"))
