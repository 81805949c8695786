"""The figures shown of a run, shared by the terminal and the page."""

import math
from collections.abc import Iterable, Sequence
from pathlib import PurePath
from typing import Any

from .._measure.confidence import LEAST, rough_percentiles
from .._measure.summary import STATISTICS
from .._results import Result

# Each heading, and the path to its figure in a result.
COLUMNS = {
    "Completed": "completed",
    "Failed": "failed",
    "Requests/s": "requests_per_s",
    "Output tokens/s": "output_tokens_per_s",
    "Goodput/s": "goodput_per_s",
    "TTFT p50 ms": "ttft_ms.p50",
    "TTFT p99 ms": "ttft_ms.p99",
    "TTFT after sending p50 ms": "server_ttft_ms.p50",
    "TPOT p50 ms": "tpot_ms.p50",
    "ITL p99 ms": "itl_ms.p99",
    "End to end p99 ms": "e2e_ms.p99",
    "Cached tokens": "cached_tokens",
    "Valid tool calls": "tool_calls.valid",
    "Most running": "engine_metrics.running.max",
    "Most waiting": "engine_metrics.waiting.max",
    "Peak KV use": "engine_metrics.kv_usage.max",
    "GPU bytes": "gpu.peak_memory_bytes",
    "Watts": "gpu.mean_power_w",
    "Tokens/J": "gpu.tokens_per_joule",
    "Cold start s": "cold_start_s",
}
LATENCIES = {
    "TTFT": "ttft_ms",
    "TPOT": "tpot_ms",
    "ITL": "itl_ms",
    "End to end": "e2e_ms",
    "Wait in the client": "queue_ms",
    "TTFT after sending": "server_ttft_ms",
}
Table = tuple[list[str], list[list[Any]]]


def pick(result: Any, path: str) -> Any:
    for key in path.split("."):
        result = result.get(key) if isinstance(result, dict) else None
    return result


def show(value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, bool) or not isinstance(value, int | float):
        return str(value)
    if abs(value) >= 1e8:
        return f"{value / 1e9:.2f} G"
    if isinstance(value, int) or not value or not math.isfinite(value):
        return f"{value:,g}" if isinstance(value, float) else f"{value:,}"
    return f"{value:,.{max(0, 2 - math.floor(math.log10(abs(value))))}f}"


def cell(result: Result, path: str) -> str:
    return _marked(pick(result, path), path in rough_percentiles(result))


def _marked(value: Any, rough: bool) -> str:
    return f"* {show(value)}" if rough and value is not None else show(value)


def footnote(tables: Iterable[Iterable[Iterable[Any]]]) -> str:
    """Explains the mark, if a cell of these tables has it."""
    if not any(str(value).startswith("* ") for rows in tables for row in rows for value in row):
        return ""
    return (
        "* Too few requests for this percentile: " + ", ".join(f"{name} needs {n}" for name, n in LEAST.items()) + "."
    )


def detail_tables(result: Result) -> list[Table]:
    """A run's latencies, and its turns and repeats if it has any."""
    spreads = [[title, *(cell(result, f"{key}.{name}") for name in STATISTICS)] for title, key in LATENCIES.items()]
    tables = [(["ms", *STATISTICS], spreads)]
    if turns := result.get("turns"):
        counts = {"Completed": "completed", "Input tokens": "input_tokens", "Cached tokens": "cached_tokens"}
        rows = [
            [
                *(pick(turn, key) for key in ("turn", *counts.values())),
                *(_marked(pick(turn, f"ttft_ms.{p}"), (pick(turn, "completed") or 0) < n) for p, n in LEAST.items()),
            ]
            for turn in turns
        ]
        tables.append((["Turn", *counts, *(f"TTFT {name} ms" for name in LEAST)], rows))
    if count := pick(result, "repeats.count"):
        rows = [[title, *figures] for title in COLUMNS if (figures := _interval(result, title))]
        tables.append(([f"Over {count} repeats", "Mean", "95% from", "to"], rows))
    return tables


def interval_table(results: Sequence[Result], names: Sequence[str], titles: Iterable[str]) -> list[Table]:
    """For the runs that were repeated, if any."""

    def text(result: Result, title: str) -> str | None:
        figures = _interval(result, title)
        return f"{figures[0]} ({figures[1]} to {figures[2]})" if figures else None

    shown = [title for title in titles if any(_interval(result, title) for result in results)]
    rows = [[name, *(text(result, title) for title in shown)] for name, result in zip(names, results, strict=True)]
    return [(["Mean of repeats (95% interval)", *shown], rows)] if shown else []


def _interval(result: Result, title: str) -> list[str]:
    figures, path = pick(result, "repeats.figures"), COLUMNS[title]
    if not isinstance(figures, dict) or path not in figures:
        return []
    # Each repeat's percentile is of that repeat's requests alone.
    counts = {key: (result[key] or 0) / result["repeats"]["count"] for key in ("completed", "output_tokens")}
    mean, low, high = (pick(figures[path], key) for key in ("mean", "low", "high"))
    return [_marked(mean, path in rough_percentiles(result | counts)), show(low), show(high)]


def varied_of(result: Result) -> tuple[str, str]:
    """The name and value of the setting that the run's experiment changes."""
    name, value = next(iter((result["varied"] or {"": ""}).items()))
    return name, f"{value:g}" if isinstance(value, float) else str(value)


def series_names(results: Sequence[Result]) -> list[str]:
    """A name for each run's line: its engine, and whatever else tells it from the others."""
    names = [str(result["engine"] or pick(result, "settings.server.url")) for result in results]
    for key in ("model", "precision", "tool"):
        values = [PurePath(str(result[key] or "unknown")).name for result in results]
        if len(set(zip(names, values, strict=True))) > len(set(names)):
            names = [f"{name}, {value}" for name, value in zip(names, values, strict=True)]
    for number, result in enumerate(results):  # an engine's setting that was varied beside the load
        names[number] += "".join(f", {key} {value}" for key, value in list((result["varied"] or {}).items())[1:])
    places = [(name, varied_of(result)) for name, result in zip(names, results, strict=True)]
    repeats = [places[:index].count(place) for index, place in enumerate(places)]
    return [f"{name} ({repeat + 1})" if repeat else name for name, repeat in zip(names, repeats, strict=True)]


def by_experiment(results: Sequence[Result]) -> dict[str, list[Result]]:
    groups: dict[str, list[Result]] = {}
    for result in results:
        groups.setdefault(str(result["experiment"] or "Runs"), []).append(result)
    return {title: sorted(group, key=_position) for title, group in groups.items()}


def _position(result: Result) -> float:
    value = next(iter((result["varied"] or {}).values()), None)
    return value if isinstance(value, int | float) else math.inf
