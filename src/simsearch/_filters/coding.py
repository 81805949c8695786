"""How an attribute's values become int64 keys, which is all that the scans know of them.

Numbers and datetimes get keys in their own order. Strings and whole lists get their numbers in a dictionary. One key,
which no value has, stands for a missing one.
"""

import array
import bisect
import datetime
import itertools
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .._inputs.dtypes import Array
from .._inputs.values import ELEMENTS, EPOCH, HIGHEST, LOWEST, NUMBERS, Kind, Values

_ENTRY_BYTES = 100  # of Python's tables, for each value
_ELEMENT_BYTES = 200  # for each distinct element of the lists: itself, its entry and its array
_FIRST_MOMENT, _LAST_MOMENT = (
    (moment - EPOCH) // datetime.timedelta(microseconds=1) for moment in (datetime.datetime.min, datetime.datetime.max)
)


class Dictionary:
    """It only grows, so all the states of an index can share it."""

    def __init__(self, values: Iterable[Any] = ()) -> None:
        self.values: list[Any] = []
        self.codes: dict[Any, int] = {}
        self.holders: dict[Any, array.array[int]] = {}  # for each element of any list, the codes of those that have it
        self.nbytes = 0
        self._sorted: tuple[list[Any], Array] = [], np.empty(0, np.int64)  # the first values, and the place of each
        self._append(list(values))

    def _append(self, new: list[Any]) -> None:
        """`codes` comes last, so that Ctrl-C leaves at worst some values that no row has."""
        first = len(self.values)
        self.values.extend(new)
        if new and isinstance(new[0], tuple):
            known = len(self.holders)
            for code, elements in enumerate(new, first):
                for element in elements:
                    self.holders.setdefault(element, array.array("q")).append(code)
            self.nbytes += _ELEMENT_BYTES * (len(self.holders) - known) + 8 * sum(map(len, new))
        self.nbytes += sum(map(sys.getsizeof, new)) + _ENTRY_BYTES * len(new)
        self.codes.update(zip(new, itertools.count(first)))

    def encode(self, values: list[Any]) -> Array:
        self._append(list(itertools.filterfalse(self.codes.__contains__, dict.fromkeys(values))))
        return np.fromiter(map(self.codes.__getitem__, values), np.int64, len(values))

    def below(self, bound: str, or_equal: bool, count: int) -> Array:
        """For each of the first `count` values, whether it sorts before `bound`."""
        ordered, places = self._sorted
        if count - len(places) > count // 32 + 256:
            order = sorted(range(count), key=self.values.__getitem__)
            ordered, places = list(map(self.values.__getitem__, order)), np.argsort(order)
            self._sorted = ordered, places
        end = (bisect.bisect_right if or_equal else bisect.bisect_left)(ordered, bound)
        newer = map(bound.__ge__ if or_equal else bound.__gt__, self.values[len(places) : count])
        return np.concatenate([places[:count] < end, np.fromiter(newer, bool)])

    def find(self, values: list[Any]) -> Array:
        """-1 for those that it lacks."""
        return np.fromiter(map(self.codes.get, values, itertools.repeat(-1)), np.int64, len(values))


def float_keys(values: Array) -> Array:
    bits: Array = (values + 0.0).view(np.int64)  # -0 becomes 0
    keys: Array = bits ^ (bits >> 63 & HIGHEST)
    return keys


def nearest_keys(kind: Kind, values: Values) -> tuple[Array, Array]:
    """For numbers beside a column of numbers: the nearest key, and -1, 0 or 1 as each is below it, at it or above."""
    items = values.items
    if values.kind is kind:
        return float_keys(items) if kind is Kind.FLOAT else items, np.zeros(len(items), np.int64)
    floats: Array = items.astype(np.float64)
    # The largest float below 2^63 is still an int64, so the comparison that follows is exact.
    whole = np.clip(np.floor(floats), LOWEST, 2**63 - 1024).astype(np.int64)
    beyond = floats >= 2.0**63
    if kind is Kind.FLOAT:
        return float_keys(floats), np.where(beyond, -1, np.sign(items - whole))
    return np.where(beyond, HIGHEST, whole), np.sign(floats - whole).astype(np.int64)


@dataclass(frozen=True, eq=False)
class Coding:
    name: str
    number: int  # among the index's attributes
    kind: Kind = Kind.UNKNOWN
    missing: int = LOWEST
    dictionary: Dictionary = field(default_factory=Dictionary)

    @property
    def is_coded(self) -> bool:
        return self.kind in (Kind.STRING, Kind.OPAQUE) or self.kind in ELEMENTS

    def taking(self, kind: Kind) -> "Coding":
        """Itself, or what it becomes with its first values."""
        if kind in (self.kind, Kind.UNKNOWN) or (kind in NUMBERS and self.kind in NUMBERS):
            return self
        if kind is Kind.LIST and self.kind in ELEMENTS:
            return self
        if self.kind is Kind.UNKNOWN:
            return Coding(self.name, self.number, kind)
        if self.kind is Kind.LIST and kind in ELEMENTS:
            return replace(self, kind=kind)
        raise TypeError(f"attribute {self.name!r} holds {self.kind.value}, but was given {kind.value}")

    def encode(self, values: Values) -> Array:
        """The keys of those that are present. One of them may be `missing`, which must then be moved."""
        if values.kind is Kind.UNKNOWN:
            return np.empty(0, np.int64)
        if self.is_coded:
            return self.dictionary.encode(values.items)
        keys, sides = nearest_keys(self.kind, values)
        if self.kind is Kind.ZONED and ((keys < _FIRST_MOMENT) | (keys > _LAST_MOMENT)).any():
            raise ValueError(f"attribute {self.name!r} has a datetime that is outside years 1 to 9999 in UTC")
        if sides.any():
            advice = "; to keep fractions, give it floats from the start" if self.kind is Kind.INTEGER else ""
            value = values.items[sides != 0][0]
            raise TypeError(f"attribute {self.name!r} holds {self.kind.value}, and so cannot hold {value}{advice}")
        return keys

    def decode(self, keys: Array) -> list[Any]:
        present = keys != self.missing
        found = iter(self._values_of(keys[present]))
        return [next(found) if is_there else None for is_there in present.tolist()]

    def _values_of(self, keys: Array) -> Iterable[Any]:
        if self.is_coded:
            values = map(self.dictionary.values.__getitem__, keys.tolist())
            return map(list, values) if self.kind in ELEMENTS else values
        if self.kind in (Kind.DATETIME, Kind.ZONED):
            epoch = EPOCH.replace(tzinfo=datetime.timezone.utc if self.kind is Kind.ZONED else None)
            return (epoch + datetime.timedelta(microseconds=key) for key in keys.tolist())
        if self.kind is Kind.FLOAT:
            keys = (keys ^ (keys >> 63 & HIGHEST)).view(np.float64)
        plain: list[Any] = (keys.astype(bool) if self.kind is Kind.BOOLEAN else keys).tolist()
        return plain
