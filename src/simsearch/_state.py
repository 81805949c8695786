"""One whole state of an index.

Rows live in slots, which are only ever appended. A removal stamps its slot with the new version, and an upsert is a
removal and an append. States share their arrays, but a writer changes nothing that an earlier state reads, so searches
need no lock.
"""

from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

import numpy as np

from . import _cpu
from ._inputs.checks import METRICS
from ._inputs.dtypes import Array, DType

# Scales the allowance for error in every bound. The tests lower it, to show that they notice.
TRUST = 1.0

TERM_BYTES = 16  # sizeof(RowTerms)
NO_SLOTS: Array = np.empty(0, np.int64)


def bare_corpus(module: ModuleType, metric: str, count: int, dim: int, vectors: Array | None) -> Any:
    """For a one-shot search."""
    return module.Corpus(METRICS.index(metric), count, dim, vectors, None, None, None, None, 0, None, None, None, TRUST)


@dataclass(eq=False)
class State:
    metric: str
    dim: int | None = None
    dtype: DType | None = None
    rounds: bool = False  # whether adds may be rounded to dtype
    next_id: int = 0

    count: int = 0  # of slots
    base: Array | None = None  # the vectors that it was made with, never written to
    borrowed: bool = False  # whether those are the caller's, or a file's
    tail: Array | None = None  # vectors added since
    added: int = 0  # rows of tail in use

    # One entry a slot, with room to grow. None stands for the slot's own number, or for `removed`, zero.
    locations: Array | None = None  # in base and then tail
    ids: Array | None = None
    places: Array | None = None  # sorts the slots into insertion order
    removed: Array | None = None
    version: int = 0
    removal_log: Array = field(default_factory=lambda: NO_SLOTS)
    removals: int = 0

    codes: Array | None = None  # flat, and longer than the last row by CODE_OVERRUN
    terms: Array | None = None
    centre: Array | None = None
    unreviewed: int = 0  # rows changed since the centre was last checked
    lineage: object = field(default_factory=object)  # shared by the states that differ only by appends and removals

    def __post_init__(self) -> None:
        self.live = self.count - self.removals
        self._corpora: dict[ModuleType, Any] = {}
        # Not cached_property: before Python 3.12 it takes one lock for all instances, which a fork can leave held.
        self._order: Array | None = None
        self._live_ids: Array | None = None
        self.shortcut: tuple[Any, ...] = (None, None)  # see Placement.repeat

    def corpus(self, module: ModuleType = _cpu) -> Any:
        """The view that this extension module searches."""
        corpus = self._corpora.get(module)
        if corpus is None:
            corpus = self._corpora[module] = module.Corpus(
                *(METRICS.index(self.metric), self.count, self.dim or 0, self.base, self.tail, self.locations),
                *(self.ids, self.removed, self.version, self.codes, self.terms, self.centre, TRUST),
            )
        return corpus

    def is_live(self, slots: Array | slice) -> Array:
        assert self.removed is not None
        stamps = self.removed[slots].copy()  # read once: a writer may be stamping
        live: Array = (stamps == 0) | (stamps > self.version)
        return live

    def live_mask(self) -> Array:
        return np.ones(self.count, bool) if self.removed is None else self.is_live(slice(self.count))

    @property
    def order(self) -> Array | None:
        """The live slots in insertion order, or None if that is all of them as they are."""
        if self._order is None and self.removed is not None:
            slots = np.flatnonzero(self.live_mask())
            self._order = slots if self.places is None else slots[np.argsort(self.places[slots], kind="stable")]
        return self._order

    def ordered_slots(self) -> Array:
        return np.arange(self.count) if self.order is None else self.order

    def ids_of(self, slots: Array) -> Array:
        return slots if self.ids is None else self.ids[slots]

    @property
    def live_ids(self) -> Array:
        if self._live_ids is None:
            ids = self.ids_of(self.ordered_slots()).copy()
            ids.flags.writeable = False
            self._live_ids = ids
        return self._live_ids[:]  # a view of a read-only array cannot be made writeable

    def read(self, slots: Array, threads: int, dtype: DType | None = None) -> Array:
        """The vectors of these slots, as stored or in float32."""
        out = np.empty((len(slots), self.dim or 0), dtype or self.dtype or np.float32)
        if len(slots):
            _cpu.read(self.corpus(), np.ascontiguousarray(slots), out, threads)
        return out

    def code_rows(self) -> Array:
        assert self.codes is not None and self.dim
        pitch = _cpu.code_pitch(self.dim)
        return self.codes[: self.count * pitch].reshape(self.count, pitch)
