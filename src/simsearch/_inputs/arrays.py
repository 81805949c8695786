"""Takes in the caller's vectors without copying them, and checks their shape and type."""

from typing import Any, TypeAlias

import numpy as np
from numpy import ndarray  # Python cannot cache an attribute of NumPy's, and a small search notices

from .. import _cpu
from .capsules import VENDORS, Layout
from .columns import from_column
from .dtypes import BFLOAT16, FLOAT32, STORABLE, Array, DType, storage_dtype, widen
from .libraries import Library, Torch, library_of

LARGEST_DIM = 2**30
_BY_NUMBER = dict(enumerate(STORABLE.values()))


class DeviceArray:
    """A view of an array on a GPU."""

    __slots__ = ("capsule", "device", "library", "ndim", "shape", "source", "type")

    def __init__(self, source: Any, library: Library) -> None:
        self.source = source
        self.library = library
        self.capsule = library.capsule(source)
        self.shape, self.type, vendor, number = _cpu.describe_dlpack(self.capsule)
        self.ndim = len(self.shape)
        self.device: tuple[str, int] = (VENDORS[vendor], number)

    @property
    def dtype(self) -> DType:
        """The type that it would be stored as."""
        return _BY_NUMBER.get(self.type, FLOAT32)

    @property
    def itemsize(self) -> int:
        """Of its elements as they are."""
        return _cpu.locate_dlpack(self.capsule)[3] // 8

    def new_results(self, k: int) -> tuple[Any, int, Any, int]:
        """For these queries: scores, their address, ids and their address."""
        shape, empty = (self.shape[0], k) if self.ndim == 2 else (k,), self.library.empty
        return empty(self.source, shape, "float32") + empty(self.source, shape, "int64")

    def to_host(self) -> Array:
        return _readable(self.library.to_host(self.source), "an array")


Vectors: TypeAlias = Array | DeviceArray


def _readable(array: Array, name: str) -> Array:
    if array.dtype.kind in "fiub" and array.dtype.isbuiltin != 2:
        return array
    if array.dtype == BFLOAT16 or array.dtype.name == "bfloat16":
        # The modules cannot be told the byte order of a type that NumPy lacks.
        return (array if array.dtype.isnative else array.view(np.uint16).byteswap()).view(BFLOAT16)
    if array.dtype.isbuiltin == 2:  # another package's, such as a float8
        raise TypeError(f"{name} has dtype {array.dtype}, which is not read; convert it to float16 or float32")
    raise TypeError(f"{name} must hold real numbers, but its dtype is {array.dtype}")


def has_masked_values(value: Any) -> bool:
    return hasattr(value, "recordmask") and bool(np.ma.is_masked(value))


def _tensor_values(tensor: Any, library: Torch, name: str) -> Array:
    try:
        return library.to_host(tensor)
    except (TypeError, NotImplementedError) as error:  # it is sparse, has no data, or is of a type that NumPy lacks
        raise TypeError(f"{name} must be a dense tensor of a type that is read, such as float32: {error}") from None


def _from_plain(value: Any) -> Array:
    """NumPy cannot stack a list of arrays that it cannot read, and its older releases not even one of tensors."""
    if isinstance(value, (list, tuple)) and value and not isinstance(value[0], np.ndarray) and library_of(value[0]):
        value = list(map(host_values, value))
    return np.asarray(value)


def _take(value: Any, name: str) -> Vectors:
    library = None if isinstance(value, np.ndarray) else library_of(value)
    if library and (value.is_cuda if isinstance(library, Torch) else library.on_gpu(value)):
        array = DeviceArray(value, library)
        if array.type < 0:
            dtype = value.dtype if hasattr(value, "dtype") else Layout.of(array.capsule).dtype
            raise TypeError(f"{name} must hold real numbers, but its dtype is {dtype}")
        return array
    if has_masked_values(value):
        raise ValueError(f"{name} has masked values; fill them, or leave rows out with mask=")
    if (column := from_column(value, name)) is not value:
        value, library = column, None
    if isinstance(library, Torch):
        return _readable(_tensor_values(value, library, name), name)
    try:
        values = library.to_host(value) if library else _from_plain(value)
    except ValueError as error:
        raise ValueError(f"{name} must be rows of numbers, all of one length: {error}") from None
    if values.dtype == object and values.ndim == 0:
        raise TypeError(f"{name} must be an array or a list of numbers, but got {type(value).__name__}")
    return _readable(values, name)


def as_vectors(value: Any, name: str, dim: int | None = None, against: str = "", *, single: bool = True) -> Vectors:
    """A matrix or, if `single` allows, one vector. `against` names what has the `dim` that it must match."""
    array = value if type(value) is ndarray and value.dtype is FLOAT32 else _take(value, name)
    shape = array.shape
    if len(shape) != 2 and not (single and len(shape) == 1):
        wanted = "a vector or a matrix" if single else "a matrix"
        raise ValueError(f"{name} must be {wanted} of shape (rows, dim), but its shape is {shape}")
    if shape[-1] != dim:
        if dim is not None:
            raise ValueError(f"{name} has dimension {shape[-1]} (shape {shape}), but {against} has dimension {dim}")
        if not 0 < shape[-1] <= LARGEST_DIM:
            limit = f"at most {LARGEST_DIM:,}" if shape[-1] else "1 or more"
            raise ValueError(f"{name} must have a dimension of {limit}, but its shape is {shape}")
    return array


def shape_of(value: Any) -> tuple[int, ...] | None:
    """Of an array, even one that tells it only through DLPack or the CUDA array interface."""
    shape = getattr(value, "shape", None)
    if shape is None and not hasattr(value, "__array__") and (library := library_of(value)):
        return Layout.of(library.capsule(value)).shape
    return shape


def is_empty_list(value: Any) -> bool:
    """Which has no dimension to check."""
    return not value if isinstance(value, (list, tuple)) else shape_of(value) == (0,)


def row_count(vectors: Vectors) -> int:
    return vectors.shape[0] if vectors.ndim == 2 else 1


def item_bytes(vectors: Vectors) -> int:
    return storage_dtype(vectors.dtype).itemsize


def on_host(vectors: Vectors) -> Array:
    return vectors.to_host() if isinstance(vectors, DeviceArray) else vectors


def host_values(value: Any) -> Array:
    """A mask or ids, from any kind of array."""
    library = None if isinstance(value, np.ndarray) else library_of(value)
    return library.to_host(value) if library else _from_plain(value)


def like(queries: Any, values: Any) -> Any:
    """Gives a NumPy result the kind and the device of the queries."""
    library = library_of(queries) if isinstance(values, np.ndarray) and type(queries) is not np.ndarray else None
    return library.from_host(values, queries) if library else values


def unusable_rows(rows: Array) -> Array:
    if rows.dtype == BFLOAT16:
        rows = widen(rows)
    with np.errstate(all="ignore"):
        rounded = rows.astype(np.float32)
    # By bits, since a caller who flushes denormals to zero changes what compares equal.
    vanished = ~(rounded.view(np.uint32) << 1).any(axis=1) & rows.any(axis=1)
    return np.asarray(~np.isfinite(rounded).all(axis=1) | vanished)


def bad_row_error(vectors: Vectors, name: str, row: int, mask: Array | None = None) -> ValueError:
    """For a row that a scan refused. Scans go in any order, so on the host an earlier row is looked for."""
    if isinstance(vectors, DeviceArray):
        values = vectors.library.row_to_host(vectors.source, row) if vectors.ndim == 2 else vectors.to_host()
    else:
        matrix = np.atleast_2d(vectors)
        step = max(1, 2**20 // matrix.shape[1])
        for first in range(0, row, step):
            unusable = unusable_rows(matrix[first : min(first + step, row)])
            if mask is not None:
                unusable &= mask[first : first + len(unusable)]
            if unusable.any():
                row = first + int(unusable.argmax())
                break
        values = matrix[row]
    if values.dtype.kind == "V":
        values = widen(values.view(BFLOAT16))
    if np.isfinite(values).all():
        largest = np.abs(values).max()
        return ValueError(f"{name} row {row} does not fit float32 (its largest magnitude is {largest}); rescale it")
    column = int(np.isfinite(values).argmin())
    found = "NaN" if np.isnan(values[column]) else "infinity"
    return ValueError(f"{name} row {row} has {found} in column {column}, but every value must be finite")
