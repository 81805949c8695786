"""Runs the study's experiments, and returns plain data."""

import platform
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from .. import __version__, _cpu
from .._devices.backends import first_gpu, kernels, vendors
from .._devices.settings import settings
from .._errors import DeviceError
from .._functions import topk
from .._index import Index
from .._system import free_bytes
from .._timing import median_seconds
from . import cases

Progress = Callable[[str], None]

MAP_ROWS = 10_000
MAP_QUERIES = (1, 4, 16, 64, 256, 1024)
MAP_DIMS = (128, 256, 512, 1024, 2048, 4096)


def machine() -> dict[str, Any]:
    gpus = [backend.module().describe(0)[0] for backend in vendors.values() if backend.count()]
    return {
        "simsearch": __version__,
        "cpu": " ".join([platform.machine(), *_cpu.instruction_sets()]),
        "threads": settings.threads_for(),
        "gpu": gpus[0] if gpus else None,
    }


def batch_search(sizes: Sequence[int], queries: int, limit: float, progress: Progress) -> list[dict[str, Any]]:
    """Seconds for a batch and for one query. What a trial shows would pass `limit` seconds is skipped."""
    wanted, results = cases.vectors(queries, cases.BATCH_DIM, 1), []
    for rows in sizes:
        if 6 * rows * cases.BATCH_DIM > free_bytes():
            results += [{"rows": rows, "kernel": name, "skipped": "not enough memory"} for name in kernels()]
            continue
        progress(f"making {rows:,} rows")
        with Index(cases.vectors(rows, cases.BATCH_DIM), copy=False) as index:
            for kernel in kernels():
                progress(f"batch search, {rows:,} rows, {kernel}")
                result: dict[str, Any] = {"rows": rows, "kernel": kernel}
                try:
                    result["one_query_s"] = median_seconds(cases.batch_search(index, wanted[:1], kernel), 0.05)
                    trial = wanted[:32]
                    predicted = median_seconds(cases.batch_search(index, trial, kernel), 0) * queries / len(trial)
                    if predicted > limit:
                        result["skipped"] = f"about {predicted:.0f} s"
                    else:
                        result["batch_s"] = median_seconds(cases.batch_search(index, wanted, kernel), 0.1)
                except DeviceError as error:
                    result["skipped"] = str(error)
                results.append(result)
    return results


def single_vector(progress: Progress) -> tuple[list[dict[str, Any]], str]:
    """The study's dimensions, and then larger ones until the GPU wins or memory says stop. Also gives which it was."""
    names, dims, results = cases.pair_kernels(), list(cases.STUDY_SINGLE), []
    gpu, first_win = first_gpu(), None
    for dim in dims:
        progress(f"one vector, {dim:,} dimensions")
        seconds = {name: median_seconds(cases.single_vector(dim, name), 0.03) for name in names}
        results += [{"dim": dim, "kernel": name, "seconds": time} for name, time in seconds.items()]
        if not first_win and cases.on_gpu(min(seconds, key=seconds.__getitem__)):
            first_win = dim
        # A vector must fit a sixteenth of the GPU's working memory.
        if (
            dim == dims[-1]
            and gpu
            and not first_win
            and 16 * dim <= min(gpu.budget.scratch(gpu.budget.main), free_bytes()) // 16
        ):
            dims.append(4 * dim)
    if first_win:
        return results, f"The GPU first wins at {first_win:,} dimensions."
    stopped = f"The GPU had not won at {dims[-1]:,} dimensions, the most that memory allows."
    return results, stopped if gpu else "No GPU can run here."


def crossover_map(most_queries: int, progress: Progress) -> list[dict[str, Any]]:
    """One-shot search of host rows, on the CPU and on the GPU."""
    gpu, results = first_gpu(), []
    for dim in MAP_DIMS:
        progress(f"crossover map, {dim:,} dimensions")
        corpus, queries = cases.vectors(MAP_ROWS, dim), cases.vectors(max(MAP_QUERIES), dim, 1)
        for count in (count for count in MAP_QUERIES if count <= most_queries):
            search = partial(topk, queries[:count], corpus, cases.K)
            cpu_s = median_seconds(partial(search, device="cpu"), 0.02)
            gpu_s = median_seconds(partial(search, device=str(gpu.name)), 0.02) if gpu else None
            results.append({"queries": count, "dim": dim, "cpu_s": cpu_s, "gpu_s": gpu_s})
    return results


def run(sizes: Sequence[int], queries: int, limit: float, progress: Progress) -> dict[str, Any]:
    single, verdict = single_vector(progress)
    return {
        "machine": machine(),
        "settings": {"queries": queries, "dim": cases.BATCH_DIM, "k": cases.K, "map_rows": MAP_ROWS},
        "batch": batch_search(sizes, queries, limit, progress),
        "single": single,
        "single_verdict": verdict,
        "crossover_map": crossover_map(queries, progress),
    }
