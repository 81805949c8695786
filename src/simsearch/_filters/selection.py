"""From a filter to the slots that it selects, in one state of an index or in a plain array."""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from .. import _cpu
from .._devices.interface import Keys, OwnFilters, Selection
from .._inputs.checks import check_mask
from .._inputs.dtypes import Array
from .coding import Coding
from .comparisons import compile_test, sorted_runs
from .filter import Conditions
from .language import Ids, Mask, Node, Not, Test
from .steps import STEP_WORDS, Op, Program, address, ended, joined, leaf, negated

_REMEMBERED = 64  # selections of each state, which then take at most 8 bytes a row
_FIRST: Array = np.zeros(1, np.int64)

tags = itertools.count(1)


class Attribute(Protocol):
    @property
    def coding(self) -> Coding: ...

    @property
    def column(self) -> Keys: ...


class Selectable(Protocol):
    count: int  # of slots
    size: int  # of rows
    selections: dict[int, Selection]  # by the serial numbers of filters

    @property
    def attributes(self) -> Mapping[str, Attribute]: ...

    def everything(self) -> Selection: ...

    def find(self, ids: Array) -> Array:
        """The slot of each, or -1."""

    def marked(self, ids: Array) -> Array:
        """A bool for each slot, which is set where it has one of the ids."""

    def order(self) -> Array | None:
        """The slots of the rows in the order of their ids' list, or None if that is all slots as they are."""


def coding_of(rows: Selectable, name: str, asker: str = "where") -> Coding:
    if (attribute := rows.attributes.get(name)) is not None:
        return attribute.coding
    if not rows.size:
        return Coding(name, 0)
    known = (
        f"its attributes are {', '.join(map(repr, list(rows.attributes)[:20]))}" if rows.attributes else "it has none"
    )
    raise ValueError(f"{asker} names the attribute {name!r}, which the index has never had; {known}")


def _by_slot(rows: Selectable, bools: Array) -> Array:
    if (order := rows.order()) is None:
        return bools
    placed = np.zeros((*bools.shape[:-1], rows.count), bool)
    placed[..., order] = bools
    return placed


def _packed(rows: Selectable, node: Ids | Mask) -> tuple[Array, int]:
    """Of one that is the same for all queries. Only live slots are set."""
    if isinstance(node, Mask):
        return _cpu.pack_mask(_by_slot(rows, check_mask(node.bools, rows.size)))
    return _cpu.pack_mask(rows.marked(node.ids.values.items))


def _compile_rows(rows: Selectable, node: Ids | Mask) -> Program:
    if isinstance(node, Ids) and (node.ids.varies or 64 * len(node.ids) < rows.count):
        slots = rows.find(node.ids.values.items)
        offsets = np.array([0, len(slots)]) if node.ids.offsets is None else node.ids.offsets
        return sorted_runs(Op.SLOTS, 0, slots, offsets, node.ids.varies)
    if isinstance(node, Ids) or not node.varies:
        mask, _ = _packed(rows, node)
        return leaf(Op.BITS, 0, address(mask), len(mask), [mask])
    bools, words = check_mask(node.bools, rows.size, len(node.bools)), -(-rows.count // 32)
    masks = np.zeros((len(bools), 4 * words), np.uint8)
    masks[:, : -(-rows.count // 8)] = np.packbits(_by_slot(rows, bools), axis=1, bitorder="little")
    return leaf(Op.BITS, 0, address(masks) + 4 * words * np.arange(len(masks)), words, [masks])


def _compile(rows: Selectable, node: Node) -> Program:
    if isinstance(node, Test):
        return compile_test(coding_of(rows, node.column), node)
    if isinstance(node, Ids | Mask):
        return _compile_rows(rows, node)
    if isinstance(node, Not):
        return negated(_compile(rows, node.part))
    return joined(node.needs_all, [_compile(rows, part) for part in node.parts])


def _compile_all(rows: Selectable, nodes: Sequence[Node]) -> Program:
    return joined(True, [_compile(rows, node) for node in nodes])


class _Bound(NamedTuple):
    """A program that is the same for all queries."""

    program: Program
    code: bytes  # with its end
    columns: set[int]
    # The codings that it was made for and the sizes of their dictionaries, or None if it holds for one state only.
    # The size is that of `codes`, which a writer extends last.
    made_for: list[tuple[Coding, int]] | None


def _names_in(node: Node) -> list[str | None]:
    """Of the attributes, with None for anything that names rows."""
    if isinstance(node, Test | Ids | Mask):
        return [node.column if isinstance(node, Test) else None]
    return [name for part in ([node.part] if isinstance(node, Not) else node.parts) for name in _names_in(part)]


def bind(rows: Selectable, conditions: Conditions) -> _Bound:
    """Compiles it, unless its last program still holds. Raises for what does not suit the rows."""
    bound: _Bound | None = conditions.bound
    if bound is not None:
        for coding, size in bound.made_for or ():
            attribute = rows.attributes.get(coding.name)
            if attribute is None or attribute.coding is not coding or len(coding.dictionary.codes) != size:
                break
        else:
            return bound
    nodes = conditions.nodes()
    codings = [
        None if name is None else rows.attributes.get(name)
        for name in {name for node in nodes for name in _names_in(node)}
    ]
    made_for = [(held.coding, len(held.coding.dictionary.codes)) for held in codings if held] if all(codings) else None
    program = _compile_all(rows, nodes)
    bound = _Bound(program, ended(program).code(), program.columns(), made_for)
    if made_for is not None:
        conditions.bound = bound
    return bound


def _programs(rows: Selectable, steps: Array, starts: Array, used: set[int], data: object) -> OwnFilters:
    columns: list[Keys | None] = [None] * (max(used, default=-1) + 1)
    for attribute in itertools.islice(rows.attributes.values(), len(columns)):
        if attribute.coding.number in used:
            columns[attribute.coding.number] = attribute.column
    return OwnFilters(
        _cpu.Programs(steps, starts, [column.pages if column else None for column in columns], data), columns
    )


def _shared(rows: Selectable, conditions: Conditions, threads: int) -> Selection:
    if (known := rows.selections.get(conditions.serial)) is not None:
        return known
    within = _shared(rows, conditions.base, threads) if conditions.base else rows.everything()
    nodes = conditions.shared
    if not nodes:
        return within
    if len(nodes) == 1 and isinstance(nodes[0], Ids | Mask) and not conditions.base:
        mask, passing = _packed(rows, nodes[0])
    else:
        whole = conditions.serial and not conditions.lengths
        bound = bind(rows, conditions if whole else Conditions(nodes))
        tests = _programs(rows, np.frombuffer(bound.code, np.int64), _FIRST, bound.columns, bound.program.data)
        mask, passing = _cpu.test_slots(tests.programs, within.mask, rows.count, threads)
    if not conditions.serial:
        return Selection(mask, passing)
    if len(rows.selections) >= _REMEMBERED:
        rows.selections.clear()
    selection = rows.selections[conditions.serial] = Selection(mask, passing, next(tags))
    return selection


_NO_CONDITIONS = Conditions([])


def _own(rows: Selectable, conditions: Conditions, queries: int) -> OwnFilters:
    common = _compile_all(rows, conditions.own)
    if conditions.alternatives is None:
        table = ended(common).table(queries)
        return _programs(rows, table, np.arange(queries) * table.shape[1], common.columns(), common.data)
    bound = {own: bind(rows, own or _NO_CONDITIONS) for own in dict.fromkeys(conditions.alternatives)}
    if conditions.own:
        ending = joined(True, [Program([], [], common.depth), common])
        ends, step_bytes = ended(ending).table(queries), 8 * STEP_WORDS
        codes = [
            bound[own].code[:-step_bytes] + end.tobytes()
            for own, end in zip(conditions.alternatives, ends, strict=True)
        ]
    else:
        codes = [bound[own].code for own in conditions.alternatives]
    starts = np.fromiter(itertools.accumulate(map(len, codes), initial=0), np.int64, queries) // (8 * STEP_WORDS)
    used = common.columns().union(*(one.columns for one in bound.values()))
    return _programs(rows, np.frombuffer(b"".join(codes), np.int64), starts, used, (common.data, bound))


def select(rows: Selectable, conditions: Conditions, queries: int, threads: int) -> Selection:
    """Raises for a filter that does not suit the rows or the queries."""
    if not conditions.lengths:
        return _shared(rows, conditions, threads)
    conditions.check_queries(queries)
    shared = _shared(rows, conditions, threads)
    return Selection(shared.mask, shared.passing, shared.tag, _own(rows, conditions, queries))
