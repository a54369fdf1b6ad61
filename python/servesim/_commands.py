"""The commands that simulate. `servesim COMMAND --help` lists each one's keywords."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Literal, TypeAlias

from ._plugins import Router, StepCost, route_with, time_with
from ._ray import Cluster
from ._result import Result, UsageError
from ._run import run

StrPath: TypeAlias = str | os.PathLike[str]
Executor: TypeAlias = Literal["local", "ray"]


def simulate(
    scenario: StrPath | None = None,
    *,
    step_cost: StepCost | None = None,
    router: str | Router | None = None,
    **options: Any,
) -> Result:
    """Replays a load on a deployment. The main table has a row per request.

    `workload` may be a DataFrame or a list of dicts, with `arrival_s`, `input_tokens` and
    `output_tokens`. `step_cost` gives a `Batch`'s milliseconds. `router` is a built-in one's name,
    or picks an index given a `Request` and a list of `Replica`.
    """
    route = route_with(router) if callable(router) else None
    step_ms = None if step_cost is None else time_with(step_cost)
    options["router"] = None if route else router
    return run("simulate", [scenario], options, "requests", step_cost=step_ms, router=route)


def step(**options: Any) -> Result:
    """Times one batch, such as `decode=64, context=4096` or `prefill=2000`, by component."""
    return run("step", [], options)


def sweep(
    scenario: StrPath | None = None,
    *,
    vary: Mapping[str, Iterable[Any]],
    executor: Executor = "local",
    **options: Any,
) -> Result:
    """Simulates a grid, such as `vary={"tp": [1, 2]}`. The main table has a row per point.

    `executor="ray"` uses the Ray cluster that is running; `ray=ADDRESS` connects to another.
    """
    with _executing(executor, options) as connect:
        return run("sweep", [scenario], options | {"vary": vary}, "points", connect=connect)


def plan(
    scenario: StrPath | None = None, *, executor: Executor = "local", **options: Any
) -> Result:
    """Finds the cheapest deployment that meets `slo={"p99_ttft_ms": 1000}`, or the fastest.

    The main table has a row per candidate, best first. `executor` is as for `sweep`.
    """
    with _executing(executor, options) as connect:
        return run("plan", [scenario], options, "candidates", connect=connect)


def fits(**options: Any) -> Result:
    """Lists where `model` fits. The main table has a row per layout, fewest GPUs first."""
    return run("fits", [], options, "layouts")


def compare(*runs: StrPath, executor: Executor = "local", **options: Any) -> Result:
    """Sets scenario files or saved results side by side. The main table has a row per run.

    With `max_regression`, a regression raises a `ServesimError` whose `result` has the figures.
    """
    with _executing(executor, options) as connect:
        return run("compare", runs, options, "runs", connect=connect)


def validate(*tables: Any, **options: Any) -> Result:
    """Simulates real benchmark runs, from files or DataFrames, and reports the errors."""
    return run("validate", tables, options, "points")


def calibrate(*inputs: Any, **options: Any) -> Result:
    """Learns from benchmark results, traces and logs. `out` names the file for `profile=`."""
    return run("calibrate", inputs, options)


def probe(url: str, **options: Any) -> Result:
    """Measures a running server. `out` names the table, and `profile_out` the profile."""
    return run("probe", [url], options, "runs")


def models() -> Result:
    """The built-in models."""
    return run("list models", [], {})


def gpus() -> Result:
    """The built-in GPUs."""
    return run("list gpus", [], {})


@contextmanager
def _executing(
    executor: Executor, options: dict[str, Any]
) -> Iterator[Callable[[str], Cluster] | None]:
    if executor not in ("local", "ray"):
        raise UsageError(f'unknown executor {executor!r}\n  fix: use "local" or "ray"')
    if executor == "ray":
        options["ray"] = options.get("ray") or "auto"
    if options.get("ray") is None:
        yield None
        return
    # Ray wants to be started from the caller's own thread.
    with Cluster(options["ray"]) as cluster:
        yield lambda _: cluster
