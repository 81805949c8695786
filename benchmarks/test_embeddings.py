"""Real embeddings, against exact and approximate peers. Whole Python calls, with queries that change at each.

SIMSEARCH_BENCH_EMBEDDINGS names the files that embeddings.py makes, with colons between them. Targets are for a million
rows, on an H100 and 16 cores with AMX. `-k "not rival"` leaves out the other libraries' indexes, which take minutes.
"""

import contextlib
import functools
import itertools
import math
import os
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from machines import AMX, DEVICES, NO_GPU
from peers import matmul_topk, synced

import simsearch
from simsearch._devices.settings import settings
from simsearch._store import heads
from simsearch._timing import median_seconds

FILES = [Path(name) for name in os.environ.get("SIMSEARCH_BENCH_EMBEDDINGS", "").split(os.pathsep) if name]
pytestmark = pytest.mark.skipif(not FILES, reason="SIMSEARCH_BENCH_EMBEDDINGS names no file from embeddings.py")

K, MOST_K, BATCH, AVX2_ROWS = 10, 100, 1024, 200_000
# Times the peer, by device, queries and k, and then by dimension.
TARGETS = {
    ("cuda", 1, K): {768: 6, 384: 4.5},
    ("cuda", 32, K): {768: 8.5, 384: 6.5},
    ("cuda", BATCH, K): {768: 32, 384: 26},
    ("cuda", BATCH, MOST_K): {768: 19, 384: 16},
    ("cpu", 1, K): {768: 14, 384: 13},
    ("cpu", 32, K): {768: 18, 384: 16},
    ("cpu", BATCH, K): {768: 30, 384: 33},
}
TIMING = {
    "cuda": {"budget": 0.1, "once_over": math.inf},  # a first call may compile
    "cpu": {"budget": 0.3, "once_over": 1.0, "rest": 0.25},
}


def timed(function, *arguments, **keywords):
    began = time.perf_counter()
    return function(*arguments, **keywords), time.perf_counter() - began


def placed(array, device):
    return array if device == "cpu" else tensor(array, device)


def tensor(array, device):
    torch = pytest.importorskip("torch")
    torch.backends.cuda.matmul.allow_tf32 = False
    return torch.from_numpy(array).to(device)


def on_host(array):
    return array if isinstance(array, np.ndarray) else array.cpu().numpy()


class Batches:
    """Draws from some queries, on a device. Where a batch is all of them, only their order can change."""

    def __init__(self, queries, count, device, place=placed):
        random, whole = np.random.default_rng(0), len(queries) // count * count
        rounds = [random.permutation(len(queries))[:whole] for _ in range(math.ceil(8 * count / whole))]
        self.rows, self.device = np.reshape(rounds, (-1, count)), device
        self.each = list(place(queries[self.rows], device))

    def calls(self, search, *arguments, **keywords):
        """A function that searches for the next batch, and returns with its work finished."""
        turns = itertools.cycle(self.each)

        def call():
            return search(next(turns), *arguments, **keywords)

        return call if self.device == "cpu" else synced(call)


class Built(NamedTuple):
    index: simsearch.Index
    seconds: float  # from the host's array to the first answer
    optimize_seconds: float
    bytes_before: int


class Embeddings:
    def __init__(self, name, x, ask):
        self.name, self.x, self.dim = name, x, x.shape[1]
        gaussian = np.random.default_rng(0).standard_normal(ask.shape, dtype=np.float32)
        self.queries = {"ask": ask, "gaussian": gaussian / np.linalg.norm(gaussian, axis=1, keepdims=True)}
        self.built, self.truth = functools.cache(self._build), functools.cache(self._truth)
        self.tensor = functools.cache(functools.partial(tensor, x))
        self.closing = contextlib.ExitStack()

    def _build(self, device, head=True):
        with pytest.MonkeyPatch.context() as patch:
            if not head:
                patch.setattr(heads, "LEAST_VALUES", math.inf)
            simsearch.topk(self.x[0], self.x[:K], device=device)  # starting a device is no part of a build
            index, making = timed(simsearch.Index, self.x, device=device)
            before = self.closing.enter_context(index).nbytes
            optimizing, answering = timed(index.optimize)[1], timed(index.search, self.x[0])[1]
        return Built(index, making + optimizing + answering, optimizing, before)

    def _truth(self, kind):
        return simsearch.topk(self.queries[kind], self.x, MOST_K, device="cpu")

    @functools.cached_property
    def few_rows(self):
        fewer = Embeddings(self.name, self.x[:AVX2_ROWS], self.queries["ask"])
        self.closing.enter_context(fewer.closing)
        return fewer

    def facts(self, work, device, **more):
        shape = {"set": self.name, "rows": len(self.x), "dim": self.dim}
        return {**shape, "work": work, "device": device, "threads": settings.threads_for(), **more}

    def check_bits(self, kind, batches, k, **options):
        """On the index as the timed calls have left it."""
        index, enough = self.built(batches.device).index, math.ceil(32 / batches.rows.shape[1])
        for rows, q in zip(batches.rows[:enough], batches.each, strict=False):
            for found, true in zip(index.search(q, k, **options), self.truth(kind), strict=True):
                assert on_host(found).tobytes() == true[rows, :k].tobytes()

    def recall(self, device, rows, ids):
        """A row is right if it scores as well as the true k-th, so ties count. An id of -1 scores NaN."""
        scores = self.built(device).index.score(self.queries["ask"][rows], on_host(ids))
        return float(np.mean(scores >= self.truth("ask").scores[rows, K - 1 : K]))


@pytest.fixture(scope="module", params=FILES or [Path("none")], ids=lambda path: path.stem)
def data(request):
    with np.load(request.param) as file:
        loaded = Embeddings(request.param.stem, file["x"], file["ask"])
    assert len(loaded.queries["ask"]) >= BATCH, f"`ask` must have {BATCH:,} queries or more"
    with loaded.closing:
        yield loaded


@pytest.mark.parametrize("device", DEVICES)
def test_optimize(benchmark, hold, data, device):
    built, label = data.built(device), f"{data.name}, {device}, optimize()"
    benchmark.pedantic(built.index.search, (data.x[0],))
    benchmark.extra_info.update(data.facts("optimize", device, build_seconds=built.seconds))
    hold(label, "added bytes a row", (built.index.nbytes - built.bytes_before) / len(data.x), most=data.dim / 2 + 16)
    hold(label, "seconds", built.optimize_seconds, most=3 if data.x.size <= 1_000_000 * 768 else None)


@pytest.mark.parametrize(
    ("device", "queries", "k"), [pytest.param(*row, marks=NO_GPU if row[0] == "cuda" else ()) for row in TARGETS]
)
def test_exact(benchmark, compare, data, device, queries, k):
    ask, x = data.queries["ask"], data.x
    batches = Batches(ask, queries, device)
    if device == "cpu" and queries == 1:
        peers = {"NumPy": batches.calls(lambda q: np.argpartition(x @ q[0], -k)[-k:])}
    else:
        step = 256 if device == "cpu" else None
        peers = {"torch fp32": Batches(ask, queries, device, tensor).calls(matmul_topk, data.tensor(device), k, step)}
    target = TARGETS[device, queries, k].get(data.dim) if AMX or device == "cuda" else None
    ours = batches.calls(data.built(device).index.search, k)
    benchmark.extra_info.update(data.facts("exact", device, queries=queries, k=k))
    compare(f"{data.name}, {device}, {queries:,} queries, k = {k}", ours, peers, target, **TIMING[device])
    data.check_bits("ask", batches, k)


@pytest.fixture
def against_the_sketch(benchmark, compare):
    def run(work, data, kind, device, queries, target, timing, **options):
        batches, full = Batches(data.queries[kind], queries, device), data.built(device, head=False)
        ours, theirs = (batches.calls(side.index.search, K, **options) for side in (data.built(device), full))
        benchmark.extra_info.update(data.facts(work, device, queries=queries, k=K, **options))
        compare(f"{data.name}, {device}, {work}, {queries:,} queries", ours, {"full sketch": theirs}, target, **timing)
        assert full.index.nbytes <= full.bytes_before, "the index that stands for the full sketch has built a head"
        data.check_bits(kind, batches, K, **options)

    return run


@pytest.mark.skipif("avx2-int8" not in simsearch.kernels(), reason="needs AVX2")
@pytest.mark.parametrize(("queries", "target"), [(1, 2.5), (32, 1.8), (BATCH, 1.7)])
def test_avx2(against_the_sketch, data, queries, target):
    timing = {"budget": 0.01} if queries == BATCH else {"budget": 0.2, "turns": 2}  # a batch takes a second
    target = target if data.dim == 768 else None
    against_the_sketch("AVX2", data.few_rows, "ask", "cpu", queries, target, timing, kernel="avx2-int8", threads=2)


@pytest.fixture
def rival(benchmark, compare, note, data):
    """rival(name, device, build seconds, {setting: search}), where a search takes a batch and returns its ids."""

    def run(name, device, build_seconds, searches, queries=BATCH, exact=False, place=placed):
        ask, built, timing = data.queries["ask"], data.built(device), TIMING[device]
        many, single = (Batches(ask, count, device, place) for count in (queries, 1))
        ours = Batches(ask, queries, device).calls(built.index.search, K)
        theirs = {setting: many.calls(search) for setting, search in searches.items()}
        times = compare(f"{data.name}, {name}, {queries:,} queries", ours, {}, also=theirs, **timing)["peers"]
        found = []
        benchmark.extra_info.update(
            data.facts("rival", device, queries=queries, k=K, name=name, exact=exact, settings=found),
            build_seconds=build_seconds,
            own_build_seconds=built.seconds,
        )
        note(f"{data.name}, {name}: built in {build_seconds:.3g} s, and simsearch in {built.seconds:.3g} s")
        for setting, search in searches.items():
            rate, recall = queries / times[setting], data.recall(device, many.rows[0], search(many.each[0]))
            one = median_seconds(single.calls(search), timing["budget"], most=2001, once_over=math.inf)
            found.append({"setting": setting, "queries_a_second": rate, "one_query_seconds": one, "recall": recall})
            note(f"  {setting}: {rate:,.0f} queries a second, {one * 1e3:.3g} ms for one, recall {recall:.4f}")

    return run


def from_faiss(index, x):
    """Fills the index, and gives the seconds that this took and its search."""
    seconds = timed(index.train, x)[1] + timed(index.add, x)[1]
    return seconds, lambda q, params=None: index.search(q, K, params=params)[1]


@pytest.fixture
def faiss():
    module = pytest.importorskip("faiss")
    module.omp_set_num_threads(settings.threads_for())
    return module


def test_rival_flat(rival, faiss, data):
    seconds, search = from_faiss(faiss.IndexFlatIP(data.dim), data.x)
    rival("FAISS", "cpu", seconds, {"flat": search}, exact=True)


def test_rival_hnsw(rival, faiss, data):
    index = faiss.IndexHNSWFlat(data.dim, 32, faiss.METRIC_INNER_PRODUCT)
    index.hnsw.efConstruction = 100
    seconds, search = from_faiss(index, data.x)
    searches = {
        f"efSearch {width:,}": functools.partial(search, params=faiss.SearchParametersHNSW(efSearch=width))
        for width in (64, 256, 1024)
    }
    rival("FAISS HNSW", "cpu", seconds, searches)


@pytest.mark.parametrize("levels", [8, 16])
def test_rival_panorama(rival, faiss, data, levels):
    """PCA moves the origin, which only L2 survives. Panorama takes queries one by one, so a small batch is as fast."""
    seconds, search = from_faiss(faiss.index_factory(data.dim, f"PCA{data.dim},FlatL2Panorama{levels}_512"), data.x)
    rival("FAISS Panorama", "cpu", seconds, {f"{levels} levels": search}, queries=256, exact=True)


@NO_GPU
@pytest.mark.parametrize("bits", [16, 32])
def test_rival_ivf(rival, data, bits):
    """FlashLib's IVF has only L2, which orders unit vectors as cosine does."""
    flashlib, lists = pytest.importorskip("flashlib"), 2 ** round(math.log2(2 * math.sqrt(len(data.x))))

    def place(array, device):
        return tensor(array, device).half() if bits == 16 else tensor(array, device)

    def search(q, probes):
        return flashlib.flash_ivf_flat_search(index, q, K, nprobe=probes)[1]

    build = synced(lambda: flashlib.flash_ivf_flat_build(place(data.x, "cuda"), lists))
    build()  # which compiles its kernels
    index, seconds = timed(build)
    searches = {f"fp{bits}, {n} of {lists:,} lists": functools.partial(search, probes=n) for n in (64, 128, 256)}
    rival("FlashLib IVF", "cuda", seconds, searches, place=place)


# Last, since an index learns from its searches whether its head prunes.
@pytest.mark.parametrize("queries", [1, 32, BATCH])
@pytest.mark.parametrize("device", DEVICES)
def test_defeated(against_the_sketch, data, device, queries):
    """Random directions have much of their length in the tail, and no row that scores far above the rest."""
    against_the_sketch("Gaussian", data, "gaussian", device, queries, 1 / 1.2, {"budget": 0.1, "turns": 3})
