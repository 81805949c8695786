"""What every reader is asked, what it answers, and the steps that several share."""

import contextlib
import math
import os
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

import numpy as np

from .._errors import FormatError
from .._inputs.dtypes import BFLOAT16, Array, DType


class Request(NamedTuple):
    path: str
    key: str | tuple[str, ...] | None
    labels: bool  # whether they are wanted
    queries: bool  # of a file with both a corpus and queries, which is meant
    progress: Callable[[int], None]  # slow readers call it with the number of rows so far

    @property
    def suffix(self) -> str:
        return os.path.splitext(self.path.lower().removesuffix(".gz"))[1]

    def refuse_key(self) -> None:
        if self.key is not None:
            raise FormatError(f"the file holds one matrix and no names, so there is no {self.key!r} in it")


class Contents(NamedTuple):
    vectors: Array
    labels: list[Any] | Array | None = None
    metric: str | None = None  # where the file says; it may be one that cannot be searched by

    def checked(self) -> "Contents":
        vectors = self.vectors
        if vectors.dtype.kind not in "fiub" and vectors.dtype != BFLOAT16:
            raise FormatError(f"vectors must hold real numbers, but the type here is {vectors.dtype}")
        if vectors.ndim not in (1, 2) or not vectors.shape[-1]:
            raise FormatError(f"vectors must have the shape (rows, dim), but the shape here is {vectors.shape}")
        return self._replace(vectors=vectors if vectors.ndim == 2 else vectors[None])


def mapped(path: str, dtype: DType | str, shape: tuple[int, ...], offset: int, order: Literal["C", "F"] = "C") -> Array:
    """Checks the size first, since touching a mapped page beyond the end of a file kills the process."""
    needed, size = offset + math.prod(shape) * np.dtype(dtype).itemsize, os.path.getsize(path)
    if not all(0 <= length < 2**56 for length in shape) or len(shape) > 2:
        raise FormatError(f"vectors must have the shape (rows, dim), but the shape here is {shape}")
    if needed > size:
        raise FormatError(f"the file is truncated: the shape {shape} needs {needed:,} bytes, but it has {size:,}")
    return np.memmap(path, dtype, "r", offset, shape, order) if needed > offset else np.empty(shape, dtype)


@contextlib.contextmanager
def parsing(kind: str) -> Iterator[None]:
    """Around another library's parser. Damage makes them raise nearly every type of exception."""
    try:
        yield
    except (FormatError, MemoryError, PermissionError):
        raise
    except Exception as error:
        cause = " ".join(str(error).split()) or type(error).__name__
        raise FormatError(f"the file is truncated, damaged or not {kind} ({cause})") from None


def as_labels(values: Array) -> list[Any] | Array | None:
    """Labels are integers or text."""
    if values.dtype.kind in "iu":
        return values
    if values.dtype.kind not in "OSUT":
        return None
    return [value.decode(errors="replace") if isinstance(value, bytes) else str(value) for value in values.tolist()]
