"""The right answers, from float64 NumPy, and the comparisons with them."""

import numpy as np
from bases import headed_index

import simsearch

METRICS = ("cosine", "dot", "l2")


def _float64(values):
    return np.atleast_2d(np.asarray(values).astype(np.float32)).astype(np.float64)


def true_scores(queries, corpus, metric):
    """Each pair's score, and how far float64 sums in another order could be from it."""
    q, x = _float64(queries), _float64(corpus)
    rounding = (q.shape[1] + 8) * 2.0**-51
    if metric == "l2":
        scores = np.array([np.sqrt(((x - query) ** 2).sum(axis=1)) for query in q]).reshape(len(q), len(x))
        return scores, rounding * scores
    scores, sizes = q @ x.T, np.abs(q) @ np.abs(x).T
    if metric == "cosine":
        norms = np.outer(np.sqrt((q * q).sum(axis=1)), np.sqrt((x * x).sum(axis=1)))
        norms[norms == 0] = 1
        scores, sizes = scores / norms, sizes / norms
    return scores, rounding * sizes


def check_top_k(result, queries, corpus, k, metric="cosine", passes=None, ids=None):
    """Fails unless the result is the true top k of the rows that pass."""
    rows = np.arange(len(corpus)) if passes is None else np.flatnonzero(passes)
    names = rows if ids is None else np.asarray(ids)[rows]
    width = min(k, len(rows))
    assert result.scores.dtype == np.float32 and result.ids.dtype == np.int64
    assert result.scores.shape == result.ids.shape == (*np.shape(queries)[:-1], width)
    if not result.ids.size:
        return
    sign = -1 if metric == "l2" else 1
    exact, doubt = true_scores(queries, np.asarray(corpus)[rows], metric)
    with np.errstate(over="ignore"):
        lowest, highest = (sign * exact - doubt).astype(np.float32), (sign * exact + doubt).astype(np.float32)
    by_name = np.argsort(names)
    for i, (scores, found) in enumerate(zip(np.atleast_2d(result.scores), np.atleast_2d(result.ids), strict=True)):
        assert len(set(found.tolist())) == width and np.isin(found, names).all(), f"query {i}: repeated or unknown ids"
        at, merits = by_name[np.searchsorted(names[by_name], found)], sign * scores
        assert ((lowest[i, at] <= merits) & (merits <= highest[i, at])).all(), f"query {i}: wrong scores"
        assert not np.signbit(scores[scores == 0]).any(), f"query {i}: negative zero"
        assert np.array_equal(np.lexsort((found, -merits)), np.arange(width)), f"query {i}: out of order"
        better = (lowest[i] > merits[-1]) | ((lowest[i] == merits[-1]) & (names < found[-1]))
        better[at] = False
        assert not better.any(), f"query {i}: missed id {names[better][0]}"


def same_bits(result, expected):
    for ours, theirs in zip(result, expected, strict=True):
        assert ours.dtype == theirs.dtype and ours.shape == theirs.shape
        unsigned = f"u{ours.itemsize}"
        np.testing.assert_array_equal(ours.view(unsigned), theirs.view(unsigned))


def unpruned(queries, corpus, k, metric="cosine", mask=None):
    """The scalar kernel's answer when it must keep every row, so that no bound has a say in it."""
    scores, ids = simsearch.topk(queries, corpus, max(1, len(corpus)), metric=metric, mask=mask, kernel="scalar")
    return simsearch.SearchResult(scores[..., :k], ids[..., :k])


def check_kernel(kernel, queries, corpus, k, metric="cosine", mask=None):
    """Holds one-shot search, and an Index with and without a head, to float64 and to the scalar kernel's bits.
    Returns the answer."""
    expected = unpruned(queries, corpus, k, metric, mask)
    check_top_k(expected, queries, corpus, k, metric, mask)
    same_bits(simsearch.topk(queries, corpus, k, metric=metric, mask=mask, kernel=kernel), expected)
    same_bits(simsearch.Index(corpus, metric=metric).search(queries, k, mask=mask, kernel=kernel), expected)
    if "int8" in kernel:
        same_bits(headed_index(corpus, metric=metric).search(queries, k, mask=mask, kernel=kernel), expected)
    return expected


def check_pruning(index, kernel, queries, corpus, ranks=6):
    """A range search at exactly a pair's score is the tightest threshold that the pair must survive."""
    scores, _ = unpruned(queries, corpus, len(corpus), index.metric)
    for threshold in scores[0, :: max(1, len(corpus) // ranks)]:
        reached = scores <= threshold if index.metric == "l2" else scores >= threshold
        offsets = index.range_search(queries, threshold, kernel=kernel).offsets
        assert np.diff(offsets).tolist() == reached.sum(axis=1).tolist()
