"""Makes the next state of an index from the last. Nothing here is visible to a search until the store publishes it."""

from dataclasses import replace

import numpy as np

from . import _cpu
from ._errors import BadRowError, spoilt_index_error
from ._inputs.arrays import bad_row_error
from ._inputs.dtypes import FLOAT32, Array, DType, name_of, narrow, storage_dtype, widen
from ._state import TERM_BYTES, State, bare_corpus

_BLOCK_VALUES = 1 << 20
# Bounds widen with the square of the spread, so this is 6% of them.
_TOLERATED_SPREAD = 1.03


def aligned_bytes(count: int) -> Array:
    memory = np.empty(count + 63, np.uint8)
    first = -memory.ctypes.data % 64
    return memory[first : first + count]


def _roomier(needed: int) -> int:
    return needed + needed // 2 + 8


def _with_room(array: Array, used: int, needed: int) -> Array:
    """The array itself if it can take `needed` entries. Entries past `used` are zero in a new one."""
    if len(array) >= needed:
        return array
    larger = np.zeros((_roomier(needed), *array.shape[1:]), array.dtype)
    larger[:used] = array[:used]
    return larger


def _extended(column: Array | None, count: int, values: Array) -> Array | None:
    """Appends to a column that is None while each entry is its slot's number."""
    end = count + len(values)
    if column is None:
        if values[0] == count and (len(values) == 1 or np.array_equal(values, np.arange(count, end))):
            return None
        column = np.arange(count)
    column = _with_room(column, count, end) if count else np.empty(end, np.int64)
    column[count:end] = values
    return column


def _store_values(vectors: Array, out: Array, rounds: bool, threads: int) -> None:
    """Copies vectors into the index's type, and refuses to change a value unless it `rounds`."""
    rows, dim = vectors.shape
    if out.dtype in (storage_dtype(vectors.dtype), FLOAT32):
        _cpu.read(bare_corpus(_cpu, "dot", rows, dim, vectors), None, out, threads)
        return
    step = max(1, _BLOCK_VALUES // dim)
    for first in range(0, rows, step):
        values = np.empty((min(step, rows - first), dim), np.float32)
        _store_values(vectors[first : first + step], values, rounds, threads)
        finite = np.isfinite(values).all(axis=1)
        if not finite.all():
            raise bad_row_error(vectors, "vectors", first + int(finite.argmin()))
        out[first : first + step] = narrowed = narrow(values, out.dtype)
        stored = widen(narrowed)
        lost = ~np.isfinite(stored) if rounds else stored != values
        if lost.any():
            row, column = np.argwhere(lost)[0]
            advice = "rescale it" if rounds else "give the index a float dtype= to have values rounded"
            raise ValueError(
                f"vectors row {first + row} has {values[row, column]}, which the index's dtype "
                f"{name_of(out.dtype)} cannot hold; {advice}"
            )


def _sketch_arrays(rows: int, dim: int) -> tuple[Array, Array]:
    codes = aligned_bytes(rows * _cpu.code_pitch(dim) + _cpu.CODE_OVERRUN)
    return codes, aligned_bytes(rows * TERM_BYTES).reshape(rows, TERM_BYTES)


def _sketch(state: State, first: int, threads: int) -> None:
    """Sketches the slots from `first` on, which is also what finds NaN. Raises BadRowError."""
    if state.codes is not None and state.terms is not None:
        _cpu.sketch(state.corpus(), first, state.codes, state.terms, threads)
        return
    for slot in range(first, state.count):  # too long to sketch
        if not np.isfinite(state.read(np.array([slot]), 1, FLOAT32)).all():
            raise BadRowError(1, slot)


def _sketched_afresh(state: State, centre: Array, threads: int) -> State:
    assert state.dim
    if state.dim <= _cpu.MAX_SKETCH_DIM:
        codes, terms = _sketch_arrays(state.count, state.dim)
        state = replace(state, codes=codes, terms=terms, centre=centre, unreviewed=0, lineage=object())
    _sketch(state, 0, threads)
    return state


def _with_vectors(state: State, vectors: Array, borrow: bool, threads: int) -> State:
    rows, dim = vectors.shape
    dtype: DType = state.dtype or storage_dtype(vectors.dtype)
    if not state.count:
        if not borrow:
            copy = aligned_bytes(rows * dim * dtype.itemsize).view(dtype).reshape(rows, dim)
            _store_values(vectors, copy, state.rounds, threads)
            vectors = copy
        return State(state.metric, dim, dtype, state.rounds, state.next_id, base=vectors, borrowed=borrow)
    assert state.base is not None
    tail = _with_room(np.empty((0, dim), dtype) if state.tail is None else state.tail, state.added, state.added + rows)
    _store_values(vectors, tail[state.added : state.added + rows], state.rounds, threads)
    locations = state.locations
    if locations is not None:
        locations = _extended(locations, state.count, np.arange(rows) + (len(state.base) + state.added))
    return replace(state, tail=tail, added=state.added + rows, locations=locations)


def appended(
    state: State, vectors: Array, ids: Array, places: Array | None, threads: int, *, borrow: bool = False
) -> State:
    """With these rows in new slots. `places` is None where they go to the end of the order."""
    first, rows, dim = state.count, len(vectors), vectors.shape[1]
    if state.dim not in (None, dim):  # another thread's first add has set it since these were checked
        raise ValueError(f"vectors has dimension {dim}, but the index has dimension {state.dim}")
    end = first + rows
    state = _with_vectors(state, vectors, borrow, threads)
    codes, terms = state.codes, state.terms
    if terms is not None and len(terms) < end:
        codes, terms = _sketch_arrays(_roomier(end), dim)
        assert state.terms is not None
        codes[: first * _cpu.code_pitch(dim)] = state.code_rows().reshape(-1)
        terms[:first] = state.terms[:first]
    state = replace(
        state,
        count=end,
        next_id=max(state.next_id, int(ids.max()) + 1),
        ids=_extended(state.ids, first, ids),
        places=_extended(state.places, first, np.arange(first, end) if places is None else places),
        removed=None if state.removed is None else _with_room(state.removed, first, end),
        codes=codes,
        terms=terms,
        unreviewed=state.unreviewed + rows,
    )
    try:
        if not first:
            return _sketched_afresh(state, _cpu.review_centre(state.corpus(), rows)[0], threads)
        _sketch(state, first, threads)
    except BadRowError as error:
        raise bad_row_error(vectors, "vectors", error.args[1] - first) from None
    return state


def without(state: State, slots: Array) -> State:
    """With these live slots removed. If the result is not published, `unstamp` must follow."""
    removed = np.zeros(state.count, np.uint32) if state.removed is None else state.removed
    removals = state.removals + len(slots)
    log = _with_room(state.removal_log, state.removals, removals)
    log[state.removals : removals] = slots
    removed[slots] = state.version + 1
    return replace(
        state,
        removed=removed,
        version=state.version + 1,
        removal_log=log,
        removals=removals,
        unreviewed=state.unreviewed + len(slots),
    )


def unstamp(state: State) -> None:
    """Forgets the removals of any later state that was never published."""
    if state.removed is not None:
        state.removed[state.removed > state.version] = 0


def _compacted(state: State, threads: int) -> State:
    slots = state.ordered_slots()
    fresh = State(state.metric, state.dim, state.dtype, state.rounds, state.next_id)
    if not len(slots):
        return fresh
    assert state.dim and state.base is not None
    codes = terms = None
    if state.terms is not None:
        codes, terms = _sketch_arrays(len(slots), state.dim)
        rows = codes[: -_cpu.CODE_OVERRUN].reshape(len(slots), -1)
        np.take(state.code_rows(), slots, axis=0, out=rows, mode="clip")
        np.take(state.terms, slots, axis=0, out=terms, mode="clip")
    fresh = replace(fresh, count=len(slots), ids=state.ids_of(slots), codes=codes, terms=terms, centre=state.centre)
    fresh = replace(fresh, unreviewed=state.unreviewed)
    if not state.borrowed:
        return replace(fresh, base=state.read(slots, threads))
    # Borrowed vectors stay where they are: there may be more of them than memory holds.
    locations = slots.copy() if state.locations is None else state.locations[slots]
    in_tail = locations >= len(state.base)
    tail = state.read(slots[in_tail], threads)
    locations[in_tail] = len(state.base) + np.arange(len(tail))
    return replace(fresh, base=state.base, borrowed=True, tail=tail, added=len(tail), locations=locations)


def maintained(state: State, threads: int) -> State:
    """Drops removed slots and follows drifting data. Each waits for changes in proportion to its cost."""
    if 4 * state.removals > state.count:
        state = _compacted(state, threads)
    if state.centre is None or 8 * state.unreviewed < state.live:
        return state
    centre, fresh, present = _cpu.review_centre(state.corpus(), state.live)
    if present > _TOLERATED_SPREAD * fresh:
        try:
            return _sketched_afresh(state, centre, threads)
        except BadRowError:
            raise spoilt_index_error() from None
    return replace(state, unreviewed=0)
