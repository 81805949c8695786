"""Gathers the rows of a text file into a float32 matrix, a block at a time, naming the line of a bad one."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._errors import FormatError
from .._inputs.dtypes import Array
from .contents import Request

_BLOCK_VALUES = 1 << 18


class Collector:
    def __init__(self, request: Request, parse: Callable[[list[Any], list[int]], Array]) -> None:
        """parse: makes a float64 matrix of some rows, given them and their line numbers."""
        self.count = 0
        self._request = request
        self._parse = parse
        self._rows: list[Any] = []
        self._lines: list[int] = []
        self._first_line = self._dim = 0
        self._data = bytearray()  # grows in place, where joining blocks would need the memory twice

    def add(self, line: int, row: list[Any]) -> None:
        if not row:
            raise FormatError(f"line {line} has no vector")
        if not self._dim:
            self._first_line, self._dim = line, len(row)
        if len(row) != self._dim:
            self._flush()
            raise FormatError(f"line {line} has {len(row)} values, but line {self._first_line} has {self._dim}")
        self._rows.append(row)
        self._lines.append(line)
        self.count += 1
        if len(self._rows) * self._dim >= _BLOCK_VALUES:
            self._flush()

    def _flush(self) -> None:
        if not self._rows:
            return
        wide = self._parse(self._rows, self._lines)
        with np.errstate(all="ignore"):
            narrow = wide.astype(np.float32)
        bad = ~np.isfinite(narrow) | (~narrow.any(axis=1, keepdims=True) & (wide != 0))
        if bad.any():
            row, place = np.argwhere(bad)[0]
            value = wide[row, place]
            cause = "does not fit float32" if np.isfinite(value) else "is not finite"
            raise FormatError(f"line {self._lines[row]}: value {place + 1}, {value}, {cause}")
        self._data += narrow.tobytes()
        self._rows, self._lines = [], []
        self._request.progress(self.count)

    def matrix(self) -> Array:
        self._flush()
        if not self.count:
            raise FormatError("the file has no vectors")
        return np.frombuffer(self._data, np.float32).reshape(self.count, self._dim)
