"""Keeping an index quick and small. Each job takes a piece in proportion to the rows that have changed.

None of it changes what a state holds, so a job that is put off, for lack of memory or at all, costs only time.
"""

import contextlib

import numpy as np

from .. import _cpu
from .._devices.interface import Place
from .._devices.names import AUTO, CPU
from .._errors import BadRowError, spoilt_index_error
from . import attributes
from .changes import sketch_new_rows
from .heads import HostHead
from .rows import Sketch
from .state import State

# Bounds widen with the square of the spread, so this is 6% of them.
_TOLERATED_SPREAD = 1.03
_REVIEWED_SHARE = 8  # the centre is checked when this share of the rows has changed
_TOLERATED_GAPS = 8  # as a share of the slots
_SKETCHED_PER_CHANGE, _MOVED_PER_CHANGE = 64, 4
_LEAST_PIECE = 256


def _reviewed(state: State) -> State:
    rows, _ = state.stored()
    centre, fresh, present = _cpu.review_centre(state.on_host(), state.everything().mask, state.size)
    better = Sketch(rows.dim, centre) if present > _TOLERATED_SPREAD * fresh else None
    return state.but(reviewed=state.changes, next_sketch=better, resketched=0)


def _resketched(state: State, most: int, threads: int) -> State:
    """Searches use the old sketch until the new one has every row."""
    rows, _ = state.stored()
    assert state.next_sketch is not None
    end = min(state.count, state.resketched + most)
    slots, mask = np.arange(state.resketched, end), state.everything().mask
    for column in state.next_sketch.columns():
        column.allocate(state.count)  # which takes no memory until it is written
    try:
        rows.encode(
            state.next_sketch, slots if mask is None else slots[mask[slots >> 5] >> (slots & 31) & 1 == 1], threads
        )
    except BadRowError:
        raise spoilt_index_error() from None
    return state.but(resketched=end) if end < state.count else state.but(sketch=state.next_sketch, next_sketch=None)


def following_drift(state: State, changed: int | None, threads: int) -> State:
    """`changed` is the rows since the last call, or None to do all that there is to do."""
    if state.sketch is None or state.sketch.centre is None:  # as for rows that only a GPU has
        return state
    due = changed is None or (
        state.next_sketch is None and _REVIEWED_SHARE * (state.changes - state.reviewed) >= state.size
    )
    if due:
        state = _reviewed(state)
    if state.next_sketch is None:
        return state
    return _resketched(
        state, state.count if changed is None else _SKETCHED_PER_CHANGE * changed + _LEAST_PIECE, threads
    )


def compacted(state: State, changed: int | None, threads: int) -> State:
    """Moves the last rows into the first free slots. To a search or a mirror that is like any other change."""
    gaps = state.count - state.size
    if state.rows is None or not gaps or (changed is not None and _TOLERATED_GAPS * gaps <= state.count):
        return state
    rows = state.rows
    most = min(gaps, state.size, gaps if changed is None else _MOVED_PER_CHANGE * changed)
    rows.spare_slots.forget()
    slots, sources = _cpu.lowest_free(rows.live_sets(), most), state.live.highest(most)
    slots, sources = slots[slots < sources], sources[slots < sources][::-1].copy()
    if not len(slots):
        return state
    for column in state.columns():
        column.copy_rows(sources, slots)
    try:
        sketch_new_rows(state, slots, threads)
    except BadRowError:
        return state  # the next piece of that sketch reports it
    rows.wrote(slots, threads)
    return state.but(live=state.live.changed(slots, sources))


def without_unused_values(state: State, changed: int | None) -> State:
    """Rebuilds a dictionary once it has over twice as many values as there are rows."""
    most = 0 if changed is None else 2 * state.size + 1024
    held = dict(state.attributes)
    for name in [name for name, attribute in held.items() if len(attribute.coding.dictionary.values) > most]:
        slots = state.slots_in(state.everything().mask)
        coding, keys = attributes.renumbered(held[name], slots)
        held[name] = attributes.Attribute(coding, attributes.key_column())
        held[name].column.put(slots, keys)
    return state if held == state.attributes else state.but(attributes=held)


def complete_host_head(state: State, threads: int) -> HostHead | None:
    """None if it has no basis, or if the head cannot be made now."""
    if not (state.chooser and (basis := state.chooser.basis)):
        return None
    with contextlib.suppress(MemoryError):
        head = state.host_head(basis)
        if head.advance(state.contents(), None, state.fresh_corpus, threads):
            return head
    return None


def make_heads(state: State, threads: int) -> None:
    """Wherever the index may be searched from. Otherwise searches make them, a piece at a time."""
    rows, sketch = state.rows, state.sketch
    if rows is None or sketch is None:
        return
    if state.chooser and state.changes != state.chooser.chosen_at:
        state.chooser.choose(state)
    basis, mirror = state.chooser.basis if state.chooser else None, state.residency.mirror
    if basis is None:
        sketch.head = None
        return
    if not rows.away and state.residency.whereabouts.home in (AUTO, CPU):
        complete_host_head(state, threads)
    if mirror and mirror.has_vectors and not mirror.gpu.obstacle:

        def on_gpu(place: Place) -> None:
            resident = state.on_gpu(mirror.gpu, place, state.everything())
            with mirror.gpu.budget.lock:
                mirror.advance_head(place, resident, basis, state.contents(), None)

        mirror.gpu.run(on_gpu, threads)


def trim(state: State) -> None:
    """Gives back the pages past the last slot that any state has."""
    if (rows := state.rows) is None:
        return
    rows.written = None
    in_use = max(live.end for live in rows.live_sets())
    if in_use < rows.in_use:
        if 2 * in_use < rows.ids.table_bytes // 32:
            rows.ids.forget()
        rows.in_use = in_use
        rows.spare_slots.forget()
        for column in (*state.columns(), *(state.next_sketch.columns() if state.next_sketch else ())):
            column.trim(in_use)
        if state.sketch and (head := state.sketch.head):
            head.trim(in_use)
    if rows.borrowed is not None:
        rows.vectors.trim(max(held.end for held in rows.held_sets()))
