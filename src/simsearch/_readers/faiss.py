"""What faiss.write_index writes for a flat index, bare or in an IndexIDMap."""

import struct
from typing import Any, BinaryIO

from .._errors import FormatError
from .contents import Contents, Request, mapped

_FLAT = (b"IxFI", b"IxF2", b"IxFl")
_ID_MAPS = (b"IxMp", b"IxM2")
_METRICS = {0: "dot", 1: "l2", 2: "L1", 3: "Linf", 4: "Lp"}


def _fields(file: BinaryIO, layout: str) -> tuple[Any, ...]:
    data = file.read(struct.calcsize(layout))
    if len(data) < struct.calcsize(layout):
        raise FormatError(f"the file is truncated: it ends within a FAISS header, at byte {file.tell():,}")
    return struct.unpack(layout, data)


def _header(file: BinaryIO, kinds: tuple[bytes, ...]) -> tuple[bytes, int, int, int]:
    (kind,) = _fields(file, "4s")
    if kind not in kinds:
        raise FormatError(
            f"this is not a flat FAISS index: its type is {kind.decode('latin-1')!r}. "
            "For another type, save index.reconstruct_n(0, index.ntotal) with NumPy"
        )
    dim, rows, metric = _fields(file, "<iq17xi")
    if metric > 1:
        _fields(file, "<f")  # the metric's parameter
    return kind, rows, dim, metric


def read(request: Request) -> Contents:
    request.refuse_key()
    with open(request.path, "rb") as file:
        kind, rows, dim, metric = _header(file, _FLAT + _ID_MAPS)
        if kind in _ID_MAPS:
            _, rows, dim, metric = _header(file, _FLAT)
        (values,) = _fields(file, "<Q")
        if values != rows * dim:
            raise FormatError(f"the file is damaged: it has {values:,} values for the shape {(rows, dim)}")
        vectors, ids = mapped(request.path, "<f4", (rows, dim), file.tell()), None
        if kind in _ID_MAPS:
            file.seek(vectors.nbytes, 1)
            (count,) = _fields(file, "<Q")
            if count != rows:
                raise FormatError(f"the file is damaged: it has {count:,} ids for {rows:,} vectors")
            ids = mapped(request.path, "<i8", (rows,), file.tell())
    return Contents(vectors, ids, _METRICS.get(metric, f"FAISS metric {metric}"))
