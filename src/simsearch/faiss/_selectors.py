"""Sets of ids, for searching and removing."""

import abc
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from .._inputs.dtypes import Array
from ._arrays import as_ids


class IDSelector(abc.ABC):
    @abc.abstractmethod
    def _members(self, ids: Array) -> Array:
        """A bool for each."""

    def is_member(self, id: int) -> bool:
        return bool(self._members(np.array([id], np.int64))[0])


def _counted(arguments: tuple[Any, ...]) -> Any:
    """FAISS takes an array, or a length and a pointer."""
    if len(arguments) not in (1, 2):
        raise TypeError(f"a selector takes an array, or a length and an array, but got {len(arguments)} arguments")
    return arguments[1][: arguments[0]] if len(arguments) == 2 else arguments[0]


class IDSelectorAll(IDSelector):
    def _members(self, ids: Array) -> Array:
        return np.ones(len(ids), bool)


@dataclass(eq=False)
class IDSelectorRange(IDSelector):
    imin: int
    imax: int
    assume_sorted: bool = False

    def _members(self, ids: Array) -> Array:
        return (ids >= self.imin) & (ids < self.imax)


class IDSelectorBatch(IDSelector):
    def __init__(self, *ids: Any) -> None:
        self._ids = as_ids(_counted(ids), "ids")

    def _members(self, ids: Array) -> Array:
        return np.isin(ids, self._ids)


class IDSelectorArray(IDSelectorBatch):
    pass


class IDSelectorBitmap(IDSelector):
    """Id i is bit i % 8 of byte i // 8."""

    def __init__(self, *bitmap: Any) -> None:
        self._bitmap = np.asarray(_counted(bitmap))
        if self._bitmap.dtype != np.uint8 or self._bitmap.ndim != 1:
            raise TypeError("a bitmap must be a flat array of uint8, as from np.packbits(mask, bitorder='little')")

    def _members(self, ids: Array) -> Array:
        members = (ids >= 0) & (ids < 8 * len(self._bitmap))
        members[members] = self._bitmap[(inside := ids[members]) >> 3] >> (inside & 7) & 1
        return members


@dataclass(eq=False)
class IDSelectorNot(IDSelector):
    sel: IDSelector

    def _members(self, ids: Array) -> Array:
        return ~self.sel._members(ids)


@dataclass(eq=False)
class _Pair(IDSelector):
    lhs: IDSelector
    rhs: IDSelector
    _combine: ClassVar[np.ufunc]

    def _members(self, ids: Array) -> Array:
        return np.asarray(self._combine(self.lhs._members(ids), self.rhs._members(ids)))


class IDSelectorAnd(_Pair):
    _combine = np.logical_and


class IDSelectorOr(_Pair):
    _combine = np.logical_or


class IDSelectorXOr(_Pair):
    _combine = np.logical_xor


@dataclass(eq=False, slots=True)
class SearchParameters:
    sel: IDSelector | None = None
