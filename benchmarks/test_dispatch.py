"""Device "auto", calibrated and not, against the best forced choice, over a grid of shapes, on host and device data."""

import functools
import itertools
import statistics
import timeit

import numpy as np
import pytest
import uncalibrated

import simsearch
from simsearch._devices.backends import started_card
from simsearch._devices.cpu import cpu
from simsearch._devices.residency import Placement, Whereabouts
from simsearch._devices.settings import settings
from simsearch._planning import cost, profiles, routes
from simsearch._system import link_speed
from simsearch._timing import median_seconds

QUERIES, DIMS, ROWS = (1, 8, 64, 512, 4096), (128, 768, 4096), (1, 100, 10_000, 100_000, 1_000_000)
# A choice is not timed if it is predicted to take over LIMIT seconds, or over SHORT and HOPELESS times the best.
LIMIT, SHORT, HOPELESS = 2, 0.02, 10
BEST_CPU_FLOAT, BEST_CPU = cpu.best_kernel(False), cpu.best_kernel(True)


def predicted(work, kernel):
    route = "index" if work.indexed and "int8" in kernel else "sketching" if "int8" in kernel else "floats"
    if not kernel.startswith("cuda"):
        return cost.cpu_seconds(routes.profile(), work, route, settings.threads_for())
    return cost.gpu_seconds(routes.profile(), work, route if work.on_gpu else f"streamed {route}")


def searches(q, x, host_q, host_x, index):
    """(where the data is, its Work, a search that takes kernel=, the kernels to force)"""
    work = cost.Work(len(q), *x.shape, min(10, len(x)))
    on_gpu = ["cuda-tiled", "cuda-int8"]
    yield "host", work, functools.partial(simsearch.topk, host_q, host_x), [BEST_CPU_FLOAT.name, BEST_CPU.name, *on_gpu]
    # Data that is on the device stays there, so the CPU is no choice for it.
    yield "device", work._replace(on_gpu=True), functools.partial(simsearch.topk, q, x), on_gpu
    yield (
        "index",
        work._replace(indexed=True, on_gpu=True),
        functools.partial(index.search, host_q),
        [BEST_CPU.name, "cuda-int8"],
    )


def gpu_cells():
    import torch

    for dim in DIMS:
        all_q, all_x = torch.randn(max(QUERIES), dim, device="cuda"), torch.randn(max(ROWS), dim, device="cuda")
        host_q, host_x = all_q.cpu().numpy(), all_x.cpu().numpy()
        for rows in ROWS:
            index = simsearch.Index(host_x[:rows], copy=False)
            index.search(host_q[0], device="cuda")  # the copy is paid once, and is in no cell
            for count in QUERIES:
                yield from searches(all_q[:count], all_x[:rows], host_q[:count], host_x[:rows], index)


def cpu_cells():
    """The float32 scan against sketching, on corpora of up to 2 GB."""
    values = np.random.default_rng(0).standard_normal(500_000_000, dtype=np.float32)
    for dim, rows, count in itertools.product(DIMS, ROWS, QUERIES):
        if rows * dim <= len(values):
            q, x = values[-count * dim :].reshape(-1, dim), values[: rows * dim].reshape(-1, dim)
            search = functools.partial(simsearch.topk, q, x, device="cpu")
            yield "host", cost.Work(count, rows, dim, min(10, rows)), search, [BEST_CPU_FLOAT.name, BEST_CPU.name]


def time_in_turns(calls):
    """Short calls take three turns each, so that they share the machine's drift."""
    seen = {name: [] for name in calls}
    for _, (name, call) in itertools.product(range(3), calls.items()):
        if not seen[name] or seen[name][0] < 0.02:
            seen[name].append(median_seconds(call, 0.005, once_over=0.25))
    return {name: statistics.median(times) for name, times in seen.items()}


@pytest.mark.parametrize("grid", [gpu_cells, cpu_cells])
def test_auto_against_the_best_forced_choice(benchmark, note, tmp_path, monkeypatch, grid):
    if grid is gpu_cells:
        pytest.importorskip("torch")
        if "cuda-int8" not in simsearch.kernels():
            pytest.skip("needs an NVIDIA GPU")
    monkeypatch.setenv("SIMSEARCH_CACHE_DIR", str(tmp_path))
    benchmark.pedantic(simsearch.calibrate)
    cells, skipped = [], []
    for where, work, search, kernels in grid():
        name = f"{where} {work.queries} x {work.rows} x {work.dim}"
        most = min(LIMIT, max(SHORT, HOPELESS * min(predicted(work, kernel) for kernel in kernels)))
        slow = [kernel for kernel in kernels if predicted(work, kernel) > most]
        skipped += [f"{name} {kernel}" for kernel in slow]
        if slow == kernels:
            continue
        calls = {k: functools.partial(search, kernel=k) for k in [*kernels, "auto"] if k not in slow}
        # With only its device named, a search may leave its kernel for a finer scan.
        named = uncalibrated.best_kernels(routes.profile(), work, kernels, settings.threads_for())
        calls |= {device: functools.partial(search, device=device) for device, (_, k) in named.items() if k not in slow}
        times = time_in_turns(calls)
        auto = times.pop("auto")
        simsearch.configure(profile="default")
        autos = {"auto": auto} | time_in_turns({"uncalibrated": search})
        simsearch.configure(profile=None)
        cells.append({"name": name, "work": work, "kernels": kernels, "named": named, "times": times, **autos})
    card = started_card()
    machine = {
        "threads": settings.threads_for(),
        "card": card,
        "link": card and link_speed(card.pci_address),
        "default": profiles.DEFAULT._asdict(),
    }
    benchmark.extra_info.update(cells=cells, machine=machine, profile=routes.profile()._asdict())
    simsearch.configure()
    for judged, within in [("auto", 1.25), ("uncalibrated", 1.5)]:
        note(f"{judged}: " + "\n".join(uncalibrated.summary([(cell, judged, cell[judged]) for cell in cells], within)))
    note(f"skipped, as predicted to be too slow: {'; '.join(skipped)}")


def test_the_cost_of_choosing(benchmark, note):
    work, placement = cost.Work(1, 1000, 128, 10), Placement(Whereabouts())

    def choose():
        return routes.choose(work, routes.ANYWHERE, placement, settings.threads_for())

    benchmark.pedantic(choose, rounds=20, iterations=1000)
    note(f"choosing takes {min(timeit.repeat(choose, number=1000)) * 1e3:.2f} microseconds (target: under 2)")
