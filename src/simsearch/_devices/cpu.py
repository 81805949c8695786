"""The CPU, as a device."""

from typing import Any, cast

import numpy as np
from numpy import ndarray

from .. import _cpu
from .._inputs.arrays import Vectors, on_host
from .._inputs.dtypes import Array
from .interface import Headed, Route, Selection, Target
from .names import CPU, Kernel, kernel_table


class Cpu:
    name = CPU

    def __init__(self) -> None:
        self._kernels = kernel_table(_cpu.kernels(False))

    def kernels(self, *, thorough: bool = False) -> dict[str, Kernel]:
        if thorough:
            self._kernels = kernel_table(_cpu.kernels(True))
        return self._kernels

    def expected_kernel(self, sketch: bool) -> Kernel:
        """The best, if the system permits it. The table has the slowest first."""
        usable = [kernel for kernel in self._kernels.values() if not kernel.obstacle]
        return [kernel for kernel in usable if sketch or not kernel.sketch][-1]

    def best_kernel(self, sketch: bool) -> Kernel:
        kernel = self.expected_kernel(sketch)
        if kernel.provisional:
            self.kernels(thorough=True)
            return self.expected_kernel(sketch)
        return kernel

    def top_k(
        self, route: Route, target: Target, selection: Selection, queries: Vectors, k: int
    ) -> tuple[Any, Any, int]:
        mask, passing, _, own, grouping = selection
        return _cpu.top_k(
            target.on_host(),
            queries if type(queries) is ndarray else on_host(queries),
            mask,
            passing,
            own and own.programs,
            route.kernel.number,
            route.any_scan,
            route.threads,
            k,
            grouping and grouping.groups,
            target.chooser and cast(Headed, target).head_on_host(route),
        )

    def within(
        self, route: Route, target: Target, selection: Selection, queries: Vectors, threshold: float, limit: int
    ) -> tuple[Array, Array, Array]:
        mask, passing, own = selection.mask, selection.passing, selection.own
        corpus, programs, kernel = target.on_host(), own and own.programs, route.kernel.number
        head = target.chooser and cast(Headed, target).head_on_host(route)
        return _cpu.range_search(
            corpus, on_host(queries), mask, passing, programs, kernel, route.threads, threshold, limit, head
        )

    def matrix(self, route: Route, target: Target, selection: Selection, queries: Vectors, rows: int) -> Any:
        out = np.empty((*queries.shape[:-1], rows), np.float32)
        _cpu.similarity(target.on_host(), on_host(queries), route.kernel.number, route.threads, out)
        return out

    def scores(self, route: Route, target: Target, selection: Selection, queries: Vectors, slots: Array) -> Array:
        out = np.empty((*queries.shape[:-1], slots.shape[-1]), np.float32)
        _cpu.score_slots(target.on_host(), on_host(queries), slots, route.kernel.number, route.threads, out)
        return out

    def pairs(self, route: Route, a: Vectors, b: Vectors, atomic: bool) -> Any:
        if type(a) is not ndarray or type(b) is not ndarray:
            a, b = on_host(a), on_host(b)
        return _cpu.pair_cosines(a, b, route.kernel.number, route.threads)


cpu = Cpu()
