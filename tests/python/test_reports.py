"""Opens each kind of report in headless Chromium. Every input carries a hostile name.

The binary is $SERVESIM, or else `servesim` on PATH. With $SERVESIM_SCREENSHOTS naming a folder,
each report is also saved there as a picture, at both widths.
"""

import functools
import json
import os
import shlex
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest
from playwright.sync_api import Browser, Page, expect, sync_playwright

# Markup for the document, for a script element and for plotly, and one of plotly's templates.
# It starts with what plotly would read, as labels are cut short.
HOSTILE = "<b>%{x}&lt;</b></script><img src=x onerror=window.ran=1><a href='y'>\"$z$"
HOSTILE_FILE = "<i>it's %{y} $(x).log"
WIDTHS = {"laptop": 1280, "phone": 390}
CHARTS_FIT = """() => [...document.querySelectorAll(".chart")].every(
    (it) => Math.abs(it.querySelector("svg").clientWidth - it.clientWidth) < 2)"""
LLAMA = "--model llama-3.1-8b --gpu h100"
LOAD = "--input-len 200..600 --output-len 20..60 --num-prompts 200"

# Each report's arguments, and how many charts it has.
REPORTS = {
    "simulate": ("simulate scenario.json", 7),
    "validate": ("validate runs.csv", 3),
    "sweep": (f"sweep {LLAMA} {LOAD} --vary request-rate=5,20,60 --vary tp=1,2", 4),
    "plan": (
        f"plan {LLAMA} --input-len 64 --output-len 4 --max-concurrency 2 --slo median_ttft_ms=100 "
        "--tp 1,2 --pp 1 --max-num-seqs 2 --max-num-batched-tokens 2048 --max-gpus 2 "
        "--num-gpu-blocks-override 64 --max-model-len 128 --disaggregation off --price h100=2.5",
        2,
    ),
    "fits": ("fits --model qwen3-32b --gpu h100,h200,l40s --max-gpus 2", 1),
    "compare": ("compare scenario.json h200.json", 1),
    "trace-steps": ("trace steps before", 4),
    "trace-diff": ("trace diff before after", 4),
    "comm-fit": (f"comm fit {shlex.quote(HOSTILE_FILE)} --tuning-log tuning.log", 2),
    "comm-compare": (f"comm compare base.log {shlex.quote(HOSTILE_FILE)} --max-slowdown 50", 2),
}


def trace(rank: int, hostile_us: int) -> str:
    """A prefill and twelve decode steps on one of two ranks, of which rank 1 is late."""
    events: list[dict[str, object]] = []

    def add(category: str, name: str, start: int, duration: int, step: int) -> None:
        ids = {"correlation": step, "External id": step}
        times = {"ts": start, "dur": duration}
        events.append(dict(ph="X", cat=category, name=name, pid=0, tid=7, args=ids, **times))

    now = 1000
    for step in range(1, 14):
        marker = "step[DECODE bs=8]" if step > 1 else "step[EXTEND bs=1 toks=512]"
        kernels = {
            "flash_attn": 900 + 10 * step,
            "gemm": (2000 if step > 1 else 9000) + 300 * rank,
            HOSTILE: hostile_us,
            "ncclDevKernel_AllReduce_Sum_bf16_RING_LL": 500 - 300 * rank,
        }
        add("user_annotation", marker, now - 50, 20, step)
        add("cuda_runtime", "cudaGraphLaunch", now - 45, 5, step)
        add("gpu_user_annotation", marker, now, sum(kernels.values()), step)
        for name, duration in kernels.items():
            add("kernel", name, now, duration, step)
            now += duration
        now += 100
    return json.dumps({"distributedInfo": {"rank": rank, "world_size": 2}, "traceEvents": events})


def nccl_log(times_us: dict[int, float]) -> str:
    lines = ["# Collective test starting: all_reduce_perf", "# Using devices"]
    lines += [f"#  Rank {it} Group 0 Pid 7 on h device {it} [0x1{it}] NVIDIA H100" for it in (0, 1)]
    lines += ["# size count type redop root time algbw busbw #wrong time algbw busbw #wrong"]
    lines += ["# (B) (elements) (us) (GB/s) (GB/s) (us) (GB/s) (GB/s)"]
    for size, us in times_us.items():
        half = f"{us:.2f} {size / us / 1e3:.2f} {size / us / 1e3:.2f} 0"
        lines.append(f"{size} {size // 4} float sum -1 {half} {half}")
    return "\n".join([*lines, "# Out of bounds values : 0 OK", "# Avg bus bandwidth : 1", ""])


def inputs() -> dict[str, str]:
    sizes = [1 << power for power in range(10, 31)]
    times = {size: 12 + size / 4e4 if size < 1 << 20 else 45 + size / 3e5 for size in sizes}
    classes = [{"name": HOSTILE, "goodput": ["ttft:60"]}, {"name": "batch", "input_len": 2000}]
    scenario = {"model": "llama-3.1-8b", "gpu": "h100", "request_rate": 50, "class": classes}
    source = HOSTILE.replace('"', '""')
    runs = [
        f'llama-3.1-8b,{gpu},200,20,{clients},"{source}",{tpot},{tpot * 6},{900 * clients / tpot}'
        for gpu, clients, tpot in [("h100", 1, 7), ("h100", 16, 8), ("a100", 4, 12), ("x", 1, 1)]
    ]
    header = "model,gpu,input_max,output_max,max_concurrency,source,mean_tpot_ms,mean_ttft_ms"
    return {
        "scenario.json": json.dumps({**scenario, "input_len": "200..600", "output_len": 9}),
        "h200.json": json.dumps({**scenario, "gpu": "h200", "input_len": 400, "output_len": 9}),
        "runs.csv": "\n".join([f"{header},output_throughput", *runs]),
        **{f"before/rank{rank}.json": trace(rank, 700) for rank in (0, 1)},
        **{f"after/rank{rank}.json": trace(rank, 200) for rank in (0, 1)},
        "base.log": nccl_log({size: us / (1.1 + size / 4e9) for size, us in times.items()}),
        HOSTILE_FILE: nccl_log(times),
        "tuning.log": "".join(
            f"h:1:1 [0] NCCL INFO {size} Bytes -> Algo 1 proto 2 time {20 + size / 3.5e5:.6f}\n"
            for size in sizes
        ),
    }


@pytest.fixture(scope="module")
def folder(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """Holds the inputs."""
    folder = tmp_path_factory.mktemp("reports")
    for name, text in inputs().items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    return folder


@functools.cache
def report(folder: Path, kind: str) -> Path:
    binary = shutil.which(os.environ.get("SERVESIM", "servesim"))
    assert binary, "put servesim on PATH, or name it in SERVESIM"
    command = [os.path.abspath(binary), *shlex.split(REPORTS[kind][0]), "--report", f"{kind}.html"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return folder / f"{kind}.html"


@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    chromium = shutil.which("chromium")
    assert chromium, "install Chromium, and put it on PATH as `chromium`"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser: Browser) -> Iterator[Page]:
    """Fails the test if it logs an error, loads anything but itself or runs a name."""
    page = browser.new_page(offline=True)
    page.set_default_timeout(120_000)
    errors: list[str] = []
    requests: list[str] = []
    page.on("console", lambda it: errors.append(it.text) if it.type == "error" else None)
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("request", lambda request: requests.append(request.url))
    yield page
    assert errors == []
    assert requests == [page.url]
    assert page.evaluate("window.ran") is None
    assert page.locator("main :is(img, i, a:not(.modebar-btn))").count() == 0
    page.close()


def show(page: Page, file: Path) -> None:
    page.goto(file.as_uri())
    page.wait_for_selector("body.drawn")


def hover_text(page: Page, chart: int, trace: int) -> str:
    """What a chart says of the first point of a series."""
    element = page.locator(".chart").nth(chart)
    point = {"curveNumber": trace, "pointNumber": 0}
    element.evaluate("(chart, point) => Plotly.Fx.hover(chart, [point])", point)
    return element.locator(".hovertext").text_content() or ""


@pytest.mark.parametrize("kind", REPORTS)
def test_charts_are_drawn_and_fit_the_screen(page: Page, folder: Path, kind: str) -> None:
    show(page, report(folder, kind))
    arguments, charts = REPORTS[kind]
    for screen, width in WIDTHS.items():
        page.set_viewport_size({"width": width, "height": 900})
        page.wait_for_function(CHARTS_FIT)
        if pictures := os.environ.get("SERVESIM_SCREENSHOTS"):
            page.screenshot(path=Path(pictures) / f"{kind}-{screen}.png", full_page=True)
        assert page.locator(".chart:has(.trace :is(.js-line, .point))").count() == charts
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    command = shlex.split(page.locator("#command").inner_text())
    assert command == ["servesim", *shlex.split(arguments), "--report", f"{kind}.html"]


def test_a_kernels_name_stays_text_in_tables_ticks_and_hovers(page: Page, folder: Path) -> None:
    show(page, report(folder, "trace-diff"))
    assert HOSTILE in page.locator("td").all_text_contents()
    ticks = page.locator(".chart").nth(1).locator(".ytick").all_text_contents()
    assert ticks[0] == HOSTILE[:24] + "…"
    assert HOSTILE in hover_text(page, chart=1, trace=0)


def test_a_class_name_stays_text_in_legends_and_hovers(page: Page, folder: Path) -> None:
    show(page, report(folder, "simulate"))
    legend = page.locator(".key").first.locator("> *")
    assert legend.all_text_contents() == [HOSTILE, "batch", "target 60 ms"]
    assert HOSTILE in hover_text(page, chart=0, trace=0)
    legend.first.click()
    expect(page.locator(".chart").first.locator(".js-line")).to_have_count(1, timeout=120_000)


def test_the_pareto_front_names_each_layout_on_hover(page: Page, folder: Path) -> None:
    show(page, report(folder, "plan"))
    assert "x h100" in hover_text(page, chart=1, trace=1).lower()
