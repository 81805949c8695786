"""Measures this machine's profile: times a few searches on each route, and fits the cost model's rates to them."""

import itertools
import time
import warnings
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from .._devices.backends import first_gpu
from .._devices.cpu import cpu
from .._devices.gpu import Gpu
from .._devices.settings import settings
from .._errors import DeviceError
from .._inputs.dtypes import Array
from .._timing import median_seconds
from . import cost, profiles
from .cost import Profile, Rates, Work
from .profiles import CPU_ROUTES

Search = Callable[..., object]

K = 10
_VALUES = 100_000_000  # 400 MB, so that even its sketch is past most caches
_BUDGET = 0.008  # seconds for each measurement
# (queries, rows, dim): each of the model's quantities dominates in some.
_SMALL = ((1, 16, 256), (1, 1000, 256), (8, 2, 4096), (8, 200, 2048), (1, 200, 2048))
_MIDDLE = ((1, 30_000, 512), (1, 190_000, 512), (16, 30_000, 512), (128, 4000, 512), (1024, 300, 256))
_MANY_QUERIES = ((128, 2, 2048), (1024, 2, 1024), (128, 200, 1024))
_SHAPES = (*_SMALL, *_MIDDLE, *_MANY_QUERIES)
_ON_CPU = ((4, 30_000, 512), (4, 60_000, 64), (32, 30_000, 64))  # for the rates that only it has
_LARGE = ((32, 190_000, 512), (1024, 30_000, 512))

Shape = tuple[int, int, int]
Sample = tuple[Work, float]


def fit(samples: Sequence[tuple[Sequence[float], float]]) -> Rates:
    """The rates, none negative, that predict these nanoseconds with the least relative error."""
    table = np.array([np.array(quantities, float) / time for quantities, time in samples])
    scale = table.max(axis=0)
    best, least = np.zeros(table.shape[1]), np.inf
    # A quantity that no sample has keeps a rate of 0.
    for used in map(np.array, itertools.product(*([False, True] if most else [False] for most in scale))):
        rates = np.zeros(table.shape[1])
        if used.any():
            rates[used] = (
                np.linalg.lstsq(table[:, used] / scale[used], np.ones(len(table)), rcond=None)[0] / scale[used]
            )
        error = float(np.square(table @ rates - 1).sum())
        if (rates >= 0).all() and error < least:
            best, least = rates, error
    return Rates(*best.tolist())


class Bench:
    def __init__(self, topk: Search, indexed: Callable[[Array], Search]) -> None:
        """The public function, and a way to an index's `search`: whole calls are timed."""
        self.topk, self._indexed = topk, indexed
        self._values: Array = np.random.default_rng(0).integers(-127, 128, _VALUES, np.int8).astype(np.float32)
        self._indexes: dict[tuple[int, int], Search] = {}

    def arrays(self, queries: int, rows: int, dim: int) -> tuple[Array, Array]:
        return self._values[-queries * dim :].reshape(-1, dim), self._values[: rows * dim].reshape(-1, dim)

    def search(self, route: str, kernel: str, threads: int, shape: Shape) -> Callable[[], object]:
        queries, rows = self.arrays(*shape)
        if route != "index":
            return lambda: self.topk(queries, rows, K, kernel=kernel, threads=threads)
        if shape[1:] not in self._indexes:
            self._indexes[shape[1:]] = self._indexed(rows)
        return lambda: self._indexes[shape[1:]](queries, K, kernel=kernel, threads=threads)

    def measure(self, route: str, kernel: str, threads: int, shape: Shape) -> Sample:
        seconds = median_seconds(self.search(route, kernel, threads, shape), _BUDGET)
        return Work(*shape, K, indexed=route == "index"), seconds


def _cpu_rates(bench: Bench, profile: Profile, threads: int, shapes: Sequence[Shape]) -> dict[str, Rates]:
    samples: dict[str, list[tuple[Rates, float]]] = {route: [] for route in CPU_ROUTES}
    # The routes take turns, so that a drift in the machine's speed favours none of them.
    for shape, route in itertools.product(shapes, CPU_ROUTES):
        work, seconds = bench.measure(route, cpu.best_kernel(CPU_ROUTES[route].sketch).name, threads, shape)
        samples[route].append((cost.cpu_quantities(work, route, profile.grouping[route]), seconds * 1e9))
    return {route: fit(timed) for route, timed in samples.items()}


def _measure_cpu(bench: Bench, profile: Profile, threads: int) -> Profile:
    alone = together = _cpu_rates(bench, profile, 1, _SHAPES + _ON_CPU)
    if threads > 1:
        together = _cpu_rates(bench, profile, threads, _SHAPES[2:] + _ON_CPU + (_LARGE if threads > 4 else ()))
    return profile._replace(threads=threads, cpu=alone, team=together)


def _gpu_rates(samples: Iterable[Sample], route: str) -> Rates:
    return fit([(cost.gpu_quantities(work, route), seconds * 1e9) for work, seconds in samples])


def _measure_gpu(bench: Bench, profile: Profile, gpu: Gpu, threads: int) -> Profile:
    floats, sketch = (gpu.best_kernel(scans_sketch).name for scans_sketch in (False, True))
    shapes = (*_SHAPES, *_LARGE, (1024, 190_000, 512))
    rates = {}
    for route, kernel in (("streamed floats", floats), ("streamed sketching", sketch), ("index", sketch)):
        rates[route] = _gpu_rates([bench.measure(route, kernel, threads, shape) for shape in shapes], route)
    # An index's float32 scan is the one that a corpus on the device gets. Sketching that corpus reads it once more.
    resident = [bench.measure("index", floats, threads, shape) for shape in shapes]
    rates["floats"] = _gpu_rates(resident, "floats")
    rates["floats"] = rates["floats"]._replace(query=rates["index"].query)  # the same copy, measured twice
    rates["sketching"] = rates["index"]._replace(
        call=rates["index"].call + profiles.CENTRE_NANOSECONDS,
        read=1.6 * rates["floats"].read,
        sample=rates["streamed sketching"].sample,
    )
    return profile._replace(gpu=rates, upload=rates["streamed floats"].read)


def measure(bench: Bench) -> None:
    threads = settings.threads_for()
    profile = _measure_cpu(bench, profiles.DEFAULT._replace(name="calibrated"), threads)
    try:
        began = time.perf_counter()
        if gpu := first_gpu():
            if not gpu.budget.warm:
                bench.topk(*bench.arrays(1, 16, 16), device=str(gpu.name))
                profile = profile._replace(start=(time.perf_counter() - began) * 1e9)
            profile = _measure_gpu(bench, profile, gpu, threads)
    except DeviceError as error:
        warnings.warn(f"only the CPU was calibrated, because {error}", RuntimeWarning, stacklevel=3)
    profiles.remember(profile)
    settings.changed()
