"""Searches that want many of the rows, or whose scores tie: the exact scan, guessed thresholds and the sort."""

import numpy as np
import pytest
from corpora import draw, gaussian
from oracle import METRICS, same_bits

import simsearch
from simsearch import each


def by_pairs(q, x, k, metric):
    """From `score`, which takes one pair at a time and selects nothing."""
    scores = simsearch.Index(x, metric=metric, device="cpu").score(q, range(len(x)))
    ids = np.argsort(scores if metric == "l2" else -scores, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(scores, ids, 1), ids


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("dim", [1, 2, 3, 17, 32, 33, 100, 300])
def test_all_the_rows_in_order(dim, metric):
    q, x = draw("gaussian", 39, 1100, dim)
    x[::50], x[7::90], q[5] = 0, x[3], 0
    x[1::4] *= np.float32(2) ** np.random.default_rng(0).integers(-60, 60, (275, 1))
    same_bits(simsearch.topk(q, x, len(x), metric=metric, device="cpu"), by_pairs(q, x, len(x), metric))


@pytest.mark.parametrize("metric", METRICS)
def test_scores_that_tie_in_float32(kernel, metric):
    both = 1 + 1e-7 * gaussian(3009, 200)
    both[9::2] = both[9]
    q, x = both[:9], both[9:]
    same_bits(simsearch.topk(q, x, 5, metric=metric, kernel=kernel), by_pairs(q, x, 5, metric))


@pytest.mark.parametrize("metric", METRICS)
def test_a_bad_row_is_found_unless_every_filter_leaves_it_out(metric):
    q, x = draw("gaussian", 40, 200, 5)
    x[150, 2] = np.inf
    with pytest.raises(ValueError, match="150"):
        simsearch.topk(q, x, 200, metric=metric, device="cpu")
    found = simsearch.topk(q, x, 199, metric=metric, device="cpu", mask=each(np.tile(np.arange(200) != 150, (40, 1))))
    assert 150 not in found.ids


@pytest.mark.parametrize("threads", [1, 3])
def test_a_guess_that_is_too_high(threads):
    """For k = 400 the sample has one row in eight. The first query's best rows are all among those."""
    q, x = draw("gaussian", 3, 40_000, 24)
    draws = [pow(48271, i + 1, 2**31 - 1) for i in range(200)]  # std::minstd_rand
    x[8 * np.arange(200) + np.array(draws) % 8] = q[0] + 0.01 * gaussian(200, 24, 1)
    same_bits(simsearch.topk(q, x, 400, device="cpu", threads=threads), by_pairs(q, x, 400, "cosine"))
