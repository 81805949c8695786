"""The slots that all the states of an index share.

A row is written once, into a slot in which no state that still exists has a row. So nothing that a search can see ever
changes, a change that fails leaves nothing to undo, and a removed row's slot is reused once the last snapshot that has
it is gone.
"""

import itertools
import weakref
from collections.abc import Callable, Iterator
from typing import Protocol

import numpy as np

from .. import _cpu
from .._devices import interface
from .._devices.interface import Place
from .._devices.mirror import Mirror
from .._devices.rewrites import NO_SLOTS, Rewrites
from .._devices.settings import settings
from .._errors import BadRowError, spoilt_index_error
from .._inputs.checks import METRICS
from .._inputs.dtypes import Array, DType, type_number
from .basis import Sample
from .column import BYTE, Column, page_shift
from .heads import Chooser, HostHead
from .ids import Ids

STEPS = 1024  # work that looks at every slot is done once for this share of them

_serials = itertools.count(1)


class Occupant(Protocol):
    live: _cpu.SlotSet
    held: _cpu.SlotSet


class Spare:
    """Hands out the lowest places that are in none of some sets. They are found many at a time."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._found = NO_SLOTS

    def take(self, count: int, size: int, sets: Callable[[], list[_cpu.SlotSet]]) -> Array:
        if len(self._found) < count:
            self._found = _cpu.lowest_free(sets(), max(count, size // STEPS))
        taken, self._found = self._found[:count], self._found[count:] if count < len(self._found) else NO_SLOTS
        return taken


class Sketch:
    """Codes of the rows about one centre; see csrc/bounds.h."""

    def __init__(self, dim: int, centre: Array | None) -> None:
        self.serial = next(_serials)
        self.centre = centre  # None where the rows are too long to sketch, or have not reached the host
        pitch = _cpu.code_pitch(dim)
        self.codes = Column(BYTE, pitch, overrun=_cpu.CODE_OVERRUN)
        self.terms = Column(BYTE, _cpu.TERM_BYTES, shift=page_shift(pitch))
        self.head: HostHead | None = None

    def columns(self) -> list[Column]:
        return [] if self.centre is None else [self.codes, self.terms]


class Rows:
    def __init__(
        self, metric: str, dim: int, dtype: DType, borrowed: Array | None = None, unbuffered: Array | None = None
    ) -> None:
        """borrowed: the vectors of the first slots, which are never written to or copied.
        unbuffered: the same, mapped without read-ahead."""
        self.serial = next(_serials)
        self.metric, self.dim, self.dtype = metric, dim, dtype
        self.borrowed, self.unbuffered = borrowed, unbuffered
        self.ids = Ids()
        self.chooser = Chooser(metric, dim)
        self.places = Column(numbers=True)  # they sort the rows into insertion order
        # Beside borrowed vectors, a slot has a location among them and then `vectors`. Otherwise it has its vector.
        self.vectors = Column(dtype, dim)
        self.locations = Column(numbers=True)
        self._states: set[weakref.ref[Occupant]] = set()  # a WeakSet would add a tenth to the time of a change
        self.spare_slots, self.spare_vectors = Spare(), Spare()
        self.in_use = 0  # no state has more slots
        self.rewrites = Rewrites()
        self.away: Mirror | None = None  # it alone has the vectors and the sketch
        self.written: tuple[tuple[_cpu.Pages, ...], _cpu.Corpus] | None = None  # what `encode` last wrote into
        self._reached = 0  # the most slots that there have ever been

    def columns(self) -> Iterator[Column]:
        """With a row for each slot."""
        yield from (self.ids.column, self.places, self.vectors if self.borrowed is None else self.locations)

    def corpus(self, sketch: Sketch, count: int) -> _cpu.Corpus:
        return _cpu.Corpus(
            METRICS.index(self.metric),
            count,
            self.dim,
            type_number(self.dtype),
            self.borrowed,
            self.unbuffered,
            self.vectors.pages,
            self.locations.pages,
            self.ids.column.pages,
            sketch.codes.pages,
            sketch.terms.pages,
            sketch.centre,
            interface.TRUST,
        )

    def note(self, state: Occupant) -> None:
        self._states.add(weakref.ref(state, self._states.discard))

    def live_sets(self) -> list[_cpu.SlotSet]:
        return [state.live for held in self._states.copy() if (state := held()) is not None]

    def held_sets(self) -> list[_cpu.SlotSet]:
        return [state.held for held in self._states.copy() if (state := held()) is not None]

    def centre(self, sketch: Sketch, count: int) -> None:
        """Gives a new sketch its centre, from the first slots."""
        if self.dim <= _cpu.MAX_SKETCH_DIM:
            sketch.centre = _cpu.review_centre(self.corpus(sketch, count), None, count)[0]

    def leave_on(self, mirror: Mirror, sketch: Sketch) -> None:
        """The mirror has adopted the first vectors, so the host needs none until `bring_home`."""
        self.away, self._sketch_to_fill = mirror, sketch
        mirror.bring_home = weakref.WeakMethod(self.bring_home)

    def bring_home(self) -> None:
        mirror = self.away
        if mirror is None:
            return

        def fetch(place: Place) -> None:
            with mirror.gpu.budget.lock:
                if self.away is None:
                    return
                first, count, sketch = 0, self.in_use, self._sketch_to_fill
                for page in self.vectors.allocate(count):
                    mirror.fetch(place, first, page)
                    first += len(page)
                self.centre(sketch, count)
                try:
                    self.encode(sketch, np.arange(count), place.threads)
                except BadRowError:
                    raise spoilt_index_error() from None
                self.away = None
                mirror.drop()

        mirror.gpu.run(fetch, settings.threads_for())

    def sample(self, sketch: Sketch, slots: Array) -> Sample:
        """Of the host's sketch, or of the GPU's if that alone has one."""
        codes = np.empty((len(slots), sketch.codes.width), BYTE)
        terms = np.empty((len(slots), _cpu.TERM_BYTES), BYTE)

        def fetch(place: Place) -> bool:
            assert mirror is not None
            with mirror.gpu.budget.lock:
                if self.away is not None:
                    self.away.sample(place, slots, codes, terms)
                return self.away is not None

        if not ((mirror := self.away) and mirror.gpu.run(fetch, 1)):
            codes, terms = sketch.codes.take(slots) ^ np.uint8(_cpu.CODE_OFFSET), sketch.terms.take(slots)
        return Sample(codes.view(np.int8)[:, : self.dim], terms.view(np.float32)[:, :3])

    def encode(self, sketch: Sketch, slots: Array, threads: int) -> None:
        """Sketches these slots, which is also what finds NaN. Raises BadRowError with a place among them."""
        if sketch.centre is not None:
            sketch.codes.make_room(slots)
            sketch.terms.make_room(slots)
        pages = (self.vectors.pages, self.locations.pages, sketch.codes.pages, sketch.terms.pages)
        if self.written is None or self.written[0] != pages:
            self.written = pages, self.corpus(sketch, 0)
        _cpu.sketch(self.written[1], slots, threads)

    def wrote(self, slots: Array, threads: int) -> None:
        """After these, in ascending order, have been filled, and before any state has them."""
        self.ids.wrote(slots, self.in_use, threads)
        if slots.item(0) < self._reached:
            self.rewrites = self.rewrites.extended(slots[slots < self._reached], self.in_use // 4 + 4096)
        if (end := slots.item(-1) + 1) > self.in_use:
            self._reached, self.in_use = max(self._reached, end), end
