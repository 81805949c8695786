"""simsearch info FILE"""

import argparse
import itertools
import os
from typing import Any

import numpy as np

from .._inputs.arrays import unusable_rows
from .._inputs.dtypes import Array, name_of, widen
from .._readers.formats import is_saved_index
from .._readers.shards import files_of
from .files import kinds_of, open_index, read_file, unpack_labels
from .formats import Labels, column_lines, for_stdout, label_at
from .progress import Progress

_SHOWN_LABELS = 3
_SAMPLE_VALUES = 1 << 22  # so that a large mapped file is not read through


def _sample_of(rows: int, dim: int) -> slice:
    return slice(None, None, max(1, -(-rows * dim // _SAMPLE_VALUES)))


def _labels(labels: Labels) -> str:
    if labels is None:
        return "none"
    ids = itertools.islice(labels if isinstance(labels, dict) else range(len(labels)), _SHOWN_LABELS)
    first = [for_stdout(repr(label_at(labels, id))[:40]) for id in ids]
    return ", ".join(first + ["..."] * (len(labels) > _SHOWN_LABELS))


def _norms(sample: Array, rows: int) -> str:
    """They tell whether cosine and dot would rank alike."""
    bad = unusable_rows(sample)
    norms = np.linalg.norm(widen(sample[~bad]).astype(np.float64), axis=1)
    parts = [f"{norms.min():.6g} to {norms.max():.6g}"] if len(norms) else []
    if bad.any():
        parts.append(f"{bad.sum():,} with NaN, infinity or values that float32 cannot hold")
    return "; ".join(parts or ["none"]) + (f", in {len(sample):,} evenly spaced rows" if len(sample) < rows else "")


def _vectors(rows: int, sample: Array, labels: Labels) -> dict[str, Any]:
    shape = f"{rows:,} of {sample.shape[1]:,} dimensions, {name_of(sample.dtype)}"
    return {"vectors": shape, "norms": _norms(sample, rows), "labels": _labels(labels)}


def describe_file(arguments: argparse.Namespace) -> dict[str, list[str]]:
    path, columns = arguments.file, []
    with Progress() as progress:
        if is_saved_index(path):
            index = open_index(path, arguments, progress, "cpu")
            ids, facts = index.ids, {"format": "saved index", "vectors": "none"}
            if index.dim:
                sample = index.get(ids[_sample_of(len(ids), index.dim)])
                facts |= _vectors(len(ids), sample, unpack_labels(index.metadata))
            facts |= {"ids": f"{ids.min()} to {ids.max()}" if len(ids) else "none", "metric": index.metric}
            facts["metadata"] = f"{len(index.metadata):,} bytes"
            columns = column_lines(kinds_of(index))
        else:
            contents = read_file(path, arguments, progress)
            vectors = contents.vectors
            facts = {
                "format": contents.format,
                **_vectors(len(vectors), vectors[_sample_of(*vectors.shape)], contents.labels),
            }
            facts["metric"] = contents.metric or "not named"
    files = files_of(path)
    facts["size"] = f"{sum(map(os.path.getsize, files)):,} bytes" + f" in {len(files):,} files" * (len(files) > 1)
    return {title: [fact] for title, fact in facts.items()} | {"columns": columns}
