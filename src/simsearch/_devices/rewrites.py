"""What a cache of an index's slots needs to know in order to catch up."""

from typing import NamedTuple

import numpy as np

from .._inputs.dtypes import Array

NO_SLOTS: Array = np.empty(0, np.int64)


class Rewrites(NamedTuple):
    """The latest slots to be written that had been written before. Positions count all there have ever been."""

    slots: Array = NO_SLOTS
    first: int = 0  # the position of slots[0]
    end: int = 0

    def since(self, position: int) -> Array | None:
        """None if they are no longer known."""
        return None if position < self.first else self.slots[position - self.first : self.end - self.first]

    def extended(self, slots: Array, kept: int) -> "Rewrites":
        """Remembers at least the last `kept`."""
        used = self.end - self.first
        if used + len(slots) <= len(self.slots):
            self.slots[used : used + len(slots)] = slots
            return Rewrites(self.slots, self.first, self.end + len(slots))
        last, end = np.concatenate([self.slots[:used], slots])[-kept:], self.end + len(slots)
        return Rewrites(np.concatenate([last, np.empty(len(last) + 64, np.int64)]), end - len(last), end)


class Contents(NamedTuple):
    """One state of an index."""

    rows: int  # these two are the same for all the states that one mirror serves
    sketch: int
    slots: int
    in_use: int  # the most slots that any state has
    dim: int
    item_bytes: int
    rewrites: Rewrites
    attributes: int  # how many it has, for each of which room is left
