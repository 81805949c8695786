"""Looks for the searches in which a float32 peer is quicker: FAISS and NumPy on one thread, and torch on a GPU.

Peers never normalise. Against an `Index` they get float32 rows and their squares beforehand, and against a one-shot
call the same arrays as simsearch. SIMSEARCH_BENCH_SEED draws other cases.
"""

import functools
import math
import os

import numpy as np
import pytest
from cases import TIES, Case, Limits, drawn
from machines import DEVICES
from peers import synced

import simsearch
from simsearch._timing import median_seconds

DRAWN = 300
LIMITS = {"cpu": Limits(1e10, 6e7, 2e6), "cuda": Limits(2e12, 6e7, 3e7)}
SHORT_CALL, TOLERATED = 50e-6, {"cpu": 10e-6, "cuda": 50e-6}  # seconds


def listed(rows, queries):
    """With its target, for a device that suits so many."""
    yield from ((Case(*shape, 1, "l2"), 0.9) for shape in [(50_000, 16, 16), (50_000, 256, 8), (50_000, 10, 768)])
    yield Case(rows, 1024, 128, 1, "l2"), 0.9
    yield Case(queries, rows, 768, 10_000), 0.9
    yield Case(queries, rows * 3 // 10, 3072, 1000), 0.9
    yield Case(queries, 50_000, 256, 1000), 0.9
    yield Case(queries, 10_000, 128, 10_000), 0.9
    yield Case(queries, rows, 768, 10, family="ten clusters"), 0.9
    yield Case(queries, rows, 2, 10, "l2", "three cities"), 0.9
    yield Case(queries, rows, 768, 10, family="outlier dimensions"), 8 if rows >= 10**6 else 0.9
    yield Case(queries, rows, 128, 10, "l2", "90% zero rows"), 0.9
    yield Case(32, rows, 768, 10, indexed=False), 0.9
    yield Case(32, rows, 768, 10, indexed=False, dtype="float16"), 0.6
    yield Case(1, 1_000_000, 2, 10, "l2", indexed=False), 0.9
    yield Case(1, rows, 768, 10, indexed=False, order="F"), 0.9
    yield Case(1, rows, 768, 10, indexed=False, dtype="float64"), 0.9
    yield Case(queries, rows // 10, 768, 0, indexed=False), 0.9
    yield from ((Case(queries, rows, 768, 10, family=family), 0.3) for family in TIES)


LISTED = {"cpu": list(listed(100_000, 128)), "cuda": list(listed(1_000_000, 1024))}


def numpy_search(case, q, x, squares=None):
    q, x = (part if part.dtype == np.float64 else part.astype(np.float32, copy=False) for part in (q, x))
    if case.k == 0:
        return q @ x.T
    if case.metric == "l2" and squares is None:
        squares = np.einsum("ij,ij->i", x, x) / 2
    found, step = [], max(256, 2**18 // len(x))
    for first in range(0, len(q), step):
        worse = -q[first : first + step] @ x.T
        if case.metric == "l2":
            worse += squares
        ids = worse.argmin(1)[:, None] if case.k == 1 else np.argpartition(worse, case.k - 1, 1)[:, : case.k]
        scores = np.take_along_axis(worse, ids, 1)
        order = scores.argsort(1)
        found.append((np.take_along_axis(scores, order, 1), np.take_along_axis(ids, order, 1)))
    return found


def cpu_peers(case, q, x):
    faiss = pytest.importorskip("faiss")
    metric = faiss.METRIC_L2 if case.metric == "l2" else faiss.METRIC_INNER_PRODUCT
    x = np.ascontiguousarray(x, np.float32) if case.indexed else x
    squares = np.einsum("ij,ij->i", x, x) / 2 if case.indexed else None
    peers = {"NumPy": functools.partial(numpy_search, case, q, x, squares)}
    if case.indexed:
        flat = faiss.IndexFlat(case.dim, metric)
        flat.add(x)
        return peers | {"FAISS": functools.partial(flat.search, q, case.k)}
    return peers | ({"FAISS": functools.partial(faiss.knn, q, x, case.k, metric)} if case.k else {})


def torch_search(case, q, x, squares=None):
    q, x = (part if case.dtype == "float16" and not case.indexed else part.float() for part in (q, x))
    if case.k == 0:
        return q @ x.T
    if case.metric == "l2" and squares is None:
        squares = x.norm(dim=1).square_().div_(2)
    parts = q.split(max(1, 2**30 // len(x)))
    scores = (squares.addmm(part, x.T, beta=-1) if case.metric == "l2" else part @ x.T for part in parts)
    return [each.max(1) if case.k == 1 else each.topk(case.k) for each in scores]


def race(case, device):
    """Our call, and the peers'."""
    q, x = case.arrays()
    if device == "cpu":
        peers, options = cpu_peers(case, q, x), {"threads": 1}
    else:
        torch = pytest.importorskip("torch")
        torch.backends.cuda.matmul.allow_tf32 = False
        q, x, options = torch.from_numpy(q).cuda(), torch.from_numpy(x).cuda(), {}
        ready = x.float().contiguous()
        given = (ready, ready.square().sum(1) / 2) if case.indexed else (x,)
        peers = {"torch": synced(torch_search, case, q, *given)}
    if case.indexed:
        index = simsearch.Index(x, metric=case.metric, device=device)
        index.optimize()
        ours = functools.partial(index.search, q, case.k, **options)
    else:
        function, k = (simsearch.topk, [case.k]) if case.k else (simsearch.similarity, [])
        ours = functools.partial(function, q, x, *k, metric=case.metric, device=device, **options)
    return ours if device == "cpu" else synced(ours), peers


@pytest.fixture(autouse=True)
def _one_thread(device):
    if device == "cpu":
        pytest.importorskip("faiss")  # first, so that its threads are found
    with pytest.importorskip("threadpoolctl").threadpool_limits(1):
        yield


@pytest.mark.parametrize("number", range(len(LISTED["cpu"])))
@pytest.mark.parametrize("device", DEVICES)
def test_listed(compare, device, number):
    case, target = LISTED[device][number]
    compare(f"{device}, {case}", *race(case, device), target, budget=0.2, once_over=0.5)


@pytest.mark.parametrize("device", DEVICES)
def test_neighbors(compare, device):
    x = Case(0, 10_000 if device == "cpu" else 300_000, 768, 10).arrays()[1]
    index = simsearch.Index(x, device=device)
    index.optimize()
    compare(f"{device}, neighbors", lambda: index.neighbors(10), {"its searches": lambda: index.search(x, 11)}, 0.9)


@pytest.mark.parametrize("device", DEVICES)
def test_drawn(benchmark, note, hold, device):
    seed, judged = int(os.environ.get("SIMSEARCH_BENCH_SEED", 0)), []
    for case in drawn(seed, DRAWN, LIMITS[device]):
        ours, peers = race(case, device)
        once_over = 0.05 if device == "cpu" else math.inf
        own, *theirs = (median_seconds(call, 0.01, once_over=once_over) for call in (ours, *peers.values()))
        near = min(theirs) < SHORT_CALL and own - min(theirs) <= TOLERATED[device]
        judged.append((max(min(theirs) / own, near), own, case))
    benchmark.pedantic(ours)
    benchmark.extra_info.update(cases=[{"ratio": r, "seconds": s, **case._asdict()} for r, s, case in judged])
    label = f"{device}, {DRAWN} cases of seed {seed}"
    hold(label, "% at 0.95 of the best peer", 100 * np.mean([ratio >= 0.95 for ratio, *_ in judged]), least=95)
    hold(label, "at worst, but for ties", min(r for r, _, case in judged if case.family not in TIES), least=0.6)
    for ratio, seconds, case in sorted(judged)[:10]:
        note(f"  {ratio:.2f}x, {seconds * 1e3:.3g} ms: {case}")
