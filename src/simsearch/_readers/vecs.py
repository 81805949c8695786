""".fvecs, .ivecs and .bvecs: each row is its dimension, as int32, and then its values."""

import os

import numpy as np

from .._errors import FormatError
from .contents import Found, Request, mapped

_DTYPES = {".fvecs": "<f4", ".ivecs": "<i4", ".bvecs": "u1"}
_CHECKED_ROWS = 1 << 16


def read(request: Request) -> Found:
    request.refuse_key()
    dtype, size = np.dtype(_DTYPES[request.suffix]), os.path.getsize(request.path)
    with open(request.path, "rb") as file:
        dim = int.from_bytes(file.read(4), "little", signed=True)
    if size >= 4 and dim < 1:
        raise FormatError(f"this is not a {request.suffix} file: row 0 would have dimension {dim}")
    pitch = 4 + max(dim, 1) * dtype.itemsize
    count, rest = divmod(size, pitch)
    rows = mapped(request.path, dtype, (count, pitch // dtype.itemsize), 0)
    start = 4 // dtype.itemsize
    # Checking every row would read the whole file. A row of another length shifts all that follow it, so it shows in
    # a sample, or at the end.
    step = count // _CHECKED_ROWS + 1
    for sample in (rows[::step], rows[-1:]):
        if (np.ascontiguousarray(sample[:, :start]).view("<i4") != dim).any():
            dims = np.ascontiguousarray(rows[:, :start]).view("<i4")[:, 0]
            row = int((dims != dim).argmax())
            raise FormatError(f"row {row} has dimension {dims[row]}, but row 0 has dimension {dim}")
    if rest:
        raise FormatError(f"the file is truncated: row {count} has {rest:,} of the {pitch:,} bytes of a row")
    return Found(rows[:, start:])
