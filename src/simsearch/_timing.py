"""Timing a call."""

import statistics
import time
from collections.abc import Callable


def median_seconds(call: Callable[[], object], budget: float, most: int = 101) -> float:
    """After one call to warm up, repeats for about `budget` seconds. A first call that overruns it stands alone."""
    times: list[float] = []
    deadline = time.perf_counter() + budget
    while len(times) <= most and (len(times) < 2 or time.perf_counter() < deadline):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
        if times[0] > max(1.0, 4 * budget):
            return times[0]
    return statistics.median(times[1:])
