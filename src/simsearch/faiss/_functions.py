"""What needs no index."""

from typing import Any

import numpy as np

from .. import configure, topk
from .._inputs.dtypes import Array
from ._arrays import as_k, as_matrix
from ._metrics import METRIC_L2, name_of, padded


def knn(xq: Any, xb: Any, k: int, metric: int = METRIC_L2, metric_arg: float = 0.0) -> tuple[Array, Array]:
    corpus, k = as_matrix(xb, "xb"), as_k(k)
    return padded(
        topk(as_matrix(xq, "xq", corpus.shape[1]), corpus, k, metric=name_of(metric), device="cpu"), k, metric
    )


def normalize_L2(x: Array) -> None:
    """In place. A row of zeros stays as it is."""
    if not isinstance(x, np.ndarray) or x.dtype != np.float32 or x.ndim != 2:
        raise TypeError("x must be a NumPy matrix of float32, since it is changed in place")
    norms = np.sqrt(np.einsum("ij,ij->i", x, x, dtype=np.float64))[:, None]
    np.divide(x, norms, out=x, where=norms > 0, casting="same_kind")


def omp_set_num_threads(num_threads: int) -> None:
    """For all of simsearch, as `configure(threads=...)` is."""
    configure(threads=num_threads)
