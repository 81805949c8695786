"""Where a shard's rows come from."""

import itertools
from typing import Any, NamedTuple

import numpy as np
import ray

from .._inputs.dtypes import Array
from .._readers import Key, read
from .._readers.attributes import Piece, Wanted


def _bounds(count: int, parts: int) -> list[tuple[int, int]]:
    return list(itertools.pairwise(count * part // parts for part in range(parts + 1)))


class Reading(NamedTuple):
    """What is wanted of every file."""

    key: Key = None
    ids: Wanted | None = None
    attributes: tuple[Wanted, ...] = ()


class Fetched(NamedTuple):
    name: str
    first: int  # among the rows of what is named
    vectors: Array
    ids: Array | None = None
    columns: tuple[Piece, ...] = ()


class FilePart(NamedTuple):
    """One of `parts` equal runs of a file's rows. The driver never opens the file, so it cannot say which rows."""

    path: str
    reading: Reading
    part: int = 0
    parts: int = 1

    def fetch(self) -> Fetched:
        key, id_column, attributes = self.reading
        contents = read(self.path, key, columns={wanted.name for wanted in (id_column, *attributes) if wanted})
        vectors = contents.vectors
        rows = slice(*_bounds(len(vectors), self.parts)[self.part])
        ids = Piece.of(self.path, contents, id_column, rows).ids() if id_column else None
        columns = tuple(Piece.of(self.path, contents, wanted, rows) for wanted in attributes)
        # A copy frees the rest of a parsed file, and keeps later changes to a mapped one from reaching the index.
        shared = self.parts > 1 or isinstance(vectors, np.memmap)
        return Fetched(self.path, rows.start, np.array(vectors[rows]) if shared else vectors, ids, columns)


class ArrayPart(NamedTuple):
    """Rows in Ray's object store. They belong to the driver, so they outlive a worker."""

    reference: Any
    first: int

    def fetch(self) -> Fetched:
        return Fetched("vectors", self.first, ray.get(self.reference))


Source = list[FilePart] | list[ArrayPart]


def split_files(paths: list[str], reading: Reading, shards: int) -> list[Source]:
    """In order, so that every row of a shard comes before every row of the next."""
    if len(paths) >= shards:
        return [[FilePart(path, reading) for path in paths[first:end]] for first, end in _bounds(len(paths), shards)]
    counts = [end - first for first, end in _bounds(shards, len(paths))]
    shares = zip(paths, counts, strict=True)
    return [[FilePart(path, reading, part, parts)] for path, parts in shares for part in range(parts)]


def split_array(vectors: Array, shards: int) -> list[Source]:
    # Ray shares a contiguous array between processes, where it would pickle any other.
    parts = ((np.ascontiguousarray(vectors[first:end]), first) for first, end in _bounds(len(vectors), shards))
    return [[ArrayPart(ray.put(rows), first)] for rows, first in parts]
