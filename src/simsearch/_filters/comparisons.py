"""A test of one attribute, as steps on its keys.

Everything here works on Python numbers where a test is the same for all queries, and on arrays where it is not.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from .. import _cpu
from .._inputs.dtypes import Array
from .._inputs.values import ELEMENTS, HIGHEST, LOWEST, NUMBERS, Kind, Values
from .coding import Coding, nearest_keys
from .language import Operand, Test
from .steps import Op, Program, address, joined, leaf, negated

_ORDERS = ("$gt", "$gte", "$lt", "$lte")


def _pick(condition: Any, chosen: Any, otherwise: Any) -> Any:
    return (
        np.where(condition, chosen, otherwise)
        if isinstance(condition, np.ndarray)
        else chosen
        if condition
        else otherwise
    )


def _check(coding: Coding, name: str, operand: Operand) -> None:
    held, given = ELEMENTS.get(coding.kind, coding.kind), operand.values.kind
    if name in _ORDERS and (coding.kind in ELEMENTS or Kind.BOOLEAN in (held, given)):
        unordered = "lists" if coding.kind in ELEMENTS else "booleans"
        raise TypeError(f"where has {name} for {coding.name!r}, but {unordered} have no order")
    if (
        name != "$exists"
        and Kind.UNKNOWN not in (held, given)
        and held is not given
        and not (held in NUMBERS and given in NUMBERS)
    ):
        raise TypeError(f"where compares {coding.name!r}, which holds {coding.kind.value}, with {given.value}")


def _keys(coding: Coding, values: Values) -> tuple[Array, Array]:
    """As `nearest_keys`. A string that no row has gets a key that none has."""
    if coding.kind is Kind.STRING or not len(values.items):
        return coding.dictionary.find(values.items), np.zeros(len(values.items), np.int64)
    return nearest_keys(
        coding.kind,
        values._replace(items=np.asarray(values.items, np.float64 if values.kind is Kind.FLOAT else np.int64)),
    )


def _key(coding: Coding, operand: Operand) -> tuple[Any, Any]:
    if operand.varies:
        return _keys(coding, operand.values)
    value = operand.values.items[0]
    if coding.kind is Kind.STRING:
        return coding.dictionary.codes.get(value, -1), 0
    if operand.values.kind is coding.kind is not Kind.FLOAT:
        return int(value), 0
    keys, sides = _keys(coding, operand.values)
    return int(keys[0]), int(sides[0])


def _present_within(coding: Coding, low: Any, high: Any) -> Program:
    if coding.missing == LOWEST:
        return leaf(Op.RANGE, coding.number, _pick(low == LOWEST, LOWEST + 1, low), high)
    absent = leaf(Op.RANGE, coding.number, coding.missing, coding.missing)
    return joined(True, [leaf(Op.RANGE, coding.number, low, high), negated(absent)])


def _range(coding: Coding, operands: Sequence[tuple[str, Operand]]) -> Program:
    low: Any = LOWEST
    high: Any = HIGHEST
    empty: Any = False
    for name, operand in operands:
        key, side = _key(coding, operand)
        if name in ("$eq", "$gt", "$gte"):
            past = side >= 0 if name == "$gt" else side > 0
            empty, least = empty | (past & (key == HIGHEST)), key + (past & (key != HIGHEST))
            low = _pick(least > low, least, low)
        if name in ("$eq", "$lt", "$lte"):
            short = side <= 0 if name == "$lt" else side < 0
            empty, most = empty | (short & (key == LOWEST)), key - (short & (key != LOWEST))
            high = _pick(most < high, most, high)
    return _present_within(coding, _pick(empty, 1, low), _pick(empty, 0, high))


def sorted_runs(op: Op, column: int, values: Array, offsets: Array, varies: bool) -> Program:
    """Takes `values` over."""
    _cpu.sort_runs(values, offsets)
    if not varies:
        return leaf(op, column, address(values), len(values), [values])
    return leaf(op, column, address(values) + 8 * offsets[:-1], np.diff(offsets), [values])


def _among(coding: Coding, operand: Operand) -> Program:
    assert operand.offsets is not None
    keys, sides = _keys(coding, operand.values)
    possible = (sides == 0) & (keys != coding.missing)
    offsets = np.concatenate([[0], np.cumsum(possible)])[operand.offsets]
    return sorted_runs(Op.AMONG, coding.number, keys[possible], offsets, operand.varies)


def _by_code(coding: Coding, operand: Operand, mark: Callable[[Array, Any], None]) -> Program:
    """mark(passes, a value or a tuple) sets the entries of the dictionary that pass. Equal operands share a mask."""
    items = operand.values.items
    wanted: list[Hashable] = items if isinstance(items, list) else items.tolist()
    if operand.offsets is not None:
        wanted = [
            tuple(wanted[first:end]) for first, end in zip(operand.offsets[:-1], operand.offsets[1:], strict=True)
        ]
    size, masks = len(coding.dictionary.values), {}
    for value in dict.fromkeys(wanted):
        mark(passes := np.zeros(size, bool), value)
        masks[value] = _cpu.pack_mask(passes)[0]
    addresses = {value: address(mask) for value, mask in masks.items()}
    first = np.fromiter(map(addresses.__getitem__, wanted), np.int64) if operand.varies else addresses[wanted[0]]
    return leaf(Op.CODED, coding.number, first, -(-size // 32), list(masks.values()))


def _has_element(coding: Coding, operand: Operand) -> Program:
    def mark(passes: Array, wanted: Any) -> None:
        for element in wanted if isinstance(wanted, tuple) else (wanted,):
            if (codes := coding.dictionary.holders.get(element)) is not None:
                _cpu.mark(passes, np.frombuffer(codes.tobytes(), np.int64))  # a copy, since a writer may append

    return _by_code(coding, operand, mark)


def _string_order(coding: Coding, name: str, operand: Operand) -> Program:
    def mark(passes: Array, bound: str) -> None:
        below = coding.dictionary.below(bound, name in ("$lte", "$gt"), len(passes))
        passes[:] = below if name.startswith("$l") else ~below

    return _by_code(coding, operand, mark)


def _exists(coding: Coding, operand: Operand) -> Program:
    wanted = operand.values.items
    absent = np.asarray(wanted) == 0 if operand.varies else not wanted[0]
    present = _present_within(coding, _pick(absent, 1, LOWEST), _pick(absent, 0, HIGHEST))
    missing = leaf(Op.RANGE, coding.number, _pick(absent, coding.missing, 1), _pick(absent, coding.missing, 0))
    return joined(False, [present, missing]) if operand.varies else missing if absent else present


def compile_test(coding: Coding, test: Test) -> Program:
    for name, operand in test.operands:
        _check(coding, name, operand)
    name, operand = test.operands[0]
    if name == "$exists":
        return _exists(coding, operand)
    if coding.kind is Kind.UNKNOWN:
        return joined(False, [])
    if coding.kind in ELEMENTS:
        return _has_element(coding, operand)
    if name == "$in":
        return _among(coding, operand)
    if coding.kind is Kind.STRING and name != "$eq":
        return joined(True, [_string_order(coding, *pair) for pair in test.operands])
    return _range(coding, test.operands)
