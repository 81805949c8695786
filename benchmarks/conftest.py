"""Times simsearch and its peers in one run, and reports the ratios against their targets."""

import math
import statistics
import time

import pytest

from simsearch._timing import median_seconds

_rows = []
_notes = []


def pytest_addoption(parser):
    parser.addoption("--enforce-targets", action="store_true", help="fail a benchmark whose ratio misses its target")


@pytest.fixture
def note():
    return _notes.append


@pytest.fixture
def compare(benchmark, request):
    """compare(label, ours, peers, target): the ratio is the fastest peer's median time over ours.

    `also` are peers that are shown with a ratio of their own. Every callable must return with its work finished.
    A peer whose first call takes over `once_over` seconds is timed by that call alone.
    With several `turns`, the sides share each stretch of a shared machine's drift, and the budget is split among them.
    It returns the figures that it has put in the JSON.
    """

    def run(label, ours, peers, target=None, also=None, budget=1.0, rest=0.0, once_over=2.0, turns=1):
        theirs, own = {name: [] for name in {**peers, **(also or {})}}, []
        for _ in range(turns):
            for name, peer in {**peers, **(also or {})}.items():
                theirs[name].append(median_seconds(peer, budget / turns, most=2001, once_over=once_over))
                time.sleep(rest)  # a peer's idle threads spin for a while
            # The ratio times both sides with one loop. pytest-benchmark's own adds tens of microseconds to a round.
            own.append(median_seconds(ours, budget / turns, most=2001, once_over=math.inf))
        times, median = {name: statistics.median(seen) for name, seen in theirs.items()}, statistics.median(own)
        benchmark.pedantic(ours, rounds=int(min(20, max(1, 0.02 / median))))
        ratio = min(times[name] for name in peers) / median if peers else None
        benchmark.extra_info.update(label=label, seconds=median, peers=times, ratio=ratio, target=target)
        _rows.append((label, median, ratio, target, times))
        if target and request.config.getoption("--enforce-targets", False):
            assert ratio >= target
        return benchmark.extra_info

    return run


@pytest.fixture
def hold(benchmark, request):
    """hold(label, unit, value, least= or most=): a figure whose target is not a ratio to a peer."""

    def run(label, unit, value, least=None, most=None):
        target, met = (most, most is None or value <= most) if least is None else (least, value >= least)
        benchmark.extra_info.setdefault("figures", {})[unit] = {"value": value, "least": least, "most": most}
        verdict = "" if target is None else f", {'meets' if met else 'MISSES'} {target:,g}"
        _notes.append(f"{label}: {value:,.{0 if value >= 1000 else 2}f} {unit}{verdict}")
        if request.config.getoption("--enforce-targets", False):
            assert met, _notes[-1]

    return run


def pytest_terminal_summary(terminalreporter):
    if not _rows and not _notes:
        return
    terminalreporter.section("medians in ms, and times the fastest peer")
    for label, median, ratio, target, times in _rows:
        verdict = f"{'meets' if ratio >= target else 'SHORT of'} {target:.3g}" if target else ""
        peers = ", ".join(f"{name} {seconds * 1e3:.4g}" for name, seconds in times.items())
        terminalreporter.line(
            f"{label:<44}{median * 1e3:9.4g} {f'{ratio:.2f}x' if ratio else '':>8} {verdict:<14}{peers}"
        )
    for line in _notes:
        terminalreporter.line(line)
