"""Every kernel against float64, and against the scalar kernel bit for bit."""

import numpy as np
import pytest
from corpora import KINDS, draw, gaussian, token_embeddings
from hypothesis import given
from hypothesis import strategies as st
from ml_dtypes import bfloat16
from oracle import METRICS, check_kernel, check_top_k, same_bits, true_scores, unpruned

import simsearch

DTYPES = [np.float32, np.float16, bfloat16, np.int8, np.uint8, np.float64, np.int32]
DIMS = [1, 3, 33, 100, 769, 4096]


def as_dtype(values, dtype):
    if dtype in (np.float32, np.float64):
        return values.astype(dtype)
    scaled = 100 * (values.astype(np.float64) / max(np.abs(values).max(initial=0), 1e-30))
    return (np.abs(scaled) if dtype == np.uint8 else scaled).astype(dtype)


@given(
    dim=st.sampled_from(DIMS) | st.integers(1, 140),
    rows=st.integers(1, 40) | st.integers(200, 2500),
    queries=st.sampled_from([1, 2, 4, 5, 6, 9, 13, 33, 70, 140]),
    k=st.sampled_from([1, 2, 10, 37, 300]),
    kind=st.sampled_from(list(KINDS)),
    dtype=st.just(np.float32) | st.sampled_from(DTYPES),
    metric=st.sampled_from(METRICS),
    passing=st.sampled_from([None, None, 0.5, 0.05]),
    seed=st.integers(0, 2**32),
)
def test_any_search(kernel, dim, rows, queries, k, kind, dtype, metric, passing, seed):
    rows = min(rows, max(3, 4_000_000 // (queries * (dim + 100))))
    q, x = draw(kind, queries, rows, dim, seed)
    mask = None if passing is None else np.random.default_rng(seed).random(rows) < passing
    check_kernel(kernel, as_dtype(q, dtype), as_dtype(x, dtype), k, metric, mask)


@pytest.mark.parametrize("dim", DIMS)
def test_each_dimension(kernel, dim):
    q, x = draw("gaussian", 13, 300, dim)
    for metric in METRICS:
        check_kernel(kernel, q[0], x, 5, metric)
    check_kernel(kernel, q, x, 5)


@pytest.mark.parametrize(
    ("rows", "dim"), [(5, 19), (32, 19), (33, 19), pytest.param(30, 20_000, marks=pytest.mark.large)]
)
def test_many_queries_against_few_rows(kernel, rows, dim):
    q, x = draw("gaussian", 75, rows, dim)
    check_kernel(kernel, q, x, 3)
    np.testing.assert_allclose(simsearch.similarity(q, x, kernel=kernel), true_scores(q, x, "cosine")[0], atol=1e-6)


@pytest.mark.large
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("metric", METRICS)
def test_enough_rows_for_threads_stages_and_fallbacks(kernel, kind, metric):
    q, x = draw(kind, 70, 40_000, 40)
    index = simsearch.Index(x, metric=metric)
    expected = simsearch.topk(q, x, 10, metric=metric, kernel="scalar")
    check_top_k(simsearch.SearchResult(expected.scores[:3], expected.ids[:3]), q[:3], x, 10, metric)
    same_bits(simsearch.topk(q, x, 10, metric=metric, kernel=kernel, threads=3), expected)
    same_bits(index.search(q, 10, kernel=kernel, threads=3), expected)
    same_bits(index.search(q[0], 10, kernel=kernel), (expected.scores[0], expected.ids[0]))


@pytest.mark.large
@pytest.mark.parametrize("dim", [24, 260, 600])
def test_enough_rows_that_a_persistent_block_takes_many_tiles(gpu, dim):
    q, x = draw("gaussian", 65, 200_000, dim)
    index = simsearch.Index(x, copy=False, device=gpu)
    expected = simsearch.topk(q, x, 10, device="cpu")
    for count in (5, 64, 65):
        same_bits(index.search(q[:count], 10), [part[:count] for part in expected])


@pytest.mark.large
@pytest.mark.parametrize("copies", [300, 50_000])
def test_a_small_batch_whose_best_rows_tie(gpu, copies):
    """One stage takes all the rows. With many copies, some queries' candidates do not fit."""
    q, x = draw("gaussian", 64, 100_000, 256)
    x[:: len(x) // copies] = q[::3] = q[0]
    same_bits(simsearch.Index(x, device=gpu).search(q, 10), simsearch.topk(q, x, 10, device="cpu"))


@pytest.mark.parametrize("metric", METRICS)
def test_range_search(kernel, metric):
    q, x = draw("clusters", 7, 900, 20)
    scores, ids = unpruned(q, x, 900, metric)
    threshold = scores[0, 50]
    within = scores <= threshold if metric == "l2" else scores >= threshold
    found = simsearch.Index(x, metric=metric).range_search(q, threshold, kernel=kernel)
    same_bits(found, (np.concatenate([[0], within.sum(axis=1).cumsum()]), scores[within], ids[within]))


@pytest.mark.parametrize(("queries", "rows"), [(1, 300), (40, 300), (3, 2201), (70, 1101)])
@pytest.mark.parametrize("kind", ["gaussian", "extreme norms", "sparse"])
def test_similarity(kernel, kind, queries, rows):
    q, x = draw(kind, queries, rows, 37)
    matrix = simsearch.similarity(q, x, kernel=kernel)
    assert matrix.dtype == np.float32 and np.abs(matrix).max() <= 1
    np.testing.assert_allclose(matrix, true_scores(q, x, "cosine")[0], rtol=0, atol=1e-6)
    assert simsearch.similarity(q[0], x, kernel=kernel).shape == (rows,)


@pytest.mark.parametrize("dim", DIMS)
def test_cosine_has_the_bits_of_a_search(kernel, dim):
    a, b = draw("extreme norms", 20, 20, dim)
    b[3] = 0
    searched = np.concatenate([unpruned(x, y[None], 1).scores for x, y in zip(a, b, strict=True)])
    same_bits([simsearch.cosine(a, b, kernel=kernel)], [searched])
    assert simsearch.cosine(a[0], b[0], kernel=kernel) == searched[0]


@pytest.mark.large
@pytest.mark.parametrize("metric", METRICS)
def test_real_embeddings(kernel, metric):
    table = token_embeddings()
    queries = table[2000::2500] + 0.01 * gaussian(len(table[2000::2500]), table.shape[1])
    check_kernel(kernel, queries, table, 10, metric)
