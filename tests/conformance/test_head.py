"""The head's bound as a property, for any basis, and every kind of search through a head."""

import numpy as np
import pytest
from bases import BASES, embeddings, forced_heads, headed_index, principal
from corpora import KINDS, draw, gaussian
from hypothesis import given
from hypothesis import strategies as st
from machine import configured, counting
from oracle import METRICS, check_pruning, same_bits

import simsearch
from simsearch import each
from simsearch._devices import interface
from simsearch._devices.head import Basis
from simsearch._store import basis

FIRST_AXES = BASES["the first axes"]


def check_bound(kernel, metric, queries, corpus, make=principal, whole=True, ranks=6):
    index = headed_index(corpus, make, whole, metric=metric)
    check_pruning(index, kernel, queries, corpus, ranks)
    if not (whole or len(queries) <= 4 or simsearch.explain(queries, index, kernel=kernel).device == "cpu"):
        return
    assert "head" in simsearch.explain(queries, index, kernel=kernel).scan


@pytest.mark.parametrize("metric", METRICS)
@given(
    kind=st.sampled_from(list(KINDS)),
    make=st.sampled_from(list(BASES)),
    whole=st.booleans(),
    dim=st.sampled_from([1, 2, 17, 64, 100, 330, 769]),
    queries=st.sampled_from([1, 3, 14]),
    seed=st.integers(0, 2**32),
)
def test_no_row_is_pruned_by_its_own_score(sketching, metric, kind, make, whole, dim, queries, seed):
    check_bound(sketching, metric, *draw(kind, queries, 24, dim, seed), BASES[make], whole)


@pytest.mark.parametrize("metric", METRICS)
@given(
    kinds=st.tuples(*[st.sampled_from(list(KINDS))] * 2), queries=st.sampled_from([1, 14]), seed=st.integers(0, 2**32)
)
def test_a_stale_basis(sketching, metric, kinds, queries, seed):
    q, x = draw(kinds[0], queries, 24, 100, seed)
    with forced_heads():
        index = simsearch.Index(draw(kinds[1], 0, 24, 100, seed + 1)[1], metric=metric)
        index.optimize()
        check_pruning(index, sketching, q, index.get(range(24)), ranks=1)
        index.upsert(x, ids=range(24))
        check_pruning(index, sketching, q, x)
    assert "head" in simsearch.explain(q, index, kernel=sketching).scan


def in_the_tail(queries):
    """The first axes see nothing of these queries, and each row's tail points along the first."""
    q, x = np.zeros((queries, 128), np.float32), gaussian(12, 128)
    q[:, 64:] = gaussian(queries, 64, 1)
    x[:, 64:] = np.linspace(0.1, 2, 12)[:, None] * q[0, 64:]
    return q, np.concatenate([x, -x])


def coarse_error_along_the_query(queries):
    """Every code is 7.49 above its coarse code, but for one that sets the step."""
    x = np.zeros((12, 128), np.float32)
    x[:, :64] = 16 * np.random.default_rng(0).integers(-2, 3, (12, 64)) + 15.49
    x[:, 0] = 127
    q = np.zeros((queries, 128), np.float32)
    q[:, 1:64] = 1
    return q, np.concatenate([x, -x])


@pytest.mark.parametrize("queries", [1, 14])
@pytest.mark.parametrize("metric", METRICS)
def test_the_suite_fails_without_the_tail(sketching, metric, queries, monkeypatch):
    check_bound(sketching, metric, *in_the_tail(queries), FIRST_AXES, ranks=24)
    monkeypatch.setattr(interface, "TRUST", (1, 1, 0.9))
    with pytest.raises(AssertionError):
        check_bound(sketching, metric, *in_the_tail(queries), FIRST_AXES, ranks=24)


@pytest.mark.parametrize("metric", ["cosine", "dot"])
def test_the_suite_fails_when_the_allowance_for_coarse_codes_is_halved(sketching, metric, monkeypatch):
    check_bound(sketching, metric, *coarse_error_along_the_query(1), FIRST_AXES, ranks=24)
    monkeypatch.setattr(interface, "TRUST", (0.5, 1, 2))
    with pytest.raises(AssertionError):
        check_bound(sketching, metric, *coarse_error_along_the_query(1), FIRST_AXES, ranks=24)


def test_the_suite_fails_when_a_basis_may_lengthen_vectors(sketching, monkeypatch):
    def check():
        check_bound(sketching, "cosine", *draw("gaussian", 1, 24, 100), BASES["far from orthogonal"], ranks=24)

    check()
    monkeypatch.setattr(basis, "contracted", lambda matrix, whole: Basis(matrix.astype(np.float32), whole))
    with pytest.raises(AssertionError):
        check()


@given(make=st.sampled_from(list(BASES)), dim=st.sampled_from([1, 40, 700]))
def test_no_basis_lengthens_a_vector(make, dim):
    matrix = basis.contracted(BASES[make](gaussian(300, dim), np.random.default_rng(dim)), True).matrix
    assert np.linalg.norm(matrix.astype(np.float64), 2) <= 1


def test_the_tails_fall_short_without_the_slack_for_rounding(monkeypatch):
    """These rows lie almost wholly in the head, so a tail is the difference of two nearly equal squares. No search can
    show it, since the allowance for coding is wider than what rounding hides."""

    def shortfalls():
        state = headed_index(gaussian(300, 700), metric="l2")._state()
        slots, head = np.arange(300), state.sketch.head
        codes, terms = state.rows.sample(state.sketch, slots)
        coded = codes * terms[:, :1].astype(np.float64)
        tails = np.sqrt((coded**2).sum(axis=1) - ((coded @ head.basis.matrix.astype(np.float64)) ** 2).sum(axis=1))
        stored = (head.columns["head terms"].take(slots).view(np.uint32)[:, 3] << 16).view(np.float32)
        return (stored < tails).sum()

    assert shortfalls() == 0
    monkeypatch.setattr(interface, "TRUST", (1, 0, 1))
    assert shortfalls() > 0


def check_searches(kernel, q, x, metric, index, k=5):
    """Against the same searches of an index with no head."""
    rows, own = np.arange(len(x)), np.arange(len(q))
    plain = simsearch.Index(x, metric=metric, attributes={"tenant": rows % 7, "document": rows // 9}, device="cpu")
    for options in (
        {},
        {"mask": rows % 3 > 0},
        {"allow": rows[::40]},
        {"where": {"tenant": each(own % 7)}},
        {"group_by": "document", "exclude": each(own)},
    ):
        expected = plain.search(q, k, **options)
        same_bits(index.search(q, k, kernel=kernel, threads=3, **options), expected)
    threshold = expected.scores[0, -1]
    same_bits(index.range_search(q, threshold, kernel=kernel), plain.range_search(q, threshold))


def with_columns(x):
    return {"tenant": np.arange(len(x)) % 7, "document": np.arange(len(x)) // 9}


@pytest.mark.parametrize("whole", [True, False], ids=["whole", "coarse"])
@pytest.mark.parametrize(("metric", "queries"), [("cosine", 1), ("dot", 3), ("l2", 14), ("cosine", 70)])
def test_filters_groups_and_ranges(sketching, metric, queries, whole):
    q, x = embeddings(queries, 1500, 70)
    check_searches(sketching, q, x, metric, headed_index(x, whole=whole, metric=metric, attributes=with_columns(x)))


@pytest.mark.large
@pytest.mark.parametrize("forced", [True, False], ids=["forced", "chosen"])
@pytest.mark.parametrize("metric", METRICS)
def test_enough_rows_for_threads_and_stages(sketching, metric, forced):
    q, x = embeddings(140, 70_000, 256)
    q[1::5] = gaussian(28, 256)  # which the head cannot prune for
    index = (headed_index if forced else simsearch.Index)(x, metric=metric, attributes=with_columns(x))
    index.optimize()
    for count in (1, 4, 33, 140):
        check_searches(sketching, q[:count], x, metric, index)
    assert "head" in simsearch.explain(q[0], index, kernel=sketching).scan


def test_candidates_that_overflow_by_the_head_are_found_by_the_sketch(gpu):
    q, x = draw("gaussian", 26, 40_000, 8)
    expected = simsearch.topk(q, x, 2, device="cpu")
    with configured(gpu_memory=14_000_000), counting(gpu) as counted:
        index = headed_index(x, BASES["zero"], device=gpu)
        same_bits(index.search(q, 2), expected)
        assert "head" in simsearch.explain(q, index).scan
    assert counted["retries"] > 0
