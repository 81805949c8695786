"""simsearch.faiss beside FAISS itself."""

import copy
import pickle

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule
from machine import run_python
from numpy.testing import assert_allclose, assert_array_equal

import simsearch
import simsearch.faiss as ours

theirs = pytest.importorskip("faiss")
BOTH = (ours, theirs)

IDS = st.lists(st.integers(0, 40) | st.sampled_from([-7, 2**40, 2**62]), max_size=25).map(
    lambda ids: np.array(ids, "i8")
)
SELECTORS = st.recursive(
    st.tuples(st.sampled_from(["Batch", "Array"]), IDS)
    | st.tuples(st.just("Range"), st.integers(-10, 40), st.integers(-10, 40))
    | st.tuples(st.just("Bitmap"), st.binary(min_size=1, max_size=5).map(lambda bits: np.frombuffer(bits, np.uint8)))
    | st.just(("All",)),
    lambda inner: st.tuples(st.just("Not"), inner) | st.tuples(st.sampled_from(["And", "Or", "XOr"]), inner, inner),
    max_leaves=3,
)
SEEDS = st.integers(0, 2**32)


class SideBySide(RuleBasedStateMachine):
    """Rows of small whole numbers have exact scores and many ties. Others have neither."""

    @initialize(
        d=st.sampled_from([1, 3, 16, 33]),
        metric=st.sampled_from([ours.METRIC_L2, ours.METRIC_INNER_PRODUCT]),
        description=st.sampled_from(["IDMap2,Flat", "Flat", "IDMap,Flat"]),
        whole=st.booleans(),
        count=st.sampled_from([30, 0]),
    )
    def start(self, d, metric, description, whole, count):
        self.d, self.metric, self.description, self.whole = d, metric, description, whole
        self.slack, self.alive = 1e-5 * (d + 4), []
        self.indexes = self.new()
        self.fill(self.indexes, d, np.arange(count) % 13)

    def new(self):
        return [faiss.index_factory(self.d, self.description, self.metric) for faiss in BOTH]

    def rows(self, seed, count):
        random = np.random.default_rng(seed)
        return (random.integers(-2, 3, (count, self.d)) if self.whole else random.normal(size=(count, self.d))).astype(
            "f4"
        )

    def fill(self, indexes, seed, ids):
        for index in indexes:
            rows = self.rows(seed, len(ids))
            index.add(rows) if self.description == "Flat" else index.add_with_ids(rows, ids)

    def selector(self, faiss, recipe):
        parts = [self.selector(faiss, part) if isinstance(part, tuple) else part for part in recipe[1:]]
        self.alive.append(getattr(faiss, f"IDSelector{recipe[0]}")(*parts))  # FAISS keeps only pointers
        return self.alive[-1]

    def ask(self, method, queries, argument, recipe):
        # On a bare index FAISS has shortcuts for a range and an array, which crash or lose rows if those pass its end.
        recipe = recipe and ("And", recipe, ("All",))
        return [
            getattr(index, method)(
                queries, argument, params=recipe and faiss.SearchParameters(sel=self.selector(faiss, recipe))
            )
            for faiss, index in zip(BOTH, self.indexes, strict=True)
        ]

    def ranking(self, queries, recipe):
        """FAISS's scores and ids for every row that passes."""
        return self.ask("search", queries, self.indexes[1].ntotal + 1, recipe)[1]

    @rule(seed=SEEDS, ids=IDS)
    def add(self, seed, ids):
        self.fill(self.indexes, seed, ids)

    @rule(what=IDS | SELECTORS)
    def remove(self, what):
        selectors = [self.selector(faiss, what) if isinstance(what, tuple) else what for faiss in BOTH]
        assert self.indexes[0].remove_ids(selectors[0]) == self.indexes[1].remove_ids(selectors[1])

    @rule(seed=SEEDS, ids=IDS, add_id=st.sampled_from([0, 100]))
    def merge(self, seed, ids, add_id):
        self.fill(others := self.new(), seed, ids)
        for index, other in zip(self.indexes, others, strict=True):
            index.merge_from(other, 0 if self.description == "Flat" else add_id)
            assert other.ntotal == 0

    @rule(really=st.integers(0, 3))
    def reset(self, really):
        for index in self.indexes * (really == 0):
            index.reset()

    @rule(how=st.sampled_from([ours.clone_index, copy.deepcopy, lambda index: pickle.loads(pickle.dumps(index))]))
    def copy(self, how):
        self.indexes[0] = how(self.indexes[0])

    @rule()
    def each_reads_the_others_bytes(self):
        data = [faiss.serialize_index(index) for faiss, index in zip(BOTH, self.indexes, strict=True)]
        self.indexes = [ours.deserialize_index(data[1]), theirs.deserialize_index(data[0])]
        assert type(self.indexes[0]).__name__ == type(self.indexes[1]).__name__
        if self.description == "Flat":  # FAISS merges only equal classes, and has read this one as a subclass
            self.new = lambda: [type(index)(self.d) for index in self.indexes]
        else:
            self.new = lambda: [
                type(index)(type(faiss.downcast_index(index.index))(self.d))
                for faiss, index in zip(BOTH, self.indexes, strict=True)
            ]

    @rule(seed=SEEDS, count=st.sampled_from([1, 3, 25, 0]), k=st.integers(1, 60), recipe=st.none() | SELECTORS)
    def search(self, seed, count, k, recipe):
        queries = self.rows(seed, count)
        (scores, ids), (their_scores, their_ids) = self.ask("search", queries, k, recipe)
        assert (ids.dtype, ids.shape) == (their_ids.dtype, their_ids.shape)
        assert (scores.shape, scores.dtype) == (their_scores.shape, their_scores.dtype)
        assert_allclose(scores, their_scores, rtol=1e-5, atol=self.slack)
        assert_array_equal(ids == -1, their_ids == -1)
        for found, ranked in zip(
            zip(scores, ids, strict=True), zip(*self.ranking(queries, recipe), strict=True), strict=True
        ):
            assert len(self.unmatched(*(part[found[1] != -1] for part in found), *ranked)[0]) == 0

    def unmatched(self, scores, ids, their_scores, their_ids):
        """The scores of each side that the other has no result for, with the same id and within rounding."""
        free, extra = np.ones(len(their_ids), bool), []
        for score, id in zip(scores, ids, strict=True):
            gaps = np.where(free & (their_ids == id), np.abs(their_scores.astype(float) - score), np.inf)
            if gaps.min(initial=np.inf) <= self.slack + 1e-5 * abs(score):
                free[gaps.argmin()] = False
            else:
                extra.append(score)
        return extra, list(their_scores[free])

    @rule(seed=SEEDS, count=st.sampled_from([1, 25, 0]), rank=st.integers(0, 20), recipe=st.none() | SELECTORS)
    def range_search(self, seed, count, rank, recipe):
        scores, ids = self.indexes[1].search(self.rows(seed, 1), rank + 1)
        radius = scores[0, rank] if ids[0, rank] != -1 else rank - 3  # so that a row is on the edge
        found, expected = self.ask("range_search", self.rows(seed, count), radius, recipe)
        assert [part.dtype for part in found] == [np.uint64, np.float32, np.int64]
        assert len(found[0]) == count + 1
        if self.whole:
            assert_array_equal(found[0], expected[0])
            assert_array_equal(found[2], expected[2])
        for query in range(count):
            sides = [part[lims[query] : lims[query + 1]] for lims, *parts in (found, expected) for part in parts]
            assert_allclose(np.concatenate(self.unmatched(*sides)), radius, rtol=1e-5, atol=self.slack)

    @rule(key=st.integers(-1, 15), count=st.integers(0, 3), method=st.sampled_from(["", "_n", "_batch"]))
    def reconstruct(self, key, count, method):
        if self.description == "IDMap,Flat":  # FAISS cannot
            return
        keys = {"": [key], "_n": range(key, key + count), "_batch": [key] * count}[method]
        arguments = {"": [key], "_n": [key, count], "_batch": [keys]}[method]
        mine, other = (getattr(index, f"reconstruct{method}") for index in self.indexes)
        try:
            for each in keys:  # one at a time, since FAISS aborts the process if one of several is missing
                self.indexes[1].reconstruct(each)
        except RuntimeError:
            with pytest.raises(RuntimeError, match="not found"):
                mine(*arguments)
        else:
            assert_array_equal(mine(*arguments), other(*arguments), strict=True)

    @invariant()
    def a_repeated_id_gives_the_same_row(self):
        if self.description == "IDMap2,Flat":
            ids = theirs.vector_to_array(self.indexes[1].id_map)
            assert_array_equal(*(index.reconstruct_batch(ids) for index in self.indexes))

    @invariant()
    def hold_the_same_rows_and_ids_in_the_same_order(self):
        assert self.indexes[0].ntotal == self.indexes[1].ntotal
        assert_array_equal(ours.serialize_index(self.indexes[0]), theirs.serialize_index(self.indexes[1]), strict=True)


TestSideBySide = pytest.mark.skipif(
    np.lib.NumpyVersion(theirs.__version__) < "1.9.0",
    reason="FAISS 1.8, the last for NumPy 1.24, crashes on these searches",
)(SideBySide.TestCase)
TestSideBySide.settings = settings(stateful_step_count=30)


@pytest.mark.parametrize("description", ["Flat", "IDMap,Flat", "IDMap2,Flat"])
@pytest.mark.parametrize(("writer", "reader"), [BOTH, BOTH[::-1]], ids=["ours to theirs", "theirs to ours"])
def test_each_reads_the_others_files(tmp_path, samples, description, writer, reader):
    corpus, queries = samples
    index = writer.index_factory(16, description, writer.METRIC_INNER_PRODUCT)
    index.add(corpus) if description == "Flat" else index.add_with_ids(corpus, 1000 - np.arange(200))
    writer.write_index(index, str(tmp_path / "a.faiss"))
    assert_array_equal(reader.read_index(str(tmp_path / "a.faiss")).search(queries, 5)[1], index.search(queries, 5)[1])


@pytest.mark.parametrize("metric", [ours.METRIC_L2, ours.METRIC_INNER_PRODUCT])
@pytest.mark.parametrize("k", [5, 203])
def test_knn_and_the_rest_of_a_search(samples, metric, k):
    corpus, queries = samples
    results = []
    for faiss in BOTH:
        index, out = faiss.IndexFlat(16, metric), (np.empty((9, k), "f4"), np.empty((9, k), "i8"))
        index.train(corpus)
        index.add(corpus.astype(np.float64))
        index.search(queries, k, D=out[0], I=out[1])
        rest = [*index.search_and_reconstruct(queries, k), index.assign(queries, k), index.reconstruct_n()]
        results.append([*faiss.knn(queries, corpus, k, metric), *out, *rest])
    for found, expected in zip(*results, strict=True):
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        assert_allclose(found, expected, rtol=1e-5, atol=1e-5)


def test_normalize_l2(samples):
    rows = [np.vstack([samples[0], np.zeros(16, "f4")]) for _ in BOTH]
    for faiss, part in zip(BOTH, rows, strict=True):
        faiss.normalize_L2(part)
    assert_allclose(*rows, atol=1e-6, equal_nan=False)


def test_pointers_and_the_map(samples):
    for faiss in BOTH:
        index, ids = faiss.IndexIDMap(faiss.IndexFlatL2(16)), np.array([5, 6, 7])
        index.add_with_ids(samples[0][:3], ids.astype(float))
        assert index.remove_ids(faiss.IDSelectorBatch(1, faiss.swig_ptr(ids))) == 1
        assert (faiss.vector_to_array(index.id_map).tolist(), index.id_map.at(1), index.id_map.size()) == ([6, 7], 7, 2)
        assert_array_equal(faiss.downcast_index(index.index).reconstruct(0), samples[0][1])


def filled(faiss):
    index = faiss.IndexFlatL2(2)
    index.add(np.ones((1, 2), "f4"))
    return index


@pytest.mark.parametrize(
    ("error", "mistake"),
    [
        (AssertionError, lambda faiss: filled(faiss).add(np.ones((1, 3), "f4"))),
        (ValueError, lambda faiss: filled(faiss).search(np.ones(2, "f4"), 1)),
        (AssertionError, lambda faiss: filled(faiss).search(np.ones((1, 2), "f4"), 0)),
        (AssertionError, lambda faiss: filled(faiss).search(np.ones((1, 2), "f4"), 1, D=np.ones((1, 2), "f4"))),
        (RuntimeError, lambda faiss: filled(faiss).add_with_ids(np.ones((1, 2), "f4"), np.array([1]))),
        (RuntimeError, lambda faiss: filled(faiss).merge_from(faiss.IndexFlatIP(2))),
        (RuntimeError, lambda faiss: filled(faiss).merge_from(filled(faiss), 5)),
        (RuntimeError, lambda faiss: faiss.IndexIDMap(filled(faiss))),
        (RuntimeError, lambda faiss: faiss.index_factory(2, "IDMap,Flat").add(np.ones((1, 2), "f4"))),
        (AssertionError, lambda faiss: faiss.index_factory(2, "IDMap,Flat").add_with_ids(np.ones((2, 2)), np.ones(1))),
        (RuntimeError, lambda faiss: faiss.read_index("/nowhere/a.faiss")),
        (RuntimeError, lambda faiss: faiss.deserialize_index(faiss.serialize_index(filled(faiss))[:-1])),
        (TypeError, lambda faiss: faiss.normalize_L2(np.ones((1, 2)))),
    ],
)
@pytest.mark.parametrize("faiss", BOTH, ids=["ours", "theirs"])
def test_a_mistake_raises_what_it_does_in_faiss(faiss, error, mistake):
    with pytest.raises(error):
        mistake(faiss)


@pytest.mark.parametrize(
    "attempt",
    [
        lambda: ours.IndexIVFFlat(ours.IndexFlatL2(2), 2, 4),
        lambda: ours.IndexHNSWFlat(2, 32),
        lambda: ours.IndexPQ(2, 1, 8),
        lambda: ours.GpuIndexIVFPQ(),
        lambda: ours.ScalarQuantizer.QT_8bit,
        lambda: ours.SearchParametersIVF(nprobe=3),
        lambda: ours.index_factory(2, "IVF4,Flat"),
        lambda: ours.deserialize_index(theirs.serialize_index(theirs.IndexHNSWFlat(2, 4))),
    ],
)
def test_anything_approximate_says_so(attempt):
    with pytest.raises(RuntimeError, match="approximate"):
        attempt()


def test_what_is_not_offered():
    assert not isinstance(filled(ours), ours.IndexIVF)
    with pytest.raises(AttributeError, match=r"no 'Kmeans'.*flat indexes"):
        _ = ours.Kmeans
    with pytest.raises(NotImplementedError, match="METRIC_L2 or METRIC_INNER_PRODUCT"):
        ours.deserialize_index(theirs.serialize_index(theirs.IndexFlat(2, theirs.METRIC_L1)))


def test_a_map_stays_whole_when_a_change_fails_or_is_interrupted(monkeypatch):
    index = ours.IndexIDMap2(ours.IndexFlatL2(1))
    with pytest.raises(ValueError, match="NaN"):
        index.add_with_ids([[1], [np.nan]], [1, 2])

    def interrupted(method):
        def call(*arguments):
            method(*arguments)
            raise KeyboardInterrupt

        return call

    for name in ("add", "remove"):
        monkeypatch.setattr(simsearch.Index, name, interrupted(getattr(simsearch.Index, name)))
    for change in (lambda: index.add_with_ids([[1], [2]], [10, 20]), lambda: index.remove_ids([10])):
        with pytest.raises(KeyboardInterrupt):
            change()
    assert index.search([[0]], 2)[1].tolist() == [[20, -1]]


def test_to_a_gpu_and_back(samples, gpu):
    corpus, queries = samples
    index = ours.IndexIDMap(ours.IndexFlatL2(16))
    index.add_with_ids(corpus, 1000 + np.arange(200))
    expected = index.search(queries, 5)
    for moved in (ours.index_cpu_to_gpu(ours.StandardGpuResources(), 0, index), ours.index_cpu_to_all_gpus(index)):
        assert moved.index._rows.device != "cpu"
        for result in (moved.search(queries, 5), ours.index_gpu_to_cpu(moved).search(queries, 5)):
            assert [part.tobytes() for part in result] == [part.tobytes() for part in expected]


def test_the_calls_for_gpus_with_the_cpu_standing_in(samples, monkeypatch):
    monkeypatch.setattr(ours._gpu, "_devices", lambda: ["cpu", "cpu"])
    corpus, queries = samples
    resources, config = ours.StandardGpuResources(), ours.GpuIndexFlatConfig()
    config.device = 1
    index = ours.GpuIndexFlatIP(resources, 16, config)
    index.add(corpus)
    copies = [ours.index_cpu_to_gpu_multiple_py([resources], index, gpus=[1]), ours.index_cpu_to_all_gpus(index)]
    assert [each.getDevice() for each in (index, *copies)] == [1, 1, 0]
    index.reset()
    for each in (*copies, ours.index_gpu_to_cpu(copies[0])):
        assert_array_equal(each.search(queries, 5)[1], ours.knn(queries, corpus, 5, ours.METRIC_INNER_PRODUCT)[1])


def test_a_gpu_that_is_not_there():
    with pytest.raises(simsearch.DeviceError):
        ours.index_cpu_to_gpu(ours.StandardGpuResources(), ours.get_num_gpus(), filled(ours))


def test_it_does_not_import_faiss():
    assert run_python("import sys, simsearch.faiss; print('faiss' in sys.modules)") == "False"


def test_the_page(run_page):
    assert run_page("from-faiss.md") == 1


@pytest.mark.parametrize("description", ["Flat", "IDMap2,Flat"])
def test_a_shallow_copy_has_its_own_rows(description):
    for faiss in BOTH:
        index, x = faiss.index_factory(2, description), np.eye(2, dtype="f4")
        index.add(x) if description == "Flat" else index.add_with_ids(x, np.arange(2))
        assert copy.copy(index).remove_ids(np.arange(1)) == 1
        assert index.search(x, 1)[1].tolist() == [[0], [1]]


def test_a_lookup_after_an_add_sorts_only_the_new_ids(monkeypatch):
    index, sorted_sizes, argsort = ours.index_factory(1, "IDMap2,Flat"), [], np.argsort
    index.add_with_ids(np.arange(100, dtype="f4")[:, None], np.arange(100)[::-1])
    assert index.reconstruct(5) == 94
    monkeypatch.setattr(np, "argsort", lambda ids, **options: sorted_sizes.append(len(ids)) or argsort(ids, **options))
    for value, id in enumerate([200, 5, -3, 5], 100):
        index.add_with_ids(np.full((1, 1), value, "f4"), np.array([id]))
        assert index.reconstruct_batch([id, 6]).tolist() == [[value], [93]]
    assert index.reconstruct_batch([200, 5, -3, 99, 0]).ravel().tolist() == [100, 103, 102, 0, 99]
    assert max(sorted_sizes) == 1
