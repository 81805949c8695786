"""What an index keeps on one GPU.

The host has the index itself, so this is a cache: it catches up at the next search, at a cost in proportion to the
rows that changed, and it can be dropped at any time. It holds the vectors and the sketch if the budget allows, or the
sketch alone, or nothing, in which case each search streams the sketch. See csrc/gpu/mirror.h.
"""

import contextlib
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .. import _cpu
from .._errors import CallDeclinedError, DeviceError, warn_once
from .._inputs.arrays import DeviceArray
from .._inputs.dtypes import Array
from .gpu import Gpu
from .head import Basis, GpuHead
from .interface import Keys, Place, Resident
from .rewrites import Contents

_ROW_EXTRAS = _cpu.TERM_BYTES + 8 + 2  # the id, and room for a filter
_MOST_PATIENCE = 64  # searches between tries, after an allocation has failed


def sketch_bytes(dim: int) -> int:
    return _ROW_EXTRAS + (_cpu.code_pitch(dim) if dim <= _cpu.MAX_SKETCH_DIM else 0)


@dataclass
class _Copy:
    """Some columns on the device, and how far they have caught up."""

    native: Any
    capacity: int
    row_bytes: int
    count: int = 0  # of slots that it certainly has
    position: int | None = None  # among the rewrites; None while it is empty
    sent: int = 0  # rows, by the last catch-up, unless its head has had them
    head: GpuHead | None = None

    def catch_up(self, contents: Contents, update: Callable[[Array], None]) -> None:
        if self.position is None:
            self.position = contents.rewrites.end
        if self.count < contents.slots or self.position < contents.rewrites.end:
            missed, self.count = contents.rewrites.since(self.position), min(self.count, contents.slots)
            update(missed := np.arange(self.capacity) if missed is None else missed)
            self.sent = len(missed) + contents.slots - self.count
            self.count, self.position = contents.slots, max(self.position, contents.rewrites.end)


def _with_headroom(count: int, outgrown: bool) -> int:
    return count + (count // 4 if outgrown else count // 128) + 64


class Level(NamedTuple):
    """Says that a mirror has all of one state, vectors included, so a search of that has nothing to do first."""

    state: Callable[[], object]  # a weak reference
    rows: Any
    adopted: DeviceArray | None


class Mirror:
    """Its methods need the lock of the GPU's budget."""

    def __init__(self, gpu: Gpu, moved: "Callable[[Mirror], None]") -> None:
        """It calls the method `moved` when what it holds has changed."""
        self.gpu = gpu
        self._moved = weakref.WeakMethod(moved)
        self.has_vectors = False
        self.streams = False  # nothing fits
        self.bring_home: weakref.WeakMethod[Callable[[], None]] | None = None  # while the host has no vectors
        self.adopted: DeviceArray | None = None
        self.level: Level | None = None  # may be read without the lock
        self._copy: _Copy | None = None
        self._keys: weakref.WeakKeyDictionary[Keys, _Copy] = weakref.WeakKeyDictionary()
        self._of: Contents | None = None
        self._room = 0  # that there was when it last had to make do with less than everything
        self._patience = self._wait = 0  # in searches
        gpu.budget.holders.add(self)

    def __del__(self) -> None:
        self._copy = self.level = None
        self._keys.clear()
        self.gpu.budget.trim()

    def _tell(self) -> None:
        if moved := self._moved():
            moved(self)

    @property
    def held(self) -> int:
        copies = [copy for copy in (self._copy, *self._keys.values()) if copy]
        return sum(copy.capacity * copy.row_bytes + (head.nbytes if (head := copy.head) else 0) for copy in copies)

    @property
    def head(self) -> GpuHead | None:
        return copy.head if (copy := self._copy) else None

    @property
    def has_rows(self) -> bool:
        return self._copy is not None

    def adopt(self, place: Place, contents: Contents, corpus: _cpu.Corpus, vectors: DeviceArray, owned: bool) -> None:
        """Sketches vectors that are on the device. Raises BadRowError."""
        native = self.gpu.module.Mirror.of_device_rows(place, corpus, vectors)
        row_bytes = sketch_bytes(contents.dim) + owned * contents.dim * vectors.itemsize
        self._copy, self._of = _Copy(native, contents.slots, row_bytes, contents.slots), contents
        self.adopted, self.has_vectors, self.level = vectors, True, None
        self._tell()

    def fetch(self, place: Place, first: int, out: Array) -> None:
        """Adopted vectors, from row `first` on."""
        assert self.adopted is not None
        self.gpu.module.download(place, self.adopted, first, out)

    def release(self) -> None:
        if self.bring_home and (bring_home := self.bring_home()):
            bring_home()
        self.drop()

    def drop(self) -> None:
        self.level = self._copy = self._of = self.adopted = self.bring_home = None
        self._keys.clear()
        self.has_vectors = self.streams = False
        self._tell()

    def serves(self, contents: Contents) -> bool:
        """Whether it can catch up with these contents, without forgetting others."""
        return self._of is None or (self._of.rows, self._of.sketch) == (contents.rows, contents.sketch)

    def synced(self, place: Place, contents: Contents, corpus: Callable[[], _cpu.Corpus]) -> Any:
        """The module's mirror, or None. corpus() must give the columns as they are now."""
        copy, self.level = self._copy, None
        unfit = self._of is None or not self.serves(contents)
        if copy is not None and self.adopted is None:
            unfit |= contents.slots > copy.capacity or 2 * _with_headroom(contents.in_use, True) < copy.capacity
        if unfit or (not self.has_vectors and self._may_do_better()):
            self._allocate(place, contents, corpus(), unfit)
        if (copy := self._copy) is None:
            return None
        copy.catch_up(contents, lambda slots: copy.native.update(place, corpus(), slots))
        return copy.native

    def _may_do_better(self) -> bool:
        self._wait -= 1
        return self._wait == 0 or self.gpu.budget.room() > self._room

    def _allocate(self, place: Place, contents: Contents, corpus: _cpu.Corpus, unfit: bool) -> None:
        """Takes the most that fits. Unless what it has is `unfit`, that stays if nothing better does."""
        budget, sketch = self.gpu.budget, sketch_bytes(contents.dim)
        if self._of is not None and self._of.rows != contents.rows:
            self.drop()
        if self._copy is not None:
            self._copy.head = None
        outgrown = self._copy is not None and contents.slots > self._copy.capacity
        wanted = min(_with_headroom(contents.in_use, outgrown), self.gpu.module.MAX_ROWS)
        ways = [(True, sketch + contents.dim * contents.item_bytes), (False, sketch)]
        failure = None
        for with_vectors, row_bytes in ways[: 1 + (contents.dim <= _cpu.MAX_SKETCH_DIM)]:
            if self._copy is not None and not (unfit or with_vectors):
                break
            own = self._copy.capacity * self._copy.row_bytes if self._copy else 0
            for_keys = 8 * max(0, contents.attributes - len(self._keys))
            capacity = min(wanted, (budget.room() + own - for_keys * wanted) // row_bytes)
            if capacity >= contents.slots:
                try:
                    self._replace(place, contents, corpus, _Copy(None, capacity, row_bytes), with_vectors, unfit)
                    break
                except CallDeclinedError:
                    raise
                except DeviceError as error:  # others may have taken the memory that the budget counts on
                    failure = error
        else:
            self._copy, self.has_vectors = None, False
        self._of, self.streams, self._room = contents, self._copy is None, budget.room()
        self._wait = self._patience = min(2 * self._patience or 1, _MOST_PATIENCE) if failure else 0
        self._tell()
        if failure:
            kept = "none of an index" if self.streams else "only the sketch of an index"
            warn_once(f"simsearch keeps {kept} on {self.gpu.name} for now, and will try again, because {failure}")

    def _replace(
        self, place: Place, contents: Contents, corpus: _cpu.Corpus, new: _Copy, with_vectors: bool, unfit: bool
    ) -> None:
        """Where both fit, the new copy is filled from the old one, within the device."""
        if new.capacity * new.row_bytes > self.gpu.budget.room():
            self._copy, self.has_vectors = None, False
        try:
            new.native = self.gpu.module.Mirror(place, corpus, new.capacity, with_vectors)
        except DeviceError:
            if self._copy is None or not unfit:
                raise
            self._copy, self.has_vectors = None, False
            new.native = self.gpu.module.Mirror(place, corpus, new.capacity, with_vectors)
        if (old := self._copy) is not None:
            new.native.inherit(place, old.native, self.serves(contents))
            new.position = old.position
        self._copy, self.has_vectors = new, with_vectors

    def ready_head(self, rows: Any, basis: Basis, slots: int, position: int) -> Any:
        """The module's head of `rows`, if it has all of one state. This needs no lock."""
        head = copy.head if (copy := self._copy) and copy.native is rows else None
        return head.native if head and head.basis is basis and head.covers(slots, position) else None

    def advance_head(
        self, place: Place, resident: Resident, basis: Basis, contents: Contents, core_seconds: float | None
    ) -> None:
        """By a piece that suits a search of this length, or wholly. Its rows once caught up with the contents."""
        copy, rows = self._copy, resident.rows
        if copy is None or copy.native is not rows or not self.has_vectors:
            return
        if copy.count < contents.slots:  # a search of a shorter state has since left the last slots stale
            return
        if copy.head is None or copy.head.basis is not basis:
            copy.head = None
            if GpuHead.bytes_for(basis, copy.capacity) > self.gpu.budget.room():
                return
            copy.head = GpuHead(basis, contents, copy.capacity)
            with contextlib.suppress(DeviceError):  # others may have taken the memory. It then stays without
                copy.head.native = self.gpu.module.HeadMirror(
                    place, basis.matrix, basis.whole_on_a_gpu, copy.capacity, basis.forced
                )
        head, sent, copy.sent = copy.head, copy.sent, 0
        if head.native is not None:
            # Coding a row takes far less time than sending it did.
            most = None if core_seconds is None else sent + head.piece(contents, core_seconds)
            head.catch_up(contents, most, lambda slots: head.native.code(place, resident.corpus, rows, slots))

    def sample(self, place: Place, slots: Array, codes: Array, terms: Array) -> None:
        """Of the sketch of adopted vectors."""
        assert self._copy is not None
        self._copy.native.read_sketch(place, slots, codes, terms)

    def keys(self, place: Place, contents: Contents, column: Keys) -> Any:
        """The module's mirror of an attribute. Raises DeviceError."""
        copy = self._keys.get(column)
        if copy is None or copy.capacity < contents.slots:
            capacity = _with_headroom(contents.slots, self._keys.pop(column, None) is not None)
            for holder in list(self.gpu.budget.holders):  # a head only saves time, so any index's gives way
                if isinstance(holder, Mirror) and holder._copy and 8 * capacity > self.gpu.budget.room():
                    holder._copy.head = None
            if 8 * capacity > self.gpu.budget.room():
                raise CallDeclinedError(
                    "an attribute needs more GPU memory than simsearch.configure(gpu_memory=...) allows"
                )
            copy = self._keys[column] = _Copy(self.gpu.module.KeyMirror(place, capacity), capacity, 8)
        native = copy.native
        copy.catch_up(contents, lambda slots: native.update(place, column.pages, contents.slots, slots))
        return native
