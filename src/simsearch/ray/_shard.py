"""The actor that holds one shard."""

import functools
import os
import pickle
import re
import zlib
from typing import Any, NamedTuple

import numpy as np

from .._devices.backends import first_gpu
from .._devices.settings import configure
from .._filters.filter import Conditions
from .._index import Index
from .._inputs.dtypes import Array, storage_dtype
from .._inputs.protocols import Metric
from .._inputs.values import Kind
from .._readers.attributes import Fit
from .._results import RangeResult, SearchResult
from ._merge import Groups
from ._sources import Fetched, Source

_CHECKSUM_BYTES = 1 << 24
_REMEMBERED_FILTERS = 16


class Summary(NamedTuple):
    """What a shard has read."""

    name: str  # of its first part
    rows: int
    dim: int
    checksum: int
    fits: dict[str, list[Fit]]  # for each column that is wanted of its files


class Share(NamedTuple):
    """What only the driver can tell a shard."""

    first: int  # the number of its first row
    ids: Array | None  # these two are its part of what the caller gave as values
    attributes: dict[str, Any]
    kinds: dict[str, Kind]  # of the columns of the files


class Packed(NamedTuple):
    """A filter on its way to the shards. They know one that lasts by its bytes, and so remember its rows."""

    pickled: bytes
    lasts: bool

    @classmethod
    def of(cls, conditions: Conditions | None) -> "Packed":
        return cls(pickle.dumps(conditions), bool(conditions and conditions.serial and not conditions.lengths))


def _checksum(parts: list[Fetched]) -> int:
    checksum = 0
    for _, _, rows, ids, columns in parts:
        step = max(1, _CHECKSUM_BYTES // (rows.shape[1] * rows.itemsize))
        for start in range(0, len(rows), step):
            checksum = zlib.crc32(rows[start : start + step].tobytes(), checksum)
        checksum = zlib.crc32(b"" if ids is None else ids.tobytes(), checksum)
        for column in columns:
            checksum = zlib.crc32(repr(column.values).encode(), checksum)
    return checksum


def check_dimension(name: str, dim: int, first_name: str, first_dim: int) -> None:
    if dim != first_dim:
        raise ValueError(f"{name} has dimension {dim}, but {first_name} has dimension {first_dim}")


class Shard:
    """Making one does no work, so that waiting for a place is told apart from reading."""

    def __init__(self, source: Source, metric: Metric, device: str, threads: int) -> None:
        self._source, self._metric, self._device = source, metric, device
        self._index = Index()
        self._parts: list[Fetched] = []  # between `read` and `load`
        self._remembered = functools.lru_cache(_REMEMBERED_FILTERS)(pickle.loads)
        configure(threads=min(threads, os.cpu_count() or 1))  # Ray sets OMP_NUM_THREADS to 1

    def ping(self) -> None:
        pass

    def read(self) -> Summary:
        parts = self._parts = [part.fetch() for part in self._source]
        name, dim = parts[0].name, parts[0].vectors.shape[1]
        fits: dict[str, list[Fit]] = {}
        for part in parts:
            check_dimension(part.name, part.vectors.shape[1], name, dim)
            for piece in part.columns:
                fits.setdefault(piece.name, []).append(piece.fit())
        return Summary(name, sum(len(part.vectors) for part in parts), dim, _checksum(parts), fits)

    def load(self, share: Share) -> None:
        parts, self._parts = self._parts, []
        device = self._device if self._device != "auto" else str(gpu.name) if (gpu := first_gpu()) else "cpu"
        # float32 holds every other storable type exactly.
        dtype = "float32" if len({storage_dtype(part.vectors.dtype) for part in parts}) > 1 else None
        attributes: dict[str, Any] = share.attributes | {name: [] for name in share.kinds}
        for number, (name, first, rows, ids, columns) in enumerate(parts):
            if ids is None:
                places = len(self._index) + np.arange(len(rows))
                ids = share.first + places if share.ids is None else share.ids[places]
            try:
                if number:
                    self._index.add(rows, ids=ids)
                else:
                    copy = dtype is not None
                    self._index = Index(rows, ids=ids, dtype=dtype, metric=self._metric, device=device, copy=copy)
            except ValueError as error:
                if not (match := re.match(r"vectors row (\d+)(.*)", str(error))):
                    raise
                raise ValueError(f"{name} row {first + int(match[1])}{match[2]}") from None
            for piece in columns:
                attributes[piece.name] += piece.typed(share.kinds[piece.name])
        if attributes:  # all at once, since a column's first values fix its type
            self._index.set_attributes(self._index.ids, attributes)

    def _unpacked(self, where: Packed) -> Any:
        return (self._remembered if where.lasts else pickle.loads)(where.pickled)

    def _groups(self, found: SearchResult, name: str) -> Groups:
        state = self._index._state()
        if not found.ids.size:
            return Groups([], found.ids)
        (coding, column), real = state.attributes[name], ~np.isnan(found.scores)
        keys = np.full(found.ids.shape, coding.missing)
        keys[real] = column.take(state.find(found.ids[real]))
        distinct, places = np.unique(keys, return_inverse=True)
        return Groups(coding.decode(distinct), places.reshape(keys.shape))

    def search(self, queries: Array, where: Packed, **options: Any) -> tuple[SearchResult, Groups | None]:
        found, group_by = self._index.search(queries, where=self._unpacked(where), **options), options.get("group_by")
        return found, None if group_by is None else self._groups(found, group_by)

    def range_search(self, queries: Array, where: Packed, **options: Any) -> RangeResult:
        return self._index.range_search(queries, where=self._unpacked(where), **options)

    def count(self, where: Packed) -> int:
        return self._index.count(self._unpacked(where))

    def attributes(self, ids: Array) -> tuple[Array, dict[str, list[Any]]]:
        """The places of the ids that it has, and their values."""
        places = np.flatnonzero(self._index._state().find(ids) >= 0)
        return places, self._index.get_attributes(ids[places])

    def ids(self) -> Array:
        return self._index.ids

    def rows(self, first: int, end: int) -> Array:
        return self._index.get(self._index.ids[first:end])
