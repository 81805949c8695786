"""The ids of an index's slots, and finding the slot of an id. See csrc/store/id_table.h."""

import numpy as np

from .. import _cpu
from .._inputs.dtypes import Array
from .column import Column

# A lookup lists this share of the slots, or this many for each id that it seeks, and reads through the rest.
_PIECES, _LEAST_PIECE, _SLOTS_PER_ID = 16, 1 << 14, 64
_ALL = 2**62


def refuse_repeats(ids: Array) -> None:
    if len(ids) > 1 and not (ids[1:] > ids[:-1]).all():
        ordered = np.sort(ids)
        repeated = ordered[1:][ordered[1:] == ordered[:-1]]
        if len(repeated):
            raise ValueError(f"ids must be distinct, but {repeated[0]} is there more than once")


class _Table:
    """It has the slots below `listed`, and all that were written after it was made."""

    def __init__(self, slots: int) -> None:
        self.entries = _cpu.IdTable(slots)
        self.listed = 0


class Ids:
    """Any thread may look ids up while the writer adds others, and none of them waits."""

    def __init__(self) -> None:
        self.column = Column(numbers=True)
        self._table: _Table | None = None

    @property
    def table_bytes(self) -> int:
        table = self._table
        return table.entries.nbytes if table else 0

    def wrote(self, slots: Array, in_use: int, threads: int) -> None:
        """After the column has their ids, and before any state has them. `in_use` is as for `find`, so far."""
        table = self._table
        if table is None:
            return
        if not table.entries.insert(self.column.pages, slots, threads):
            self._table = None  # it is full, of stale entries too, and lookups will make another
        elif table.listed >= in_use:
            table.listed = _ALL

    def forget(self) -> None:
        self._table = None

    def find(self, live: _cpu.SlotSet, in_use: int, wanted: Array, threads: int) -> Array:
        """The slot of each id, or -1. No state has more than `in_use` slots."""
        table = self._table
        if table is None and self.column.pages.arrays and len(wanted):
            try:
                table = self._table = _Table(in_use)
            except MemoryError:
                table = None
        pages = self.column.pages  # only now, so that it has all that the writer did not give the table
        if table is None:
            return _cpu.find_ids(None, 0, pages, live, wanted, threads)
        if (first := table.listed) < live.end:
            end = min(in_use, first + max(in_use // _PIECES, _LEAST_PIECE, _SLOTS_PER_ID * len(wanted)))
            if table.entries.insert(pages, np.arange(first, end), threads):
                table.listed = max(table.listed, end)
            elif table is self._table:
                self._table = None
        return _cpu.find_ids(table.entries, table.listed, pages, live, wanted, threads)
