"""Timing a call."""

import statistics
import time
from collections.abc import Callable


def median_seconds(call: Callable[[], object], budget: float, most: int = 101, once_over: float = 2.0) -> float:
    """After a call to warm up, repeats for about `budget` seconds. A first call over `once_over` stands alone."""

    def timed() -> float:
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    if (first := timed()) > once_over:
        return first
    deadline = time.perf_counter() + budget
    times = [timed()]
    while len(times) < most and (time.perf_counter() < deadline or (len(times) < 3 and times[0] < 30 * budget)):
        times.append(timed())
    return statistics.median(times)
