"""Joins the shards' results in the order of one Index: best score first, then lowest id."""

from typing import Any, NamedTuple

import numpy as np

from .._inputs.dtypes import Array
from .._results import RangeResult, SearchResult, trimmed


class Groups(NamedTuple):
    """Those of a shard's results. A row with no value has None."""

    values: list[Any]
    places: Array  # in `values`, for each result


def _ranks(scores: Array, metric: str) -> Array:
    """Integers that are lowest for the best, and highest for the NaN that pads a row.

    Floats would tie wherever the caller flushes denormals to zero.
    """
    bits = scores.view(np.int32)
    ascending = np.where(bits < 0, bits ^ 0x7FFFFFFF, bits)
    return np.where(np.isnan(scores), np.int32(0x7FFFFFFF), ascending if metric == "l2" else ~ascending)


def _beaten(scores: Array, ids: Array, groups: list[Groups], metric: str) -> Array:
    """Which results have a better one of their group, from another shard."""
    numbers: dict[Any, int] = {None: 0}
    own = [np.array([numbers.setdefault(value, len(numbers)) for value in part.values], np.int64) for part in groups]
    group = np.concatenate([table[part.places] for table, part in zip(own, groups, strict=True)], axis=-1)
    order = np.lexsort((ids, _ranks(scores, metric), group))
    group, beaten = np.take_along_axis(group, order, -1), np.zeros(ids.shape, bool)
    np.put_along_axis(beaten, order[..., 1:], (group[..., 1:] == group[..., :-1]) & (group[..., 1:] != 0), -1)
    return beaten


def merge_top(found: list[tuple[SearchResult, Groups | None]], k: int, metric: str) -> SearchResult:
    """Each shard's k best groups are enough: a row with k better groups in its own shard has them in the whole too."""
    scores = np.concatenate([part.scores for part, _ in found], axis=-1)
    ids = np.concatenate([part.ids for part, _ in found], axis=-1)
    if groups := [own for _, own in found if own is not None]:
        beaten = _beaten(scores, ids, groups, metric)
        scores[beaten], ids[beaten] = np.nan, -1
    best = np.lexsort((ids, _ranks(scores, metric)))[..., :k]
    return trimmed(np.take_along_axis(scores, best, -1), np.take_along_axis(ids, best, -1))


def merge_ranges(found: list[RangeResult], metric: str) -> RangeResult:
    owners = np.concatenate([np.repeat(np.arange(len(part.counts)), part.counts) for part in found])
    scores, ids = np.concatenate([part.scores for part in found]), np.concatenate([part.ids for part in found])
    order = np.lexsort((ids, _ranks(scores, metric), owners))
    return RangeResult(np.sum([part.offsets for part in found], axis=0), scores[order], ids[order])
