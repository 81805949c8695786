"""FAISS's own format for a flat index, bare or in an IndexIDMap."""

import math
import os
import struct
from typing import Any, NamedTuple

import numpy as np

from .._errors import FormatError
from .._inputs.dtypes import Array
from .contents import Found, Request, mapped

FLAT_TAGS = (b"IxFI", b"IxF2", b"IxFl")  # by metric: inner product, L2, and any other
MAP_TAGS = (b"IxMp", b"IxM2")  # of IndexIDMap and IndexIDMap2
HEADER = struct.Struct("<iqqq?i")  # after a tag: d, ntotal, two unused numbers, is_trained, the metric
COUNT = struct.Struct("<Q")  # before the values, and before the ids
_METRICS = {0: "dot", 1: "l2", 2: "L1", 3: "Linf", 4: "Lp"}


class Flat(NamedTuple):
    tag: bytes
    metric: int
    vectors: Array
    ids: Array | None


def parse(data: Array) -> Flat:
    """Of an array of bytes. The results are views of it."""
    at = 0

    def take(size: int) -> Array:
        nonlocal at
        if (at := at + size) > len(data):
            raise FormatError(f"the file is truncated: it needs at least {at:,} bytes, but it has {len(data):,}")
        return data[at - size : at]

    def header(tags: tuple[bytes, ...]) -> tuple[Any, ...]:
        if (tag := take(4).tobytes()) not in tags:
            raise FormatError(
                f"this is not a flat FAISS index: its type is {tag.decode('latin-1')!r}, and approximate ones are not "
                "read. Save index.reconstruct_n(0, index.ntotal) with NumPy"
            )
        dim, rows, _, _, _, metric = HEADER.unpack(take(HEADER.size).tobytes())
        take(4 if metric > 1 else 0)  # the metric's parameter
        return tag, rows, dim, metric

    def values(dtype: str, *shape: int) -> Array:
        (count,) = COUNT.unpack(take(COUNT.size).tobytes())
        if count != math.prod(shape) or min(shape) < 0 or 0 in shape[1:]:
            raise FormatError(f"the file is damaged: it has {count:,} values for the shape {shape}")
        return take(count * np.dtype(dtype).itemsize).view(dtype).reshape(shape)

    tag, rows, dim, metric = header(FLAT_TAGS + MAP_TAGS)
    if tag in MAP_TAGS:
        _, rows, dim, metric = header(FLAT_TAGS)
    return Flat(tag, metric, values("<f4", rows, dim), values("<i8", rows) if tag in MAP_TAGS else None)


def parse_file(path: str) -> Flat:
    return parse(mapped(path, "u1", (os.path.getsize(path),), 0))


def read(request: Request) -> Found:
    request.refuse_key()
    _, metric, vectors, ids = parse_file(request.path)
    return Found(vectors, {} if ids is None else {"ids": ids}, _METRICS.get(metric, f"FAISS metric {metric}"))
