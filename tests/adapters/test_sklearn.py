import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

pytest.importorskip("sklearn", minversion="1.6")

from sklearn import neighbors
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from simsearch.sklearn import KNeighborsTransformer


@pytest.mark.parametrize("options", [{}, {"metric": "cosine", "mode": "connectivity"}])
def test_estimator_checks(options):
    results = check_estimator(KNeighborsTransformer(**options), on_skip=None, on_fail=None)
    # The array API checks skip themselves unless SciPy was started in that mode.
    others = [result for result in results if "array_api" not in result["check_name"] or result["status"] != "skipped"]
    assert [(result["check_name"], result["exception"]) for result in others if result["status"] != "passed"] == []
    assert len(others) > 35


@pytest.mark.parametrize("metric", ["euclidean", "minkowski", "cosine"])
@pytest.mark.parametrize("mode", ["distance", "connectivity"])
def test_the_graph_of_scikit_learns_own_class(samples, metric, mode):
    corpus, queries = (part.astype(np.float64) for part in samples)
    ours = KNeighborsTransformer(metric=metric, mode=mode, n_jobs=-1).fit(corpus)
    theirs = neighbors.KNeighborsTransformer(metric=metric, mode=mode).fit(corpus)
    assert ours.effective_metric_ == theirs.effective_metric_
    for graph in (lambda t: t.transform(queries), lambda t: t.transform(corpus), lambda t: t.kneighbors_graph()):
        found, expected = graph(pickle.loads(pickle.dumps(ours))), graph(theirs)
        assert (type(found), found.shape) == (type(expected), expected.shape)
        assert_array_equal(found.indptr, expected.indptr)
        assert_array_equal(found.indices, expected.indices)
        assert_allclose(found.data, expected.data, atol=1e-6)


def test_feeds_a_precomputed_estimator(samples):
    corpus, queries = samples
    classes = corpus[:, :3].argmax(axis=1)
    pipeline = make_pipeline(KNeighborsTransformer(), neighbors.KNeighborsClassifier(metric="precomputed"))
    expected = neighbors.KNeighborsClassifier().fit(corpus, classes).predict(queries)
    assert_array_equal(pipeline.fit(corpus, classes).predict(queries), expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "manhattan"}, "metric must be one of"),
        ({"metric": "minkowski", "p": 1}, "needs p=2"),
        ({"mode": "weights"}, "mode must be one of"),
        ({"n_neighbors": 0}, "n_neighbors must be 1 or more"),
        ({"n_neighbors": 200}, "201 neighbors were asked for, but n_samples=200"),
    ],
)
def test_bad_parameters(samples, options, message):
    with pytest.raises(ValueError, match=message):
        KNeighborsTransformer(**options).fit_transform(samples[0])
