"""One whole state of an index. Nothing that it has ever changes, so any thread may read it without a lock."""

import contextlib
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from .. import _cpu
from .._devices.cpu import cpu
from .._devices.gpu import Gpu
from .._devices.head import GPU_CORES, Basis
from .._devices.interface import Grouping, Place, Resident, Route, Selection, bare_corpus
from .._devices.residency import Residency
from .._devices.rewrites import Contents, Rewrites
from .._devices.settings import settings
from .._errors import spoilt_index_error
from .._filters.selection import coding_of, tags
from .._inputs.dtypes import FLOAT32, Array, DType
from .._inputs.values import ELEMENTS
from . import heads
from .attributes import Attributes
from .basis import Sample
from .column import Column
from .rows import Rows, Sketch

NONE = _cpu.SlotSet()
_NO_REWRITES = Rewrites()


class Owner(Protocol):
    def current(self) -> "State": ...


@dataclass(frozen=True)
class Layout:
    metric: str
    dim: int | None = None
    dtype: DType | None = None
    rounds: bool = False  # whether adds may be rounded to dtype


@dataclass(eq=False)
class State:
    layout: Layout
    residency: Residency
    owner: "weakref.ref[Owner] | None" = None
    next_id: int = 0
    next_place: int = 0

    rows: Rows | None = None  # these two come with the first row
    sketch: Sketch | None = None
    live: _cpu.SlotSet = NONE
    held: _cpu.SlotSet = NONE  # beside borrowed vectors, the rows of Rows.vectors that its slots point to
    attributes: Attributes = field(default_factory=dict)

    changes: int = 0  # rows that have ever been written or removed
    reviewed: int = 0  # how many that was when the centre was last checked
    next_sketch: Sketch | None = None  # being made, for data that has drifted
    resketched: int = 0  # the slots that it has

    array, indexed = None, True  # as the target of a search

    def __post_init__(self) -> None:
        self.count, self.size, self.dim = self.live.end, self.live.size, self.layout.dim
        self.item_bytes = 4 if self.layout.dtype is None else self.layout.dtype.itemsize
        self.selections: dict[int, Selection] = {}
        self.last_prepared: Any = (None, None)  # the executor's
        # Not cached_property: before Python 3.12 it takes one lock for all instances, which a fork can leave held.
        self._corpus: _cpu.Corpus | None = None
        self._corpus_away: _cpu.Corpus | None = None  # which lacks the vectors, while a GPU alone has them
        self._everything: Selection | None = None
        self._order: Array | None = None
        self._ids: Array | None = None
        self._rewrites = _NO_REWRITES if self.rows is None else self.rows.rewrites
        if self.rows is not None:
            self.rows.note(self)
        self.chooser = self.rows.chooser if self.rows and heads.suits(self.size, self.rows.dim) else None

    def but(self, **changes: Any) -> "State":
        """As dataclasses.replace, in a quarter of its time."""
        state = State.__new__(State)
        vars(state).update(vars(self), **changes)
        state.__post_init__()
        return state

    def stored(self) -> tuple[Rows, Sketch]:
        assert self.rows is not None and self.sketch is not None
        return self.rows, self.sketch

    def columns(self) -> Iterator[Column]:
        """All that have a row for each slot. What moves rows, drops pages or counts bytes goes by this."""
        rows, sketch = self.stored()
        yield from rows.columns()
        yield from sketch.columns()
        yield from (attribute.column for attribute in self.attributes.values())

    # Which rows it has

    def everything(self) -> Selection:
        if self._everything is None:
            dense = self.size == self.count
            self._everything = (
                Selection(None, self.size) if dense else Selection(self.live.mask(), self.size, next(tags))
            )
        return self._everything

    def find(self, ids: Array) -> Array:
        """The slot of each, or -1."""
        if self.rows is None:
            return np.full(len(ids), -1)
        return self.rows.ids.find(self.live, self.rows.in_use, ids, settings.threads_for())

    def marked(self, ids: Array) -> Array:
        """A bool for each slot."""
        are_slots = self.size == self.count and not (self.rows and self.rows.ids.column.pages.arrays)
        _cpu.mark(bools := np.zeros(self.count, bool), ids if are_slots else self.find(ids))
        return bools

    def slots_in(self, mask: Array | None) -> Array:
        if mask is None:
            return np.arange(self.count)
        return np.flatnonzero(np.unpackbits(mask.view(np.uint8), bitorder="little").view(bool))

    def order(self) -> Array | None:
        """The live slots in insertion order, or None if that is all slots as they are."""
        rows = self.rows
        if self._order is None and rows is not None and (self.size < self.count or rows.places.pages.arrays):
            slots = self.slots_in(self.everything().mask)
            self._order = slots[np.argsort(rows.places.take(slots), kind="stable")]
        return self._order

    def ordered_slots(self) -> Array:
        order = self.order()
        return np.arange(self.count) if order is None else order

    def ids_of(self, slots: Array) -> Array:
        return slots if self.rows is None else self.rows.ids.column.take(slots)

    def ids(self) -> Array:
        if self._ids is None:
            ids = self.ids_of(self.ordered_slots()).copy()
            ids.flags.writeable = False
            self._ids = ids
        return self._ids[:]  # a view of a read-only array cannot be made writeable

    def grouping(self, name: str) -> Grouping | None:
        coding = coding_of(self, name, "group_by")
        if coding.kind in ELEMENTS:
            raise TypeError(f"group_by needs one value for each row, but attribute {name!r} holds lists")
        if not self.size:
            return None
        column = self.attributes[name].column
        return Grouping(_cpu.Groups(column.pages, coding.missing), column)

    def read(self, slots: Array, threads: int, earlier: Array | None = None) -> Array:
        """The vectors of these slots, as stored. They may overwrite an `earlier` result that is no shorter."""
        shape = len(slots), self.dim or 0
        out = np.empty(shape, self.layout.dtype or FLOAT32) if earlier is None else earlier[: len(slots)]
        if len(slots):
            _cpu.read(self.on_host(), slots, out, threads)
        return out

    def nbytes(self) -> int:
        if self.rows is None:
            return 0
        rows = self.rows
        columns = {*self.columns(), rows.vectors, *(self.next_sketch.columns() if self.next_sketch else ())}
        head = self.sketch and self.sketch.head
        columns.update(head.columns.values() if head else ())
        dictionaries = sum(attribute.coding.dictionary.nbytes for attribute in self.attributes.values())
        borrowed = 0 if rows.borrowed is None else rows.borrowed.nbytes
        away = self.count * (rows.vectors.row_bytes + _cpu.code_pitch(rows.dim) + _cpu.TERM_BYTES) if rows.away else 0
        return sum(column.nbytes for column in columns) + dictionaries + rows.ids.table_bytes + borrowed + away

    # As the target of a search

    def current(self) -> "State":
        return self

    for_another_thread = current

    def bad_row_error(self, row: int) -> ValueError:
        return spoilt_index_error()

    def settle(self) -> None:
        """Moves to the device that the index was given, now."""
        if (gpu := self.residency.home_gpu()) is not None:
            gpu.run(lambda place: self.size and self.on_gpu(gpu, place, self.everything()), settings.threads_for())

    def fresh_corpus(self) -> _cpu.Corpus:
        if self.rows is None or self.sketch is None:
            return bare_corpus(self.layout.metric, 0, self.dim or 0, None)
        return self.rows.corpus(self.sketch, self.count)

    def corpus(self) -> _cpu.Corpus:
        if self.rows is None or not self.rows.away:
            return self._corpus or self.on_host()
        if self._corpus_away is None:
            self._corpus_away = self.fresh_corpus()
        return self._corpus_away

    def on_host(self) -> _cpu.Corpus:
        if self._corpus is None:
            self.bring_home()
            self._corpus = self.fresh_corpus()
        return self._corpus

    def bring_home(self) -> None:
        """Gives the host the vectors and a sketch, if a GPU alone has them."""
        if self.rows is not None:
            self.rows.bring_home()

    def before_gpu(self, gpu: Gpu) -> None:
        if self.rows is not None and (away := self.rows.away) and away.gpu is not gpu:
            self.bring_home()

    def on_gpu(self, gpu: Gpu, place: Place, selection: Selection) -> Resident:
        return self.residency.resident(gpu, place, selection, self)

    # Its head. Only a state with a chooser has one.

    def sample(self, most: int) -> Sample:
        rows, sketch = self.stored()
        slots = self.slots_in(self.everything().mask)
        return rows.sample(sketch, np.random.default_rng(0).choice(slots, min(most, self.size), replace=False))

    def has_mirror(self) -> bool:
        return self.residency.mirror is not None

    def host_head(self, basis: Basis) -> heads.HostHead:
        _, sketch = self.stored()
        head = sketch.head
        if head is None or head.basis is not basis:
            head = sketch.head = heads.HostHead(basis, self.contents())
        return head

    def basis_on(self, route: Route) -> Basis | None:
        """Of the head that this route's device has, if that was once whole."""
        mirror = self.residency.mirror
        on_gpu = mirror.head if mirror and mirror.gpu is route.device else None
        head = self.sketch and self.sketch.head if route.device is cpu else on_gpu
        return head.basis if self.chooser and head and head.basis is self.chooser.basis and head.was_whole else None

    def head_on_host(self, route: Route) -> _cpu.Head | None:
        assert self.chooser is not None
        seconds, threads = route.seconds, route.threads
        if not route.kernel.sketch:
            return None
        if not (basis := self.chooser.for_search(self, seconds, threads, threads)):
            self.stored()[1].head = None
            return None
        head, needed = self.host_head(basis), (self.count, self._rewrites.end)
        if not head.covers(*needed) and not head.busy:
            contents = self.contents()
            with contextlib.suppress(MemoryError):
                head.advance(contents, head.piece(contents, seconds * threads), self.fresh_corpus, threads)
        return head.native if head.covers(*needed) else None

    def head_on_gpu(self, route: Route, place: Place, resident: Resident) -> Any:
        assert self.chooser is not None
        mirror = self.residency.mirror
        if not (mirror and resident.has_vectors and route.kernel.sketch):
            return None
        if not (basis := self.chooser.for_search(self, route.seconds, route.threads, GPU_CORES)):
            return None
        wanted = (resident.rows, basis, self.count, self._rewrites.end)
        if head := mirror.ready_head(*wanted):
            return head
        with mirror.gpu.budget.lock:
            mirror.advance_head(place, resident, basis, self.contents(), route.seconds * GPU_CORES)
        return mirror.ready_head(*wanted)

    def contents(self) -> Contents:
        rows, sketch = self.stored()
        return Contents(
            rows.serial,
            sketch.serial,
            self.count,
            rows.in_use,
            rows.dim,
            self.item_bytes,
            self._rewrites,
            len(self.attributes),
        )

    def is_current(self) -> bool:
        owner = self.owner() if self.owner else None
        return owner is not None and owner.current() is self
