"""Each error bound as a property: a row is never pruned by a threshold that its own score reaches.

The float32 kernels test the float32 bounds, cuda-tf32 the rounded ones, and the int8 kernels those of the sketch.
"""

import itertools

import numpy as np
import pytest
from corpora import KINDS, draw
from hypothesis import given
from hypothesis import strategies as st
from machine import device_of, kernels
from oracle import METRICS, check_kernel, check_pruning, same_bits

import simsearch
from simsearch._devices import interface


def check_bound(kernel, metric, queries, corpus, ranks=6):
    check_pruning(simsearch.Index(corpus, metric=metric), kernel, queries, corpus, ranks)


@pytest.mark.parametrize("metric", METRICS)
@given(
    kind=st.sampled_from(list(KINDS)),
    dim=st.sampled_from([1, 2, 3, 4, 17, 100, 769]),
    queries=st.sampled_from([1, 14]),
    seed=st.integers(0, 2**32),
)
def test_no_row_is_pruned_by_its_own_score(kernel, metric, kind, dim, queries, seed):
    check_bound(kernel, metric, *draw(kind, queries, 24, dim, seed))


def worst_case(dim=64):
    """Coding error as large as it can be, and aligned with the query: every value but one is 0.49 of a step."""
    random = np.random.default_rng(0)
    signs = random.choice([-1.0, 1.0], dim)
    corpus = signs * (random.integers(0, 3, (12, dim)) + 0.49)
    corpus[:, 0] = 127
    query = np.concatenate([[0], signs[1:]])
    return query[None].astype(np.float32), np.concatenate([corpus, -corpus]).astype(np.float32)


@pytest.mark.parametrize("metric", ["cosine", "dot"])
def test_the_sketch_bound_holds_where_it_is_nearly_reached(kernel, metric):
    check_bound(kernel, metric, *worst_case(), ranks=24)


@pytest.mark.parametrize("metric", METRICS)
def test_the_suite_fails_without_an_allowance_for_error(kernel, metric, monkeypatch):
    # A hair below none: some float32 scans are so accurate that rounding the cutoff down would cover them.
    monkeypatch.setattr(interface, "TRUST", (-0.01, 1, 1))
    with pytest.raises(AssertionError):
        for seed in range(5):
            check_bound(kernel, metric, *draw("far from the origin", 1, 24, 769, seed))
            check_bound(kernel, metric, *draw("gaussian", 1, 24, 769, seed))


def test_the_suite_fails_when_only_the_allowance_for_rounding_is_removed(kernel, monkeypatch):
    """One value is coded exactly, so that all error comes from rounding."""

    def check(seeds):
        for seed, metric in itertools.product(range(seeds), METRICS):
            check_bound(kernel, metric, *draw("gaussian", 1, 24, 1, seed), ranks=24)

    check(3)
    monkeypatch.setattr(interface, "TRUST", (1, 0, 1))
    with pytest.raises(AssertionError):
        check(100)


def test_the_suite_fails_when_the_sketch_bound_is_halved(kernel, monkeypatch):
    monkeypatch.setattr(interface, "TRUST", (0.5, 1, 1))
    if "int8" in kernel:
        with pytest.raises(AssertionError):
            check_bound(kernel, "cosine", *worst_case(), ranks=24)
    else:  # a float32 bound is far from tight on any data that we know of
        check_bound(kernel, "cosine", *worst_case(), ranks=24)


@pytest.mark.parametrize("dim", [63, 64])  # on Hopper, the first is rounded and the second cut off
def test_the_rounded_bound_holds_where_it_is_nearly_reached(kernel, dim, monkeypatch):
    """Every value loses nothing, or nearly half or all of its eleventh bit, and the query loses nothing."""
    corpus = np.float32([[sign * (1 + share * 2**-11)] * dim for sign in (1, -1) for share in (0, 0.9, 0.98, 1.98)])
    check_bound(kernel, "dot", np.ones((1, dim), np.float32), corpus, ranks=8)
    monkeypatch.setattr(interface, "TRUST", (0.8, 1, 1))
    if "tf32" in kernel:
        with pytest.raises(AssertionError):
            check_bound(kernel, "dot", np.ones((1, dim), np.float32), corpus, ranks=8)


def test_a_product_that_overflows_loses_no_row(kernel):
    q, x = np.float32([[1e30, 0, 0, 0]]), np.float32([[-1e10, 0, 0, 0], [1e10, 0, 0, 0], [1, 0, 0, 0]])
    assert check_kernel(kernel, q, x, 3, "l2")[1].tolist() == [[0, 1, 2]]
    check_bound(kernel, "l2", q, x, ranks=3)


def test_top_k_loses_neighbours_when_the_bound_is_too_tight(device, monkeypatch):
    kernel = [name for name in kernels() if "int8" in name and device_of(name) == device][-1]
    q, x = draw("gaussian", 24, 1500, 64)
    x[:, 0] = 300 * np.sign(x[:, 0])  # one outlying dimension makes the codes coarse
    q[:, 0] = 0
    check_kernel(kernel, q, x, 10)
    monkeypatch.setattr(interface, "TRUST", (0, 1, 1))
    with pytest.raises(AssertionError):
        check_kernel(kernel, q, x, 10)


@pytest.mark.parametrize("metric", METRICS)
def test_few_rows_lose_neighbours_without_an_allowance_for_rounding(metric, monkeypatch):
    """Each row has a twin, which float32 sums can hardly tell from it."""
    q, x = (3 + part for part in draw("gaussian", 2000, 200, 300))
    x[1::2] = x[::2] * (1 + 1e-6 * draw("gaussian", 1, 100, 300, 1)[1])
    expected = simsearch.topk(q, x, 1, metric=metric, kernel="scalar")
    same_bits(simsearch.topk(q, x, 1, metric=metric, device="cpu"), expected)
    monkeypatch.setattr(interface, "TRUST", (1, 0, 1))
    with pytest.raises(AssertionError):
        same_bits(simsearch.topk(q, x, 1, metric=metric, device="cpu"), expected)


@pytest.mark.parametrize("queries", [1, 40])
def test_codes_at_their_limits_do_not_saturate(kernel, queries):
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (100, 256)).astype(np.float32)
    signs[0] = 1
    corpus = np.concatenate([signs, -signs])
    check_kernel(kernel, corpus[:queries], corpus, 3)
    check_bound(kernel, "dot", corpus[:queries], corpus, ranks=2)
