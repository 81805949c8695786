"""A row for each slot, in pages, so that growing, shrinking and copying each take a piece at a time."""

import copy

import numpy as np

from .. import _cpu
from .._inputs.dtypes import Array, DType

INT64: DType = np.dtype(np.int64)
BYTE: DType = np.dtype(np.uint8)
PIECE_BYTES = 4 << 20  # that a long job has in hand at a time
_PAGE_BYTES = 16 << 20
_MOST_SHIFT = 16


def page_shift(row_bytes: int) -> int:
    return min(max((_PAGE_BYTES // row_bytes).bit_length() - 1, 0), _MOST_SHIFT)


class Column:
    """Only a writer changes one. Each change of its pages is one assignment, and readers keep the pages they took."""

    def __init__(
        self,
        dtype: DType = INT64,
        width: int = 1,
        *,
        shift: int | None = None,
        numbers: bool = False,
        multiple: int = 1,
        overrun: int = 0,
    ) -> None:
        """numbers: a row that was never stored is its slot's own number, and takes no memory.
        multiple: of which a page's rows are. overrun: bytes that can be read past a page's end."""
        self.dtype, self.width, self.row_bytes = dtype, width, width * dtype.itemsize
        self._shift = page_shift(self.row_bytes) if shift is None else shift
        self._numbers, self._multiple, self.overrun = numbers, multiple, overrun
        self._set([])

    def _set(self, arrays: list[Array]) -> None:
        self.pages = _cpu.Pages(tuple(arrays), self._shift, self.row_bytes, self._numbers)

    @property
    def nbytes(self) -> int:
        return sum(page.nbytes for page in self.pages.arrays)

    def _new_page(self, first: int, rows: int, old: Array) -> Array:
        rows += -rows % self._multiple
        page = _cpu.allocate(rows * self.row_bytes + self.overrun)[: rows * self.row_bytes]
        page = page.view(self.dtype).reshape(rows, self.width)
        page[: len(old)] = old
        if self._numbers:
            page[len(old) :, 0] = np.arange(first + len(old), first + rows)
        return page

    def _prepare(self, end: int, numbers: set[int], private: bool = False) -> None:
        """Gives these pages room for their slots below `end`. A page that is read-only or, if they must be `private`,
        any page is copied."""
        pages, full = list(self.pages.arrays), 1 << self._shift
        last, growing = (end - 1) >> self._shift, bool(pages)
        pages += [np.empty((0, self.width), self.dtype)] * (last + 1 - len(pages))
        if not self._numbers:  # a scan may read any slot below the end
            numbers = numbers | {number for number in range(last) if len(pages[number]) < full}
        for number in numbers:
            page, rows = pages[number], min(full, end - (number << self._shift))
            if growing and rows > len(page):
                rows = full if number else min(full, rows + rows // 2 + 8)
            if rows > len(page) or private or not page.flags.writeable:
                pages[number] = self._new_page(number << self._shift, max(rows, len(page)), page)
        self._set(pages)

    def make_room(self, slots: Array) -> None:
        if not self.pages.can_write(slots):
            self._prepare(int(slots.max()) + 1, self.pages.touched(slots))

    def allocate(self, count: int) -> list[Array]:
        """Makes room for the first `count` slots, and gives them a page at a time."""
        if count:
            self._prepare(
                count, {(count - 1) >> self._shift} | set(range(count >> self._shift if self._numbers else 0))
            )
        return [
            page[: count - (number << self._shift)]
            for number, page in enumerate(self.pages.arrays)
            if number << self._shift < count
        ]

    def borrow(self, rows: Array) -> None:
        """Starts with read-only rows, which are copied a page at a time as they are written."""
        self._set([rows[first : first + (1 << self._shift)] for first in range(0, len(rows), 1 << self._shift)])

    def take(self, slots: Array) -> Array:
        """One row for each, or in a column of single values one value."""
        out = np.empty((len(slots), self.width), self.dtype)
        self.pages.take(slots, out)
        return out[:, 0] if self.dtype is INT64 else out

    def put(self, slots: Array, rows: Array) -> None:
        """Into slots in which no state has a row. `rows` are contiguous."""
        if not self.pages.put(slots, rows):
            self.make_room(slots[self.take(slots) != rows] if self._numbers else slots)
            self.pages.put(slots, rows)

    def copy_rows(self, sources: Array, slots: Array) -> None:
        step = max(1, PIECE_BYTES // self.row_bytes)
        for first in range(0, len(slots), step):
            self.put(slots[first : first + step], self.take(sources[first : first + step]))

    def forked(self, slots: Array) -> "Column":
        """Another column, in which these slots can be written without this one seeing it."""
        other = copy.copy(self)
        other._prepare(int(slots.max()) + 1, self.pages.touched(slots), private=True)
        return other

    def trim(self, count: int) -> None:
        """Drops the pages that lie wholly past this many slots."""
        if (kept := -(-count >> self._shift)) < len(self.pages.arrays):
            self._set(list(self.pages.arrays[:kept]))
