"""Host arrays of other libraries."""

import numpy as np
import pytest
from corpora import draw
from machine import run_python
from oracle import same_bits

import simsearch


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


def test_anything_that_speaks_dlpack():
    class Foreign:
        def __init__(self, array):
            self.array = array

        def __dlpack__(self, **options):
            return self.array.__dlpack__(**options)

        def __dlpack_device__(self):
            return self.array.__dlpack_device__()

    q, x = draw("gaussian", 3, 50, 4)
    same_bits(simsearch.topk(Foreign(q), Foreign(x)), simsearch.topk(q, x))


def test_a_search_imports_nothing_optional():
    loaded = run_python("""
        import sys
        before = set(sys.modules)
        simsearch.Index(np.ones((9, 9))).search(np.ones(9))
        print(*{name for name in set(sys.modules) - before if name.split(".")[0] not in sys.stdlib_module_names})
    """).split()
    assert "simsearch._cpu" in loaded and {name.split(".")[0] for name in loaded} <= {"simsearch", "numpy"}
    assert not [name for name in loaded if name.endswith(("._cuda", "._hip", ".llm"))]
