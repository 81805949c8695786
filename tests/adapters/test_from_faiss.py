"""What docs/from-faiss.md says gives the same answers does."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import simsearch

faiss = pytest.importorskip("faiss")


def unit(rows):
    rows = rows.copy()
    faiss.normalize_L2(rows)
    return rows


@pytest.mark.parametrize("metric", ["dot", "cosine", "l2"])
def test_flat_indexes_with_ids_removals_and_filters(samples, metric):
    corpus, queries = samples
    prepare = unit if metric == "cosine" else np.copy
    ids = 1000 + np.arange(len(corpus))
    theirs = faiss.IndexIDMap(faiss.IndexFlatL2(16) if metric == "l2" else faiss.IndexFlatIP(16))
    theirs.add_with_ids(prepare(corpus), ids)
    ours = simsearch.Index(dim=16, metric=metric)
    ours.add(corpus, ids=ids)
    assert ours.remove(ids[:20]) == theirs.remove_ids(ids[:20])
    selector = faiss.IDSelectorBatch(ids[::2].copy())
    their_scores, their_ids = theirs.search(prepare(queries), 5, params=faiss.SearchParameters(sel=selector))
    scores, found = ours.search(queries, 5, allow=ids[::2])
    assert_array_equal(found, their_ids)
    assert_allclose(scores**2 if metric == "l2" else scores, their_scores, rtol=1e-4)


def test_a_radius_is_the_square_of_a_threshold(samples):
    corpus, queries = samples
    theirs = faiss.IndexFlatL2(16)
    theirs.add(corpus)
    limits, _, their_ids = theirs.range_search(queries, 16.0)
    offsets, _, ids = simsearch.Index(corpus, metric="l2").range_search(queries, 4.0)
    assert_array_equal(offsets, limits)
    assert sorted(ids) == sorted(their_ids) != []
