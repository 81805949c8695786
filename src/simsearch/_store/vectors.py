"""Copying the caller's vectors into an index's storage type."""

import numpy as np

from .. import _cpu
from .._devices.interface import bare_corpus
from .._inputs.arrays import bad_row_error
from .._inputs.dtypes import FLOAT32, Array, name_of, narrow, storage_dtype, type_number, widen
from .column import PIECE_BYTES, Column


def store_vectors(column: Column, places: Array, vectors: Array, rounds: bool, threads: int) -> None:
    """Refuses to change a value unless it `rounds`."""
    dtype, dim = column.dtype, column.width
    column.make_room(places)
    if dtype in (FLOAT32, storage_dtype(vectors.dtype)):
        column.pages.put_vectors(places, vectors, type_number(dtype), threads)
        return
    step = max(1, PIECE_BYTES // (4 * dim))
    for first in range(0, len(vectors), step):
        part = vectors[first : first + step]
        _cpu.read(bare_corpus("dot", len(part), dim, part), None, values := np.empty(part.shape, np.float32), threads)
        finite = np.isfinite(values).all(axis=1)
        if not finite.all():
            raise bad_row_error(vectors, "vectors", first + int(finite.argmin()))
        narrowed = narrow(values, dtype)
        stored = widen(narrowed)
        lost = ~np.isfinite(stored) if rounds else stored != values
        if lost.any():
            row, place = np.argwhere(lost)[0]
            advice = "rescale it" if rounds else "give the index a float dtype= to have values rounded"
            raise ValueError(
                f"vectors row {first + row} has {values[row, place]}, which the index's dtype "
                f"{name_of(dtype)} cannot hold; {advice}"
            )
        column.put(places[first : first + step], narrowed)
