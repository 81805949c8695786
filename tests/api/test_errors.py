"""Bad input names the argument, what it got and what it needs."""

import ml_dtypes
import numpy as np
import pytest
from machine import run_python

import simsearch
from simsearch import DeviceError, Index, cosine, topk

X, Q = np.ones((5, 4), np.float32), np.ones(4, np.float32)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: topk(Q, Q), ValueError, r"corpus must be a matrix of shape \(rows, dim\), but its shape is \(4,\)"),
        (lambda: topk(X[None], X), ValueError, r"queries must be a vector or a matrix .* \(1, 5, 4\)"),
        (lambda: topk(1.0, X), ValueError, r"queries must be .* \(\)"),
        (lambda: topk(Q[:3], X), ValueError, "queries has dimension 3 .*, but corpus has dimension 4"),
        (lambda: topk(Q[:0], X[:, :0]), ValueError, "corpus must have a dimension of 1 or more"),
        (lambda: topk(Q, [[1, 2], [3]]), ValueError, "corpus must be rows of numbers, all of one length"),
        (lambda: topk(Q, X.astype(complex)), TypeError, "corpus must hold real numbers, but its dtype is complex128"),
        (lambda: topk(Q, X.astype(ml_dtypes.float8_e4m3fn)), TypeError, "corpus has dtype float8_e4m3fn.* convert it"),
        (lambda: topk(["a"] * 4, X), TypeError, "queries must hold real numbers"),
        (lambda: topk(None, X), TypeError, "queries must be an array or a list of numbers, but got NoneType"),
        (lambda: topk(Q, np.ma.masked_equal(X, 1)), ValueError, "corpus has masked values"),
        (lambda: topk(Q, X, 0), ValueError, "k must be 1 or more, but got 0"),
        (lambda: topk(Q, X, 2.0), TypeError, "k must be an integer, but got 2.0"),
        (lambda: topk(Q, X, True), TypeError, "k must be an integer, but got True"),
        (lambda: topk(Q, X, metric="ip"), ValueError, "metric must be one of cosine, dot, l2, but got 'ip'"),
        (lambda: topk(Q, X, kernel="avx9"), ValueError, "kernel must be one of auto, scalar, .* but got 'avx9'"),
        (lambda: topk(Q, X, kernel=[]), TypeError, r"kernel must be a name, but got \[\]"),
        (lambda: topk(Q, X, kernel="cuda-atomic"), ValueError, "for simsearch.cosine"),
        (lambda: topk(Q, X, device="gpu"), ValueError, "device must be 'auto', .* but got 'gpu'"),
        (lambda: topk(Q, X, device="cuda", kernel="scalar"), ValueError, "kernel 'scalar' runs on cpu, but device is"),
        (lambda: topk(Q, X, device="cuda:99"), DeviceError, "CUDA|cuda:99"),
        (lambda: topk(Q, X, threads=0), ValueError, "threads must be 1 or more, but got 0"),
        (lambda: topk(Q, X, mask=[1, 0, 1, 0, 1]), TypeError, "mask must hold bools, but its dtype is int64"),
        (lambda: topk(Q, X, mask=[True]), ValueError, r"one bool for each of the 5 rows, but its shape is \(1,\)"),
        (lambda: cosine(X, Q), ValueError, r"a and b must have one shape, but got \(5, 4\) and \(4,\)"),
        (lambda: Index(X, dim=3), ValueError, "vectors has dimension 4 .* dimension 3"),
        (lambda: Index(X, dtype=np.float64), ValueError, "dtype must be one of float32, .* but got float64"),
        (lambda: Index(X, dtype="int8", copy=False), ValueError, "copy=False cannot store float32 vectors as"),
        (lambda: Index(X, ids=[1, 2]), ValueError, "one id for each of the 5 vectors, but has 2"),
        (lambda: Index(X, ids=[1, 2, 3, 2, 5]), ValueError, "2 is there more than once"),
        (lambda: Index(X, ids=np.arange(5.0)), TypeError, "ids must hold integer ids, but its dtype is float64"),
        (lambda: Index(X[:1], ids=[2**63]), ValueError, "ids must fit int64, but got 9223372036854775808"),
        (lambda: Index(384), ValueError, "for an empty index, give dim=384"),
        (lambda: Index(dim=2**48), ValueError, "dim must be at most 1,073,741,824"),
        (lambda: cosine(*[np.broadcast_to(np.int8(1), (2**61,))] * 2), ValueError, "a dimension of at most"),
        (lambda: Index(ids=[1]), ValueError, "ids were given without vectors"),
        (lambda: Index(X * [[1], [1], [np.inf], [1], [1]]), ValueError, "vectors row 2 has infinity in column 0"),
        (lambda: Index(X, device="hip:99"), DeviceError, "HIP|hip:99"),
        (lambda: Index(X).add(Q, ids=[4]), ValueError, "id 4 is in the index already"),
        (lambda: Index(X).search(Q[:2]), ValueError, "queries has dimension 2 .* the index has dimension 4"),
        (lambda: Index(X).search(Q, allow=[True] * 5), TypeError, "allow must hold integer ids, but its dtype is bool"),
        (lambda: Index(X).search(Q, allow=[[1], [2, 3]]), ValueError, "allow must be a flat list"),
        (lambda: Index(X).search(Q, mask=np.ma.masked_all(5, bool)), ValueError, "mask has masked values"),
        (lambda: Index(X).remove(np.ma.masked_equal([0, 1], 0)), ValueError, "ids has masked values"),
        (lambda: Index(X).range_search(Q, np.nan), ValueError, "threshold must be a number, but got NaN"),
        (lambda: Index(X).range_search(Q, "1"), TypeError, "threshold must be a number, but got '1'"),
        (lambda: Index(X).save("unused", metadata="text"), TypeError, "metadata must be bytes, but got str"),
        (lambda: simsearch.configure(gpu_memory="lots"), ValueError, "gpu_memory must be .* but got 'lots'"),
        (lambda: simsearch.configure(profile="fast"), ValueError, "profile must be .* but got 'fast'"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_kernel_for_another_processor():
    name = "avx2" if "neon" in simsearch.kernels() else "neon-int8"
    with pytest.raises(DeviceError, match=f"kernel '{name}' cannot run here"):
        topk(Q, X, kernel=name)


def test_without_a_device_a_named_one_explains_and_auto_answers():
    said = run_python(
        """
        x = np.ones((5, 4))
        simsearch.configure(crossover_dim=1)
        assert simsearch.topk(x[0], x, 2).ids.tolist() == [0, 1]
        for options in ({"device": "cuda"}, {"kernel": "cuda-int8"}, {"device": "hip"}):
            try:
                simsearch.topk(x[0], x, **options)
            except simsearch.DeviceError as error:
                print(error)
        """,
        env={"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": "-1"},
    ).splitlines()
    assert len(said) == 3 and all("It needs" in line or "install" in line for line in said)
