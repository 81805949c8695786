"""The two kinds of search, as calls into the extension modules."""

from typing import Any, NamedTuple

import numpy as np

from . import _cpu
from ._errors import TooManyResultsError
from ._gpu import Gpu
from ._inputs.arrays import DeviceArray, Vectors
from ._inputs.dtypes import Array


class Target(NamedTuple):
    """What a GPU call searches."""

    corpus: Any  # the module's Corpus
    resident: Any  # the module's Mirror, the view of a device array, or None
    array: DeviceArray | None  # the caller's, whose stream has to be followed
    mask: Array | None  # packed
    passing: int


def new_output(like: Vectors, shape: tuple[int, ...], dtype: str) -> tuple[Any, int]:
    """An array on the same side, and its address."""
    if isinstance(like, DeviceArray):
        return like.library.empty(like.source, shape, dtype)
    array = np.empty(shape, dtype)
    return array, array.ctypes.data


def for_module(vectors: Vectors) -> Any:
    return vectors.view if isinstance(vectors, DeviceArray) else vectors


class TopK:
    __slots__ = ("k",)

    def __init__(self, k: int) -> None:
        self.k = k

    def on_cpu(
        self, corpus: Any, queries: Array, mask: Array | None, passing: int, kernel: int, threads: int
    ) -> tuple[Any, ...]:
        return _cpu.top_k(corpus, queries, mask, passing, kernel, threads, min(self.k, passing))

    def on_gpu(self, gpu: Gpu, target: Target, queries: Vectors, kernel: int, threads: int) -> tuple[Any, ...]:
        corpus, resident, array, mask, passing = target
        k = min(self.k, passing)

        def make_results() -> tuple[tuple[Any, int], ...]:
            shape = (*queries.shape[:-1], k)
            return new_output(queries, shape, "float32"), new_output(queries, shape, "int64")

        place = gpu.place(threads, queries, array)
        return tuple(
            gpu.module.top_k(place, corpus, resident, for_module(queries), mask, passing, kernel, k, make_results)
        )


class WithinRange:
    __slots__ = ("limit", "threshold")
    k = 1  # for the cost model

    def __init__(self, threshold: float, limit: int) -> None:
        self.threshold = threshold
        self.limit = min(limit, 2**62)

    def _call(self, search: Any, *arguments: Any) -> tuple[Any, ...]:
        try:
            return tuple(search(*arguments, self.threshold, self.limit))
        except TooManyResultsError:
            raise ValueError(
                f"more than max_results={self.limit} rows are within threshold={self.threshold}; "
                "tighten the threshold, send fewer queries at a time, or raise max_results"
            ) from None

    def on_cpu(
        self, corpus: Any, queries: Array, mask: Array | None, passing: int, kernel: int, threads: int
    ) -> tuple[Any, ...]:
        return self._call(_cpu.range_search, corpus, queries, mask, passing, kernel, threads)

    def on_gpu(self, gpu: Gpu, target: Target, queries: Vectors, kernel: int, threads: int) -> tuple[Any, ...]:
        corpus, resident, array, mask, passing = target
        place = gpu.place(threads, queries, array)
        return self._call(gpu.module.range_search, place, corpus, resident, for_module(queries), mask, passing, kernel)


Job = TopK | WithinRange


def gpu_queries(gpu: Gpu, queries: Vectors) -> Vectors:
    """Queries stay on the device if it is this one and their library can make the results there."""
    if isinstance(queries, DeviceArray) and not (gpu.holds(queries) and queries.library.makes_arrays):
        return queries.to_host()
    return queries
