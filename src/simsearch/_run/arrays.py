"""The caller's array as the target of a one-shot call."""

import functools
from types import MappingProxyType
from typing import Any

import numpy as np

from .. import _cpu
from .._devices.gpu import Gpu
from .._devices.interface import Place, Resident, Route, Selection, bare_corpus
from .._devices.names import DeviceName
from .._devices.residency import Placement, Whereabouts
from .._inputs.arrays import DeviceArray, Vectors, bad_row_error, item_bytes, on_host
from .._inputs.dtypes import FLOAT32, Array


@functools.cache
def placement_of(gpu: tuple[str, int] | None) -> Placement:
    """Of all one-shot calls whose arrays are there."""
    return Placement(Whereabouts(born_on=DeviceName(*gpu) if gpu else None))


_all_of = functools.lru_cache(maxsize=256)(functools.partial(Selection, None))


class ArrayRows:
    """Its ids are its row numbers."""

    indexed, chooser = False, None
    attributes: Any = MappingProxyType({})

    def __init__(
        self,
        vectors: Vectors,
        metric: str,
        name: str = "corpus",
        mask: Array | None = None,
        beside: Vectors | None = None,
    ) -> None:
        """mask: the rows that are looked at. beside: another array, to whose GPU the call should go first."""
        self._vectors, self._metric, self._name, self._mask = vectors, metric, name, mask
        shape = vectors.shape
        self.count = self.size = shape[0] if len(shape) == 2 else 1
        self.dim, self.item_bytes = shape[-1], 4 if vectors.dtype is FLOAT32 else item_bytes(vectors)
        self.array = vectors if type(vectors) is DeviceArray else None
        on_gpu = beside if type(beside) is DeviceArray else self.array
        self.residency = placement_of(on_gpu and on_gpu.device)
        self.selections: dict[int, Selection] = {}

    def everything(self) -> Selection:
        return _all_of(self.size) if self._mask is None else Selection(*_cpu.pack_mask(self._mask))

    def find(self, ids: Array) -> Array:
        return np.where((ids >= 0) & (ids < self.count), ids, -1)

    def marked(self, ids: Array) -> Array:
        _cpu.mark(bools := np.zeros(self.count, bool), ids)
        return bools

    def order(self) -> None:
        return None

    def grouping(self, name: str) -> None:
        return None

    def bad_row_error(self, row: int) -> ValueError:
        return bad_row_error(self._vectors, self._name, row, self._mask)

    def on_host(self) -> _cpu.Corpus:
        return bare_corpus(self._metric, self.count, self.dim, on_host(self._vectors))

    def basis_on(self, route: Route) -> None:
        return None

    def before_gpu(self, gpu: Gpu) -> None:
        pass

    def on_gpu(self, gpu: Gpu, place: Place, selection: Selection) -> Resident:
        if self.array is not None and gpu.holds(self.array):
            return Resident(bare_corpus(self._metric, self.count, self.dim, None), self.array, True)
        return Resident(self.on_host(), None, False)
