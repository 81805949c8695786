"""Many callers with one query each, as times one lone caller's queries a second in the same run.

Gaussian rows of 768, k = 10: 1M on a GPU and on a CPU with AMX, and otherwise 200,000.
"""

import asyncio
import contextlib
import functools
import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from machines import AMX, DEVICES, gaussian

from simsearch import Index

TENANTS = 100
# Callers, and their targets on a GPU, on 16 cores with AMX, and on two with AVX2.
TARGETS = {
    "64 threads": (4, 13, 3),
    "64 tasks": (15, 20, 3),
    "256 tasks": (20, 30, 3.5),
    "64 tasks with filters": (10, 15, 3),
}


@functools.lru_cache(maxsize=1)
def served(device):
    """A row's tenant is drawn as in test_filters.py: the n-th largest has 1 / n of the largest one's rows."""
    x, shares = gaussian(1_000_000 if AMX or device != "cpu" else 200_000), 1 / np.arange(1, TENANTS + 1)
    tenants = np.random.default_rng(0).choice(TENANTS, len(x), p=shares / shares.sum())
    return Index(x, attributes={"tenant": tenants}, device=device), tenants[:1024].tolist()


def by_threads(search, requests, callers, seconds):
    start = threading.Barrier(callers)

    def call(number):
        start.wait()
        times = [time.perf_counter()]
        for query, options in itertools.cycle(requests[number::callers]):
            search(query, **options)
            times.append(time.perf_counter())
            if times[-1] > times[0] + seconds:
                return times

    with ThreadPoolExecutor(callers) as pool:
        return list(pool.map(call, range(callers)))


def by_tasks(search, requests, callers, seconds):
    async def call(number):
        times = [time.perf_counter()]
        for query, options in itertools.cycle(requests[number::callers]):
            await search(query, **options)
            times.append(time.perf_counter())
            if times[-1] > times[0] + seconds:
                return times

    async def main():
        return await asyncio.gather(*map(call, range(callers)))

    return asyncio.run(main())


@contextlib.contextmanager
def upserts(index, rate):
    """Gives a list that grows by one for each."""
    done, stop, rows = [], threading.Event(), gaussian(1024, 2)

    def write():
        began, ids = time.perf_counter(), np.random.default_rng(0).integers(len(index), size=100_000).tolist()
        while not stop.is_set():
            index.upsert(rows[len(done) % len(rows)], ids=[ids[len(done)]])
            done.append(None)
            if (early := began + len(done) / rate - time.perf_counter()) > 0:
                time.sleep(early)

    writer = threading.Thread(target=write)
    writer.start()
    try:
        yield done
    finally:
        stop.set()
        writer.join()


def measure(run):
    """Queries a second, and the median and 99th percentile of their times."""
    times = run()
    waits = np.concatenate([np.diff(own) for own in times])
    return len(waits) / (max(own[-1] for own in times) - min(own[0] for own in times)), *np.percentile(waits, [50, 99])


@pytest.mark.parametrize("callers", TARGETS)
@pytest.mark.parametrize("device", DEVICES, scope="module")
def test_many_callers(benchmark, note, request, device, callers):
    (index, tenants), count = served(device), int(callers.split()[0])
    plain = [(query, {}) for query in gaussian(1024, 1)]
    own = [(query, {"k": 1 + n % 20, "where": {"tenant": tenants[n]}}) for n, (query, _) in enumerate(plain)]
    seconds, target = 0.7 if device == "cuda" else 2 if AMX else 5, TARGETS[callers][0 if device == "cuda" else 2 - AMX]
    drive, search = (by_threads, index.search) if "threads" in callers else (by_tasks, index.asearch)
    together = functools.partial(drive, search, own if "filters" in callers else plain, count)
    together(seconds / 5)
    lone = measure(lambda: by_threads(index.search, plain, 1, seconds / 3))[0]
    rate, median, p99 = benchmark.pedantic(measure, (lambda: together(seconds),))
    note(
        f"{device}, {callers}: {rate:,.0f} a second, {rate / lone:.1f} times {lone:,.0f} alone (target {target}); "
        f"median {median * 1e3:.3g} ms, p99 {p99 / median:.1f} times that (4)"
    )
    met = rate >= target * lone and p99 <= 4 * median
    if callers in ("64 threads", "64 tasks"):
        with upserts(index, 1000) as done:
            began, beside = time.perf_counter(), measure(lambda: together(seconds))[0]
            written = len(done) / (time.perf_counter() - began)
        note(f"  beside {written:,.0f} upserts a second: {beside / rate:.0%} of that (target 70%)")
        met &= beside >= 0.7 * rate
    benchmark.extra_info.update(label=f"{device}, {callers}", rate=rate, lone=lone, median=median, p99=p99)
    assert met or not request.config.getoption("--enforce-targets", False)
