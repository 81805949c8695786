"""Searches that want many of the rows, or whose scores tie: the exact scan, guessed thresholds and the sort."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from corpora import KINDS, draw, gaussian
from machine import counting, device_of, is_emulated, kernels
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
def test_all_the_rows_in_order(device, dim, metric):
    q, x = draw("gaussian", 9 if is_emulated(device) else 39, 1100, dim)
    x[::50], x[7::90], q[5] = 0, x[3], 0
    x[1::4] *= np.float32(2) ** np.random.default_rng(0).integers(-60, 60, (275, 1))
    same_bits(simsearch.topk(q, x, len(x), metric=metric, device=device), by_pairs(q, x, len(x), metric))


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(("rows", "dim", "k"), [(10, 200, 1), (16, 16, 1), (300, 8, 1), (70, 40, 5), (90, 3, 70)])
def test_very_many_queries_and_few_rows(device, metric, rows, dim, k):
    q, x = draw("gaussian", 70 if is_emulated(device) else 5000, rows, dim)
    x[3], x[6], q[5], q[7] = x[8], 0, 0, x[8]
    same_bits(simsearch.topk(q, x, k, metric=metric, device=device), by_pairs(q, x, k, metric))


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("rows", "dim", "k"), [(1, 5, 1), (11, 3, 4), (13, 70, 13), (30, 9, 2)])
def test_many_queries_of_every_kind_and_a_handful_of_rows(device, kind, metric, rows, dim, k):
    q, x = draw(kind, 20 if is_emulated(device) else 1003, rows, dim)
    same_bits(simsearch.topk(q, x, k, metric=metric, device=device), by_pairs(q, x, k, metric))


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(("value", "message"), [(np.nan, "has NaN"), (-np.inf, "has inf"), (1e-60, "does not fit")])
def test_a_bad_query_among_many_is_named(metric, order, value, message):
    q, x = draw("gaussian", 1000, 12, 6)
    q, x[0] = np.asarray(q, np.float64, order), 0
    q[300], q[777] = 0, [0, 0, value, 0, 0, 0]
    with pytest.raises(ValueError, match=f"row 777 {message}"):
        simsearch.topk(q, x, 2, metric=metric, device="cpu")


@pytest.mark.parametrize("k", [65, 449, 3584, 3585, 9000])
@pytest.mark.parametrize("first_id", [None, -(2**40)])
def test_long_results_are_sorted_by_score_and_then_id(device, k, first_id):
    """Around the lengths of a GPU's runs. The second query's filter leaves it short of k."""
    q, x = (np.rint(3 * part) for part in draw("gaussian", 2, 9100, 3))
    ids = None if first_id is None else first_id + 2**33 * np.random.default_rng(0).permutation(len(x))
    index = simsearch.Index(x, ids=ids, metric="l2", device=device)
    masks = np.stack([np.ones(len(x), bool), np.arange(len(x)) < k // 2])
    found = index.search(q, k, mask=each(masks))
    for row, (scores, mask) in enumerate(zip(index.score(q, index.ids), masks, strict=True)):
        best = index.ids[mask][np.lexsort((index.ids[mask], scores[mask]))[:k]]
        assert found.ids[row].tolist() == [*best, *[-1] * (k - len(best))]


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("k", [1, 7, 60, 100])
def test_few_rows_that_are_mostly_zero(metric, k):
    q, x = draw("gaussian", 2000, 100, 6)
    x[np.arange(100) % 20 > 0], x[50], q[5] = 0, 1e-44, 0
    same_bits(simsearch.topk(q, x, k, metric=metric, device="cpu"), by_pairs(q, x, k, metric))


@pytest.mark.parametrize("metric", ["cosine", "dot"])
@pytest.mark.parametrize(("queries", "rows", "dim"), [(3, 50, 40), (3, 50, 300), (70, 30, 40), (70, 200, 40)])
def test_sums_that_depend_on_their_order(device, metric, queries, rows, dim):
    """Two huge terms cancel, and what is added to either before that is lost."""
    random, x = np.random.default_rng(0), gaussian(rows, dim)
    x[:, :2] = 2.0**70, -(2.0**70)
    q, x = np.outer(1 + np.arange(queries), np.ones(dim, np.float32)), random.permuted(x, axis=1)
    same_bits(simsearch.topk(q, x, rows, metric=metric, device=device), by_pairs(q, x, rows, metric))


@pytest.mark.parametrize("queries", [3, 70])
def test_positive_sums_that_round_by_their_order(device, queries):
    """Two terms add up to halfway between two float32 values. The others count only if they are added first."""
    x = np.full((60, 40), 2.0**-55, np.float32)
    x[:, :2] = 1, 2.0**-24
    q, x = np.ones((queries, 40), np.float32), np.random.default_rng(0).permuted(x, axis=1)
    same_bits(simsearch.topk(q, x, 60, metric="dot", device=device), by_pairs(q, x, 60, "dot"))


@pytest.mark.parametrize("metric", METRICS)
def test_sparse_counts_with_zero_rows_and_queries(kernel, metric):
    q, x = (np.maximum(part - 1.3, 0) for part in draw("gaussian", 70, 300, 12))
    assert not q.any(axis=1).all() and not x.any(axis=1).all()
    for k in (3, 200):
        same_bits(simsearch.topk(q, x, k, metric=metric, kernel=kernel), by_pairs(q, x, k, metric))


def test_an_index_leaves_a_bound_that_does_not_prune_and_tries_it_again(gpu):
    count, rows, dim = (3, 20_000, 128) if is_emulated(gpu) else (300, 100_000, 128)
    x = 1 + 1e-5 * gaussian(rows, dim)
    x[::2] *= -1
    index, expected, retried = simsearch.Index(x, device=gpu), simsearch.topk(x[:count], x, 3, device="cpu"), []
    for _ in range(4):
        with counting(gpu) as counted:
            same_bits(index.search(x[:count], 3), expected)
        retried.append(counted["retries"] > 0)
    assert retried == [True, False, True, False]


@pytest.mark.parametrize("k", [1, 7, 400])
@pytest.mark.parametrize("kind", ["zeros", "copies"])
def test_rows_that_tie_come_by_their_ids(device, kind, k):
    q, x = draw("gaussian", 3 if is_emulated(device) else 40, 6000, 20)
    tied = np.arange(len(x)) % 10 > 0
    x[tied], x[~tied] = 0 if kind == "zeros" else x[0], 100 * x[~tied]
    ids = np.random.default_rng(0).permutation(len(x)) - 50
    found = simsearch.Index(x, ids=ids, metric="l2", device=device).search(q, k)
    assert (found.ids == np.sort(ids[tied])[:k]).all()


@pytest.mark.parametrize("how", ["removed", "masked"])
def test_a_few_rows_stay_out_where_the_bound_is_given_up(how):
    """A scan of the sketch goes straight over so few."""
    x, wanted = np.tile(gaussian(2, 64), (4000, 1)), np.arange(8000) % 50 > 0
    index, options = simsearch.Index(x, device="cpu"), {"mask": wanted} if how == "masked" else {}
    if how == "removed":
        index.remove(np.flatnonzero(~wanted))
    for seed in range(20):
        q = gaussian(16, 64, seed)
        same_bits(index.search(q, threads=1, **options), simsearch.topk(q, x, mask=wanted, kernel="scalar"))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int8", "int64"])
@pytest.mark.parametrize(("queries", "k"), [(1, 3), (5, 300), (40, 3)])
@pytest.mark.parametrize("dim", [37, 145])  # the longer rows are padded when they are turned
def test_column_major_rows(device, dtype, queries, k, dim):
    q, x = (np.asfortranarray((30 * part).clip(-127, 127), dtype) for part in draw("gaussian", queries, 1500, dim))
    same_bits(simsearch.topk(q, x, k, device=device), by_pairs(q.copy(), x.copy(), k, "cosine"))


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("queries", "rows", "dim"), [(1, 3001, 3), (2, 2119, 21), (4, 5003, 70)])
def test_columns_that_are_scanned_in_place(dtype, metric, queries, rows, dim):
    """Rows whose squares underflow are not zero rows, and here they are the best by cosine."""
    q, x = draw("gaussian", queries, rows, dim)
    x[::97], x[1500], x[-1] = 0, 1e-30 * q[0], q[-1]
    for threads in (1, 3):
        found = simsearch.topk(q, np.asfortranarray(x, dtype), 3, metric=metric, device="cpu", threads=threads)
        same_bits(found, by_pairs(q, x, 3, metric))


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("step", [1, -2])
@pytest.mark.parametrize("dim", [1, 3, 4, 7, 9, 16, 29, 70])
def test_rows_of_float64_that_are_scanned_in_place(metric, step, dim):
    """They are rounded to float32 first, like any others. The columns beside them are not read."""
    random = np.random.default_rng(0)
    wider = np.full((9001, dim + 1), np.nan)
    wider[:, :dim] = random.standard_normal((9001, dim))
    q, x = random.standard_normal((2, dim)), wider[::step, :dim]
    x[::97], x[1500], x[-1] = 0, 1e-30 * q[0], q[-1]
    for count, threads in ((1, 1), (2, 3)):
        found = simsearch.topk(q[:count], x, 3, metric=metric, device="cpu", threads=threads)
        same_bits(found, by_pairs(q[:count], x.astype(np.float32), 3, metric))


@pytest.mark.parametrize("bit", [0, 31, 32])
def test_a_row_of_float64_with_one_bit_is_not_taken_for_zero(bit):
    q, x = (part.astype(np.float64) for part in draw("gaussian", 1, 3001, 21))
    x[2900] = 0
    x.view(np.uint64)[2900, 20] = 1 << bit
    with pytest.raises(ValueError, match="row 2900 does not fit"):
        simsearch.topk(q, x, 1, device="cpu")


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("queries", "dim"), [(1, 5), (2, 64), (3, 131), (5, 263)])
def test_few_queries_that_want_all_the_rows(kind, metric, queries, dim):
    """So few that the exact scan reads the rows where they are."""
    q, x = draw(kind, queries, 333, dim)
    same_bits(simsearch.topk(q, x, len(x), metric=metric, device="cpu"), by_pairs(q, x, len(x), metric))


@pytest.mark.parametrize("copies", [1, 7])
@pytest.mark.parametrize(("rows", "k"), [(300, 1), (300, 10), (900, 36), (9000, 200), (70_000, 5)])
def test_short_rows_from_worst_to_best(rows, k, copies):
    """The exact scan offers only the best of each piece, unless a filter or a group may turn those away."""
    x = np.outer(np.arange(rows) // copies, np.float32([1, 2]))
    q, runs, mask = np.float32([[1, 0], [1, 1], [-1, 0]]), np.arange(rows) // 20, np.arange(rows) < 0.8 * rows
    index = simsearch.Index(x, metric="dot", attributes={"run": runs}, device="cpu")
    same_bits(index.search(q, k), by_pairs(q, x, k, "dot"))
    for options in ({"mask": each(np.stack([mask, np.roll(mask, 3), mask[::-1]]))}, {"group_by": "run"}):
        same_bits(index.search(q, k, **options), index.search(q, k, kernel="scalar", **options))


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("queries", [50, 300])
def test_many_queries_that_rescore_the_same_rows(dtype, metric, queries):
    """The queries are alike, so that all of them want the same rows."""
    q, x = draw("gaussian", queries, 7000, 53)
    q, x = q[0] + 0.3 * q, x.astype(dtype)
    index, expected = simsearch.Index(x, metric=metric, device="cpu"), by_pairs(q, x, 300, metric)
    for kernel in (name for name in kernels() if device_of(name) == "cpu"):
        same_bits(index.search(q, 300, kernel=kernel, threads=2), expected)


@pytest.mark.parametrize("metric", METRICS)
def test_a_bad_row_that_many_queries_rescore_is_named(metric):
    q, x = draw("gaussian", 50, 7000, 53)
    x[4321, 50] = np.inf
    with pytest.raises(ValueError, match="row 4321 has inf"):
        simsearch.topk(q, x, 300, metric=metric, kernel="scalar")


@pytest.mark.large  # a sanitizer pads every frame, and then needs a few KB more
def test_columns_are_scanned_on_a_small_stack():
    q, x = draw("gaussian", 1, 20_000, 64)
    usual = threading.stack_size(max(32 << 10, os.sysconf("SC_THREAD_STACK_MIN")))
    try:
        with ThreadPoolExecutor(1) as pool:
            found = pool.submit(simsearch.topk, q, np.asfortranarray(x), 1, device="cpu").result()
    finally:
        threading.stack_size(usual)
    same_bits(found, by_pairs(q, x, 1, "cosine"))


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("row", [1234, 3000])
@pytest.mark.parametrize(("value", "message"), [(np.nan, "has NaN"), (1e39, "does not fit"), (1e-60, "does not fit")])
def test_a_bad_row_of_float64_is_found_by_one_query(order, row, value, message):
    q, x = draw("gaussian", 1, 3001, 21)
    x = np.asarray(x, np.float64, order)
    x[row], x[row, 20], x[5] = 0, value, -0.0
    with pytest.raises(ValueError, match=f"row {row} {message}"):
        simsearch.topk(q, x, 1, device="cpu")


@pytest.mark.parametrize("offset", [1, 100, 3000, 1e6])
@pytest.mark.parametrize("k", [1, 9, 150])
def test_distances_that_cancel_in_an_expansion(device, offset, k):
    """The farther from the origin, the more are in doubt: none, a few of each tile, and then all."""
    q, x = (np.float32(offset) + part for part in draw("gaussian", 70, 150, 50))
    x[::7] = q[:22]
    same_bits(simsearch.topk(q, x, k, metric="l2", device=device), by_pairs(q, x, k, "l2"))


@pytest.mark.parametrize("k", [1, 2, 5, 14])
@pytest.mark.parametrize("kind", ["gaussian", "few values"])
def test_a_tile_keeps_the_best_rows_of_each_filter_and_group(gpu, kind, k):
    q, x = draw(kind, 40, 700, 6)
    ids, masks = -np.arange(700), np.random.default_rng(0).random((40, 700)) < 0.7
    index = simsearch.Index(x, ids=ids, attributes={"run": np.arange(700) // 40}, metric="dot", device=gpu)
    for options in ({}, {"mask": each(masks)}, {"group_by": "run"}):
        same_bits(index.search(q, k, **options), index.search(q, k, device="cpu", **options))


@pytest.mark.parametrize("metric", METRICS)
def test_scores_that_tie_in_float32(kernel, metric):
    both = 1 + 1e-7 * gaussian(3009, 200)
    both[9::2] = both[9]
    q, x = both[:9], both[9:]
    same_bits(simsearch.topk(q, x, 5, metric=metric, kernel=kernel), by_pairs(q, x, 5, metric))


@pytest.mark.parametrize("metric", METRICS)
def test_a_bad_row_is_found_unless_every_filter_leaves_it_out(device, metric):
    q, x = draw("gaussian", 40, 200, 5)
    x[150, 2] = np.inf
    with pytest.raises(ValueError, match="150"):
        simsearch.topk(q, x, 200, metric=metric, device=device)
    found = simsearch.topk(q, x, 199, metric=metric, device=device, mask=each(np.tile(np.arange(200) != 150, (40, 1))))
    assert 150 not in found.ids


def test_a_bad_row_is_found_by_zero_queries_among_many_rows_that_have_no_bound(gpu):
    x = np.full((40_000, 4), 1e-20, np.float32)
    x[300, 1] = np.nan
    with pytest.raises(ValueError, match="row 300 has NaN"):
        simsearch.topk(np.zeros((65, 4)), x, 3, metric="dot", kernel="hip" if gpu == "hip" else "cuda-tiled")


@pytest.mark.parametrize("threads", [1, 3])
def test_a_guess_that_is_too_high(threads):
    """For k = 400 the sample has one row in 16. The first query's best rows are all among those."""
    q, x = draw("gaussian", 40, 70_000, 24)
    draws = [pow(48271, i + 1, 2**31 - 1) for i in range(200)]  # std::minstd_rand
    x[16 * np.arange(200) + np.array(draws) % 16] = q[0] + 0.01 * gaussian(200, 24, 1)
    same_bits(simsearch.topk(q, x, 400, device="cpu", threads=threads), by_pairs(q, x, 400, "cosine"))


def test_a_guess_that_is_too_high_on_a_gpu(gpu):
    """Tiles of 256 rows are visited at a stride near the golden section. The first three have one query's best rows."""
    q, x = draw("gaussian", 33, 233 * 256, 8)
    for tile in (0, 145, 57):
        x[256 * tile : 256 * (tile + 1)] = q[0] + 0.01 * gaussian(256, 8, tile)
    with counting(gpu) as counted:
        same_bits(simsearch.topk(q, x, 700, device=gpu), by_pairs(q, x, 700, "cosine"))
    assert counted["retries"] > 0


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("rows", "dim", "k"), [(40, 70, 2), (700, 3, 1), (700, 90, 30), (2000, 40, 220)])
def test_few_rows_of_every_kind_under_ids_in_no_order(kind, metric, rows, dim, k):
    q, x = draw(kind, 77, rows, dim)
    ids, mask = np.random.default_rng(0).permutation(rows) - 9, np.arange(rows) % 5 > 0
    index = simsearch.Index(x, ids=ids, metric=metric, device="cpu")
    for options in ({"threads": 1}, {"mask": mask, "threads": 3}):
        same_bits(index.search(q, k, **options), index.search(q, k, kernel="scalar", **options))


@pytest.mark.parametrize("kernel", ["scalar", "auto"])
@pytest.mark.parametrize("k", [256, 1000])
def test_a_large_k_among_many_rows_that_tie(kernel, k):
    q, x = (np.rint(part) for part in draw("gaussian", 3, 70_000, 2))
    for threads in (1, 3):
        found = simsearch.topk(q, x, k, metric="l2", kernel=kernel, device="cpu", threads=threads)
        same_bits(found, by_pairs(q, x, k, "l2"))


@pytest.mark.parametrize("queries", [1, 200])
def test_a_column_major_row_that_rounds_to_zero_is_refused(kernel, queries):
    q, x = draw("gaussian", queries, 300, 20)
    x = np.asfortranarray(x, np.float64)
    x[40], x[200] = 0, 1e-60
    with pytest.raises(ValueError, match="row 200 does not fit float32"):
        simsearch.topk(q, x, kernel=kernel)
