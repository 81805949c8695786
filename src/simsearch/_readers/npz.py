"""NumPy's .npz: a ZIP archive of .npy files."""

import math
import struct
import zipfile

import numpy as np

from .._errors import FormatError
from .._inputs.dtypes import Array
from .arrays import as_labels, pick_array, pick_label_array
from .contents import Found, Request, mapped, parsing
from .npy import Header, read_header
from .packing import check_array_size

_LOCAL_HEADER = struct.Struct("<26xHH")  # the lengths of the name and of the extra field, which follow


def _array(path: str, archive: zipfile.ZipFile, name: str, header: Header) -> Array:
    header.refuse_objects()
    member = archive.getinfo(f"{name}.npy")
    if header.size + math.prod(header.shape) * header.dtype.itemsize != member.file_size:
        raise FormatError(f"{name!r} is damaged: its size does not match its shape, {header.shape}")
    if member.compress_type != zipfile.ZIP_STORED:
        check_array_size(member.file_size, path)
        with archive.open(member) as file:
            array: Array = np.lib.format.read_array(file, allow_pickle=False)
        return array
    with open(path, "rb") as file:
        file.seek(member.header_offset)
        start = member.header_offset + _LOCAL_HEADER.size + sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size)))
    return mapped(path, header.dtype, header.shape, start + header.size, header.order)


def read(request: Request) -> Found:
    with parsing("a .npz file"), zipfile.ZipFile(request.path) as archive:
        headers = {}
        for member in archive.namelist():
            if member.endswith(".npy"):
                with archive.open(member) as file:
                    headers[member.removesuffix(".npy")] = read_header(file)
        if not headers:
            raise FormatError("this ZIP archive has no .npy files; unpack it, or export a workbook as CSV")
        shapes = {name: header.shape for name, header in headers.items()}
        name = pick_array(shapes, request)
        vectors = _array(request.path, archive, name, headers[name])
        label = pick_label_array(shapes, name, request)
        if label is None or headers[label].dtype.hasobject:
            return Found(vectors)
        return Found(vectors, as_labels(label, _array(request.path, archive, label, headers[label])))
