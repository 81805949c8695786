"""The container of an index file: a header, and named sections with checksums. It reads both versions."""

import mmap
import os
import struct
import zlib
from collections.abc import Iterable, Mapping
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from .. import _cpu
from .._errors import FormatError
from .._inputs.checks import METRICS
from .._inputs.dtypes import STORABLE, Array

MAGIC = b"\x89SIMSRCH"
VERSION = 2
NO_DTYPE = 255
HEADER_BYTES = 128

# After the magic, the version and the fields that both versions have comes a number, and then six of 32 bits.
FIELDS = struct.Struct("<8sIBBBxQQQQ6I52x")
ENTRY = struct.Struct("<16sQIB3x")  # a section's name, size, checksum, and whether a reader may pass it over
_KNOWN = ("metadata", "keys", "attributes", "ids", "centre", "terms", "codes", "vectors")
HEAD_SECTIONS = ("basis", "head high", "head low", "head terms")  # a reader may pass these over
_MOST_SECTIONS = 1024
_ALIGN = 64


class Header(NamedTuple):
    metric: int
    dtype: int
    rounds: int
    dim: int
    rows: int
    next_id: int
    unreviewed: int  # rows that have changed since the centre was checked


class Section(NamedTuple):
    offset: int
    size: int  # without its padding
    checksum: int  # with it


def padded(size: int) -> int:
    return size + -size % _ALIGN


def write_sections(file: BinaryIO, header: Header, sections: Mapping[str, Iterable[Any]]) -> None:
    """Each comes in pieces, and they are written in order."""
    table_bytes, table = padded(len(sections) * ENTRY.size), b""
    file.write(bytes(HEADER_BYTES + table_bytes))
    for name, pieces in sections.items():
        size = checksum = 0
        for piece in pieces:
            size, checksum = size + file.write(piece), zlib.crc32(piece, checksum)
        file.write(padding := bytes(padded(size) - size))
        table += ENTRY.pack(name.encode(), size, zlib.crc32(padding, checksum), name in HEAD_SECTIONS)
    table = table.ljust(table_bytes, b"\0")
    fields = FIELDS.pack(MAGIC, VERSION, *header, len(sections), zlib.crc32(table), 0, 0, 0, 0)
    file.seek(0)
    file.write(fields + struct.pack("<I", zlib.crc32(fields)) + table)


def version_1_sizes(header: Header, metadata_bytes: int) -> dict[str, int]:
    sketched = header.rows > 0 and header.dim <= _cpu.MAX_SKETCH_DIM
    item_bytes = 0 if header.dtype == NO_DTYPE else list(STORABLE.values())[header.dtype].itemsize
    return {
        "metadata": metadata_bytes,
        "ids": header.rows * 8,
        "centre": header.dim * 4 * sketched,
        "terms": header.rows * _cpu.TERM_BYTES * sketched,
        "codes": header.rows * _cpu.code_pitch(header.dim) + _cpu.CODE_OVERRUN if sketched else 0,
        "vectors": header.rows * header.dim * item_bytes,
    }


class Reader:
    """Nothing that the file claims is believed until its size bears it out. Raises FormatError."""

    def __init__(self, file: BinaryIO, mapped: bool) -> None:
        self._file, self._size = file, file.seek(0, os.SEEK_END)
        file.seek(0)
        version, self.header, numbers = self._read_header(file.read(HEADER_BYTES))
        if version == 1:  # it has no table, and does not say how far the data has drifted
            sizes = version_1_sizes(self.header, self.header.unreviewed)
            offset, entries = HEADER_BYTES, list(zip(sizes, sizes.values(), numbers, strict=True))
            self.header = self.header._replace(unreviewed=self.header.rows)
        else:
            entries = self._read_table(*numbers[:2])
            offset = file.tell()
        self._sections: dict[str, Section] = {}
        for name, size, checksum in entries:
            self._sections[name] = Section(offset, size, checksum)
            offset += padded(size)
        if offset != self._size:
            problem = "truncated" if self._size < offset else "damaged"
            raise FormatError(f"it is {problem}: it has {self._size:,} bytes, and its header describes {offset:,}")
        self.mapping = (
            np.frombuffer(mmap.mmap(file.fileno(), offset, access=mmap.ACCESS_READ), np.uint8) if mapped else None
        )

    def _read_header(self, data: bytes) -> tuple[int, Header, tuple[int, ...]]:
        if not MAGIC.startswith(data[:8]) or not data:
            raise FormatError("it is not a simsearch index" if data else "it is empty")
        if len(data) >= 12 and (version := struct.unpack_from("<I", data, 8)[0]) > VERSION:
            raise FormatError(
                f"it has format version {version}, and this release reads up to {VERSION}; upgrade simsearch"
            )
        if len(data) < HEADER_BYTES:
            raise FormatError(f"it is truncated: it has {self._size} bytes, and the header alone needs {HEADER_BYTES}")
        if zlib.crc32(data[: FIELDS.size]) != struct.unpack_from("<I", data, FIELDS.size)[0]:
            raise FormatError("it is damaged: the header's checksum does not match")
        _, version, *values = FIELDS.unpack_from(data)
        header = Header(*values[: len(Header._fields)])
        if (
            version < 1
            or header.metric >= len(METRICS)
            or len(STORABLE) <= header.dtype < NO_DTYPE
            or header.next_id > 2**63
            or header.dim > 2**48
            or (header.rows and (not header.dim or header.dtype == NO_DTYPE))
        ):
            raise FormatError("it is damaged: the header holds impossible values")
        return version, header, tuple(values[len(header) :])

    def _read_table(self, count: int, checksum: int) -> list[tuple[str, int, int]]:
        if count > _MOST_SECTIONS:
            raise FormatError("it is damaged: the header holds impossible values")
        table = self._file.read(padded(count * ENTRY.size))
        if len(table) < padded(count * ENTRY.size):
            raise FormatError(f"it is truncated: it has {self._size} bytes, and ends within its table of sections")
        if zlib.crc32(table) != checksum:
            raise FormatError("it is damaged: the checksum of its table of sections does not match")
        entries = []
        for written, size, checksum, optional in ENTRY.iter_unpack(table[: count * ENTRY.size]):
            name = written.rstrip(b"\0").decode(errors="replace")
            if name not in _KNOWN and not optional:
                raise FormatError(f"it has a section {name!r}, which this release cannot read; upgrade simsearch")
            entries.append((name, size, checksum))
        if len({name for name, *_ in entries}) < count:
            raise FormatError("it is damaged: it has a section twice")
        return entries

    def _section(self, name: str) -> Section:
        """One that the file lacks is empty."""
        return self._sections.get(name, Section(0, 0, 0))

    def size(self, name: str) -> int:
        return self._section(name).size

    def offset(self, name: str) -> int:
        return self._section(name).offset

    def check_size(self, name: str, size: int) -> None:
        if (found := self._section(name).size) != size:
            raise FormatError(f"it is damaged or truncated: its {name} have {found:,} bytes, and should have {size:,}")

    def _verify(self, name: str, checksum: int) -> None:
        if checksum != self._section(name).checksum:
            raise FormatError(f"it is damaged: the checksum of its {name} does not match")

    def read(self, name: str, size: int | None = None, *, verify: bool = True) -> Array:
        """Its bytes, in place if the file is mapped."""
        if size is not None:
            self.check_size(name, size)
        offset, size, _ = self._section(name)
        if self.mapping is None:
            self.read_into(name, [data := np.empty(size, np.uint8)])
            return data
        if verify:
            self._verify(name, zlib.crc32(self.mapping[offset : offset + padded(size)].data))
        return self.mapping[offset : offset + size]

    def read_into(self, name: str, arrays: Iterable[Array], *, verify: bool = True) -> None:
        """Fills them from its start. What is left of it counts only for the checksum."""
        (offset, size, _), checksum = self._section(name), 0
        self._file.seek(offset)
        for array in arrays:
            data = array.reshape(-1).view(np.uint8).data
            if self._file.readinto(data) < len(data):  # type: ignore[attr-defined]
                raise FormatError("it is truncated: it grew shorter while it was read")
            checksum = zlib.crc32(data, checksum) if verify else 0
        if verify:
            self._verify(name, zlib.crc32(self._file.read(offset + padded(size) - self._file.tell()), checksum))
