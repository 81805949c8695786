"""Arrays as FAISS takes and gives them."""

from typing import Any

import numpy as np

from .._inputs.arrays import as_vectors, host_values, on_host
from .._inputs.checks import check_count, check_ids
from .._inputs.dtypes import Array


class ShapeError(AssertionError, ValueError):
    """FAISS asserts shapes, and programs catch that."""


def as_matrix(x: Any, name: str, d: int | None = None) -> Array:
    try:
        return on_host(as_vectors(x, name, d, "the index", single=False))
    except ValueError as error:
        raise ShapeError(str(error)) from None


def as_k(k: Any) -> int:
    try:
        return check_count(k, "k")
    except ValueError as error:
        raise ShapeError(str(error)) from None


def as_ids(ids: Any, name: str) -> Array:
    """FAISS casts floats, which is harmless for whole ones."""
    if getattr(ids, "ndim", 1) != 1:
        raise ShapeError(f"{name} must be a flat array, but its shape is {tuple(ids.shape)}")
    values = host_values(ids) if hasattr(ids, "dtype") else None
    if values is not None and values.dtype.kind == "f" and (np.abs(values) < 2.0**63).all() and not (values % 1).any():
        ids = values.astype(np.int64)
    return check_ids(ids, name)


def into(out: Array | None, values: Array) -> Array:
    """The caller's array for a result, if one was given."""
    if out is None:
        return values
    if out.shape != values.shape or out.dtype != values.dtype:
        raise ShapeError(f"the result is {values.dtype} {values.shape}, but its array is {out.dtype} {out.shape}")
    out[...] = values
    return out


class Int64Vector:
    """An IndexIDMap's `id_map`."""

    def __init__(self, values: Array | None = None) -> None:
        self._room = np.empty(0, np.int64) if values is None else values
        self._size = len(self._room)

    def _extend(self, values: Array) -> None:
        if (size := self._size + len(values)) > len(self._room):
            self._room = np.concatenate([self._values(), np.zeros(max(len(values), self._size // 2), np.int64)])
        self._room[self._size : size], self._size = values, size

    def _values(self) -> Array:
        return self._room[: self._size]

    def size(self) -> int:
        return self._size

    def at(self, place: int) -> int:
        return int(self._values()[place])


def vector_to_array(vector: Int64Vector) -> Array:
    return vector._values().copy()


def swig_ptr(array: Array) -> Array:
    """Where FAISS takes a pointer, this module takes the array."""
    return array
