"""safetensors: a length, a JSON header, then the tensors. Its own library would copy them rather than map them."""

import json
import operator
import os

import numpy as np

from .._errors import FormatError
from .._inputs.dtypes import BFLOAT16, Array, DType
from .arrays import as_labels, pick_array, pick_label_array
from .contents import Found, Request, mapped, parsing

_DTYPES: dict[str, DType] = {
    "BF16": BFLOAT16,
    "BOOL": np.dtype(bool),
    **{f"F{bits}": np.dtype(f"<f{bits // 8}") for bits in (16, 32, 64)},
    **{f"{sign}{bits}": np.dtype(f"<{sign.lower()}{bits // 8}") for sign in "IU" for bits in (8, 16, 32, 64)},
}
_MOST_HEADER_BYTES = 100_000_000  # the format's own limit


def read(request: Request) -> Found:
    size = os.path.getsize(request.path)
    with open(request.path, "rb") as file, parsing("safetensors"):
        length = int.from_bytes(file.read(8), "little")
        if length > min(size - 8, _MOST_HEADER_BYTES):
            raise ValueError(f"its header would take {length:,} bytes")
        tensors = json.loads(file.read(length))
        tensors.pop("__metadata__", None)
        shapes = {name: tuple(map(operator.index, tensor["shape"])) for name, tensor in tensors.items()}
        needed = 8 + length + max((tensor["data_offsets"][1] for tensor in tensors.values()), default=0)
        if needed > size:
            raise FormatError(f"the file is truncated: its tensors need {needed:,} bytes, but it has {size:,}")

        def array(name: str) -> Array:
            kind, (start, end) = tensors[name]["dtype"], tensors[name]["data_offsets"]
            if kind not in _DTYPES:
                raise FormatError(f"{name!r} is of type {kind}, but the types read are {', '.join(_DTYPES)}")
            values = mapped(request.path, _DTYPES[kind], shapes[name], 8 + length + start)
            if start < 0 or values.nbytes != end - start:
                raise ValueError(f"the size of {name!r} does not match its shape")
            return values

        name = pick_array(shapes, request)
        label = pick_label_array(shapes, name, request)
        return Found(array(name), {} if label is None else as_labels(label, array(label)))
