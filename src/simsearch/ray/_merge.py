"""Joins the shards' results in the order of one Index: best score first, then lowest id.

Each shard's results are in that order, and the shards are in the order of their ids, so a stable sort will do.
"""

import numpy as np

from .._inputs.dtypes import Array


def _ranks(scores: Array, metric: str) -> Array:
    """Integers that are lowest for the best. Floats would tie wherever the caller flushes denormals to zero."""
    bits = scores.view(np.int32)
    ascending: Array = np.where(bits < 0, bits ^ 0x7FFFFFFF, bits)
    return ascending if metric == "l2" else ~ascending


def merge_top(found: list[tuple[Array, ...]], firsts: list[int], k: int, metric: str) -> tuple[Array, Array]:
    scores = np.concatenate([part[0] for part in found], axis=-1)
    ids = np.concatenate([part[1] + first for part, first in zip(found, firsts, strict=True)], axis=-1)
    best = np.argsort(_ranks(scores, metric), axis=-1, kind="stable")[..., :k]
    return np.take_along_axis(scores, best, -1), np.take_along_axis(ids, best, -1)


def merge_ranges(found: list[tuple[Array, ...]], firsts: list[int], metric: str) -> tuple[Array, Array, Array]:
    owners = np.concatenate([np.repeat(np.arange(len(part[0]) - 1), np.diff(part[0])) for part in found])
    scores = np.concatenate([part[1] for part in found])
    ids = np.concatenate([part[2] + first for part, first in zip(found, firsts, strict=True)])
    order = np.lexsort((_ranks(scores, metric), owners))
    return np.sum([part[0] for part in found], axis=0), scores[order], ids[order]
