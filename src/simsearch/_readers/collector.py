"""Gathers rows into a float32 matrix, a block at a time, saying where a bad one is."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._errors import FormatError
from .._inputs.dtypes import Array
from .contents import Request

_BLOCK_VALUES = 1 << 18


class Collector:
    def __init__(self, request: Request, parse: Callable[[list[Any], list[str]], Array]) -> None:
        """parse: makes a float64 matrix of some rows, given them and where each is."""
        self.count = self._dim = 0
        self._request, self._parse, self._first = request, parse, ""
        self._rows: list[Any] = []
        self._places: list[str] = []
        self._data = bytearray()  # grows in place, where joining blocks would need the memory twice

    def add(self, where: str, row: list[Any]) -> None:
        if not row:
            raise FormatError(f"{where} has no vector")
        if not self._dim:
            self._first, self._dim = where, len(row)
        if len(row) != self._dim:
            self._flush()
            raise FormatError(f"{where} has {len(row)} values, but {self._first} has {self._dim}")
        self._rows.append(row)
        self._places.append(where)
        self.count += 1
        if len(self._rows) * self._dim >= _BLOCK_VALUES:
            self._flush()

    def _flush(self) -> None:
        if not self._rows:
            return
        wide = self._parse(self._rows, self._places)
        with np.errstate(all="ignore"):
            narrow = wide.astype(np.float32)
        bad = ~np.isfinite(narrow) | (~narrow.any(axis=1, keepdims=True) & (wide != 0))
        if bad.any():
            row, place = np.argwhere(bad)[0]
            value = wide[row, place]
            cause = "does not fit float32" if np.isfinite(value) else "is not finite"
            raise FormatError(f"{self._places[row]}: value {place + 1}, {value}, {cause}")
        self._data += narrow.tobytes()
        self._rows, self._places = [], []
        self._request.progress(self.count)

    def matrix(self) -> Array:
        self._flush()
        if not self.count:
            raise FormatError("the file has no vectors")
        return np.frombuffer(self._data, np.float32).reshape(self.count, self._dim)
