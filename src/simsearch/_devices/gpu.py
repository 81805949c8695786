"""One GPU, as a device."""

import contextlib
import importlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np

from .._errors import DeviceError
from .._inputs.arrays import DeviceArray, Vectors, on_host
from .._inputs.dtypes import Array
from .budget import Budget, Lane
from .cpu import cpu
from .interface import Headed, Place, Resident, Route, Selection, Target
from .names import DeviceName, Kernel, kernel_table

_BEST_KERNELS = {"cuda": ("cuda-tiled", "cuda-int8"), "hip": ("hip", "hip-int8")}

T = TypeVar("T")


Scan: TypeAlias = tuple[Place, Resident, Selection, Vectors, int, Any]  # and the queries, the kernel and the head


def new_output(like: Vectors, shape: tuple[int, ...], dtype: str) -> tuple[Any, int]:
    """An array on the same side, and its address."""
    if isinstance(like, DeviceArray):
        return like.library.empty(like.source, shape, dtype)
    array = np.empty(shape, dtype)
    return array, array.__array_interface__["data"][0]


class _NoVectorsError(Exception):
    pass


class Gpu:
    def __init__(self, module: Any, name: DeviceName) -> None:
        self.module = module
        self.name = name
        self.budget = Budget(module, name)
        self.obstacle = ""  # why it can no longer be used
        self._kernels: dict[str, Kernel] = {}

    def kernels(self, *, thorough: bool = False) -> dict[str, Kernel]:
        if not self._kernels or (thorough and any(kernel.obstacle for kernel in self._kernels.values())):
            if thorough and self.name.kind == "cuda":
                # Without its finder, the module looks on the system's library path.
                with contextlib.suppress(ImportError, RuntimeError):
                    importlib.import_module("cuda.pathfinder").load_nvidia_dynamic_lib("cublas")
            self._kernels = kernel_table(self.module.kernels(self.name.number, thorough))
        return self._kernels

    def best_kernel(self, sketch: bool) -> Kernel:
        return self.kernels()[_BEST_KERNELS[self.name.kind][sketch]]

    def holds(self, array: Vectors | None) -> bool:
        return isinstance(array, DeviceArray) and array.device == self.name

    def _enter(self, lane: Lane, seconds: float, threads: int, arrays: Sequence[Vectors | None]) -> Place:
        """Hold the lane's lock, and zero its seconds after. The call goes on the stream of the first device array."""
        if self.obstacle:
            raise DeviceError(self.obstacle)
        lane.seconds, library, stream = seconds, None, None
        for array in arrays:
            if type(array) is DeviceArray and array.library is not library and array.device == self.name:
                number = array.device[1]
                if library is None:
                    library, stream = array.library, array.library.stream(number)
                elif array.library.stream(number) != stream:
                    array.library.wait(number)
        return tuple.__new__(Place, (lane.workspace or self.budget.workspace(lane), stream, threads))

    def run(self, work: Callable[[Place], T], threads: int, *arrays: Vectors | None, seconds: float = 1.0) -> T:
        """Waits for a turn. `arrays` are the caller's that the work reads."""
        with (lane := self.budget.lane_for(seconds)).lock:
            try:
                return work(self._enter(lane, seconds, threads, arrays))
            finally:
                lane.seconds = 0

    def _sent(self, queries: Vectors) -> Vectors:
        """Queries stay on the device if it is this one and their library can make the results there."""
        if isinstance(queries, DeviceArray) and not (queries.device == self.name and queries.library.makes_arrays):
            return queries.to_host()
        return queries

    def _search(
        self,
        search: Callable[..., T],
        route: Route,
        target: Target,
        selection: Selection,
        queries: Vectors,
        *arguments: Any,
    ) -> T:
        """search(scan, *arguments) is one of the module's. This is `run` without a closure, which would be slower."""
        target.before_gpu(self)
        with (lane := self.budget.lane_for(route.seconds)).lock:
            try:
                place = self._enter(lane, route.seconds, route.threads, (queries, target.array))
                resident = target.on_gpu(self, place, selection)
                if not resident.has_vectors and search is self.module.score_slots:
                    raise _NoVectorsError
                head = None
                if target.chooser and search is not self.module.score_slots:
                    head = cast(Headed, target).head_on_gpu(route, place, resident)
                scan = place, resident, selection, queries, route.kernel.number, head, route.any_scan
                return search(scan, *arguments)
            finally:
                lane.seconds = 0

    def top_k(
        self, route: Route, target: Target, selection: Selection, queries: Vectors, k: int
    ) -> tuple[Any, Any, int]:
        found: tuple[Any, Any, int] = self._search(self.module.top_k, route, target, selection, self._sent(queries), k)
        return found

    def within(
        self, route: Route, target: Target, selection: Selection, queries: Vectors, threshold: float, limit: int
    ) -> tuple[Array, Array, Array]:
        search: Callable[..., tuple[Array, Array, Array]] = self.module.range_search
        return self._search(search, route, target, selection, self._sent(queries), threshold, limit)

    def matrix(self, route: Route, target: Target, selection: Selection, queries: Vectors, rows: int) -> Any:
        queries = self._sent(queries)
        out, address = new_output(queries, (*queries.shape[:-1], rows), "float32")
        self._search(self.module.similarity, route, target, selection, queries, address)
        return out

    def scores(self, route: Route, target: Target, selection: Selection, queries: Vectors, slots: Array) -> Array:
        out = np.empty((*queries.shape[:-1], slots.shape[-1]), np.float32)
        try:
            self._search(self.module.score_slots, route, target, selection, self._sent(queries), slots, out)
        except _NoVectorsError:  # the host does all rescoring for such an index
            return cpu.scores(replace(route, kernel=cpu.best_kernel(False)), target, selection, queries, slots)
        return out

    def pairs(self, route: Route, a: Vectors, b: Vectors, atomic: bool) -> Any:
        x, y = self._sent(a), b if self.holds(b) else on_host(b)
        out, address = new_output(x, x.shape[:-1], "float32")

        def work(place: Place) -> None:
            self.module.pair_cosines(place, x, y, atomic, address)

        self.run(work, route.threads, x, y, seconds=route.seconds)
        return out
