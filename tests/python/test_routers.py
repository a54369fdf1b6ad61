"""Real routers in front of `serve`, and the KV-cache events that they can follow."""

import json
import random
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest
from serving import eventually, fetch, free_port, metric, needs, running, serve

LLAMA = "--model llama-3.1-8b --gpu h100 --time-scale 10"
COUNTERS = {
    "vllm": ["vllm:request_success_total", "vllm:prefix_cache_hits_total"],
    "sglang": ["sglang:num_requests_total", "sglang:cached_tokens_total"],
}


def through(router, engine, policy):
    """Each replica's requests and cached tokens, after 21 documents are asked about five times."""
    flags = f"{LLAMA} --engine {engine} --replicas 4 --port-per-replica"
    with serve(flags, ports=4) as workers:
        url = f"http://127.0.0.1:{(port := free_port())}"
        words = f"{router} --host 127.0.0.1 --port {port} --policy {policy} --log-level error"
        words += f" --prometheus-host 127.0.0.1 --prometheus-port {free_port()} --worker-urls"

        def ask(document, question):
            draws = random.Random(document)
            ids = [*(draws.randrange(1000) for _ in range(500)), question]
            # vllm-router follows the prefixes of token ids, and SGLang's those of text.
            prompt = ids if engine == "vllm" else " ".join(map(str, ids))
            body = {"model": "llama-3.1-8b", "prompt": prompt, "max_tokens": 50}
            return fetch(f"{url}/v1/completions", body)

        with running([*words.split(), *workers]), ThreadPoolExecutor(8) as pool:
            eventually(lambda: fetch(f"{url}/workers").count('"is_healthy":true') == 4)
            for question in range(5):
                list(pool.map(ask, range(21), [question] * 21))
        return [[metric(it, name) for it in workers] for name in COUNTERS[engine]]


@pytest.mark.parametrize(
    ("router", "engine"),
    [
        pytest.param("vllm-router", "vllm", marks=needs("vllm-router")),
        pytest.param("sglang-router launch", "sglang", marks=needs("sglang-router")),
    ],
)
def test_a_router_spreads_load_and_gains_hits_by_following_the_cache(router, engine):
    (in_turn, plain_hits), (by_cache, hits) = (
        through(router, engine, policy) for policy in ["round_robin", "cache_aware"]
    )
    print(in_turn, sum(plain_hits), by_cache, sum(hits))
    assert sum(in_turn) == sum(by_cache) == 105
    assert min(in_turn) >= 26
    assert min(by_cache) >= 5
    assert sum(hits) > 1.5 * sum(plain_hits)


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_events_tell_a_subscriber_exactly_what_is_cached(engine):
    zmq, msgspec = pytest.importorskip("zmq"), pytest.importorskip("msgspec")
    port = free_port(2)
    config = {"endpoint": f"tcp://*:{port}", "replay_endpoint": f"tcp://*:{port + 1}", "topic": "t"}
    config |= {"vllm": {"enable_kv_cache_events": True}, "sglang": {"publisher": "zmq"}}[engine]
    flags = f"{LLAMA} --engine {engine} --block-size 16 --num-gpu-blocks-override 40"
    flags += " --max-model-len 256"
    with (
        serve(flags, "--kv-events-config", json.dumps(config)) as [url],
        zmq.Context() as context,
        context.socket(zmq.SUB) as events,
        context.socket(zmq.DEALER) as replay,
    ):
        events.subscribe("t")
        events.connect(f"tcp://127.0.0.1:{port}")
        replay.connect(f"tcp://127.0.0.1:{port + 1}")
        replay.rcvtimeo = 10_000
        cached, batches, draws = {}, [], random.Random(1)

        def catch_up():
            replay.send_multipart([b"", struct.pack(">Q", len(batches))])
            while (frames := replay.recv_multipart())[2] != struct.pack(">q", -1):
                batches.append(frames[1:])
                for event in msgspec.msgpack.decode(frames[3])[1]:
                    if event["type"] == "BlockRemoved":
                        for name in event["block_hashes"]:
                            del cached[name]
                        continue
                    parent = event["parent_block_hash"]
                    tokens = [] if parent is None else cached[parent]
                    for at, name in enumerate(event["block_hashes"]):
                        cached[name] = tokens + event["token_ids"][: 16 * (at + 1)]

        hits = []
        for _ in range(40):
            prompt = [draws.randrange(3)] * 40 + [draws.randrange(4)] * 100
            catch_up()
            expected = max(
                (len(it) for it in cached.values() if it == prompt[: len(it)]), default=0
            )
            answer = json.loads(fetch(f"{url}/v1/completions", {"prompt": prompt, "max_tokens": 2}))
            hits.append(answer["usage"]["prompt_tokens_details"]["cached_tokens"])
            assert hits[-1] == expected
        assert {0, 32, 128} <= set(hits)
        assert len(cached) <= 40
        assert events.poll(10_000)
        assert events.recv_multipart() in batches
