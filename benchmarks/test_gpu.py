"""The GPU against torch, which gets vectors that are normalised and on the device already. Whole Python calls."""

import functools
import importlib.util
import math

import numpy as np
import pytest
from peers import matmul_topk, synced

import simsearch

pytestmark = pytest.mark.skipif(
    "cuda-int8" not in simsearch.kernels() or not importlib.util.find_spec("torch"),
    reason="needs an NVIDIA GPU and torch",
)
ROWS, DIM = 1_000_000, 768


@pytest.fixture(scope="module", autouse=True)
def _torch():
    global torch
    import torch

    torch.backends.cuda.matmul.allow_tf32 = False


def unit(vectors):
    return vectors.div_(vectors.norm(dim=1, keepdim=True))


def make(kind, queries, rows, dim):
    torch.manual_seed(0)
    both = (torch.rand if kind == "uniform" else torch.randn)(queries + rows, dim, device="cuda")
    if "cluster" in kind:
        count, noise = (100, 0.1) if kind == "100 clusters" else (1, 0.001)
        both.mul_(noise).add_(torch.randn(count, dim, device="cuda")[torch.randint(count, (len(both),), device="cuda")])
    q, x = unit(both)[:queries], both[queries:]
    if kind == "ten copies":
        x = x[: rows // 10].repeat(10, 1)
    if kind == "sorted":  # from worst to best, for queries that are all near the first
        q = unit(q[:1] + 0.1 * q)
        x = x[(x @ q[0]).argsort()]
    return q, x


@functools.lru_cache(maxsize=1)
def data(kind="gaussian", rows=ROWS, dim=DIM):
    torch.cuda.empty_cache()
    q, x = make(kind, 10_000, rows, dim)
    index = simsearch.Index(x, copy=False)
    index.optimize()  # or it would choose a head's basis in the middle of some row's timing
    return q, x, index


@pytest.fixture
def race(compare):
    def run(label, ours, q, x, k=10, target=1, also=None):
        compare(
            label, ours, {"torch fp32": synced(matmul_topk, q, x, k)}, target, also, budget=0.1, once_over=math.inf
        )  # a first call may compile

    return run


@pytest.mark.parametrize(
    ("queries", "k", "target"),
    [(1, 10, 3), (32, 10, 5), (1024, 10, 23), (10_000, 10, 15), (1024, 100, 10), (1024, 1000, 4)],
)
def test_index(race, note, queries, k, target):
    q, x, index = data()
    q = q[:queries]
    ours, half = synced(index.search, q, k), (q.half(), x.half(), k)
    also = {"torch fp16": synced(matmul_topk, *half)}
    if importlib.util.find_spec("flashlib") and k <= 100:
        from flashlib import flash_knn

        also["FlashLib fp16"] = synced(lambda: flash_knn(*half)[1])
    label = f"Index, {queries:,} queries, k = {k:,}"
    race(label, ours, q, x, k, target, also)

    truth = matmul_topk(q.double(), x.double(), k).sort().values
    answers = {"simsearch": ours().ids, "torch fp32": matmul_topk(q, x, k), **{name: f() for name, f in also.items()}}
    wrong = {name: (ids.sort().values != truth).any(1).float().mean().item() for name, ids in answers.items()}
    note(f"{label}, queries whose set differs from float64: " + ", ".join(f"{n} {w:.2%}" for n, w in wrong.items()))


def test_the_bits_are_the_cpus(benchmark):
    q, x, index = data()
    on_cpu = simsearch.topk(q[:1024].cpu().numpy(), x.cpu().numpy(), 1000, device="cpu")
    for queries, k in [(1, 10), (32, 10), (1024, 10), (1024, 100), (1024, 1000)]:
        for found in (index.search(q[:queries], k), simsearch.topk(q[:queries], x, k)):
            assert all(np.array_equal(a.cpu().numpy(), b[:queries, :k]) for a, b in zip(found, on_cpu, strict=True))
    benchmark.pedantic(index.search, (q[:1],))


@pytest.mark.parametrize("kernel", [name for name in simsearch.kernels() if name.startswith("cuda")])
@pytest.mark.parametrize("queries", [1, 1024])
def test_each_kernel(race, kernel, queries):
    q, x, index = data()
    race(
        f"{kernel}, {queries:,} queries", synced(index.search, q[:queries], kernel=kernel), q[:queries], x, target=None
    )


@pytest.mark.parametrize(("queries", "target"), [(1, 0.9), (32, None), (1024, 8)])
def test_one_shot_on_the_device(race, queries, target):
    q, x, _ = data()
    race(f"topk on the device, {queries:,} queries", synced(simsearch.topk, q[:queries], x), q[:queries], x, 10, target)


def test_one_shot_from_the_host(compare):
    q, x = (part.cpu().numpy() for part in (data()[0][:1024], data()[1]))

    def peer():
        return matmul_topk(torch.from_numpy(q).cuda(), torch.from_numpy(x).cuda(), 10).cpu()

    compare(
        "topk from NumPy, 1,024 queries",
        lambda: simsearch.topk(q, x, device="cuda"),
        {"torch fp32": peer},
        3,
        budget=0.3,
    )


@pytest.mark.parametrize("variant", ["dot", "l2", "half the rows"])
@pytest.mark.parametrize("queries", [1, 1024])
def test_against_plain_cosine(compare, variant, queries):
    q, x, plain = data()
    if variant == "half the rows":
        ours = synced(plain.search, q[:queries], mask=np.random.default_rng(0).random(ROWS) < 0.5)
    else:
        ours = synced(simsearch.Index(x, metric=variant, copy=False).search, q[:queries])
    compare(f"{variant}, {queries:,} queries", ours, {"cosine": synced(plain.search, q[:queries])}, 0.8, budget=0.1)


@pytest.mark.parametrize("queries", [1, 1024])
@pytest.mark.parametrize("kind", ["uniform", "100 clusters", "ten copies", "sorted", "one tight cluster"])
def test_other_data(race, kind, queries):
    q, x, index = data(kind)
    target = None if kind == "one tight cluster" else 1
    race(f"{kind}, {queries:,} queries", synced(index.search, q[:queries]), q[:queries], x, target=target)


@pytest.mark.parametrize("queries", [1, 32, 1024])
@pytest.mark.parametrize(
    ("rows", "dim"),
    [*((ROWS, dim) for dim in (128, 384, 1000, 1536, 3072)), *((n, DIM) for n in (10**4, 10**5, 10**7))],
)
def test_other_shapes(race, rows, dim, queries):
    if 2 * rows * dim * 4 > torch.cuda.mem_get_info()[1]:
        pytest.skip("the card is too small")
    q, x, index = data("gaussian", rows, dim)
    race(f"{rows:,} x {dim:,}, {queries:,} queries", synced(index.search, q[:queries]), q[:queries], x)


def test_ten_million_rows_of_bytes(compare, hold):
    """The shape of BIGANN-10M, with random values."""
    rows, dim, queries = 10_000_000, 128, 2048
    torch.manual_seed(0)
    q, x = (torch.randint(256, (count, dim), dtype=torch.uint8, device="cuda") for count in (queries, rows))
    label = "10M x 128 uint8 by l2, 2,048 queries"
    with simsearch.Index(x, metric="l2", copy=False) as index:
        seconds = compare(label, synced(index.search, q), {}, budget=0.2)["seconds"]
        found, one_shot = index.search(q), simsearch.topk(q[:32], x, metric="l2")
        assert all(torch.equal(a[:32], b) for a, b in zip(found, one_shot, strict=True))
    hold(label, "queries a second", queries / seconds, least=190_000)


@pytest.mark.parametrize("budget", ["1GB", "256MB"])
@pytest.mark.parametrize("queries", [1, 1024])
def test_a_small_card(compare, budget, queries):
    data.cache_clear()
    q, x = (part.cpu().numpy() for part in make("gaussian", queries, ROWS, DIM))
    simsearch.configure(gpu_memory=budget)
    try:
        with simsearch.Index(x, copy=False, device="cuda") as index:
            also = {"topk": lambda: simsearch.topk(q, x, device="cuda")}
            compare(f"Index in {budget}, {queries:,} queries", lambda: index.search(q), {}, also=also, budget=0.2)
    finally:
        simsearch.configure(gpu_memory=None)
