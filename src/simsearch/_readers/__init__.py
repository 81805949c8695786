"""Reading vectors from files. Each format's module is imported when a file of that format is met."""

import importlib
import os
import stat
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias, overload

import numpy as np

from .._errors import FormatError
from .._inputs.dtypes import Array, for_users
from .contents import Contents, Request

Path: TypeAlias = str | os.PathLike[str]
Key: TypeAlias = str | Sequence[str] | None

_BY_MAGIC = {
    b"\x93NUMPY": "npy",
    b"PK\x03\x04": "npz",
    b"PAR1\x15": "parquet",
    b"\x89HDF\r\n\x1a\n": "hdf5",
}
_BY_SUFFIX = {
    suffix: module
    for module, suffixes in {
        "npy": ".npy",
        "npz": ".npz",
        "safetensors": ".safetensors",
        "parquet": ".parquet .pq",
        "hdf5": ".hdf5 .h5 .hdf",
        "vecs": ".fvecs .ivecs .bvecs",
        "bins": ".fbin .f16bin .u8bin .i8bin .ibin",
        "faiss": ".faiss .index",
        "json_lines": ".jsonl .ndjson .json",
    }.items()
    for suffix in suffixes.split()
}


def _start_of(path: str) -> bytes:
    # Opening a pipe could wait for ever, and what is read from it to tell its format would be lost.
    mode = os.stat(path).st_mode
    if not stat.S_ISREG(mode):
        raise (IsADirectoryError if stat.S_ISDIR(mode) else OSError)(f"{path} is not a regular file")
    with open(path, "rb") as file:
        return file.read(16)


def is_saved_index(path: str) -> bool:
    from .._store.sections import MAGIC

    return _start_of(path).startswith(MAGIC)


def _format_of(request: Request) -> str:
    start, named = _start_of(request.path), _BY_SUFFIX.get(request.suffix)
    if not start:
        raise FormatError("the file is empty")
    if is_saved_index(request.path):
        raise FormatError("this is a saved index; open it with simsearch.Index.load")
    if start.startswith(b"version https://"):
        raise FormatError("this is a Git LFS pointer; fetch the file itself with `git lfs pull`")
    if start.startswith(b"\x1f\x8b") and request.path.lower().endswith(".gz") and named not in (None, "json_lines"):
        raise FormatError(f"only text is read gzipped; unpack this {request.suffix} file with `gunzip`")
    if named in ("vecs", "bins"):  # these begin with a count, which may look like anything
        return named
    for magic, module in _BY_MAGIC.items():
        if start.startswith(magic):
            return module
    if start[:1] == b"I" and start[:4].isalnum() and start[6:8] == b"\0\0":
        return "faiss"
    return named or ("safetensors" if start[4:9] == b"\0\0\0\0{" else "text")


def read(
    path: Path,
    key: Key = None,
    *,
    labels: bool = False,
    queries: bool = False,
    progress: Callable[[int], None] = lambda rows: None,
) -> Contents:
    """See Request for the arguments."""
    if not (key is None or isinstance(key, str)):
        if not isinstance(key, Sequence) or not key or not all(isinstance(name, str) for name in key):
            raise TypeError(f"key must be a name or a list of column names, but got {key!r}")
        key = tuple(key)
    request = Request(os.fsdecode(path), key, labels, queries, progress)
    try:
        contents: Contents = importlib.import_module(f".{_format_of(request)}", __name__).read(request)
        return contents.checked()
    except FormatError as error:
        raise FormatError(f"{request.path}: {error}") from None


@overload
def read_vectors(path: Path, *, key: Key = None, return_labels: Literal[False] = False) -> Array: ...
@overload
def read_vectors(path: Path, *, key: Key = None, return_labels: Literal[True]) -> tuple[Array, list[Any] | None]: ...
@overload
def read_vectors(path: Path, *, key: Key = None, return_labels: bool) -> Array | tuple[Array, list[Any] | None]: ...
def read_vectors(path: Path, *, key: Key = None, return_labels: bool = False) -> Array | tuple[Array, list[Any] | None]:
    """The vectors in a file, as a matrix with a row for each. Where the format allows, it is a read-only memory map.

    Reads .npy, .npz, safetensors, Parquet, HDF5, the .fvecs and .fbin families, FAISS flat indexes, word2vec and GloVe
    text, CSV, TSV and JSON Lines. Binary formats keep their type; text gives float32.

    key: the column, dataset or tensor to read, where there are several. For a table with a column for each dimension,
        a list of their names or the prefix that they share.
    return_labels: gives (vectors, labels), where labels is a list of the rows' words or ids, or None.

    Raises FormatError, naming the line or row, for a file that is damaged or could be read in two ways.
    """
    vectors, labels, _ = read(path, key, labels=return_labels)
    if not return_labels:
        return for_users(vectors)
    return for_users(vectors), labels.tolist() if isinstance(labels, np.ndarray) else labels


read_vectors.__module__ = "simsearch"
