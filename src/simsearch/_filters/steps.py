"""Programs for csrc/predicate.h, and putting them together."""

import enum
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._inputs.dtypes import Array

STEP_WORDS = 4
_REQUIRED = 1 << 32


class Op(enum.IntEnum):
    END, EVERYTHING, RANGE, AMONG, CODED, SLOTS, BITS, BOTH, EITHER, NEGATE = range(10)


class Step(NamedTuple):
    op: Op
    column: int = 0  # plus _REQUIRED, which is the field after it
    a: Any = 0  # these two are numbers, or arrays with one for each query
    b: Any = 0


class Program(NamedTuple):
    steps: list[Step]
    data: list[Array]  # what the steps point into
    depth: int = 1  # the most results that it has in hand at once

    def columns(self) -> set[int]:
        return {step.column % _REQUIRED for step in self.steps if Op.RANGE <= step.op <= Op.CODED}

    def code(self) -> bytes:
        """Where it is the same for all queries."""
        return b"".join([struct.pack("4q", *step) for step in self.steps])

    def table(self, queries: int) -> Array:
        """A row of steps for each query."""
        table = np.empty((queries, len(self.steps), STEP_WORDS), np.int64)
        for number, step in enumerate(self.steps):
            for word, value in enumerate(step):
                table[:, number, word] = value
        return table


def address(array: Array) -> int:
    first: int = array.__array_interface__["data"][0]
    return first


def leaf(op: Op, column: int = 0, a: Any = 0, b: Any = 0, data: Sequence[Array] = ()) -> Program:
    return Program([Step(op, column + _REQUIRED, a, b)], list(data))


def _optional(steps: list[Step]) -> list[Step]:
    return [step._replace(column=step.column % _REQUIRED) for step in steps]


def negated(program: Program) -> Program:
    return program._replace(steps=[*_optional(program.steps), Step(Op.NEGATE)])


def joined(needs_all: bool, parts: Sequence[Program]) -> Program:
    """The deepest part goes first, which keeps the depth within the logarithm of the size."""
    if not parts:
        return leaf(Op.EVERYTHING) if needs_all else negated(leaf(Op.EVERYTHING))
    if len(parts) == 1:
        return parts[0]
    first, *rest = sorted(parts, key=lambda part: -part.depth)
    steps = [
        *first.steps,
        *(step for part in rest for step in (*part.steps, Step(Op.BOTH if needs_all else Op.EITHER))),
    ]
    data = [array for part in parts for array in part.data]
    return Program(steps if needs_all else _optional(steps), data, max(first.depth, rest[0].depth + 1))


def ended(program: Program) -> Program:
    return program._replace(steps=[*program.steps, Step(Op.END)])
