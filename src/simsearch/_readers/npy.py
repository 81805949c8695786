"""NumPy's .npy."""

import io
from typing import IO, Literal, NamedTuple

import numpy as np

from .._errors import FormatError
from .._inputs.dtypes import DType
from .contents import Found, Request, mapped, parsing

_MOST_HEADER_BYTES = 1 << 14  # NumPy refuses a longer one, but only after it has made room for it


class Header(NamedTuple):
    shape: tuple[int, ...]
    order: Literal["C", "F"]
    dtype: DType
    size: int

    def refuse_objects(self) -> None:
        if self.dtype.hasobject:
            raise FormatError("the array holds pickled objects, which are unsafe to load; save np.stack(rows) instead")


def read_header(source: IO[bytes]) -> Header:
    file = io.BytesIO(source.read(_MOST_HEADER_BYTES))
    major, _ = np.lib.format.read_magic(file)
    parse = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
    shape, fortran, dtype = parse(file)
    return Header(shape, "F" if fortran else "C", dtype, file.tell())


def read(request: Request) -> Found:
    request.refuse_key()
    with open(request.path, "rb") as file, parsing("a .npy file"):
        header = read_header(file)
    header.refuse_objects()
    return Found(mapped(request.path, header.dtype, header.shape, header.size, header.order))
