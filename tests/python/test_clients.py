"""Other projects' real clients against `serve`. Those that are not installed are skipped."""

import json
import time
from pathlib import Path

import pytest
from serving import eventually, fetch, free_port, needs, run, running, serve, servesim

LLAMA = "--model llama-3.1-8b --gpu h100"
# Steps of 30 ms and more, beside which a busy test machine's delays are small.
QWEN = "--model qwen3-32b --gpu h100 --max-model-len 4096"
PROMETHEUS = ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]
HELLO = [{"role": "user", "content": "Hello there"}]


def client(url, key="x"):
    openai = pytest.importorskip("openai")
    return openai, openai.OpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0)


@pytest.mark.parametrize("engine", ["vllm", "sglang", "trtllm"])
def test_the_openai_sdk_gets_answers_and_errors(engine):
    with serve(f"{LLAMA} --engine {engine} --max-model-len 200 --api-key secret") as [url]:
        openai, sdk = client(url, "secret")
        [model] = [it.id for it in sdk.models.list()]
        whole = sdk.chat.completions.create(model=model, messages=HELLO, max_completion_tokens=5)
        assert (whole.usage.completion_tokens, whole.choices[0].finish_reason) == (5, "length")
        with sdk.chat.completions.stream(model=model, messages=HELLO, max_tokens=7) as stream:
            pieces = [it.delta for it in stream if it.type == "content.delta" and it.delta]
        assert len(pieces) == 7
        both = sdk.completions.create(model=model, prompt=[[1, 2, 3], [4]], n=2)
        assert (both.usage.prompt_tokens, both.usage.completion_tokens) == (4, 4 * 16)
        with pytest.raises(openai.BadRequestError):
            sdk.completions.create(model=model, prompt=[7] * 201)
        with pytest.raises(openai.AuthenticationError):
            client(url, "wrong")[1].models.list()


def test_the_openai_sdk_decodes_embeddings():
    with serve(f"{LLAMA} --runner pooling") as [url]:
        answer = client(url)[1].embeddings.create(model="llama-3.1-8b", input=["a b", "c", "a b"])
    first, other, same = (it.embedding for it in answer.data)
    assert (len(first), answer.usage.prompt_tokens) == (4096, 5)
    assert first == same != other
    assert sum(it * it for it in first) == pytest.approx(1)


def test_a_real_tokenizer_counts_prompts_and_each_piece_is_one_of_its_tokens(tokenizer):
    real = (
        pytest.importorskip("tokenizers")
        .Tokenizer.from_file(f"{tokenizer}/tokenizer.json")
        .compile()
    )
    text = Path(__file__).read_text()
    with serve(f"{LLAMA} --tokenizer {tokenizer} --time-scale 50") as [url]:
        answer = json.loads(fetch(f"{url}/v1/completions", {"prompt": text, "max_tokens": 300}))
    assert answer["usage"]["prompt_tokens"] == len(real.encode(text))
    assert len(real.encode(answer["choices"][0]["text"])) == 300


@needs("vllm-rs")
@pytest.mark.parametrize(("rate", "count"), [(1, 8), (7, 70)], ids=["light", "near saturation"])
def test_vllms_benchmark_measures_what_simulate_predicts(tokenizer, sandbox, rate, count):
    load = f"--input-len 500..1500 --output-len 30..70 --request-rate {rate} --num-prompts {count}"
    predicted = servesim(f"simulate {QWEN} {load} --bench-dataset load.jsonl")
    with serve(f"{QWEN} --tokenizer {tokenizer}") as [url]:
        run(
            f"vllm-rs bench serve --base-url {url} --model qwen3-32b --tokenizer {tokenizer}"
            " --dataset-name timed_trace --dataset-path load.jsonl"
            " --timed-trace-chunk-hash-size 512"
            f" --timed-trace-sec-multiplier 0.001 --num-prompts {count} --ignore-eos --disable-tqdm"
            " --save-result --result-filename result.json"
        )
    measured = json.loads(Path("result.json").read_text())
    print({key: (measured[key], predicted[key]) for key in ["mean_tpot_ms", "mean_ttft_ms"]})
    assert measured["completed"] == count
    assert measured["mean_tpot_ms"] == pytest.approx(predicted["mean_tpot_ms"], rel=0.02)
    assert measured["mean_ttft_ms"] == pytest.approx(predicted["mean_ttft_ms"], rel=0.05, abs=2)


def assert_validates(file):
    [point] = servesim(f"validate {file} {QWEN}")["points"]
    print(file, point)
    assert point["predicted_tpot_ms"] == pytest.approx(point["measured_tpot_ms"], rel=0.03)


@needs("guidellm")
def test_guidellms_report_validates(tokenizer, sandbox):
    with serve(f"{QWEN} --tokenizer {tokenizer}") as [url]:
        run(
            f"guidellm run --backend kind=openai_http,target={url}"
            f" --tokenizer kind=huggingface_auto,model={tokenizer}"
            " --profile kind=concurrent,streams=8 --constraint kind=max_requests,count=32"
            " --data kind=synthetic_text,prompt_tokens=500,output_tokens=100"
        )
    totals = json.loads(Path("benchmarks.json").read_text())["benchmarks"][0]["metrics"]
    assert (totals["request_totals"]["successful"], totals["request_totals"]["errored"]) == (32, 0)
    assert_validates("benchmarks.json")


@needs("aiperf")
def test_aiperfs_exports_validate(tokenizer, sandbox, monkeypatch):
    # Offline, it takes no tokenizer from a folder.
    monkeypatch.delenv("HF_HUB_OFFLINE")
    with serve(f"{QWEN} --tokenizer {tokenizer}") as [url]:
        run(
            f"aiperf profile --model qwen3-32b --tokenizer {tokenizer} --url {url} --streaming"
            " --endpoint-type chat --concurrency 8 --request-count 32 --isl 500 --osl 100"
            " --no-gpu-telemetry --ui none --artifact-dir out"
        )
    assert not json.loads(Path("out/profile_export_aiperf.json").read_text())["error_summary"]
    for file in ["_aiperf.json", "_aiperf.csv", ".jsonl"]:
        assert_validates(f"out/profile_export{file}")


@needs("guidellm")
def test_probe_measures_guidellms_mock_server(tokenizer, sandbox):
    url = f"http://127.0.0.1:{(port := free_port())}"
    mock = f"guidellm mock-server --host 127.0.0.1 --port {port} --ttft-ms 80 --itl-ms 20"
    with running(mock.split()):
        eventually(lambda: fetch(f"{url}/v1/models"))
        probe = servesim(f"probe {url} --max-seconds 20 --max-concurrency 8 --out runs.csv")
    print(probe)
    assert len(probe["runs"]) == 8
    assert probe["runs"][0]["mean_tpot_ms"] == pytest.approx(20, rel=0.15)


@needs("prometheus")
def test_prometheus_scrapes_it_and_calibrate_reads_two_scrapes(sandbox):
    def scrape():
        return f"{time.time()}\n{fetch(f'{url}/metrics')}"

    def query(expression):
        found = json.loads(fetch(f"http://{address}/api/v1/query?query={expression}"))
        return [float(it["value"][1]) for it in found["data"]["result"]]

    address = f"127.0.0.1:{free_port()}"
    with serve(LLAMA) as [url]:
        job = {"job_name": "vllm", "static_configs": [{"targets": [url.removeprefix("http://")]}]}
        config = {"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}
        Path("prometheus.yml").write_text(json.dumps(config))
        with running(["prometheus", f"--web.listen-address={address}", *PROMETHEUS]):
            before = scrape()
            for number in range(12):
                fetch(f"{url}/v1/completions", {"prompt": [number] * 300, "max_tokens": 40})
            Path("scrapes.txt").write_text(before + scrape())
            eventually(lambda: query("vllm:generation_tokens_total") == [12 * 40])
            # Every step takes between 0 and 10 ms, which is the first bucket.
            assert query("histogram_quantile(1,vllm:inter_token_latency_seconds_bucket)") == [0.01]
    calibration = servesim(f"calibrate scrapes.txt {LLAMA}")
    print(calibration["runs"])
    assert abs(calibration["errors"]["before"]["tpot"]) < 10
