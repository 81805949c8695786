"""A folder or a glob, whose files hold the rows between them."""

import glob
import itertools
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._errors import FormatError
from .._inputs.dtypes import BFLOAT16, widen
from .contents import Column, Found, suffix_of
from .formats import BY_SUFFIX
from .names import listed

_SERIAL = re.compile(r"[0-9a-f-]{8,}|\d+|=[^/]*")  # what shards' names differ in: a hash, a number, Hive's partition
_OF_SO_MANY = re.compile(r"\d-of-(\d{1,9})")


def _natural(path: str) -> list[str | int]:
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"(\d+)", path))]


def _in_folder(folder: str) -> list[str]:
    """Names that start with a dot or an underscore are bookkeeping, as .json and .txt files are beside any others."""
    names = []
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name[0] not in "._"]
        known = (name for name in files if name[0] not in "._" and suffix_of(name) in BY_SUFFIX)
        names += [os.path.relpath(os.path.join(parent, name), folder) for name in known]
    names = [name for name in names if suffix_of(name) not in (".json", ".txt")] or names
    if not names:
        raise IsADirectoryError(f"{folder} is not a regular file, and has no files with the suffix of a known format")
    series = {_SERIAL.sub("", name): name for name in sorted(names, reverse=True)}
    choice = f"name one, or several with a glob such as {os.path.join(folder, '*' + suffix_of(names[0]))!r}"
    if len(series) > 1:
        raise FormatError(f"{folder}: its files are not one series, but {listed(sorted(series.values()))}; {choice}")
    totals = [int(match[1]) for name in names if (match := _OF_SO_MANY.search(name))]
    if set(totals) - {len(names)}:
        raise FormatError(f"{folder}: the names promise {max(totals):,} shards, but there are {len(names):,}; {choice}")
    return [os.path.join(folder, name) for name in names]


def files_of(path: str) -> list[str]:
    """In natural order, which has 2 before 10."""
    if os.path.isdir(path):
        return sorted(_in_folder(path), key=_natural)
    is_glob = not os.path.lexists(path) and glob.escape(path) != path
    return sorted(filter(os.path.isfile, glob.glob(path, recursive=True) if is_glob else []), key=_natural) or [path]


def _end_to_end(pieces: Sequence[Column | None]) -> Any:
    if len(parts := [piece for piece in pieces if piece is not None]) < len(pieces):
        return None
    if all(isinstance(part, np.ndarray) and part.dtype == np.asarray(parts[0][:0]).dtype for part in parts):
        return np.concatenate(parts)
    return list(itertools.chain.from_iterable(p.tolist() if isinstance(p, np.ndarray) else p for p in parts))


def joined(shards: Mapping[str, Found]) -> Found:
    (first_path, first), *rest = shards.items()
    for path, shard in rest:
        if (dim := shard.vectors.shape[1]) != first.vectors.shape[1]:
            raise FormatError(f"{path} has dimension {dim}, but {first_path} has dimension {first.vectors.shape[1]}")
        if shard.sources != first.sources and {*shard.sources} == {*first.sources} != set():
            orders = f"has the columns {listed(shard.sources)}, but {first_path} has them in another order"
            raise FormatError(f"{path} {orders}; list them with key= (--key)")
        if shard.metric != first.metric:
            raise FormatError(f"{path} is meant for the metric {shard.metric}, but {first_path} for {first.metric}")
    if not rest:
        return first
    parts = list(shards.values())
    mixed = len({part.vectors.dtype for part in parts}) > 1
    vectors = [widen(part.vectors) if mixed and part.vectors.dtype == BFLOAT16 else part.vectors for part in parts]
    shared = [name for name in first.labels if all(name in part.labels for part in parts)]
    labels = {name: _end_to_end([part.labels[name] for part in parts]) for name in shared}
    columns = {
        name: _end_to_end([part.columns.get(name, [None] * len(part.vectors)) for part in parts])
        for name in dict.fromkeys(name for part in parts for name in part.columns)
    }
    return Found(np.concatenate(vectors), labels, first.metric, columns)
