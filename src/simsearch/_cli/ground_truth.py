"""The results of `simsearch search` in the binary formats that benchmarks keep their ground truth in."""

import functools
import importlib
from collections.abc import Callable
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from .. import Index
from .._extras import needs_extra
from .._inputs.dtypes import Array, widen
from .._readers.formats import BY_SUFFIX
from .formats import Batch, Labels, label_at

_BLOCK_VALUES = 1 << 24
_ANN_METRICS = {"cosine": "angular", "l2": "euclidean", "dot": "dot"}


class Truth(NamedTuple):
    scores: Array
    ids: Array
    query_labels: Labels
    labels: Labels
    queries: Array
    corpus: Array | Index
    metric: str

    @classmethod
    def of(cls, batches: list[Batch], queries: Array, corpus: Array | Index, metric: str) -> "Truth":
        scores, ids = np.concatenate([b.scores for b in batches]), np.concatenate([b.ids for b in batches])
        return cls(scores, ids, batches[0].query_labels, batches[0].labels, queries, corpus, metric)

    def named_labels(self) -> dict[str, list[Any]]:
        """As flat lists, each of one type."""
        places = {"query_label": (self.query_labels, np.arange(len(self.ids))), "labels": (self.labels, self.ids)}
        found = {
            name: [label_at(of, place) for place in at.flat] for name, (of, at) in places.items() if of is not None
        }
        fits = {name: all(type(it) is int and abs(it) < 2**63 for it in labels) for name, labels in found.items()}
        return {name: labels if fits[name] else list(map(str, labels)) for name, labels in found.items()}


def _int32(ids: Array) -> Array:
    narrow = ids.astype("<i4")
    if (narrow != ids).any():
        raise ValueError(f"this format has 32-bit ids, which cannot hold {ids[narrow != ids][0]}; write .npy or .npz")
    return narrow


def _ivecs(file: BinaryIO, truth: Truth) -> None:
    file.write(np.insert(_int32(truth.ids), 0, truth.ids.shape[1], axis=1).tobytes())


def _ibin(file: BinaryIO, truth: Truth) -> None:
    """big-ann-benchmarks makes its own with FAISS, so a distance is squared."""
    with np.errstate(over="ignore"):
        scores = truth.scores**2 if truth.metric == "l2" else truth.scores
    for part in (np.array(truth.ids.shape, "<u4"), _int32(truth.ids), scores.astype("<f4")):
        file.write(part.tobytes())


def _npy(file: BinaryIO, truth: Truth) -> None:
    np.save(file, truth.ids)


def _npz(file: BinaryIO, truth: Truth) -> None:
    shapes = {"query_label": len(truth.ids), "labels": truth.ids.shape}
    labels: dict[str, Any] = {name: np.reshape(values, shapes[name]) for name, values in truth.named_labels().items()}
    np.savez(file, ids=truth.ids, scores=truth.scores, **labels)


def _parquet(file: BinaryIO, truth: Truth) -> None:
    import pyarrow.parquet

    count, k = truth.ids.shape
    lists = functools.partial(pyarrow.LargeListArray.from_arrays, np.arange(count + 1) * k)
    flat = {"query": np.arange(count), "ids": truth.ids.ravel(), "scores": truth.scores.ravel(), **truth.named_labels()}
    columns = {name: values if name.startswith("query") else lists(values) for name, values in flat.items()}
    pyarrow.parquet.write_table(pyarrow.table(columns), file)


def _hdf5(file: BinaryIO, truth: Truth) -> None:
    """A whole data set of ann-benchmarks: `neighbors` are rows of `train`, and the least distance is the best."""
    import h5py

    corpus, neighbors, dim = truth.corpus, truth.ids, truth.queries.shape[1]
    if isinstance(corpus, Index):
        order = np.argsort(corpus.ids)
        neighbors = order[np.searchsorted(corpus.ids, neighbors, sorter=order)]
    with h5py.File(file, "w") as out:
        out.attrs.update(type="dense", distance=_ANN_METRICS[truth.metric], dimension=dim, point_type="float")
        train, step = out.create_dataset("train", (len(corpus), dim), np.float32), max(1, _BLOCK_VALUES // dim)
        for first in range(0, len(corpus), step):
            part = slice(first, first + step)
            train[part] = widen(corpus.get(corpus.ids[part]) if isinstance(corpus, Index) else corpus[part])
        out["test"], out["neighbors"] = widen(truth.queries), neighbors
        out["distances"] = {"l2": truth.scores, "cosine": 1 - truth.scores, "dot": -truth.scores}[truth.metric]


_WRITERS = {
    **{".ivecs": _ivecs, ".ibin": _ibin, ".npy": _npy, ".npz": _npz},
    **dict.fromkeys((".parquet", ".pq"), _parquet),
    **dict.fromkeys((".hdf5", ".h5", ".hdf"), _hdf5),
}
_NEEDS = {_parquet: ("parquet", "pyarrow.parquet"), _hdf5: ("hdf5", "h5py")}


def writer_for(suffix: str) -> Callable[[BinaryIO, Truth], None] | None:
    """None for text. What would fail, fails here, before the search."""
    writer = _WRITERS.get(suffix)
    if writer is None and BY_SUFFIX.get(suffix, "text") not in ("text", "json"):
        raise ValueError(f"results are not written as {suffix}; choose one of {', '.join(_WRITERS)}, or text")
    if writer in _NEEDS:
        with needs_extra(_NEEDS[writer][0], f"Writing {suffix}"):
            importlib.import_module(_NEEDS[writer][1])
    return writer
