"""Filters for each query, and groups, on every kernel, against a plain model."""

import model
import numpy as np
import pytest
from corpora import KINDS, draw, gaussian
from hypothesis import given
from hypothesis import strategies as st
from machine import configured, counting, is_emulated
from model import best, check_rows
from oracle import METRICS, same_bits, true_scores, unpruned

import simsearch
from simsearch import Filter, Index, each


def rankings(index, queries):
    return list(zip(*index.search(queries, max(1, len(index)), kernel="scalar"), strict=True))


@given(
    data=st.data(),
    metric=st.sampled_from(METRICS),
    rows=st.sampled_from([9, 70, 600]),
    count=st.sampled_from([1, 3, 7, 35]),
)
def test_any_columns_filters_and_changes(kernel, data, metric, rows, count):
    q, x = draw(data.draw(st.sampled_from(["gaussian", "few values", "copies"])), count, rows + 20, 6, rows + count)
    names = data.draw(st.sets(st.sampled_from(sorted(model.COLUMNS)), min_size=1, max_size=3))
    first, later = data.draw(model.columns(rows, sorted(names))), data.draw(model.columns(20))
    index = Index(x[:rows], ids=3 * np.arange(rows), attributes=first, metric=metric)
    values = {3 * row: {name: own[row] for name, own in first.items()} for row in range(rows)}

    shape = data.draw(st.sampled_from(["operands", "whole filters", "prepared"]))
    if shape == "whole filters":
        pool = data.draw(st.lists(st.none() | model.filters(names), min_size=1, max_size=4))
        where = each([pool[query % len(pool)] for query in range(count)])
    else:
        where = data.draw(model.filters(names, count))
    given = Filter(where) if shape == "prepared" else where
    lists = st.lists(st.lists(st.integers(-1, 3 * rows), max_size=8), min_size=count, max_size=count).map(each)
    listed = data.draw(st.sampled_from([{}, {}, {"allow": lists}, {"exclude": lists}, {"exclude": st.just([0, 3, 6])}]))
    listed = {name: data.draw(ids) for name, ids in listed.items()}
    group_by = data.draw(st.sampled_from([None, *sorted(names.intersection(model.GROUPABLE))]))
    k = data.draw(st.sampled_from([1, 4, 30]))

    def check():
        expected = []
        for query, ranking in enumerate(rankings(index, q)):
            own, ids = model.for_query(where, query), model.for_query(listed, query)
            passing = {i for i, row in values.items() if model.passes(own, row) and i in ids.get("allow", [i])}
            wanted = passing.difference(ids.get("exclude", [])).__contains__
            expected.append(best(ranking, k, wanted, group_by and (lambda i: values[i].get(group_by))))
            if query < 2:
                same_bits(index.search(q[query], k, group_by=group_by, where=own, kernel=kernel, **ids), expected[-1])
        check_rows(index.search(q, k, group_by=group_by, where=given, kernel=kernel, **listed), expected)

    check()
    changed = [*range(0, 20, 2), *range(-10, 0)]
    index.upsert(x[rows:], ids=changed, attributes=later)
    for row, row_id in enumerate(changed):
        values[row_id] = values.get(row_id, {}) | {name: own[row] for name, own in later.items()}
    index.remove([3, 9, 15])
    values = {i: row for i, row in values.items() if i not in (3, 9, 15)}
    check()


def check_tenants(kernel, q, x, tenants, documents, k=5, metric="cosine"):
    """Each query has the tenant of a random row, so large tenants and tiny ones both come."""
    index = Index(x, attributes={"tenant": tenants, "document": documents}, metric=metric)
    index.remove(range(0, len(x), 50))
    wanted = tenants[np.random.default_rng(1).integers(len(x), size=len(q))]
    ranked = index.search(q, len(x), device="cpu")
    for operator, compare in (("$eq", np.equal), ("$gte", np.greater_equal)):
        for group_by in (None, "document"):
            expected = []
            for scores, ids, tenant in zip(*ranked, wanted, strict=True):
                places = np.flatnonzero(compare(tenants[ids], tenant))
                if group_by:
                    places = places[np.sort(np.unique(documents[ids[places]], return_index=True)[1])]
                expected.append((scores[places[:k]], ids[places[:k]]))
            where = {"tenant": {operator: each(wanted)}}
            check_rows(index.search(q, k, where=where, group_by=group_by, kernel=kernel, threads=3), expected)


@pytest.mark.large
@pytest.mark.parametrize("kind", ["gaussian", "clusters", "copies"])
@pytest.mark.parametrize(("queries", "k"), [(3, 5), (40, 5), (150, 5), (9, 700)])
def test_enough_rows_for_lists_threads_and_stages(kernel, kind, queries, k):
    q, x = draw(kind, queries, 40_000, 24)
    tenants = np.minimum(np.random.default_rng(0).zipf(1.3, len(x)), 5000)
    check_tenants(kernel, q, x, tenants, np.arange(len(x)) ** 2 // 400_000, k)


@pytest.mark.parametrize("budget", [1, 2, 8], ids=["streamed", "sketch", "all"])
def test_within_any_budget(gpu, budget):
    q, x = draw("gaussian", 6, 2500, 256)
    with configured(gpu_memory=budget * 2**20):
        check_tenants(f"{gpu}-int8", q, x, np.arange(2500) % 7, np.arange(2500) // 9, metric="l2")


def test_groups_and_own_filters_survive_an_overflow(gpu):
    q, x = map(np.abs, draw("copies", 5 if is_emulated(gpu) else 200, 60_000, 1))
    index = Index(x, ids=np.arange(len(x))[::-1], attributes={"a": np.arange(len(x)) // 3})
    options = {"k": 2, "group_by": "a", "exclude": each(np.arange(len(q)))}
    with configured(gpu_memory=6_800_000), counting(gpu) as counted:
        same_bits(index.search(q, kernel=f"{gpu}-int8", **options), index.search(q, device="cpu", **options))
    assert counted["retries"] > 0


@pytest.mark.parametrize("metric", METRICS)
def test_a_mask_for_each_query(kernel, metric):
    q, x = draw("gaussian", 6, 333, 10)
    q[4] = 0
    masks = np.random.default_rng(0).random((6, 333)) < np.array([[1], [0.5], [0.01], [0], [0.3], [0.9]])
    masks[:, 7], x[7] = False, np.nan
    expected = [unpruned(query, x, 8, metric, mask) for query, mask in zip(q, masks, strict=True)]
    check_rows(simsearch.topk(q, x, 8, metric=metric, mask=each(masks), kernel=kernel), expected)
    index = Index(np.nan_to_num(x), metric=metric)
    index.upsert(x[:3], ids=[0, 1, 2])  # so that the slots are out of order
    check_rows(index.search(q, 8, mask=each(masks), kernel=kernel), expected)
    threshold = expected[1].scores[4]
    found = index.range_search(q, threshold, mask=each(masks), kernel=kernel)
    alone = [index.range_search(query, threshold, mask=mask) for query, mask in zip(q, masks, strict=True)]
    assert found.counts.tolist() == [len(one.ids) for one in alone]
    same_bits(found[1:], [np.concatenate(parts) for parts in list(zip(*alone, strict=True))[1:]])


@pytest.mark.parametrize("metric", METRICS)
def test_score_has_the_bits_of_a_search(kernel, metric):
    q, x = draw("varied norms", 5, 300, 37)
    index = Index(x, ids=1000 - np.arange(300), attributes={"a": np.arange(300)}, metric=metric)
    found = index.search(q, 300, where={"a": {"$lt": each([300, 0, 7, 299, 1])}})
    assert np.array_equal(index.score(q, found.ids, kernel=kernel), found.scores, equal_nan=True)
    same_bits(
        [index.score(q, found.ids[0], kernel=kernel)[0], index.score(q[0], found.ids[0], kernel=kernel)],
        [found.scores[0]] * 2,
    )
    assert (
        index.score(q, [], kernel=kernel).shape == (5, 0) and index.score(q[0], found.ids[0, 3]) == found.scores[0, 3]
    )


@pytest.mark.parametrize("metric", ["dot", "l2"])
@pytest.mark.parametrize("kind", sorted(set(KINDS) - {"extreme norms"}))
def test_similarity_by_other_metrics(kernel, metric, kind):
    q, x = draw(kind, 34, 70, 37)
    q[1], x[2], x[3] = 0, 0, q[0]
    matrix, exact = simsearch.similarity(q, x, metric=metric, kernel=kernel), true_scores(q, x, metric)[0]
    scale = exact if metric == "l2" else np.outer(*(np.linalg.norm(part.astype(float), axis=1) for part in (q, x)))
    assert (np.abs(matrix - exact) <= 1e-5 * scale).all()


@pytest.mark.parametrize("queries", [1, 3])
def test_few_queries_under_a_filter_that_passes_almost_nothing(kernel, queries):
    (q, x), allowed = draw("gaussian", queries, 8300, 8), np.array([2, 3, 4100, 8299])
    index, alone = (Index(x[rows], ids=rows, attributes={"pair": rows // 2}) for rows in (np.arange(len(x)), allowed))
    for options in ({}, {"group_by": "pair"}):
        same_bits(index.search(q, 3, allow=allowed, kernel=kernel, **options), alone.search(q, 3, **options))
    same_bits(index.range_search(q, -0.2, allow=allowed, kernel=kernel), alone.range_search(q, -0.2))


def test_neighbors_among_the_rows_that_pass(device, monkeypatch):
    monkeypatch.setattr("simsearch._reading._NEIGHBOR_VALUES", 100)  # several batches
    x, tenants = gaussian(40, 8), np.arange(40) ** 2 // 150
    index = Index(x, attributes={"tenant": tenants}, device=device)
    ranked = rankings(index, x)
    for where, passes in [
        ({"tenant": each(tenants)}, tenants[:, None] == tenants),
        ({"tenant": 9}, [tenants == 9] * 40),
    ]:
        expected = [best(ranked[row], 4, lambda i, row=row, own=passes[row]: i != row and own[i]) for row in range(40)]
        check_rows(index.neighbors(4, where=where), expected)
