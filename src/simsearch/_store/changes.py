"""Each of these makes the next state of an index from the last. Nothing is visible until the store publishes it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .. import _cpu
from .._devices.backends import vendors
from .._devices.interface import Place
from .._devices.mirror import sketch_bytes
from .._devices.names import AUTO, DeviceName
from .._devices.rewrites import NO_SLOTS
from .._errors import BadRowError
from .._filters.filter import Conditions
from .._filters.selection import select
from .._inputs.arrays import DeviceArray, bad_row_error
from .._inputs.checks import LARGEST_ID
from .._inputs.dtypes import Array, DType, storage_dtype
from .._inputs.values import Values
from . import attributes
from .ids import refuse_repeats
from .rows import Rows, Sketch
from .state import NONE, State
from .vectors import store_vectors


class Entries(NamedTuple):
    """What comes with some vectors."""

    ids: Array | None
    attributes: Mapping[str, Values]


def _least(values: Array) -> int:
    """For a few values, in a fraction of the time that `min` takes."""
    return int(values.item(0 if len(values) == 1 else values.argmin()))


def _most(values: Array) -> int:
    return int(values.item(0 if len(values) == 1 else values.argmax()))


def _started(state: State, dim: int, dtype: DType, borrowed: Array | None) -> State:
    """An empty index starts on new slots, and leaves the old ones to its snapshots."""
    layout = replace(state.layout, dim=dim, dtype=state.layout.dtype or dtype)
    rows = Rows(layout.metric, dim, state.layout.dtype or dtype, borrowed)
    empty = attributes.emptied(state.attributes)
    return state.but(
        layout=layout, rows=rows, sketch=Sketch(dim, None), next_sketch=None, held=NONE, next_place=0, attributes=empty
    )


def _ids_to_add(state: State, count: int, ids: Array | None) -> Array:
    if ids is None:
        if state.next_id + count - 1 > LARGEST_ID:
            raise ValueError(f"no ids are left above {state.next_id - 1}, the largest used; give ids=")
        return np.arange(count, dtype=np.int64) + min(state.next_id, LARGEST_ID)
    refuse_repeats(ids)
    if count and state.size and _least(ids) < state.next_id and _most(slots := state.find(ids)) >= 0:
        raise ValueError(f"id {ids[slots >= 0][0]} is in the index already; upsert replaces a row")
    return ids


def _write_vectors(state: State, rows: Rows, slots: Array, vectors: Array, threads: int) -> Array:
    """Returns the rows of Rows.vectors that it took, beside borrowed vectors."""
    if rows.borrowed is None:
        store_vectors(rows.vectors, slots, vectors, state.layout.rounds, threads)
        return NO_SLOTS
    places = rows.spare_vectors.take(len(slots), state.size, rows.held_sets)
    store_vectors(rows.vectors, places, vectors, state.layout.rounds, threads)
    rows.locations.put(slots, places + len(rows.borrowed))
    return places


def _held_after(state: State, taken: Array, left: Array) -> _cpu.SlotSet:
    """`left` are slots."""
    rows = state.rows
    if rows is None or rows.borrowed is None:
        return NONE
    if len(left):
        places = rows.locations.take(left) - len(rows.borrowed)
        left = places[places >= 0]
    return state.held.changed(taken, left)


def sketch_new_rows(state: State, slots: Array, threads: int) -> None:
    """Into the sketch that is being made too, where it has passed them."""
    if state.next_sketch is not None and len(passed := slots[slots < state.resketched]):
        state.stored()[0].encode(state.next_sketch, passed, threads)


def _entered(
    state: State,
    slots: Array,
    taken: Array,
    ids: Array,
    values: Mapping[str, Values],
    replaced: Array | None,
    threads: int,
) -> State:
    """With rows in these slots, whose vectors are there already. `replaced` has the slot of each one's id, or -1."""
    rows, _ = state.stored()
    places, left = np.arange(state.next_place, state.next_place + len(slots)), NO_SLOTS
    if replaced is not None:
        known = replaced >= 0
        left = replaced[known]
        places[known] = rows.places.take(left)
    rows.ids.column.put(slots, ids)
    rows.places.put(slots, places)
    held = state.attributes
    if values or held:
        held, keys = attributes.encoded(held, values, state.count, len(slots))
        attributes.write(held, keys, slots, replaced)
    rows.wrote(slots, threads)
    return state.but(
        live=state.live.changed(slots, left),
        held=_held_after(state, taken, left),
        attributes=held,
        next_id=max(state.next_id, _most(ids) + 1),
        next_place=state.next_place + len(slots),
        changes=state.changes + len(slots) + len(left),
    )


def _written(
    state: State,
    vectors: Array,
    ids: Array,
    values: Mapping[str, Values],
    replaced: Array | None,
    threads: int,
    borrow: bool = False,
) -> State:
    count, dim = vectors.shape
    if not count:
        return state
    if state.dim not in (None, dim):  # another thread's first add has set it since these were checked
        raise ValueError(f"vectors has dimension {dim}, but the index has dimension {state.dim}")
    first = not state.size
    if first:
        state = _started(state, dim, storage_dtype(vectors.dtype), vectors if borrow else None)
    rows, sketch = state.stored()
    rows.bring_home()
    slots = rows.spare_slots.take(count, state.size, rows.live_sets)
    taken = NO_SLOTS if borrow else _write_vectors(state, rows, slots, vectors, threads)
    if first:
        rows.centre(sketch, count)
    try:
        rows.encode(sketch, slots, threads)
    except BadRowError as error:
        raise bad_row_error(vectors, "vectors", error.args[1]) from None
    sketch_new_rows(state, slots, threads)
    state = _entered(state, slots, taken, ids, values, replaced, threads)
    return state.but(reviewed=state.changes) if first else state


def added(state: State, vectors: Array, entries: Entries, threads: int, borrow: bool = False) -> tuple[State, Array]:
    ids = _ids_to_add(state, len(vectors), entries.ids)
    return _written(state, vectors, ids, entries.attributes, None, threads, borrow), ids


def upserted(state: State, vectors: Array, entries: Entries, threads: int) -> tuple[State, None]:
    assert entries.ids is not None
    refuse_repeats(entries.ids)
    return _written(state, vectors, entries.ids, entries.attributes, state.find(entries.ids), threads), None


def removed(state: State, ids: Array | None, conditions: Conditions | None, threads: int) -> tuple[State, int]:
    """The rows that have one of the ids and pass the conditions, of which one may be None."""
    passing = None if conditions is None else select(state, conditions, 1, threads).mask
    if ids is None:
        slots = state.slots_in(passing)
    else:
        slots = state.find(ids)
        slots = slots[slots >= 0]
        slots = np.unique(slots) if len(slots) > 1 else slots
        slots = slots if passing is None else slots[passing[slots >> 5] >> (slots & 31) & 1 == 1]
    if not len(slots):
        return state, 0
    state.bring_home()
    live, held = state.live.changed(NO_SLOTS, slots), _held_after(state, NO_SLOTS, slots)
    state = state.but(live=live, held=held, changes=state.changes + len(slots))
    return state if state.size else state.but(
        rows=None, sketch=None, next_sketch=None, attributes=attributes.emptied(state.attributes)
    ), len(slots)


def with_attributes(state: State, entries: Entries) -> tuple[State, None]:
    assert entries.ids is not None
    refuse_repeats(entries.ids)
    slots = state.find(entries.ids)
    if (slots < 0).any():
        raise KeyError(int(entries.ids[slots < 0][0]))
    if not len(slots):
        return state, None
    held, keys = attributes.encoded(state.attributes, entries.attributes, state.count, len(slots))
    return state.but(
        attributes=attributes.overwritten(held, keys, slots),
        changes=state.changes + len(slots),
        reviewed=state.reviewed + len(slots),
    ), None


def adopted(state: State, vectors: DeviceArray, entries: Entries, copy: bool, threads: int) -> tuple[State, bool]:
    """The first rows, left on their own GPU if they may stay there. Raises BadRowError and DeviceError."""
    residency, name, (count, dim) = state.residency, DeviceName(*vectors.device), vectors.shape
    home = residency.whereabouts.home
    if home not in (AUTO, DeviceName(name.kind), name) or (name.number or 0) >= vendors[name.kind].count():
        return state, False
    residency.whereabouts = residency.whereabouts._replace(home=home if home == AUTO else name, born_on=name)
    gpu = vendors[name.kind].device(name.number or 0)
    suits = (
        0 < count <= gpu.module.MAX_ROWS and dim <= _cpu.MAX_SKETCH_DIM and state.layout.dtype in (None, vectors.dtype)
    )
    if not suits or (copy and not vectors.library.makes_arrays):
        return state, False

    def adopt(place: Place) -> tuple[State, bool]:
        with gpu.budget.lock:
            row_bytes = sketch_bytes(dim) + copy * dim * vectors.itemsize + 8 * len(entries.attributes)
            if count * row_bytes > gpu.budget.room():
                return state, False
            own = DeviceArray(vectors.library.copy(vectors.source), vectors.library) if copy else vectors
            ids, empty = _ids_to_add(state, count, entries.ids), _started(state, dim, vectors.dtype, None)
            full = _entered(empty, np.arange(count), NO_SLOTS, ids, entries.attributes, None, threads)
            (rows, sketch), mirror = full.stored(), residency.mirror_on(gpu)
            mirror.adopt(place, full.contents(), full.fresh_corpus(), own, copy)
            rows.leave_on(mirror, sketch)
            return full.but(reviewed=full.changes), True

    return gpu.run(adopt, threads, vectors)
