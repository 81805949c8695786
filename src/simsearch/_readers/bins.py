""".fbin and its family: the number of rows and the dimension, as uint32, and then the rows."""

import os

from .._errors import FormatError
from .contents import Found, Request, mapped

_DTYPES = {".fbin": "<f4", ".f16bin": "<f2", ".u8bin": "u1", ".i8bin": "i1", ".ibin": "<i4"}


def read(request: Request) -> Found:
    request.refuse_key()
    size = os.path.getsize(request.path)
    if size < 8:
        raise FormatError(f"the file is truncated: it has {size} of the 8 bytes of a header")
    shape = tuple(mapped(request.path, "<u4", (2,), 0).tolist())
    vectors = mapped(request.path, _DTYPES[request.suffix], shape, 8)
    # The ground truth of big-ann-benchmarks has a float32 distance for each id, after the ids.
    if size - 8 not in (vectors.nbytes, 2 * vectors.nbytes if request.suffix == ".ibin" else None):
        raise FormatError(
            f"the shape {shape} in {vectors.dtype} needs {8 + vectors.nbytes:,} bytes, but the file has {size:,}; "
            "does its suffix name the right type?"
        )
    return Found(vectors)
