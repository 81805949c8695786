"""torch and CuPy arrays on a GPU."""

import numpy as np
import pytest
from corpora import draw, gaussian
from machine import configured, device_of, gpu_bytes, kernels
from oracle import METRICS, same_bits, unpruned

import simsearch

pytestmark = [pytest.mark.gpu, pytest.mark.large]
GPU_KERNELS = [name for name in kernels() if device_of(name) == "cuda"] or ["cuda-int8"]


@pytest.fixture
def torch():
    if "cuda-int8" not in kernels():
        pytest.skip("no CUDA device can run here")
    return pytest.importorskip("torch")


@pytest.fixture
def cupy(torch):
    return pytest.importorskip("cupy")


def host(result):
    return [part.get() if hasattr(part, "get") else part.cpu().numpy() for part in result]


@pytest.mark.parametrize("name", GPU_KERNELS)
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "int8", "uint8", "float64", "int64"])
@pytest.mark.parametrize("dim", [36, 37])
def test_tensors_in_and_tensors_out(torch, name, dtype, dim):
    q, x = (np.abs(np.round(20 * part)) for part in draw("gaussian", 40, 3000, dim))
    queries, corpus = (torch.tensor(part, device="cuda").to(getattr(torch, dtype)) for part in (q, x))
    for metric in METRICS:
        expected = unpruned(q, x, 7, metric)
        found = simsearch.topk(queries, corpus, 7, metric=metric, kernel=name)
        assert found.scores.is_cuda and found.ids.dtype == torch.int64
        same_bits(host(found), expected)
        same_bits(host(simsearch.Index(corpus, metric=metric).search(queries, 7, kernel=name)), expected)
        same_bits(
            simsearch.topk(q[:2], corpus.T.contiguous().T, 7, metric=metric, kernel=name), [p[:2] for p in expected]
        )


@pytest.mark.parametrize("name", GPU_KERNELS)
@pytest.mark.parametrize("passing", [0.5, 0.01])
def test_masks_and_small_budgets(torch, name, passing):
    q, x = draw("gaussian", 9, 60_000, 64)
    mask = np.random.default_rng(0).random(len(x)) < passing
    expected = simsearch.topk(q, x, mask=mask, device="cpu")
    x[~mask] = np.nan
    corpus = torch.tensor(x, device="cuda")
    for budget in (None, "4MB"):
        with configured(gpu_memory=budget):
            same_bits(simsearch.topk(q, corpus, mask=torch.tensor(mask, device="cuda"), kernel=name), expected)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(("queries", "dim", "pitch"), [(9, 4, 4), (130, 36, 40), (300, 132, 136), (70, 36, 0)])
def test_the_rounded_scan_reads_rows_in_place(torch, metric, queries, dim, pitch):
    """Over more tiles than the card runs at once, and never into the gaps between rows."""
    if "cuda-tf32" not in kernels():
        pytest.skip("this GPU has no tensor cores")
    q, x = draw("gaussian", queries, 70_001, dim)
    x[::7], x[3::1000], x[5::1000], x[6::1000] = -0.0, 1e-30 * q[0], 1e30 * q[1], 1e-42 * q[2]
    wide = torch.full((len(x), pitch or dim), np.nan, device="cuda")
    wide[:, :dim] = torch.tensor(x)
    corpus = wide[:, :dim] if pitch else wide[1:2].expand(3000, dim)
    own_masks = np.arange(len(corpus)) % 5 != np.arange(queries)[:, None] % 5
    for k, mask in [(1, None), (200, own_masks[0]), (10, simsearch.each(own_masks))]:
        found = simsearch.topk(q, corpus, k, metric=metric, mask=mask, kernel="cuda-tf32")
        same_bits(found, simsearch.topk(q, corpus.cpu().numpy(), k, metric=metric, mask=mask, device="cpu"))


def test_cupy(cupy):
    q, x = draw("gaussian", 9, 3000, 40)
    queries, corpus = cupy.asarray(q), cupy.asarray(x)
    expected = unpruned(q, x, 10)
    for result in (
        simsearch.topk(queries, corpus),
        simsearch.topk(queries, x),
        simsearch.topk(queries, corpus, device="cpu"),
        simsearch.Index(corpus).search(queries),
        simsearch.Index(x, device="cpu").search(queries),
    ):
        assert isinstance(result.ids, cupy.ndarray)
        same_bits(host(result), expected)
    same_bits(simsearch.topk(q, corpus[::-1][::-1]), expected)
    same_bits(host(simsearch.Index(corpus).range_search(queries, 0.4)), simsearch.Index(x).range_search(q, 0.4))
    np.testing.assert_allclose(simsearch.similarity(queries, corpus).get(), simsearch.similarity(q, x), atol=1e-6)


@pytest.mark.parametrize("dim", [3, 768, 4096])
def test_pair_kernels(torch, dim):
    a, b = draw("gaussian", 500, 500, dim)
    expected = simsearch.cosine(a, b, device="cpu")
    x, y = torch.tensor(a, device="cuda"), torch.tensor(b, device="cuda")
    same_bits([simsearch.cosine(a, b, kernel="cuda-reduction"), *host([simsearch.cosine(x, y)])], [expected] * 2)
    np.testing.assert_array_max_ulp(simsearch.cosine(a, b, kernel="cuda-atomic"), expected, 1)
    y[17, 0] = torch.nan
    with pytest.raises(ValueError, match="b row 17"):
        simsearch.cosine(x, y, kernel="cuda-atomic")


def test_bad_values_on_the_device(torch):
    x = torch.tensor(gaussian(3000, 16), device="cuda", dtype=torch.float64)
    for value, message in [
        (torch.nan, "row 17 has NaN"),
        (1e-60, "row 17 does not fit"),
        (1e39, "row 17 does not fit"),
    ]:
        x[17] = value
        for call in (
            lambda: simsearch.topk(x[:9], x),
            lambda: simsearch.topk(x[:20], x[20:]),
            lambda: simsearch.Index(x),
        ):
            with pytest.raises(ValueError, match=message):
                call()
    with pytest.raises(TypeError, match="real numbers"):
        simsearch.topk(x[0], x.to(torch.complex64))


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(("dim", "k"), [(8, 1), (37, 1), (300, 4), (37, 30)])
def test_many_queries_that_are_read_in_place(torch, metric, dim, k):
    q, x = (np.rint(2 * part) for part in draw("gaussian", 9000, 30, dim + 3))
    q[77] = 0
    queries, corpus = torch.tensor(q, device="cuda")[:, 3:], torch.tensor(x[:, 3:], device="cuda")
    expected = simsearch.topk(q[:, 3:], x[:, 3:], k, metric=metric, device="cpu")
    for given in (queries, queries.contiguous()):
        same_bits(host(simsearch.topk(given, corpus, k, metric=metric)), expected)
    assert np.array_equal(queries.cpu().numpy(), q[:, 3:])
    queries[8765, dim - 1] = torch.inf
    with pytest.raises(ValueError, match="queries row 8765 has infinity"):
        simsearch.topk(queries, corpus, k, metric=metric)


@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_queries_that_are_still_being_written(torch, cupy, library):
    q, x = draw("gaussian", 3, 3000, 32)
    index = simsearch.Index(x, device="cuda")
    final, queries, stream = torch.tensor(q, device="cuda"), torch.zeros(3, 32, device="cuda"), torch.cuda.Stream()
    view = cupy.from_dlpack(queries)
    index.search(queries)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream), cupy.cuda.Stream.from_external(stream):
        torch.cuda._sleep(200_000_000)
        queries.copy_(final)
        assert not stream.query()
        same_bits(host(index.search(queries if library == "torch" else view)), unpruned(q, x, 10))


def test_a_borrowed_tensor_is_not_copied_or_changed(torch, tmp_path):
    x = gaussian(20_000, 256)
    corpus = torch.tensor(x, device="cuda")
    with configured(gpu_memory="2GB"):
        before = torch.cuda.memory_allocated(), gpu_bytes("cuda")[0]
        index = simsearch.Index(corpus, ids=np.arange(20_000) + 5, copy=False)
        assert torch.cuda.memory_allocated() == before[0] and gpu_bytes("cuda")[0] - before[1] < 20_000 * (256 + 30)
        assert index.device == "cuda" and len(index) == 20_000 and 5 in index
        assert index.search(x[7], 1, exclude=[5]).ids.tolist() == [12]
        index.upsert(x[0], ids=[12])
        assert index.search(x[0], 2).ids.tolist() == [5, 12]
        assert np.array_equal(index.get(6), x[1]) and np.array_equal(corpus.cpu().numpy(), x)
        index.save(tmp_path / "index")
    same_bits(simsearch.Index.load(tmp_path / "index", device="cpu").search(x[:5]), index.search(x[:5]))


def test_a_copied_tensor_may_change(torch):
    x = gaussian(2000, 32)
    corpus = torch.tensor(x, device="cuda", requires_grad=True)
    index = simsearch.Index(corpus)
    corpus.data.zero_()
    same_bits(index.search(x[:5]), unpruned(x[:5], x, 10))
    with configured(gpu_memory="100MB"):  # a new budget sends it through the host
        same_bits(index.search(x[:5]), unpruned(x[:5], x, 10))
