"""Reading vectors from files. Each format's module is imported when a file of that format is met.

One rule holds for all: a file has one reading that accounts for all of it, or it gets a message that names the cause
and what settles it. That is a warning where one reading is customary, and otherwise an error.
"""

import importlib
import os
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias, overload

import numpy as np

from .._errors import FormatError
from .._inputs.dtypes import Array, for_users
from .contents import Column, Found, Request
from .formats import FORMATS, format_of
from .shards import files_of, joined
from .tables import pick_labels

Path: TypeAlias = str | os.PathLike[str]
Key: TypeAlias = str | Sequence[str] | None
Labelled: TypeAlias = tuple[Array, list[Any] | None]


class Contents(NamedTuple):
    vectors: Array
    labels: Column | None
    metric: str | None  # where the file says; it may be one that cannot be searched by
    # All of a table's but the vectors, by dotted name, as in Found. Delimited text gives strings.
    columns: Mapping[str, list[Any] | None]
    format: str  # for people to read


def _read_file(request: Request, is_shard: bool) -> tuple[str, Found | None]:
    try:
        found: Found = importlib.import_module(f".{(reader := format_of(request))}", __name__).read(request)
        # Spark writes a file even for a partition with no rows, and such a one has no dimension.
        return reader, None if is_shard and found.vectors.shape[:1] == (0,) else found.checked()
    except FormatError as error:
        raise FormatError(f"{request.path}: {error}") from None


def read(
    path: Path,
    key: Key = None,
    *,
    encoding: str | None = None,
    labels: bool | Literal["if clear"] = False,
    columns: bool | Collection[str] = False,
    queries: bool = False,
    progress: Callable[[int], None] = lambda rows: None,
) -> Contents:
    """See Request for the arguments."""
    if not (key is None or isinstance(key, str)):
        if not isinstance(key, Sequence) or not key or not all(isinstance(name, str) for name in key):
            raise TypeError(f"key must be a name or a list of column names, but got {key!r}")
        key = tuple(key)
    try:
        "a".encode("utf-8" if encoding is None else encoding)
    except LookupError:
        raise ValueError(f"encoding must name a text encoding, such as 'cp1251', but got {encoding!r}") from None
    request = Request(
        os.fsdecode(path), key, encoding, bool(labels), columns, queries, lambda rows: progress(done + rows), {}
    )
    files, shards, done = files_of(request.path), {}, 0
    for file in files:
        reader, found = _read_file(request._replace(path=file), len(files) > 1)
        if found:
            shards[file], done = found, done + len(found.vectors)
            progress(done)
    if not shards:
        raise FormatError(f"{request.path}: none of the {len(files):,} files has a vector")
    vectors, candidates, metric, others, _ = joined(shards)
    try:
        picked = pick_labels(candidates) if labels else None
    except FormatError as error:
        if labels != "if clear":
            raise FormatError(f"{request.path}: {error}") from None
        picked = None
        request.warn("it is read without labels:", str(error))
    for message in request.warnings.values():
        warnings.warn(message, stacklevel=3)
    return Contents(vectors, picked, metric, others, FORMATS[reader][0])


@overload
def read_vectors(
    path: Path, *, key: Key = None, encoding: str | None = None, return_labels: Literal[False] = False
) -> Array: ...
@overload
def read_vectors(
    path: Path, *, key: Key = None, encoding: str | None = None, return_labels: Literal[True]
) -> Labelled: ...
@overload
def read_vectors(
    path: Path, *, key: Key = None, encoding: str | None = None, return_labels: bool
) -> Array | Labelled: ...
def read_vectors(
    path: Path, *, key: Key = None, encoding: str | None = None, return_labels: bool = False
) -> Array | Labelled:
    """The vectors in a file, as a matrix with a row for each. Where the format allows, it is a read-only memory map.

    Reads .npy, .npz, safetensors, .pt, Parquet, Arrow, HDF5, the .fvecs and .fbin families, FAISS flat indexes,
    word2vec, GloVe, CSV, TSV, JSON and JSON Lines. Binary formats keep their type; text gives float32.

    path: a file, or a folder or glob of shards.
    key: the column, dataset or tensor to read, where there are several, with dots for a nested one. For a table with a
        column for each dimension: a list of their names, the prefix that they share, or a slice such as "1:".
    encoding: of text that is not Unicode.
    return_labels: gives (vectors, labels), where labels is a list of the rows' words or ids, or None.

    Raises FormatError, naming the line or row, for a file that is damaged or could be read in two ways. Where one of
    those ways is customary, it is taken, with a warning.
    """
    vectors, labels, *_ = read(path, key, encoding=encoding, labels=return_labels)
    if not return_labels:
        return for_users(vectors)
    return for_users(vectors), labels.tolist() if isinstance(labels, np.ndarray) else labels


read_vectors.__module__ = "simsearch"
