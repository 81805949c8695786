"""How far figures can be trusted: intervals from repeated runs, and percentiles of too few requests."""

import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np

_CONFIDENCE = 0.95
# With fewer values than these, not even one is expected beyond the percentile.
LEAST = {"p50": 2, "p95": 20, "p99": 100}
_RATES = ("requests_per_s", "output_tokens_per_s", "goodput_per_s", "slo_attainment")
_LATENCIES = ("ttft_ms", "tpot_ms", "itl_ms", "e2e_ms")


def rough_percentiles(result: dict[str, Any]) -> list[str]:
    requests = result["completed"] or 0
    counts = dict.fromkeys((*_LATENCIES, "queue_ms", "server_ttft_ms"), requests)
    counts["itl_ms"] = (result["output_tokens"] or 0) - requests
    return [
        f"{latency}.{name}"
        for latency, count in counts.items()
        for name, least in LEAST.items()
        if count < least and result[latency].get(name) is not None
    ]


def intervals(runs: Sequence[dict[str, Any]]) -> dict[str, Any] | None:
    """Student's interval for the mean of each figure. Whole runs are independent, while their requests are not."""
    if len(runs) < 2:
        return None
    series = {name: [run[name] for run in runs] for name in _RATES}
    for latency in _LATENCIES:
        series |= {f"{latency}.{name}": [run[latency][name] for run in runs] for name in ("mean", *LEAST)}
    reach, figures = _student(len(runs) - 1) / len(runs) ** 0.5, {}
    for name, values in series.items():
        if None not in values:
            mean, half = statistics.fmean(values), reach * statistics.stdev(values)
            figures[name] = {"mean": mean, "low": mean - half, "high": mean + half, "values": values}
    return {"count": len(runs), "confidence": _CONFIDENCE, "figures": figures}


def _student(freedom: int) -> float:
    """With t = √freedom · tan θ, the density of θ is proportional to cos θ to the power freedom - 1."""
    edges = np.linspace(0, np.pi / 2, 10_001)
    mass = np.cumsum(np.cos((edges[1:] + edges[:-1]) / 2) ** (freedom - 1))
    return float(np.sqrt(freedom) * np.tan(np.interp(_CONFIDENCE, mass / mass[-1], edges[1:])))
