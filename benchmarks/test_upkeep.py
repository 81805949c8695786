"""The pauses and the memory of a long run of changes, at 1M x 768: every row is upserted once, and half are removed."""

import re
import time
from pathlib import Path

import numpy as np
from machines import gaussian

from simsearch import Index
from simsearch._timing import median_seconds

ROWS = 1_000_000


def resident(field):
    return 1024 * int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def pieces(ids):
    """Ten single rows, and then a batch of 90, over and over."""
    for first in range(0, len(ids), 100):
        yield from np.split(ids[first : first + 100], range(1, 11))


def test_upserting_every_row_and_removing_half(benchmark, note, request):
    x, random = gaussian(ROWS), np.random.default_rng(0)
    before = resident("VmRSS")
    index = Index(x, ids=3 * np.arange(ROWS), device="cpu")
    rest, search, singles = resident("VmRSS") - before, median_seconds(lambda: index.search(x[0]), 1), []
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far

    def timed(change, rows, *arguments, **options):
        began = time.perf_counter()
        change(*arguments, **options)
        if len(rows) == 1:
            singles.append(time.perf_counter() - began)

    def run():
        for rows in pieces(random.permutation(ROWS)):  # the data drifts, so it is sketched again as well
            timed(index.upsert, rows, x[rows] + 1, ids=3 * rows)
        for rows in pieces(random.permutation(ROWS)[: ROWS // 2]):
            timed(index.remove, rows, 3 * rows)

    benchmark.pedantic(run)
    peak, end = (resident(field) - before for field in ("VmHWM", "VmRSS"))
    note(
        f"single-row changes: the first {singles[0] * 1e3:.3g} ms, median {np.median(singles) * 1e3:.3g}, longest "
        f"{max(singles) * 1e3:.3g}, which is {max(singles) / search:.2f} searches (target 10); peak memory "
        f"{peak / rest:.2f} times the {rest / 1e9:.2f} GB at rest (1.5), and {end / rest:.2f} times at the end"
    )
    assert (max(singles) < 10 * search and peak < 1.5 * rest) or not request.config.getoption(
        "--enforce-targets", False
    )
