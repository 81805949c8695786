"""Copies of an index, in memory or in FAISS's own format."""

import os
from collections.abc import Iterator

import numpy as np

from .._atomic import replacing
from .._errors import FormatError
from .._inputs.dtypes import Array
from .._readers.faiss import COUNT, FLAT_TAGS, HEADER, MAP_TAGS, Flat, parse, parse_file
from ._indexes import Index, IndexFlat, IndexFlatIP, IndexFlatL2, IndexIDMap, IndexIDMap2
from ._metrics import name_of

# Accepted, and without effect: an index is always read into memory.
IO_FLAG_READ_ONLY = 2
IO_FLAG_MMAP = 0x646F0008
IO_FLAG_MMAP_IFC = 1 << 9

_UNUSED = 1 << 20  # what FAISS puts in the header's two spare fields
_BLOCK_VALUES = 1 << 22


class UnreadableError(FormatError, RuntimeError):
    """FAISS raises RuntimeError for any file that it cannot read, and programs catch that."""


class MissingFileError(FileNotFoundError, RuntimeError):
    """Likewise."""


def _blocks(index: Index) -> Iterator[Array]:
    step = max(1, _BLOCK_VALUES // index.d)
    return (index._flat.reconstruct_n(first, min(step, index.ntotal - first)) for first in range(0, index.ntotal, step))


def _pieces(index: Index) -> Iterator[bytes]:
    header = HEADER.pack(index.d, index.ntotal, _UNUSED, _UNUSED, True, index.metric_type)
    if isinstance(index, IndexIDMap):
        yield MAP_TAGS[isinstance(index, IndexIDMap2)] + header
    yield FLAT_TAGS[index.metric_type] + header + COUNT.pack(index.ntotal * index.d)
    yield from (block.astype("<f4", copy=False).tobytes() for block in _blocks(index))
    if isinstance(index, IndexIDMap):
        yield COUNT.pack(index.ntotal) + index.id_map._values().astype("<i8", copy=False).tobytes()


def contents_of(index: Index) -> Flat:
    vectors = index._flat.reconstruct_n()
    if isinstance(index, IndexIDMap):
        return Flat(MAP_TAGS[isinstance(index, IndexIDMap2)], index.metric_type, vectors, index.id_map._values())
    return Flat(FLAT_TAGS[index.metric_type], index.metric_type, vectors, None)


def restored(saved: Flat, flat: IndexFlat | None = None) -> Index:
    """flat: an empty index for the rows, if they are not to be on the CPU."""
    flat = flat or (IndexFlatL2 if name_of(saved.metric) == "l2" else IndexFlatIP)(saved.vectors.shape[1])
    if saved.ids is None:
        flat.add(saved.vectors)
        return flat
    index = (IndexIDMap, IndexIDMap2)[MAP_TAGS.index(saved.tag)](flat)
    index.add_with_ids(saved.vectors, saved.ids)
    return index


def write_index(index: Index, fname: str | os.PathLike[str], io_flags: int = 0) -> None:
    """If that fails or the process dies, a file that was there is unchanged."""
    with replacing(fname) as file:
        file.writelines(_pieces(index))


def read_index(fname: str | os.PathLike[str], io_flags: int = 0) -> Index:
    try:
        return restored(parse_file(os.fsdecode(fname)))
    except FileNotFoundError as error:
        raise MissingFileError(error.errno, error.strerror, error.filename) from None
    except ValueError as error:
        raise UnreadableError(f"{os.fsdecode(fname)}: {error}") from None


def serialize_index(index: Index, io_flags: int = 0) -> Array:
    return np.frombuffer(bytearray().join(_pieces(index)), np.uint8)


def deserialize_index(data: Array | bytes, io_flags: int = 0) -> Index:
    try:
        return restored(parse(np.frombuffer(data, np.uint8)))
    except ValueError as error:
        raise UnreadableError(str(error)) from None


def clone_index(index: Index) -> Index:
    """The copy is on the CPU."""
    return restored(contents_of(index))
