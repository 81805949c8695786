"""The CPU against the fastest peer, with the same threads. Peers get vectors that are normalised already.

A CPU with AMX is measured on 1M rows, against targets of its own. SIMSEARCH_BENCH_PEERS narrows the peers.
"""

import functools
import importlib
import os

import numpy as np
import pytest
from corpora import token_embeddings
from machines import AMX

import simsearch
from simsearch._devices.cpu import cpu
from simsearch._devices.settings import settings

CPU_KERNELS = cpu.kernels()
ROWS, DIM = 1_000_000 if AMX else 200_000, 768


def peer_module(name):
    if name.split(".")[0] not in os.environ.get("SIMSEARCH_BENCH_PEERS", name):
        return None
    try:
        return importlib.import_module(name)
    except ImportError:
        return None


def numpy_topk(q, x, k):
    return [np.argpartition(q[i : i + 256] @ x.T, -k, axis=1)[:, -k:] for i in range(0, len(q), 256)]


class Data:
    def __init__(self, kind, rows, dim):
        random = np.random.default_rng(0)
        if kind == "real":
            both = random.permutation(token_embeddings("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"))
        else:
            both = random.standard_normal((1024 + rows, dim), dtype=np.float32)
        if kind == "100 clusters":
            both *= 0.1
            both += random.standard_normal((100, dim), dtype=np.float32)[random.integers(100, size=len(both))]
        self.q, self.raw = both[:1024], both[1024:]
        if kind == "ten copies":
            self.raw = np.tile(self.raw[: rows // 10], (10, 1))
        if kind == "sorted":  # from worst to best, for queries that are all near the first
            self.q = self.q[:1] + 0.1 * self.q
            self.raw = self.raw[np.argsort(self.raw @ self.q[0] / np.linalg.norm(self.raw, axis=1))]
        self.unit = self.raw / np.sqrt(np.einsum("ij,ij->i", self.raw, self.raw))[:, None]
        self.index = simsearch.Index(self.raw, copy=False, device="cpu")
        self.index.optimize()  # or it would choose a head's basis in the middle of some row's timing

    @functools.cached_property
    def flat(self):
        index = peer_module("faiss").IndexFlatIP(self.unit.shape[1])
        index.add(self.unit)
        return index

    def peers(self, queries, k, everyone=False):
        """Without `everyone`, those that have never come first are left out."""
        q, x = self.q[:queries] / np.linalg.norm(self.q[:queries], axis=1, keepdims=True), self.unit
        one = q[0]
        found = {"NumPy": (lambda: np.argpartition(x @ one, -k)[-k:]) if queries == 1 else lambda: numpy_topk(q, x, k)}
        if peer_module("faiss"):
            found["FAISS"] = functools.partial(self.flat.search, q, k)
        if torch := peer_module("torch"):
            a, b = torch.from_numpy(q), torch.from_numpy(x).T
            found["torch"] = lambda: [torch.topk(a[i : i + 256] @ b, k) for i in range(0, queries, 256)]
        if everyone and (neighbors := peer_module("sklearn.neighbors")):
            # On unit vectors this gives cosine's order, and has scikit-learn's fast path.
            fitted = neighbors.NearestNeighbors(algorithm="brute", metric="euclidean").fit(x)
            found["scikit-learn"] = lambda: fitted.kneighbors(q, k)
        if everyone and queries <= 32 and (usearch := peer_module("usearch.index")):
            threads = settings.threads_for()
            found["USearch"] = lambda: usearch.search(x, q, k, usearch.MetricKind.IP, exact=True, threads=threads)
        return found


@functools.lru_cache(maxsize=1)
def data(kind="gaussian", rows=ROWS, dim=DIM):
    return Data(kind, rows, dim)


@pytest.fixture
def race(compare):
    def run(label, ours, peers, target=None, **options):
        compare(label, ours, peers, target, rest=0.25, budget=0.5, **options)

    return run


@pytest.mark.parametrize(("queries", "targets"), [(1, (3.5, 3.5)), (32, (2, 4)), (1024, (1.4, 5))])
def test_index(race, queries, targets):
    d = data()
    race(f"Index, {queries:,} queries", lambda: d.index.search(d.q[:queries]), d.peers(queries, 10, True), targets[AMX])


@pytest.mark.parametrize(("queries", "targets"), [(1, (0.9, 0.9)), (32, (None, None)), (1024, (1.15, 3))])
def test_one_shot(race, queries, targets):
    d = data()
    ours = functools.partial(simsearch.topk, d.q[:queries], d.raw, device="cpu")
    race(f"topk, {queries:,} queries", ours, d.peers(queries, 10), targets[AMX])


@pytest.mark.parametrize("kernel", [name for name, k in CPU_KERNELS.items() if not k.obstacle])
@pytest.mark.parametrize("queries", [1, 32])
def test_each_kernel(race, kernel, queries):
    d = data()
    race(f"{kernel}, {queries} queries", lambda: d.index.search(d.q[:queries], kernel=kernel), {})


def test_build(race):
    faiss, d = pytest.importorskip("faiss"), data()

    def peer():
        faiss.normalize_L2(d.unit)
        faiss.IndexFlatIP(DIM).add(d.unit)

    race("building an Index", lambda: simsearch.Index(d.raw, device="cpu"), {"FAISS": peer}, 1 / 3)


@pytest.mark.parametrize("queries", [1, 32, 1024])
def test_k_100(race, queries):
    d = data()
    race(f"k = 100, {queries:,} queries", lambda: d.index.search(d.q[:queries], 100), d.peers(queries, 100), 1)


@pytest.mark.parametrize("queries", [1, 32, 1024])
@pytest.mark.parametrize("dim", [128, 384, 1536])
def test_other_dimensions(race, dim, queries):
    d = data(dim=dim)
    race(f"d = {dim:,}, {queries:,} queries", lambda: d.index.search(d.q[:queries]), d.peers(queries, 10), 1)


@pytest.mark.parametrize("queries", [1, 32, 1024])
@pytest.mark.parametrize("kind", ["real", "100 clusters", "ten copies", "sorted"])
def test_other_data(race, kind, queries):
    d, target = data(kind), 1 if kind == "real" else 1 / 1.5
    race(f"{kind}, {queries:,} queries", lambda: d.index.search(d.q[:queries]), d.peers(queries, 10), target)


@pytest.mark.parametrize("queries", [1, 32])
def test_ten_times_the_rows(race, queries):
    """The ratio is 1 where time is linear in rows."""
    large = data(rows=2_000_000, dim=384)
    tenths = [simsearch.Index(part, copy=False, device="cpu") for part in np.split(large.raw, 10)]
    q = large.q[:queries]
    peers = {"ten searches of a tenth": lambda: [tenth.search(q) for tenth in tenths]}
    race(f"2M x 384, {queries} queries", lambda: large.index.search(q), peers, 0.8)


def test_a_tiny_call(race):
    d = data(rows=1000, dim=128)
    index = simsearch.Index(d.raw)
    race("Index, 1 query, 1,000 x 128", functools.partial(index.search, d.q[0]), d.peers(1, 10, True), 1.5, turns=11)
