"""The head of a sketch on one device; see csrc/head.h.

It is a cache, made from the sketch beside it, and only searches bring it up to date. So a writer pays nothing for it,
and no search waits for it: one that finds it behind codes a piece, and scans the sketch if that was not enough.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import _cpu
from .._inputs.dtypes import Array
from .rewrites import NO_SLOTS, Contents

SAVED_SHARE = 0.5  # of a search's time, roughly, by a head. As much may go to a piece
_LEAST_PIECE = 64  # rows
CORE_RATE = 25e9  # rough multiply-adds a second, in coding rows
GPU_CORES = 200  # that a GPU is worth


@dataclass(frozen=True, eq=False)
class Basis:
    matrix: Array  # float32, dim x columns. It lengthens no vector
    whole: bool  # whether rows have all eight bits of their codes, or only the high four
    forced: bool = False  # the head is scanned even where that does not pay, as the tests want

    @property
    def columns(self) -> int:
        return int(self.matrix.shape[1])

    @property
    def whole_on_a_gpu(self) -> bool:
        """Coarse codes serve only a few queries there, so it has whole ones wherever they are notably shorter."""
        return self.whole or 3 * self.columns <= 2 * len(self.matrix)


class Progress:
    """How far a head has caught up with its sketch."""

    def __init__(self, basis: Basis, contents: Contents) -> None:
        self.basis = basis
        self.reached = (0, contents.rewrites.end)  # the slots that it has, and its position among the rewrites
        self.was_whole = False
        self._credit = contents.slots  # rows that the searches so far have paid for

    def covers(self, slots: int, position: int) -> bool:
        reached = self.reached
        return slots <= reached[0] and position <= reached[1]

    def _behind(self, contents: Contents) -> tuple[int, int, Array]:
        """Its slots and position, and those that were rewritten since."""
        count, position = self.reached
        missed = contents.rewrites.since(position)
        return (0, contents.rewrites.end, NO_SLOTS) if missed is None else (count, position, missed)

    def piece(self, contents: Contents, core_seconds: float) -> int:
        """The rows to code during a search. They are none until the searches that it has missed would have
        paid for all that it lacks, or writers that outrun it would slow every search for nothing."""
        count, _, missed = self._behind(contents)
        lacking = len(missed) + max(0, contents.slots - count)
        rows = max(_LEAST_PIECE, int(SAVED_SHARE * core_seconds * CORE_RATE / self.basis.matrix.size))
        self._credit += rows
        if self._credit < lacking:
            return 0
        self._credit -= (rows := min(rows, lacking))
        return rows

    def catch_up(self, contents: Contents, most: int | None, code: Callable[[Array], None]) -> None:
        """Calls code(slots) for up to `most` of those that it lacks."""
        count, position, missed = self._behind(contents)
        missed = missed[:most]
        if (missed >= contents.slots).any():  # a later catch-up that reaches so far codes them
            count = min(count, contents.slots)
        end = contents.slots if most is None else min(contents.slots, count + most - len(missed))
        if len(slots := np.concatenate([np.unique(missed[missed < count]), np.arange(count, end)])):
            code(slots)
        self.reached = (max(count, end), position + len(missed))
        self.was_whole |= end == contents.slots


class GpuHead(Progress):
    def __init__(self, basis: Basis, contents: Contents, capacity: int) -> None:
        super().__init__(basis, contents)
        self.native: Any = None  # the module's HeadMirror
        self.nbytes = self.bytes_for(basis, capacity)

    @staticmethod
    def bytes_for(basis: Basis, capacity: int) -> int:
        """Tensor cores cannot join two planes, so whole codes are kept beside the coarse ones."""
        row_bytes = basis.columns // 2 + _cpu.TERM_BYTES + basis.whole_on_a_gpu * (basis.columns + _cpu.TERM_BYTES)
        return (capacity + 32) * row_bytes + _cpu.code_pitch(len(basis.matrix)) * basis.columns * 4
