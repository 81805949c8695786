"""Compressed files, and how far a file may expand."""

import collections
import importlib
import math
import os
import re
from collections.abc import Iterator

from .._errors import FormatError
from .contents import parsing

_PACKED = re.compile(rb"(?P<gzip>\x1f\x8b)|(?P<bz2>BZh\d1AY&SY)|(?P<lzma>\xfd7zXZ\0)")
_BLOCK_BYTES = 1 << 18
_PROBED_BYTES = 1 << 20
# A file may expand by this many times, or else to this many bytes. Zeros deflate by 1,032 at most, so any array may.
_STREAM_LIMIT = 500, 1 << 24
_ARRAY_LIMIT = 1100, 1 << 28


def packer_of(start: bytes) -> str | None:
    """The name of the module that unpacks a file which starts so."""
    return match.lastgroup if (match := _PACKED.match(start)) else None


def _check(unpacked: int, packed: int, limit: tuple[int, int]) -> None:
    if unpacked > max(limit[0] * packed, limit[1]):
        raise FormatError(
            f"{packed:,} bytes of the file expand to {unpacked:,}, past the limit of {limit[0]:,} times; "
            "if that is no damage, save it uncompressed"
        )


def check_array_size(nbytes: int, path: str) -> None:
    _check(nbytes, os.path.getsize(path), _ARRAY_LIMIT)


def read_blocks(path: str, most_packed: float = math.inf) -> Iterator[bytes]:
    with open(path, "rb") as raw:
        packer = packer_of(raw.peek(16))
        with parsing(packer or "readable"), importlib.import_module(packer).open(raw) if packer else raw as file:
            while raw.tell() < most_packed and (block := file.read(_BLOCK_BYTES)):
                _check(file.tell(), raw.tell(), _STREAM_LIMIT)
                yield block


def first_block(path: str) -> bytes:
    """It looks further, so that a small file which is past the limit is refused before any of it is parsed."""
    blocks = read_blocks(path, _PROBED_BYTES)
    first = next(blocks, b"")
    collections.deque(blocks, maxlen=0)
    return first
