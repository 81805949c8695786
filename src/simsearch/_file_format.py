"""The file that an index is saved as. docs/file-format.md is its specification."""

import mmap
import os
import struct
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from . import _cpu
from ._changes import aligned_bytes
from ._errors import FormatError
from ._inputs.checks import METRICS
from ._inputs.dtypes import STORABLE, Array, name_of
from ._state import TERM_BYTES, State
from ._store import refuse_repeats

MAGIC = b"\x89SIMSRCH"
VERSION = 1

_SECTIONS = ("metadata", "ids", "centre", "terms", "codes", "vectors")
_FIELDS = struct.Struct("<8sIBBBxQQQQ6I52x")
_HEADER_BYTES = _FIELDS.size + 4
_NO_DTYPE = 255
_ALIGN = 64
_BLOCK_BYTES = 8 << 20


class _Header(NamedTuple):
    magic: bytes
    version: int
    metric: int
    dtype: int
    rounds: int
    dim: int
    rows: int
    next_id: int
    metadata_bytes: int

    def sizes(self) -> list[int]:
        """Of the sections, without their padding."""
        sketched = self.rows > 0 and self.dim <= _cpu.MAX_SKETCH_DIM
        item_bytes = 0 if self.dtype == _NO_DTYPE else list(STORABLE.values())[self.dtype].itemsize
        return [
            self.metadata_bytes,
            self.rows * 8,
            self.dim * 4 if sketched else 0,
            self.rows * TERM_BYTES if sketched else 0,
            self.rows * _cpu.code_pitch(self.dim) + _cpu.CODE_OVERRUN if sketched else 0,
            self.rows * self.dim * item_bytes,
        ]


def _padded(size: int) -> int:
    return size + -size % _ALIGN


def _contents(state: State, metadata: bytes, threads: int) -> Iterator[Iterable[Any]]:
    """Each section, in pieces of bounded size."""
    slots = state.ordered_slots()
    step = max(1, _BLOCK_BYTES // (4 * (state.dim or 1)))
    blocks = [slots[first : first + step] for first in range(0, len(slots), step)]
    yield [metadata]
    yield (state.ids_of(block) for block in blocks)
    if state.terms is None or not blocks:
        yield from ([], [], [])
    else:
        terms = state.terms
        yield [state.centre]
        yield (terms[block] for block in blocks)
        yield (bytes(_cpu.CODE_OVERRUN) if block is None else state.code_rows()[block] for block in [*blocks, None])
    yield (state.read(block, threads).view(np.uint8) for block in blocks)


def write(file: BinaryIO, state: State, metadata: bytes, threads: int) -> None:
    dtype = _NO_DTYPE if state.dtype is None else list(STORABLE).index(name_of(state.dtype))
    metric = METRICS.index(state.metric)
    header = _Header(
        MAGIC, VERSION, metric, dtype, state.rounds, state.dim or 0, state.live, state.next_id, len(metadata)
    )
    file.write(bytes(_HEADER_BYTES))
    checksums = []
    for pieces, size in zip(_contents(state, metadata, threads), header.sizes(), strict=True):
        checksum = 0
        for piece in pieces:
            checksum = zlib.crc32(piece, checksum)
            file.write(piece)
        padding = bytes(_padded(size) - size)
        file.write(padding)
        checksums.append(zlib.crc32(padding, checksum))
    fields = _FIELDS.pack(*header, *checksums)
    file.seek(0)
    file.write(fields + struct.pack("<I", zlib.crc32(fields)))


def _read_header(data: bytes, file_bytes: int) -> tuple[_Header, list[int]]:
    """Nothing that the header claims is believed until the file's size bears it out."""
    if not MAGIC.startswith(data[:8]) or not data:
        raise FormatError("it is not a simsearch index" if data else "it is empty")
    if len(data) >= 12 and (version := struct.unpack_from("<I", data, 8)[0]) > VERSION:
        raise FormatError(f"it has format version {version}, and this release reads up to {VERSION}; upgrade simsearch")
    if len(data) < _HEADER_BYTES:
        raise FormatError(f"it is truncated: it has {file_bytes} bytes, and the header alone needs {_HEADER_BYTES}")
    if zlib.crc32(data[: _FIELDS.size]) != struct.unpack_from("<I", data, _FIELDS.size)[0]:
        raise FormatError("it is damaged: the header's checksum does not match")
    values = _FIELDS.unpack_from(data)
    header = _Header(*values[: len(_Header._fields)])
    described = header.dim > 0 and header.dtype != _NO_DTYPE
    if (
        header.version < 1
        or header.metric >= len(METRICS)
        or len(STORABLE) <= header.dtype < _NO_DTYPE
        or header.next_id > 2**63
        or header.dim >= 2**48
        or (header.rows and not described)
    ):
        raise FormatError("it is damaged: the header holds impossible values")
    expected = _HEADER_BYTES + sum(map(_padded, header.sizes()))
    if file_bytes != expected:
        problem = "truncated" if file_bytes < expected else "damaged"
        raise FormatError(f"it is {problem}: it has {file_bytes:,} bytes, and its header describes {expected:,}")
    return header, list(values[len(header) :])


def _parse(data: Array, mapped: bool, verify: bool) -> tuple[State, bytes]:
    header, checksums = _read_header(data[:_HEADER_BYTES].tobytes(), len(data))
    parts, first = {}, _HEADER_BYTES
    for name, size, checksum in zip(_SECTIONS, header.sizes(), checksums, strict=True):
        if (verify or name != "vectors") and zlib.crc32(data[first : first + _padded(size)].data) != checksum:
            raise FormatError(f"it is damaged: the checksum of its {name} does not match")
        parts[name] = data[first : first + size]
        first += _padded(size)

    dtype = None if header.dtype == _NO_DTYPE else list(STORABLE.values())[header.dtype]
    described = (METRICS[header.metric], header.dim or None, dtype, bool(header.rounds), header.next_id)
    metadata, rows, ids = parts["metadata"].tobytes(), header.rows, parts["ids"].view(np.int64)
    if not rows or dtype is None:
        return State(*described), metadata
    try:
        refuse_repeats(ids)
    except ValueError as error:
        raise FormatError(f"it is damaged: {error}") from None
    if ids.max() >= header.next_id:
        raise FormatError("it is damaged: it has an id above the largest that its header allows")
    sketched = len(parts["terms"]) > 0
    return State(
        *described,
        count=rows,
        base=parts["vectors"].view(dtype).reshape(rows, header.dim),
        borrowed=mapped,
        unreviewed=rows,  # how far the data has drifted is not saved, so the first change checks
        ids=None if np.array_equal(ids, np.arange(rows)) else ids,
        codes=parts["codes"] if sketched else None,
        terms=parts["terms"].reshape(rows, TERM_BYTES) if sketched else None,
        centre=parts["centre"].view(np.float32).copy() if sketched else None,
    ), metadata


def loads(file: bytes) -> tuple[State, bytes]:
    data = aligned_bytes(len(file))
    data[:] = np.frombuffer(file, np.uint8)
    return _parse(data, False, True)


def load(path: "str | os.PathLike[str]", mapped: bool, verify: bool) -> tuple[State, bytes]:
    """Returns the state and the metadata."""
    try:
        with open(os.fspath(path), "rb") as file:
            size = os.fstat(file.fileno()).st_size
            _read_header(file.read(_HEADER_BYTES), size)
            if mapped:
                data = np.frombuffer(mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ), np.uint8)
            else:
                data = aligned_bytes(size)
                file.seek(0)
                data = data[: file.readinto(data.data)]
        return _parse(data, mapped, verify)
    except FormatError as error:
        raise FormatError(f"cannot load {os.fsdecode(path)}: {error}") from None
