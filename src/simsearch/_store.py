"""The rows of an index on the host: ids, filters, and changes that happen whole or not at all."""

import functools
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

import numpy as np

from . import _changes, _cpu
from ._inputs.checks import LARGEST_ID, check_ids, check_mask
from ._inputs.dtypes import Array
from ._state import State

_stores: "weakref.WeakSet[Store]" = weakref.WeakSet()

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


class Filter(NamedTuple):
    mask: Any
    allow: Array | None
    exclude: Array | None

    @staticmethod
    def of(mask: Any, allow: Any, exclude: Any) -> "Filter | None":
        if mask is None and allow is None and exclude is None:
            return None
        return Filter(
            mask,
            None if allow is None else check_ids(allow, "allow", drop_impossible=True, copy=False),
            None if exclude is None else check_ids(exclude, "exclude", drop_impossible=True, copy=False),
        )


def refuse_repeats(ids: Array) -> None:
    if len(ids) > 1 and not (ids[1:] > ids[:-1]).all():
        ordered = np.sort(ids)
        repeated = ordered[1:][ordered[1:] == ordered[:-1]]
        if len(repeated):
            raise ValueError(f"ids must be distinct, but {repeated[0]} is there more than once")


def _within(ids: Array, count: int) -> Array:
    """The slots of ids that are their slots' own numbers. Read as unsigned, a negative id is past the end too."""
    unsigned = ids.view(np.uint64)
    return ids if unsigned.max(initial=0) < count else np.where(unsigned < count, ids, -1)


def _change(
    method: Callable[Concatenate["Store", _Arguments], _Result],
) -> Callable[Concatenate["Store", _Arguments], _Result]:
    """One writer at a time. If it raises, nothing that it has not published is left behind.

    This is no context manager, because Ctrl-C can land in one's __enter__ or __exit__ and leave the lock held.
    """

    @functools.wraps(method)
    def guarded(store: "Store", /, *arguments: _Arguments.args, **options: _Arguments.kwargs) -> _Result:
        with store._writer:
            if store._busy:
                raise RuntimeError("a signal handler or finaliser cannot change an index in the middle of a change")
            try:
                store._busy = True
                return method(store, *arguments, **options)
            except BaseException:
                _changes.unstamp(store.state)
                raise
            finally:
                store._busy = False

    return guarded


class Store:
    def __init__(self, state: State) -> None:
        self.state = state
        self._reset()
        _stores.add(self)

    def _reset(self) -> None:
        self._writer = threading.RLock()
        self._busy = False
        # Held briefly: it keeps the table of ids and the state in step.
        self._lookup = threading.RLock()
        self._table: Array | None = None
        self._tabled: object = None  # the lineage that the table is of
        self._tabled_count = 0

    def _after_fork(self) -> None:
        # Another thread of the parent may have been in the middle of a change.
        if not self._writer.acquire(blocking=False):
            _changes.unstamp(self.state)
        elif self._lookup.acquire(blocking=False):
            self._lookup.release()
            self._writer.release()
            return
        self._reset()

    def find(self, *wanted: Array) -> tuple[State, list[Array]]:
        """The present state, and in it the slot of each id, or -1."""
        with self._lookup:
            state = self.state
            if state.ids is None:
                found = [_within(ids, state.count) for ids in wanted]
            else:
                table = self._updated_table(state)
                found = [_cpu.find_ids(table, state.ids, ids) for ids in wanted]
        if state.removed is not None:
            found = [np.where(state.is_live(slots), slots, -1) for slots in found]
        return state, found

    def _updated_table(self, state: State) -> Array:
        assert state.ids is not None
        if self._table is None or self._tabled is not state.lineage or 4 * state.count > 3 * len(self._table):
            self._tabled_count = 0
            self._table = np.full(1 << (3 * state.count // 2 + 8).bit_length(), -1, np.int64)
            self._tabled = state.lineage
        _cpu.insert_ids(self._table, state.ids, self._tabled_count, state.count)
        self._tabled_count = state.count
        return self._table

    def select(self, wanted: Filter | None) -> tuple[State, Array | None, int]:
        """The present state, a bit for each slot (or None for the live ones), and how many pass."""
        if wanted is None:
            state = self.state
            return state, None, state.live
        lists = [ids for ids in (wanted.allow, wanted.exclude) if ids is not None]
        state, found = self.find(*lists) if lists else (self.state, [])
        passes = None
        if wanted.mask is not None:
            passes = check_mask(wanted.mask, state.live)
            if state.order is not None:
                by_place, passes = passes, np.zeros(state.count, bool)
                passes[state.order] = by_place
        if wanted.allow is not None:
            allowed = np.zeros(state.count, bool)
            _cpu.mark(allowed, found[0], True)
            passes = allowed if passes is None else passes & allowed
        if passes is None:
            passes = state.live_mask()
        elif wanted.exclude is not None:
            passes = passes.copy()  # it may be the caller's
        if wanted.exclude is not None:
            _cpu.mark(passes, found[-1], False)
        return state, *_cpu.pack_mask(passes)

    def _publish(self, state: State, threads: int) -> None:
        self.state = _changes.maintained(state, threads)

    @_change
    def add(self, vectors: Array, ids: Array | None, threads: int, *, borrow: bool = False) -> Array:
        state = self.state
        if ids is None:
            if state.next_id + len(vectors) - 1 > LARGEST_ID:
                raise ValueError(f"no ids are left above {state.next_id - 1}, the largest used; give ids=")
            ids = np.arange(len(vectors), dtype=np.int64) + min(state.next_id, LARGEST_ID)
        elif len(ids):
            refuse_repeats(ids)
            if ids.min() < state.next_id:
                taken = ids[self.find(ids)[1][0] >= 0]
                if len(taken):
                    raise ValueError(f"id {taken[0]} is in the index already; upsert replaces a row")
        if len(vectors):
            self._publish(_changes.appended(state, vectors, ids, None, threads, borrow=borrow), threads)
        return ids

    @_change
    def upsert(self, vectors: Array, ids: Array, threads: int) -> None:
        refuse_repeats(ids)
        if not len(ids):
            return
        state, (slots,) = self.find(ids)
        known = slots >= 0
        old = slots[known]
        places = np.arange(state.count, state.count + len(ids))
        places[known] = old if state.places is None else state.places[old]
        state = _changes.appended(state, vectors, ids, places, threads)
        self._publish(_changes.without(state, old) if len(old) else state, threads)

    @_change
    def remove(self, ids: Array, threads: int) -> int:
        state, (slots,) = self.find(ids)
        slots = np.unique(slots[slots >= 0])
        if len(slots):
            self._publish(_changes.without(state, slots), threads)
        return len(slots)


def _after_fork() -> None:
    for store in list(_stores):
        store._after_fork()


os.register_at_fork(after_in_child=_after_fork)
