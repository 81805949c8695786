"""`where`, `mask`, `allow` and `exclude`, read into trees. What needs no index to check is checked here."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from .._inputs.arrays import shape_of
from .._inputs.checks import check_bools, check_ids
from .._inputs.dtypes import Array
from .._inputs.protocols import AnyArray
from .._inputs.values import ELEMENTS, HIGHEST, LOWEST, SEVERAL, Kind, Lists, Values, as_sequence, read_values

MOST_DEPTH = 32
MOST_CONDITIONS = 4096
MOST_VALUES = 10_000_000  # in all the lists of `$in` and `$nin`

_ORDERS = ("$gt", "$gte", "$lt", "$lte")
_OPERATORS = ("$eq", "$ne", *_ORDERS, "$in", "$nin", "$exists")
_PLAIN = {int: Kind.INTEGER, bool: Kind.BOOLEAN, str: Kind.STRING, float: Kind.FLOAT}


class Each:
    """See `each`."""

    __slots__ = ("values",)

    def __init__(self, values: Any) -> None:
        self.values = values

    def __repr__(self) -> str:
        return f"each({len(self.values):,} values)"


def each(values: AnyArray | Sequence[object]) -> Each:
    """One value for each query, wherever a filter takes a value: a list, or an array with a row for each query.

    where={"tenant": each(tenants)}, where=each([filter, other, None]), allow=each(lists), mask=each(matrix)
    """
    if isinstance(values, set | frozenset):
        raise TypeError("each() needs its values in the order of the queries, but got a set")
    return Each(as_sequence(values, "the argument of each()"))


@dataclass(frozen=True)
class Operand:
    values: Values  # none is missing
    offsets: Array | None  # where they are lists; see Lists
    varies: bool  # there is a value or a list for each query, and not one for all

    def __len__(self) -> int:
        return len(self.values.items) if self.offsets is None else len(self.offsets) - 1

    def __getitem__(self, queries: slice) -> "Operand":
        if not self.varies:
            return self
        offsets = None if self.offsets is None else self.offsets[queries.start : queries.stop + 1]
        items = self.values.items[queries if offsets is None else slice(offsets[0], offsets[-1])]
        return Operand(self.values._replace(items=items), None if offsets is None else offsets - offsets[0], True)


@dataclass(frozen=True)
class Test:
    """Of one attribute: all of "$eq" or the orders, or one "$in", or one "$exists"."""

    column: str
    operands: tuple[tuple[str, Operand], ...]


@dataclass(frozen=True)
class Ids:
    ids: Operand


@dataclass(frozen=True)
class Mask:
    bools: Array  # in the order of the ids
    varies: bool


@dataclass(frozen=True)
class Not:
    part: "Node"


@dataclass(frozen=True)
class Join:
    needs_all: bool
    parts: tuple["Node", ...]


Node: TypeAlias = Test | Ids | Mask | Not | Join


def lengths_in(node: Node) -> Iterable[tuple[str, int]]:
    """Of every `each`, with where it stands."""
    if isinstance(node, Test):
        return [(f"where's {node.column!r}", len(operand)) for _, operand in node.operands if operand.varies]
    if isinstance(node, Ids):
        return [("allow or exclude", len(node.ids))] * node.ids.varies
    if isinstance(node, Mask):
        return [("mask", len(node.bools))] if node.varies else []
    return itertools.chain.from_iterable(map(lengths_in, [node.part] if isinstance(node, Not) else node.parts))


def for_queries(node: Node, queries: slice) -> Node:
    if isinstance(node, Test):
        return replace(node, operands=tuple((name, operand[queries]) for name, operand in node.operands))
    if isinstance(node, Ids):
        return Ids(node.ids[queries])
    if isinstance(node, Mask):
        return Mask(node.bools[queries], True) if node.varies else node
    if isinstance(node, Not):
        return Not(for_queries(node.part, queries))
    return replace(node, parts=tuple(for_queries(part, queries) for part in node.parts))


def _shown(value: Any) -> str:
    return repr(value)[:60] if isinstance(value, str | int | float | None) else f"a {type(value).__name__}"


def _is_list(value: Any) -> bool:
    if type(value) in _PLAIN or isinstance(value, str):
        return False
    sized = hasattr(value, "__array__") and hasattr(value, "__len__")
    return sized or isinstance(value, SEVERAL) or bool(shape_of(value))


def _length(value: Any) -> int:
    """0 for what is no list. A range may be too long for `len`."""
    if isinstance(value, range):
        return len(value[: MOST_VALUES + 1])
    if (shape := shape_of(value)) is not None:
        return shape[0] if shape else 0
    return len(value) if _is_list(value) else 0


class _Parser:
    def __init__(self) -> None:
        self._conditions = self._values = 0

    def _count(self, conditions: int) -> None:
        self._conditions += conditions
        if self._conditions > MOST_CONDITIONS:
            raise ValueError(f"where has more than {MOST_CONDITIONS:,} conditions; use $in for many values of a column")

    def clauses(self, where: Any, depth: int = 1) -> list[Node]:
        """All of which must hold."""
        if not isinstance(where, Mapping):
            raise TypeError(f"where must be made of dicts, such as {{'tenant': 7}}, but it has {_shown(where)}")
        if depth > MOST_DEPTH:
            raise ValueError(f"where is nested more than {MOST_DEPTH} deep")
        self._count(len(where) or 1)
        return [node for name, operand in where.items() for node in self._clause(name, operand, depth)]

    def _clause(self, name: Any, operand: Any, depth: int) -> list[Node]:
        if not isinstance(name, str):
            raise TypeError(f"where has {_shown(name)} where it needs an attribute's name")
        if name == "$not":
            return [Not(Join(True, tuple(self.clauses(operand, depth + 1))))]
        if name in ("$and", "$or"):
            if not isinstance(operand, list | tuple):
                raise TypeError(f"where's {name} needs a list of filters, but got {_shown(operand)}")
            parts = [self.clauses(part, depth + 1) for part in operand]
            if name == "$and":
                return list(itertools.chain.from_iterable(parts))
            return [Join(False, tuple(Join(True, tuple(part)) for part in parts))]
        if name.startswith("$"):
            raise ValueError(f"where has {_shown(name)} where it needs an attribute's name, $and, $or or $not")
        if isinstance(operand, Mapping):
            return self._tests(name, operand)
        first = operand.values[0] if isinstance(operand, Each) and len(operand.values) else operand
        return self._tests(name, {"$in" if _is_list(first) else "$eq": operand})

    def _tests(self, column: str, tests: Mapping[Any, Any]) -> list[Node]:
        if not tests:
            raise ValueError(f"where has no operator for {column!r}; give a value, or one of {', '.join(_OPERATORS)}")
        nodes: list[Node] = []
        orders = []
        for name, given in tests.items():
            if name not in _OPERATORS:
                raise ValueError(
                    f"where has {_shown(name)} for {column!r}, but the operators are {', '.join(_OPERATORS)}"
                )
            operand = self._operand(f"where's {name} for {column!r}", given, name in ("$in", "$nin"))
            if name == "$exists" and operand.values.kind is not Kind.BOOLEAN and len(operand):
                raise TypeError(f"where's $exists for {column!r} needs True or False, but got {_shown(given)}")
            if name in _ORDERS:
                orders.append((name, operand))
            elif name in ("$ne", "$nin"):
                nodes.append(Not(Test(column, (("$eq" if name == "$ne" else "$in", operand),))))
            else:
                nodes.append(Test(column, ((name, operand),)))
        self._count(len(tests) - 1)
        return [*nodes, Test(column, tuple(orders))] if orders else nodes

    def _operand(self, name: str, given: Any, is_list: bool) -> Operand:
        kind = _PLAIN.get(type(given))
        if kind and not is_list and given == given and (kind is not Kind.INTEGER or LOWEST <= given <= HIGHEST):
            return Operand(Values(kind, [given], None), None, False)  # without NumPy, which would take far longer
        varies, offsets = isinstance(given, Each), None
        items = given.values if varies else [given]
        if is_list:
            if isinstance(items, list) and (length := sum(map(_length, items))) > MOST_VALUES:
                self._count_values(length)  # before any is copied
            items, offsets = Lists.joined(items, name)
            self._count_values(len(items))
        if isinstance(items, list) and Each in set(map(type, items)):
            raise TypeError(f"{name} has each() inside a list; it must be the whole operand")
        values = read_values(items, name)
        if values.present is not None:
            raise TypeError(f"{name} has None or NaN; to ask for a missing value, use {{'$exists': False}}")
        if values.kind in ELEMENTS:
            raise TypeError(f"{name} needs {'a list of ' if is_list else ''}single values, but got a list for one")
        return Operand(values, offsets, varies)

    def _count_values(self, values: int) -> None:
        self._values += values
        if self._values > MOST_VALUES:
            raise ValueError(f"where has more than {MOST_VALUES:,} values in its lists")


def read_where(where: Any) -> list[Node]:
    return _Parser().clauses(where)


def read_ids(ids: Any, name: str, keep: bool) -> Ids:
    """Unless they are to `keep`, an array is read in place."""
    if not isinstance(ids, Each):
        items, offsets = check_ids(ids, name, for_lookup=True), None
    elif isinstance(ids.values, np.ndarray) and ids.values.dtype.kind == "i" and ids.values.ndim <= 2:
        matrix = ids.values if ids.values.ndim == 2 else ids.values[:, None]
        items, offsets = Lists.joined(np.ascontiguousarray(matrix, np.int64), name)
    else:
        if any(own is None for own in ids.values):
            raise TypeError(f"{name}=each(...) has None, but needs ids for every query; see where=each([...])")
        lists = [check_ids(own, name, for_lookup=True) for own in ids.values]
        items, offsets = np.concatenate([np.empty(0, np.int64), *lists]), np.cumsum([0, *map(len, lists)])
    return Ids(Operand(Values(Kind.INTEGER, items.copy() if keep else items, None), offsets, offsets is not None))


def read_mask(mask: Any) -> Mask:
    return Mask(check_bools(mask.values), True) if isinstance(mask, Each) else Mask(check_bools(mask), False)
