"""The figures shown of a run, shared by the terminal and the page."""

import math
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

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
