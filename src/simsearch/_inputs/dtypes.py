"""Element types: which are read, which are stored, and conversion between those."""

import importlib
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]

FLOAT32: DType = np.dtype(np.float32)
# NumPy has no bfloat16. The extension modules read any two-byte void type as one.
BFLOAT16: DType = np.dtype([("bfloat16", "=u2")])

# In the order of Type in csrc/rows.h, which is also that of the file format.
STORABLE: dict[str, DType] = {
    "float32": FLOAT32,
    "float16": np.dtype(np.float16),
    "bfloat16": BFLOAT16,
    "int8": np.dtype(np.int8),
    "uint8": np.dtype(np.uint8),
}


_NUMBERS = {dtype: number for number, dtype in enumerate(STORABLE.values())}


def type_number(dtype: DType) -> int:
    """Of a storable type."""
    return _NUMBERS[dtype]


def name_of(dtype: DType) -> str:
    return "bfloat16" if dtype == BFLOAT16 else dtype.name


def storage_dtype(dtype: DType) -> DType:
    """The type that an index keeps such values in."""
    if dtype.kind == "V":
        return BFLOAT16
    code = dtype.char
    return np.dtype(code) if code in "ebB" else STORABLE["uint8"] if code == "?" else FLOAT32


def parse_dtype(dtype: Any) -> DType:
    """Takes a name, or a type of NumPy, ml_dtypes or torch."""
    try:
        name = np.dtype(dtype).name
    except TypeError:
        name = str(dtype).removeprefix("torch.")
    if name not in STORABLE:
        raise ValueError(f"dtype must be one of {', '.join(STORABLE)}, but got {name}")
    return STORABLE[name]


def narrow(values: Array, dtype: DType) -> Array:
    """Rounds float32 values to a storable type. What is out of range comes back infinite, or as another integer."""
    if dtype == BFLOAT16:
        bits = values.view(np.uint32)
        rounded: Array = (bits + (bits >> 16 & 1) + 0x7FFF) >> 16
        return rounded.astype(np.uint16).view(BFLOAT16)
    with np.errstate(all="ignore"):
        return values.astype(dtype)


def widen(values: Array) -> Array:
    """Exact, for values of a storable type."""
    if values.dtype == BFLOAT16:
        return (values.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    return values.astype(np.float32)


def for_users(values: Array) -> Array:
    """bfloat16 values as ml_dtypes' type where that is installed, and otherwise as float32."""
    if values.dtype != BFLOAT16:
        return values
    try:
        dtype: DType = np.dtype(importlib.import_module("ml_dtypes").bfloat16)
    except ImportError:
        return widen(values)
    return values.view(dtype)
