"""FAISS's metrics, and its conventions for their scores."""

import numpy as np

from .. import SearchResult
from .._inputs.dtypes import Array
from .._inputs.protocols import Metric

METRIC_INNER_PRODUCT = 0
METRIC_L2 = 1

_WORST = np.finfo(np.float32).max


def name_of(metric: int) -> Metric:
    if metric not in (METRIC_INNER_PRODUCT, METRIC_L2):
        raise NotImplementedError(f"the metric must be METRIC_L2 or METRIC_INNER_PRODUCT, but got {metric!r}")
    return "l2" if metric == METRIC_L2 else "dot"


def distances(scores: Array, metric: int) -> Array:
    with np.errstate(over="ignore", under="ignore"):
        return scores * scores if metric == METRIC_L2 else scores


def padded(result: SearchResult, k: int, metric: int) -> tuple[Array, Array]:
    scores, ids = distances(result.scores, metric), result.ids
    if ids.shape[1] == k:
        return scores, ids
    widths, worst = ((0, 0), (0, k - ids.shape[1])), _WORST if metric == METRIC_L2 else -_WORST
    return np.pad(scores, widths, constant_values=worst), np.pad(ids, widths, constant_values=-1)


def threshold(radius: float, metric: int) -> float:
    """FAISS leaves out a score that equals the radius, so this is the next float32 within it."""
    with np.errstate(over="ignore"):
        bound = np.float32(radius)
    if metric == METRIC_L2:
        return float(np.nextafter(np.sqrt(np.maximum(bound, np.float32(0))), np.float32(-np.inf)))
    return float(np.nextafter(bound, np.float32(np.inf)))
