"""One workload over rates, concurrencies or engines, and the search for the highest rate that meets a target."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from .._engines.settings import Engine
from .._errors import SettingError, check_choice, check_positive
from .._files import PathLike
from .._measure.load import Load
from .._measure.plan import check_plan
from .._results import Result
from .._server import Server
from .._workloads.spec import Workload
from .bench import Bench, Point, Targets, checked

ALL_AT_ONCE = "all at once"
_MOST_STEPS = 16
_VARIABLE = ("max_running", "context", "memory_fraction", "tensor_parallel")


def sweep(
    targets: Targets,
    workload: Workload | None = None,
    load: Load | None = None,
    *,
    out: PathLike,
    rates: Sequence[float] = (),
    concurrencies: Sequence[int] = (),
    vary: Mapping[str, Sequence[float]] | None = None,
) -> list[Result]:
    """Measures each target at each rate (inf: all at once) and each concurrency. Points already in `out` are kept.

    `vary` maps one setting of an engine to values, with each of which every engine is started.
    """
    workload, load = workload or Workload(), load or Load()
    if (rates or concurrencies) and (load.rate or load.concurrency):
        raise SettingError("rate" if load.rate else "concurrency", "cannot be fixed in a sweep over the load")
    steps = [("Arrival rate", *at_rate(load, rate)) for rate in rates]
    steps += [("Concurrency", {"concurrency": users}, replace(load, concurrency=users)) for users in concurrencies]
    if workload.requests and max(concurrencies, default=0) > workload.requests:
        raise SettingError("requests", f"must be at least the largest concurrency, {max(concurrencies)}")
    points = [
        Point(experiment, varied | setting, target, workload, step)
        for setting, target in variations(checked(targets), vary)
        for experiment, varied, step in steps or [("Engines", {}, load)]
    ]
    checked([point.target for point in points])
    for point in points:
        check_plan(workload, point.load)
    with Bench(out) as bench:
        return [bench.measure(point) for point in points]


def variations(
    targets: Sequence[Engine | Server], vary: Mapping[str, Sequence[float]] | None
) -> list[tuple[dict[str, Any], Engine | Server]]:
    """Each target with each value of the varied setting."""
    if not vary:
        return [({}, target) for target in targets]
    if not isinstance(vary, Mapping) or [isinstance(v, list | tuple) and bool(v) for v in vary.values()] != [True]:
        raise SettingError("vary", f"must map one setting to a list of its values, got {vary!r}")
    ((setting, values),) = vary.items()
    check_choice("vary", setting, _VARIABLE)
    engines = [target for target in targets if isinstance(target, Engine)]
    if len(engines) < len(targets):
        raise SettingError("vary", "is for an engine that is started here, and cannot change a running server")
    changes: list[dict[str, Any]] = [{setting: value} for value in values]
    return [(change, replace(engine, **change)) for engine in engines for change in changes]


def at_rate(load: Load, rate: float) -> tuple[dict[str, Any], Load]:
    if rate == math.inf:
        return {"rate": ALL_AT_ONCE}, replace(load, rate=None)
    paced = replace(load, rate=rate)
    return {"rate": paced.rate}, paced


def find_max_rate(
    target: Engine | Server,
    workload: Workload,
    load: Load,
    *,
    out: PathLike,
    attainment: float = 0.95,
    tolerance: float = 0.1,
) -> dict[str, Any]:
    """The highest rate at which a share `attainment` of the requests meets `load.slo`, to within `tolerance`.

    It doubles or halves from `load.rate`, or from 1, and then bisects. Returns `max_rate` (None if no rate was good
    enough), `failed_rate` (None if no rate was too much), a `note` in words, and the `results` of every step.
    """
    if not load.slo:
        raise SettingError("slo", "is needed to find the highest rate that meets it")
    if load.concurrency:
        raise SettingError("concurrency", "is a closed loop, which has no rate to search")
    check_positive("attainment", attainment, 1, optional=False)
    check_positive("tolerance", tolerance, optional=False)
    checked(target)
    check_plan(workload, replace(load, rate=load.rate or 1))
    met: float | None = None
    missed: float | None = None
    rate = load.rate or 1.0
    results = []
    note = f"The search stopped after {_MOST_STEPS} steps."
    with Bench(out) as bench:
        for _ in range(_MOST_STEPS):
            varied, paced = at_rate(load, rate)
            result = bench.measure(Point("Highest rate", varied, target, workload, paced))
            results.append(result)
            met, missed = (rate, missed) if result["slo_attainment"] >= attainment else (met, rate)
            if ending := _ending(result, met, missed, tolerance):
                note = ending
                break
            rate = float(f"{math.sqrt(met * missed):.4g}") if met and missed else rate * (2 if met else 0.5)
    return {"max_rate": met, "failed_rate": missed, "note": note, "results": results}


def _ending(result: Result, met: float | None, missed: float | None, tolerance: float) -> str | None:
    if met and missed:
        return (
            f"It met the target at {met:g} requests/s and missed it at {missed:g}."
            if missed <= met * (1 + tolerance)
            else None
        )
    if not result["completed"] and not met:
        return "Every request failed."
    records = result["requests"]
    latency_s = (result["e2e_ms"]["mean"] or 0) / 1000
    last_arrival_s = max(record["scheduled_s"] for record in records if record.get("turn", 1) == 1)
    if met and last_arrival_s < latency_s / 2:
        return "It met the target even with all requests arriving together. Send more requests to find the limit."
    # Rate times latency is the share of requests that find the server busy. If that is far below the share that
    # missed the target, waiting is not the cause. A rate limit refuses requests that never overlap, so it is left out.
    limited = result["failures"].get("http_429", 0) / len(records)
    if missed and missed * latency_s < (1 - result["slo_attainment"] - limited) / 2:
        return "It missed the target even with requests that seldom overlapped, so a lower rate will not meet it."
    return None
