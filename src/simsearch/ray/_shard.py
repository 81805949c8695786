"""One shard: where its rows come from, and the actor that holds them."""

import itertools
import os
import re
import zlib
from typing import Any, NamedTuple

import numpy as np
import ray

from .._devices.backends import first_gpu
from .._devices.settings import configure
from .._index import Index
from .._inputs.dtypes import Array, storage_dtype
from .._readers import Key, read

_CHECKSUM_BYTES = 1 << 24


def _bounds(count: int, parts: int) -> list[tuple[int, int]]:
    return list(itertools.pairwise(count * part // parts for part in range(parts + 1)))


class FilePart(NamedTuple):
    """One of `parts` equal runs of a file's rows. The driver never opens the file, so it cannot say which rows."""

    path: str
    key: Key
    part: int = 0
    parts: int = 1

    def fetch(self) -> tuple[str, int, Array]:
        vectors = read(self.path, self.key).vectors
        first, end = _bounds(len(vectors), self.parts)[self.part]
        # A copy frees the rest of a parsed file, and keeps later changes to a mapped one from reaching the index.
        shared = self.parts > 1 or isinstance(vectors, np.memmap)
        return self.path, first, np.array(vectors[first:end]) if shared else vectors


class ArrayPart(NamedTuple):
    """Rows in Ray's object store. They belong to the driver, so they outlive a worker."""

    reference: Any
    first: int

    def fetch(self) -> tuple[str, int, Array]:
        return "vectors", self.first, ray.get(self.reference)


Source = list[FilePart] | list[ArrayPart]


def split_files(paths: list[str], key: Key, shards: int) -> list[Source]:
    """In order, so that every id in a shard is below every id in the next."""
    if len(paths) >= shards:
        return [[FilePart(path, key) for path in paths[first:end]] for first, end in _bounds(len(paths), shards)]
    shares = zip(paths, _bounds(shards, len(paths)), strict=True)
    return [[FilePart(path, key, part, end - first)] for path, (first, end) in shares for part in range(end - first)]


def split_array(vectors: Array, shards: int) -> list[Source]:
    # Ray shares a contiguous array between processes, where it would pickle any other.
    parts = ((np.ascontiguousarray(vectors[first:end]), first) for first, end in _bounds(len(vectors), shards))
    return [[ArrayPart(ray.put(rows), first)] for rows, first in parts]


class Summary(NamedTuple):
    rows: int
    dim: int
    checksum: int


class Shard:
    """Its ids count from 0. Making one does no work, so that waiting for a place is told apart from reading."""

    def __init__(self, source: Source, metric: str, device: str, threads: int) -> None:
        self._source, self._metric, self._device = source, metric, device
        self._index = Index()
        configure(threads=min(threads, os.cpu_count() or 1))  # Ray sets OMP_NUM_THREADS to 1

    def ping(self) -> None:
        pass

    def load(self) -> Summary:
        parts = [part.fetch() for part in self._source]
        dim, checksum = parts[0][2].shape[1], 0
        device = self._device if self._device != "auto" else str(gpu.name) if (gpu := first_gpu()) else "cpu"
        # float32 holds every other storable type exactly.
        dtype = "float32" if len({storage_dtype(rows.dtype) for _, _, rows in parts}) > 1 else None
        for number, (name, first, rows) in enumerate(parts):
            if rows.shape[1] != dim:
                raise ValueError(f"{name} has dimension {rows.shape[1]}, but {parts[0][0]} has dimension {dim}")
            try:
                if number:
                    self._index.add(rows)
                else:
                    self._index = Index(rows, dtype=dtype, metric=self._metric, device=device, copy=dtype is not None)
            except ValueError as error:
                if not (match := re.match(r"vectors row (\d+)(.*)", str(error))):
                    raise
                raise ValueError(f"{name} row {first + int(match[1])}{match[2]}") from None
            step = max(1, _CHECKSUM_BYTES // (dim * rows.itemsize))
            for start in range(0, len(rows), step):
                checksum = zlib.crc32(rows[start : start + step].tobytes(), checksum)
        return Summary(len(self._index), dim, checksum)

    def rows(self, first: int, end: int) -> Array:
        return self._index.get(np.arange(first, end))

    def ask(self, method: str, queries: Array, argument: Any, options: dict[str, Any]) -> tuple[Array, ...]:
        return tuple(getattr(self._index, method)(queries, argument, **options))
