"""Host arrays of other libraries."""

import gc
import weakref

import numpy as np
import pytest
from corpora import draw
from foreign import NUMPY_HAS_VERSIONS, OnlyCudaInterface, OnlyDLPack
from machine import run_python
from oracle import same_bits

import simsearch
from simsearch._devices.backends import vendors
from simsearch._devices.names import parse_device


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "int8", "float64"])
def test_torch_in_torch_out(dtype):
    torch = pytest.importorskip("torch")
    q, x = (np.round(9 * part) for part in draw("gaussian", 3, 200, 12))
    queries, corpus = (torch.tensor(part).to(getattr(torch, dtype)) for part in (q, x))
    corpus.requires_grad_(dtype != "int8")
    index = simsearch.Index(corpus, ids=torch.arange(200), copy=False)
    assert index._state().rows.borrowed.ctypes.data == corpus.data_ptr()
    mask = torch.arange(200) > 5
    for found in (simsearch.topk(queries, corpus, mask=mask), index.search(queries, mask=mask)):
        assert (found.scores.dtype, found.ids.dtype) == (torch.float32, torch.int64)
        same_bits([part.numpy() for part in found], simsearch.topk(q, x, mask=mask.numpy()))
    others = [*index.range_search(queries, 0.5), simsearch.cosine(queries[0], q[0]), simsearch.similarity(queries, x)]
    assert all(isinstance(part, torch.Tensor) for part in others)
    assert isinstance(simsearch.topk(q, corpus).ids, np.ndarray)


@pytest.mark.parametrize("kind", ["sparse", "meta", "float8_e4m3fn"])
def test_a_tensor_that_cannot_be_read_is_named(kind):
    torch = pytest.importorskip("torch")
    x = torch.eye(4)
    corpus = x.to_sparse() if kind == "sparse" else x.to(getattr(torch, kind, kind))
    with pytest.raises(TypeError, match="corpus must be a dense tensor"):
        simsearch.topk(x, corpus)


@pytest.mark.parametrize("versioned", [False, True])
@pytest.mark.parametrize("device_type", [1, 3], ids=["host", "pinned"])
def test_anything_that_speaks_dlpack(versioned, device_type):
    def foreign(array):
        array = array.view()
        array.flags.writeable = not (versioned and NUMPY_HAS_VERSIONS)  # only a versioned capsule can be read-only
        return OnlyDLPack(array, versioned, device_type)

    q, x = draw("gaussian", 3, 50, 4)
    mask, ids = np.arange(50) % 3 > 0, np.arange(100)[::-2]
    same_bits(simsearch.topk(foreign(q), foreign(x), mask=foreign(mask)), simsearch.topk(q, x, mask=mask))
    index = simsearch.Index(foreign(x), ids=foreign(ids), attributes={"n": foreign(ids)}, copy=False)
    assert index._state().rows.borrowed.ctypes.data == x.ctypes.data
    expected = simsearch.Index(x, ids=ids).search(q, allow=ids[5:9])
    same_bits(index.search(foreign(q), allow=foreign(ids[:9]), where={"n": {"$in": foreign(ids[5:])}}), expected)


@pytest.mark.parametrize("count", [1, 5])
def test_an_attribute_by_dlpack_needs_a_value_for_each_row(count):
    x, attributes = np.eye(3), {"n": OnlyDLPack(np.arange(count))}
    index = simsearch.Index(x)
    for change in (
        lambda: simsearch.Index(x, attributes=attributes),
        lambda: index.add(x, attributes=attributes),
        lambda: index.upsert(x, ids=[1, 2, 3], attributes=attributes),
        lambda: index.set_attributes([0, 1, 2], attributes),
    ):
        with pytest.raises(ValueError, match=f"'n' must have a value for each of the 3 rows, but has {count}"):
            change()


def test_the_shape_of_a_capsule_counts():
    x, n = np.eye(4), np.arange(4)
    index, one = simsearch.Index(x, attributes={"n": n}), OnlyDLPack(np.array(1))
    assert index.get(one).shape == (4,) and index.score(x, one).shape == (4,)
    assert one in index and OnlyDLPack(n[:1]) not in index
    assert len(index.add(OnlyDLPack(np.empty(0)))) == 0
    assert index.search(x[0], where={"n": OnlyDLPack(n[2:])}).ids.tolist() == [2, 3]
    lists = simsearch.each([OnlyDLPack(n[2:]), OnlyDLPack(n[:2])])
    assert index.search(x[:2], where={"n": lists}).ids.tolist() == [[2, 3], [1, 0]]
    with pytest.raises(ValueError, match="more than 10,000,000 values"):
        index.count({"n": OnlyDLPack(np.zeros(10_000_001, np.int8))})


@pytest.mark.parametrize("kind", ["dlpack", "torch"])
def test_a_list_of_arrays(kind):
    foreign = OnlyDLPack if kind == "dlpack" else pytest.importorskip("torch").tensor
    q, x = draw("gaussian", 3, 50, 4)
    index, masks = simsearch.Index(list(map(foreign, x))), x.T[:3] > 0
    found = index.search(list(map(foreign, q)), mask=simsearch.each(list(map(foreign, masks))))
    same_bits(found, simsearch.Index(x).search(q, mask=simsearch.each(masks)))


def test_a_borrowed_capsule_keeps_its_memory_and_then_lets_it_go():
    x = np.eye(4, dtype=np.float32)
    alive, index = weakref.ref(x), simsearch.Index(OnlyDLPack(x), copy=False)
    del x
    assert alive() is not None and index.search([0, 1, 0, 0], 1).ids == [1]
    del index
    gc.collect()
    assert alive() is None


def test_bfloat16_by_dlpack():
    q, x = (np.round(9 * part) for part in draw("gaussian", 3, 50, 4))
    halves = (x.view(np.uint32) >> 16).astype(np.uint16)
    same_bits(simsearch.topk(q, OnlyDLPack(halves, code=4)), simsearch.topk(q, x))


@pytest.mark.parametrize(
    ("claims", "error", "message"),
    [
        ({"code": 10}, TypeError, "DLPack's type 10 of 8 bits is not read"),
        ({"device_type": 8}, TypeError, "device type 8; copy it to the host"),
        *([({"major": 2}, BufferError, "DLPack 2, but only version 1")] if NUMPY_HAS_VERSIONS else []),
    ],
)
def test_a_capsule_that_cannot_be_read(claims, error, message):
    with pytest.raises(error, match=message):
        simsearch.topk([1, 1], OnlyDLPack(np.ones((2, 2), np.uint8), **claims))


def test_arrays_on_a_gpu_that_this_build_cannot_reach(monkeypatch):
    class CopiesItself(OnlyCudaInterface):
        def __array__(self, dtype=None, copy=None):
            return self._owner

    for vendor in vendors.values():
        monkeypatch.setattr(vendor, "obstacle", lambda: "there is no driver")
    x = np.eye(3)
    for queries in (OnlyDLPack(x, device_type=2), OnlyCudaInterface(x, x.__array_interface__)):
        with pytest.raises(simsearch.DeviceError, match="on a GPU cannot be read, because there is no driver"):
            simsearch.topk(queries, x, device="cpu")
    assert simsearch.topk(CopiesItself(x, x.__array_interface__), x, 1).ids.tolist() == [[0], [1], [2]]


def test_torchs_devices(monkeypatch):
    torch = pytest.importorskip("torch")
    x = np.eye(3)
    assert simsearch.Index(x, device=torch.device("cpu", 0)).device == "cpu"
    assert simsearch.explain(x, x, device=torch.device("cpu", 0)).reason == "device 'cpu' was asked for"
    for release, vendor in ((None, "cuda"), ("6.4", "hip")):
        monkeypatch.setattr(torch.version, "hip", release)
        monkeypatch.setattr(vendors[vendor], "device", lambda number, name=vendor: pytest.fail(f"{name}:{number}"))
        with pytest.raises(pytest.fail.Exception, match=f"{vendor}:1"):
            simsearch.Index(x, device=torch.device("cuda", 1))
        with pytest.raises(pytest.fail.Exception, match=f"{vendor}:7"):
            simsearch.topk(x, x, device=torch.device("cuda", 7))
        assert parse_device("cuda:1").kind == "cuda"


def test_a_search_imports_nothing_optional():
    loaded = run_python("""
        import sys
        before = set(sys.modules)
        simsearch.Index(np.ones((9, 9))).search(np.ones(9))
        print(*{name for name in set(sys.modules) - before if name.split(".")[0] not in sys.stdlib_module_names})
    """).split()
    assert "simsearch._cpu" in loaded and {name.split(".")[0] for name in loaded} <= {"simsearch", "numpy"}
    assert not [name for name in loaded if name.endswith(("._cuda", "._hip", ".llm"))]
