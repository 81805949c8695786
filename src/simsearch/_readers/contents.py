"""What every reader is asked, what it answers, and the steps that several share."""

import contextlib
import math
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from .._errors import FormatError
from .._inputs.dtypes import BFLOAT16, Array, DType

Column: TypeAlias = list[Any] | Array  # a value for each row


class Request(NamedTuple):
    path: str
    key: str | tuple[str, ...] | None
    encoding: str | None
    labels: bool  # whether they are wanted
    columns: bool | Collection[str]  # whether a table's other columns are, or which. The rest are listed, but empty.
    queries: bool  # of a file with both a corpus and queries, which is meant
    progress: Callable[[int], None]  # slow readers call it with the number of rows so far
    warnings: dict[str, str]  # by their wording, so that each is given once however many lines or shards share it

    @property
    def suffix(self) -> str:
        return suffix_of(self.path)

    def wants(self, column: str) -> bool:
        return self.columns if isinstance(self.columns, bool) else column in self.columns

    def refuse_key(self) -> None:
        if self.key is not None:
            raise FormatError(f"the file holds one matrix and no names, so there is no {self.key!r} in it")

    def warn(self, where: str, what: str) -> None:
        self.warnings.setdefault(what, f"{self.path}: {where} {what}")


class Found(NamedTuple):
    vectors: Array
    # In both mappings, None stands for columns that share the name and differ.
    labels: Mapping[str, Column | None] = {}  # the columns that could be the labels, best first
    metric: str | None = None  # where the file says; it may be one that cannot be searched by
    columns: Mapping[str, list[Any] | None] = {}
    sources: Sequence[str] = ()  # the names of the columns that the vectors came from

    def checked(self) -> "Found":
        vectors = self.vectors
        if vectors.dtype.kind not in "fiub" and vectors.dtype != BFLOAT16:
            raise FormatError(f"vectors must hold real numbers, but the type here is {vectors.dtype}")
        if vectors.ndim not in (1, 2) or not vectors.shape[-1]:
            raise FormatError(f"vectors must have the shape (rows, dim), but the shape here is {vectors.shape}")
        return self._replace(vectors=vectors if vectors.ndim == 2 else vectors[None])


def suffix_of(path: str) -> str:
    """The one that names the format, before any for compression."""
    return os.path.splitext(re.sub(r"\.(gz|bz2|xz)$", "", path.lower()))[1]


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
