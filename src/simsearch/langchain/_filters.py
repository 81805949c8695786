"""Filters on a document's metadata."""

import operator
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from langchain_core.documents import Document

Test: TypeAlias = Callable[[Document], bool]
Filter: TypeAlias = Mapping[str, Any] | Test

_ABSENT = object()
_SEVERAL = (list, tuple, set, frozenset)
_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "$eq": operator.eq,
    "$ne": operator.ne,
    "$gt": operator.gt,
    "$gte": operator.ge,
    "$lt": operator.lt,
    "$lte": operator.le,
    "$in": lambda value, choices: value in choices,
    "$nin": lambda value, choices: value not in choices,
}


def _comparison(field: str, name: str, operand: Any) -> Test:
    if name not in _COMPARISONS:
        raise ValueError(f"the filter on {field!r} has {name!r}, but the comparisons are {', '.join(_COMPARISONS)}")
    if name in ("$in", "$nin"):
        if not isinstance(operand, _SEVERAL):
            raise ValueError(f"{name} on {field!r} needs a list, but got {operand!r}")
        operand = list(operand)  # a value in the metadata may be unhashable

    def test(document: Document) -> bool:
        try:
            return bool(_COMPARISONS[name](document.metadata.get(field, _ABSENT), operand))
        except TypeError:  # absent, or of a type that is neither greater nor less
            return False

    return test


def _clause(name: str, operand: Any) -> list[Test]:
    if name in ("$and", "$or"):
        if not isinstance(operand, list | tuple):
            raise ValueError(f"{name} needs a list of filters, but got {operand!r}")
        tests = [compile_filter(part) for part in operand]
        return tests if name == "$and" else [lambda document: any(test(document) for test in tests)]
    if name == "$not":
        inner = compile_filter(operand)
        return [lambda document: not inner(document)]
    if str(name).startswith("$"):
        raise ValueError(f"the filter has {name!r} where it needs a field, $and, $or or $not")
    if isinstance(operand, Mapping) and any(str(key).startswith("$") for key in operand):
        return [_comparison(name, *pair) for pair in operand.items()]
    if isinstance(operand, _SEVERAL):
        return [_comparison(name, "$in", [*operand, operand])]
    return [_comparison(name, "$eq", operand)]


def compile_filter(filter: Filter) -> Test:
    """Checks all of it now, so that a mistake shows even while no document reaches that part."""
    if callable(filter):
        return filter
    if not isinstance(filter, Mapping):
        raise TypeError(f"filter must be a dict or a function of a Document, but got {filter!r}")
    tests = [test for name, operand in filter.items() for test in _clause(name, operand)]
    return lambda document: all(test(document) for test in tests)
