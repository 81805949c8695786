"""What a database does with an Index beyond top-k, on the CPU at 200,000 x 768."""

import functools
import time

import numpy as np
import pytest
from corpora import gaussian

import simsearch

ROWS, DIM = 200_000, 768


@pytest.fixture(scope="module")
def x():
    return gaussian(ROWS, DIM)


@pytest.fixture
def race(compare):
    return functools.partial(compare, rest=0.25, budget=0.5)


@pytest.mark.parametrize("queries", [1, 32])
@pytest.mark.parametrize("how", ["mask", "allow"])
@pytest.mark.parametrize(("share", "target"), [(0.01, 5), (0.5, 1)])
def test_filter(compare, x, how, share, target, queries):
    index, q = simsearch.Index(x, copy=False, device="cpu"), gaussian(queries, DIM, 1)
    mask = np.random.default_rng(0).random(ROWS) < share
    given = {how: mask if how == "mask" else np.flatnonzero(mask)}
    compare(
        f"{how} of {share:.0%}, {queries} queries",
        lambda: index.search(q, **given),
        {"no filter": lambda: index.search(q)},
        target,
        turns=41,  # with no rest between them, since both sides use the same threads
    )


@pytest.mark.parametrize("named", [False, True])
def test_single_adds(race, x, named):
    def add():
        index = simsearch.Index(dim=DIM, device="cpu") if named else simsearch.Index(x, copy=False, device="cpu")
        for i, row in enumerate(x[:10_000]):
            index.add(row, ids=[-i] if named else None)

    label = "10,000 adds, with ids, from empty" if named else "a build and 10,000 adds"
    race(label, add, {"one second": lambda: time.sleep(1)}, 1)


@pytest.mark.parametrize("metric", ["dot", "l2"])
@pytest.mark.parametrize("search", ["top-k", "range"])
def test_against_faiss(race, x, metric, search):
    faiss = pytest.importorskip("faiss")
    flat = (faiss.IndexFlatIP if metric == "dot" else faiss.IndexFlatL2)(DIM)
    flat.add(x)
    index, q = simsearch.Index(x, metric=metric, copy=False, device="cpu"), gaussian(1, DIM, 1)
    if search == "top-k":
        ours, peer = lambda: index.search(q), lambda: flat.search(q, 10)
    else:
        threshold = float(index.search(q, 100).scores[0, -1])
        radius = threshold if metric == "dot" else threshold**2
        ours, peer = lambda: index.range_search(q, threshold), lambda: flat.range_search(q, radius)
    race(f"{metric}, {search}, 1 query", ours, {"FAISS": peer}, 2)


def test_load(race, x, tmp_path):
    faiss = pytest.importorskip("faiss")
    flat = faiss.IndexFlatIP(DIM)
    flat.add(x)
    ours, theirs = tmp_path / "ours", tmp_path / "theirs"
    faiss.write_index(flat, str(theirs))
    simsearch.Index(x, copy=False, device="cpu").save(ours)
    peers = {"FAISS read_index": lambda: faiss.read_index(str(theirs))}
    also = {"load()": lambda: simsearch.Index.load(ours)}
    race("load(mmap=True)", lambda: simsearch.Index.load(ours, mmap=True), peers, 3, also)
    ours.unlink()
    theirs.unlink()
