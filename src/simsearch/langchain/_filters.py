"""A filter on metadata, as a `where` on the columns that hold it.

What the columns cannot answer is asked of the documents themselves, and joins the `where` as a list of ids.
"""

import contextlib
import operator
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

from langchain_core.documents import Document

from .._filters.language import MOST_CONDITIONS, MOST_DEPTH
from ._columns import COMPARABLE, ID, KINDS, SEVERAL, UNPLACED, by_kind, column_name
from ._view import View

Test: TypeAlias = Callable[[Document], Any]
Filter: TypeAlias = Mapping[str, Any] | Test
Where: TypeAlias = dict[str, Any]

_ORDERS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}
_OPPOSITES = {"$ne": "$eq", "$neq": "$eq", "$nin": "$in"}
_OPERATORS = ("$eq", "$in", *_OPPOSITES, *_ORDERS, "$exists")
_FEW_CHOICES = 16  # more are looked up by their hashes


class _Part(NamedTuple):
    where: Where
    depth: int = 1
    conditions: int = 1


def _among(choices: Collection[Any]) -> Callable[[Any], bool]:
    listed, hashed = list(choices), None
    if len(listed) > _FEW_CHOICES:
        with contextlib.suppress(TypeError):
            hashed = frozenset(listed)

    def is_one(value: Any) -> bool:
        if hashed:
            with contextlib.suppress(TypeError):
                return value in hashed
        return any(value == choice for choice in listed)

    return lambda value: is_one(value) or (isinstance(value, SEVERAL) and any(map(is_one, value)))


def _value_test(key: Any, name: str, operand: Any) -> Test:
    among = _among(operand if name == "$in" else ())

    def test(document: Document) -> bool:
        if key not in document.metadata:
            return False
        value = document.metadata[key]
        if name == "$exists":
            return value is not None and not (isinstance(value, float) and value != value)
        try:
            return bool(among(value) if name == "$in" else _ORDERS[name](value, operand))
        except (TypeError, ValueError):  # they have no order, or one is an array
            return False

    return test


def _column_tests(name: str, operand: Any) -> list[tuple[str, Where]] | None:
    """By the kinds of column that they are for, or None if no column can be compared with the operand."""
    if name == "$exists":
        return [(kind, {name: True}) for kind in sorted(KINDS - {"none"})]
    groups = by_kind(operand if name == "$in" else [operand])
    if groups is None or any(value != value for value in groups.get("float", ())):
        return None
    return [
        (held, {name: values if name == "$in" else values[0]})
        for kind, values in groups.items()
        for held in COMPARABLE[kind]
        if name == "$in" or not (held == "none" or held.endswith("list"))
    ]


class Translation:
    """Checks all of a filter at once, so that a mistake shows even while no document reaches that part."""

    def __init__(self, view: View, filter: Filter | None) -> None:
        self._view = view
        self._pending: list[tuple[list[str | None], Where, Test | None]] = []  # ids to fill in, from whom, and how
        self._where = None if filter is None else self._filter(filter).where

    @property
    def reads_documents(self) -> bool:
        """Whether `where` will, which takes time in proportion to their number."""
        return bool(self._pending)

    def where(self) -> Where | None:
        for ids, among, test in self._pending:
            ids[:] = (found.id for found in filter(test, self._view.documents(self._view.rows(among))))
        return self._where

    def _listed(self, among: Where, test: Test | None = None) -> _Part:
        ids: list[str | None] = []
        self._pending.append((ids, among, test))
        return _Part({ID: ids})

    def _joined(self, name: str, parts: Iterable[_Part]) -> _Part:
        """What would outgrow the limits of a `where` is answered first."""
        wheres: list[Where] = []
        depth = conditions = 1
        for part in parts:
            if 2 * conditions > MOST_CONDITIONS:
                wheres, depth, conditions = [self._listed({name: wheres}).where], 2, 2
            if 2 * part.conditions > MOST_CONDITIONS or part.depth + 3 > MOST_DEPTH:
                part = self._listed(part.where)
            wheres.append(part.where)
            depth, conditions = max(depth, part.depth + 1), conditions + part.conditions
        if len(wheres) == 1:
            return _Part(wheres[0], depth - 1, conditions - 1)
        return _Part({name: wheres}, depth, conditions)

    def _negated(self, part: _Part) -> _Part:
        part = self._joined("$and", [part])
        return _Part({"$not": part.where}, part.depth + 1, part.conditions + 1)

    def _filter(self, filter: Filter) -> _Part:
        if callable(filter):
            return self._listed({}, filter)
        if not isinstance(filter, Mapping):
            raise TypeError(f"filter must be a dict or a function of a Document, but got {filter!r}")
        return self._joined("$and", [self._clause(key, operand) for key, operand in filter.items()])

    def _clause(self, key: Any, operand: Any) -> _Part:
        if key in ("$and", "$or"):
            if not isinstance(operand, list | tuple):
                raise ValueError(f"{key} needs a list of filters, but got {operand!r}")
            return self._joined(key, list(map(self._filter, operand)))
        if key == "$not":
            return self._negated(self._filter(operand))
        if str(key).startswith("$"):
            raise ValueError(f"the filter has {key!r} where it needs a field, $and, $or or $not")
        if isinstance(operand, Mapping) and any(str(name).startswith("$") for name in operand):
            return self._joined("$and", [self._comparison(key, *pair) for pair in operand.items()])
        # A list finds an equal list by its elements, unless it has none.
        return self._comparison(key, "$in" if isinstance(operand, SEVERAL) and operand else "$eq", operand)

    def _comparison(self, key: Any, name: str, operand: Any) -> _Part:
        if name not in _OPERATORS:
            raise ValueError(f"the filter on {key!r} has {name!r}, but the comparisons are {', '.join(_OPERATORS)}")
        if name in ("$in", "$nin") and not isinstance(operand, SEVERAL):
            raise ValueError(f"{name} on {key!r} needs a list, but got {operand!r}")
        if name == "$exists" and not isinstance(operand, bool):
            raise ValueError(f"$exists on {key!r} needs True or False, but got {operand!r}")
        negate, name = name in _OPPOSITES or (name == "$exists" and not operand), _OPPOSITES.get(name, name)
        part = self._having(key, "$in", [operand]) if name == "$eq" else self._having(key, name, operand)
        return self._negated(part) if negate else part

    def _having(self, key: Any, name: str, operand: Any) -> _Part:
        """The documents that have the key, and a value that passes."""
        tests, columns = _column_tests(name, operand), self._view.columns
        if tests is None or not isinstance(key, str):
            return self._listed({}, _value_test(key, name, operand))
        named = [(column_name(kind, str.__str__(key)), test) for kind, test in tests]
        parts = [_Part({column: test}) for column, test in named if column in columns]
        if UNPLACED in columns and self._view.count({UNPLACED: key}):
            parts.append(self._listed({UNPLACED: key}, _value_test(key, name, operand)))
        return self._joined("$or", parts)
