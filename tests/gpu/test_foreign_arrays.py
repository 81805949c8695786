"""Arrays on a GPU that offer only DLPack or the CUDA array interface. The emulator reads the host's memory."""

import numpy as np
import pytest
from corpora import draw
from foreign import OnlyCudaInterface, OnlyDLPack
from machine import is_emulated
from oracle import same_bits, unpruned

import simsearch

_ROCM = 10


@pytest.fixture(params=["versioned", "unversioned", "interface"])
def there(request, gpu):
    """there(array, view) is a foreign array of view(array), with the view's strides."""
    emulated = is_emulated(gpu)
    cupy = None if emulated else pytest.importorskip("cupy")
    if cupy and cupy.cuda.runtime.is_hip != (gpu == "hip"):
        pytest.skip("CuPy is for the other vendor")

    def foreign(array, view=lambda whole: whole):
        array = view(array.copy() if emulated else cupy.asarray(array))
        if request.param == "interface":
            return OnlyCudaInterface(array, array.__array_interface__ if emulated else array.__cuda_array_interface__)
        return OnlyDLPack(array, request.param == "versioned", _ROCM if emulated else None)

    return foreign


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"])
def test_the_exact_scan_reads_every_type(there, dtype):
    random = np.random.default_rng(0)
    q = random.standard_normal((40, 37), dtype=np.float32)
    if dtype[0] == "f":
        x = random.standard_normal((90, 37)).astype(dtype)
    else:
        x = random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, (90, 37), dtype)
    expected = simsearch.topk(q, x, 90, metric="dot", device="cpu")
    same_bits(simsearch.topk(q, there(x), 90, metric="dot"), expected)
    same_bits(simsearch.topk(q, there(x.T.copy(), lambda a: a.T), 90, metric="dot"), expected)


def test_every_argument(gpu, there):
    q, x = draw("gaussian", 3, 300, 12)
    mask, ids = np.arange(300) % 3 > 0, 7 * np.arange(300)
    for device in ("auto", "cpu"):
        same_bits(simsearch.topk(there(q), there(x), mask=there(mask), device=device), unpruned(q, x, 10, mask=mask))
    assert simsearch.explain(q, there(x)).device.startswith(("cuda", gpu))
    plain = simsearch.Index(x, ids=ids, device="cpu")
    for copy in (True, False):
        index = simsearch.Index(there(x), ids=there(ids), copy=copy)
        same_bits(index.search(there(q), allow=there(ids[:20])), plain.search(q, allow=ids[:20]))
        same_bits([index.score(there(q), there(ids[:5]))], [plain.score(q, ids[:5])])
        assert index.remove(there(ids[:0])) == 0 and index.remove(there(ids[:2])) == 2


@pytest.mark.parametrize(
    "view",
    [
        lambda a: a[::3, 1:13],
        lambda a: a.T[:5, :12],
        lambda a: a[::-1, ::-2],
        lambda a: a[4, ::2],
        lambda a: a[:0, :12],
    ],
    ids=["gaps", "transposed", "reversed", "one", "none"],
)
def test_queries_with_strides(gpu, there, view):
    whole, x = draw("gaussian", 12, 50, 24)[0].astype(np.float16), draw("gaussian", 1, 50, 12)[1]
    same_bits(simsearch.topk(there(whole, view), x, device="cpu"), simsearch.topk(view(whole), x, device="cpu"))


def test_bad_values_are_named(gpu, there):
    q, x = draw("gaussian", 3, 50, 12)
    x[17, 5] = np.nan
    with pytest.raises(ValueError, match="corpus row 17 has NaN in column 5"):
        simsearch.topk(q, there(x))
    with pytest.raises(TypeError, match="queries must hold real numbers, but its dtype is complex64"):
        simsearch.topk(there(q.astype(np.complex64)), q)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"mask": object()}, ValueError, "has a mask of missing values"),
        ({"typestr": ">f4"}, TypeError, "dtype >f4, which is not read"),
        ({"strides": (6, 4)}, ValueError, "not aligned"),
    ],
)
def test_an_interface_that_cannot_be_read(gpu, changes, error, message):
    x = np.eye(2, dtype=np.float32)
    with pytest.raises(error, match=message):
        simsearch.topk(OnlyCudaInterface(x, x.__array_interface__ | changes), x)


@pytest.mark.large
def test_the_interfaces_stream_is_waited_for(gpu):
    torch = pytest.importorskip("torch")
    q, x = draw("gaussian", 3, 300, 12)
    final, queries, stream = torch.tensor(q, device="cuda"), torch.zeros(3, 12, device="cuda"), torch.cuda.Stream()
    foreign = OnlyCudaInterface(queries, queries.__cuda_array_interface__ | {"stream": stream.cuda_stream})
    simsearch.topk(foreign, x, device="cpu")
    with torch.cuda.stream(stream):
        torch.cuda._sleep(200_000_000)
        queries.copy_(final)
    assert not stream.query()
    same_bits(simsearch.topk(foreign, x, device="cpu"), unpruned(q, x, 10))
