"""What an index keeps on one GPU.

The host has the index itself, so this is a cache: it catches up at the next search, at a cost in proportion to the
rows that changed, and it can be dropped at any time. It holds the vectors and the sketch if the budget allows, or the
sketch alone, or nothing, in which case each search streams the sketch.

An index made from an array on the device starts the other way round, with nothing on the host. `fetch` ends that.
"""

import contextlib
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from . import _cpu
from ._errors import DeviceError
from ._gpu import Gpu
from ._inputs.arrays import DeviceArray
from ._inputs.dtypes import Array
from ._state import TERM_BYTES, State

_ROW_EXTRAS = TERM_BYTES + 8 + 2  # the id, and room for liveness and a filter


def sketch_bytes(dim: int) -> int:
    return _ROW_EXTRAS + (_cpu.code_pitch(dim) if dim <= _cpu.MAX_SKETCH_DIM else 0)


class Mirror:
    """Its methods need the GPU's lock."""

    def __init__(self, gpu: Gpu) -> None:
        self.gpu = gpu
        self.held = 0  # bytes
        self.streams = False  # nothing fits
        self.vectors: DeviceArray | None = None  # while the host has none
        self.bring_home: weakref.WeakMethod[Callable[[], object]] | None = None  # makes the index call `fetch`
        self._native: Any = None
        self._lineage: object = None
        self._capacity = self._count = self._removals = self._room = 0
        gpu.mirrors.add(self)

    def __del__(self) -> None:
        self.held = 0
        self._native = None
        self.gpu.trim()

    def adopt(self, vectors: DeviceArray, state: State, owned_bytes: int, threads: int) -> None:
        """Sketches vectors that are on the device. Raises BadRowError."""
        assert state.dim
        module = self.gpu.module
        self._native = module.mirror_device(self.gpu.place(threads, vectors), state.corpus(module), vectors.view)
        self.vectors = vectors
        self.held = owned_bytes + state.count * sketch_bytes(state.dim)
        self._lineage, self._capacity, self._count = state.lineage, state.count, state.count

    def fetch(self, threads: int) -> Array:
        assert self.vectors is not None
        out = np.empty(self.vectors.shape, self.vectors.dtype)
        self.gpu.module.download(self.gpu.place(threads), self.vectors.view, out)
        return out

    def release(self) -> None:
        if self.bring_home and (bring_home := self.bring_home()):
            bring_home()
        self.drop()

    def drop(self) -> None:
        self._native = self._lineage = self.vectors = None
        self.held, self.streams = 0, False

    def _allocate(self, state: State, threads: int) -> None:
        assert state.dim and state.dtype is not None
        outgrown = self._lineage is not None
        self.drop()
        module, place = self.gpu.module, self.gpu.place(threads)
        wanted = min(state.count + (state.count // 4 if outgrown else state.count // 128) + 64, module.MAX_ROWS)
        sketch = sketch_bytes(state.dim)
        ways = [(True, sketch + state.dim * state.dtype.itemsize)] + [(False, sketch)] * (state.codes is not None)
        self._capacity = wanted
        for with_vectors, row_bytes in ways:
            capacity = min(wanted, self.gpu.room() // row_bytes)
            if capacity < state.count:
                continue
            with contextlib.suppress(DeviceError):  # others may have taken the memory that the budget counts on
                self._native = module.mirror_host(place, state.corpus(module), capacity, with_vectors)
                self.held, self._capacity = capacity * row_bytes, capacity
                break
        self.streams, self._room = self._native is None, self.gpu.room()
        self._lineage, self._count, self._removals = state.lineage, 0, 0

    def synced(self, state: State, threads: int) -> Any:
        """The module's mirror of this state, which must be no older than the last, or None."""
        room_came_free = self.streams and self.gpu.room() > self._room
        if self._lineage is not state.lineage or state.count > self._capacity or room_came_free:
            self._allocate(state, threads)
        if self._native is not None and (self._count < state.count or self._removals < state.removals):
            removed = state.removal_log[self._removals : state.removals]
            try:
                self._native.update(self.gpu.place(threads), state.corpus(self.gpu.module), removed)
            except BaseException:
                self.drop()
                raise
            self._count, self._removals = state.count, state.removals
        return self._native
