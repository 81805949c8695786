"""Inputs of the kinds that have broken other libraries, or a simulation of this one."""

import contextlib
import ctypes
import ctypes.util
import platform

import numpy as np
import pytest
from corpora import draw, gaussian
from ml_dtypes import bfloat16
from oracle import METRICS, check_kernel, same_bits, unpruned

import simsearch


def best_score(kernel, query, row):
    return check_kernel(kernel, np.array(query, np.float32), np.array([row], np.float32), 1).scores[0]


@pytest.mark.large
def test_a_query_alone_and_in_a_batch(kernel):
    q, x = draw("gaussian", 1024, 3000, 48)
    index = simsearch.Index(x)
    batch = index.search(q, kernel=kernel, threads=2)
    same_bits(index.search(q, kernel=kernel, threads=1), batch)
    same_bits(simsearch.topk(q, x, kernel="scalar"), batch)
    same_bits(index.search(q[777], kernel=kernel), (batch.scores[777], batch.ids[777]))


@pytest.mark.parametrize("k", [1, 4, 150])
def test_equal_rows_come_in_order_of_id(kernel, k):
    corpus = np.tile(gaussian(1, 24), (300, 1))
    assert check_kernel(kernel, gaussian(1, 24, 1)[0], corpus, k).ids.tolist() == list(range(k))
    ids = np.random.default_rng(0).integers(-(2**63), 2**63, 300) >> np.arange(300) % 3 * 20
    found = simsearch.Index(corpus, ids=ids).search(corpus[0], k, kernel=kernel)
    assert found.ids.tolist() == sorted(ids)[:k]


@pytest.mark.parametrize(
    ("query", "row"),
    [
        ([1, 2, 3], [1, 2, 3]),
        ([1e20] * 64, [1e20] * 64),
        ([1e-25] * 64, [1e-25] * 64),
        ([1] * 64, [5e-23] * 64),
        ([1e20] * 64, [1e18] * 64),
    ],
)
def test_parallel_vectors_score_exactly_one(kernel, query, row):
    assert best_score(kernel, query, row) == 1.0
    corpus = gaussian(600, len(row))
    corpus[432] = row
    assert check_kernel(kernel, np.array(query, np.float32), corpus, 1).ids[0] == 432


@pytest.mark.parametrize("metric", METRICS)
def test_zero_rows_and_zero_queries(kernel, metric):
    q, x = draw("gaussian", 7, 300, 10)
    q[[0, 5]] = x[[3, 200]] = 0
    found = check_kernel(kernel, q, x, 4, metric, mask=np.arange(300) != 1)
    if metric != "l2":
        assert found.ids[5].tolist() == [0, 2, 3, 4] and not found.scores[5].any()
        named = simsearch.Index(x, ids=-np.arange(300), metric=metric)
        assert named.search(q[0], 2, kernel=kernel).ids.tolist() == [-299, -298]
        assert len(named.range_search(q[0], 0, kernel=kernel).ids) == 300
    assert best_score(kernel, [1, 2], [0, 0]) == 0


def test_float16_does_not_overflow(kernel):
    x = np.random.default_rng(0).uniform(50, 100, (300, 128)).astype(np.float16)
    assert np.isfinite(check_kernel(kernel, x[:2], x, 5, "dot").scores).all()


def test_l2_far_from_the_origin(kernel):
    x = (1e4 + 0.01 * np.stack([np.arange(400), np.zeros(400)], axis=1)).astype(np.float32)
    found = check_kernel(kernel, x[0], x, 20, "l2")
    assert found.ids.tolist() == list(range(20)) and found.scores[0] == 0


def test_infinite_scores_are_legal(kernel):
    x = np.array([[3e38, 3e38], [1, 1], [-3e38, -3e38]], np.float32)
    assert check_kernel(kernel, x[0], x, 3, "dot").scores[[0, 2]].tolist() == [np.inf, -np.inf]
    assert check_kernel(kernel, x[0], x, 3, "l2").scores[2] == np.inf


def test_few_rows_no_rows_no_queries(kernel):
    q, x = draw("gaussian", 2, 3, 5)
    assert check_kernel(kernel, q, x, 6).ids.shape == (2, 3)
    assert check_kernel(kernel, q, x[:0], 6).ids.shape == (2, 0)
    assert check_kernel(kernel, q[:0], x, 2).ids.shape == (0, 2)
    assert check_kernel(kernel, q[0], x, 2, mask=np.zeros(3, bool)).ids.shape == (0,)
    assert check_kernel(kernel, q, x, 10**30).ids.shape == (2, 3)


def test_k_above_what_shared_memory_holds(kernel):
    check_kernel(kernel, *draw("few values", 2, 4000, 6), 2700)


@pytest.mark.large
@pytest.mark.parametrize("k", [2049, 40_000, 100_000])
def test_large_k(kernel, k):
    check_kernel(kernel, *draw("gaussian", 3, 100_000, 8), k)


@pytest.mark.large
def test_65536_queries(kernel):
    q, x = draw("gaussian", 65_536, 100, 3)
    same_bits(simsearch.topk(q, x, 2, kernel=kernel), simsearch.topk(q, x, 2, kernel="scalar"))
    check_kernel(kernel, q[-50:], x, 2)


@pytest.mark.large
def test_more_than_2_to_the_31_elements(device):
    x = np.zeros((2**21 + 2**16, 1024), np.int8)  # the pages that are only read cost nothing
    query = np.arange(1024, dtype=np.float32) % 100
    x[-2], x[5] = query, query + (np.arange(1024) == 0)
    with simsearch.Index(x, copy=False, device=device) as index:
        assert index.search(query, 2).ids.tolist() == [len(x) - 2, 5]
    assert simsearch.topk(query, x, 2, device=device).ids.tolist() == [len(x) - 2, 5]


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("metric", METRICS)
def test_a_bad_value_is_named_unless_it_is_masked(kernel, metric, value):
    q, x = draw("gaussian", 6, 300, 19)
    mask = np.ones(300, bool)
    mask[[17, 280]] = False
    expected = unpruned(q, x, 3, metric, mask)
    x[17, 18] = x[280, 0] = value
    for queries in (q, q[0], 0 * q[0]):
        with pytest.raises(ValueError, match=r"corpus row 17 has (NaN|infinity) in column 18"):
            simsearch.topk(queries, x, 3, metric=metric, kernel=kernel)
    same_bits(simsearch.topk(q, x, 3, metric=metric, mask=mask, kernel=kernel), expected)
    with pytest.raises(ValueError, match="queries row 17"):
        simsearch.topk(x[:20], q, metric=metric, kernel=kernel)


def test_a_bad_value_is_named_by_cosine_and_similarity(kernel):
    a, b = draw("gaussian", 30, 30, 5)
    b[17, 0] = np.nan
    for call, name in [
        (lambda: simsearch.cosine(a, b, kernel=kernel), "b"),
        (lambda: simsearch.cosine(b, a, kernel=kernel), "a"),
        (lambda: simsearch.similarity(a, b, kernel=kernel), "corpus"),
        (lambda: simsearch.similarity(b, a, kernel=kernel), "queries"),
    ]:
        with pytest.raises(ValueError, match=f"^{name} row 17 has NaN"):
            call()


@pytest.mark.parametrize("value", [1e39, 1e-60])
def test_a_row_that_float32_cannot_hold(kernel, value):
    x = gaussian(30, 4).astype(np.float64)
    x[17] = value
    with pytest.raises(ValueError, match="corpus row 17 does not fit float32"):
        simsearch.topk(x[0], x, kernel=kernel)


def unaligned(x):
    memory = np.empty(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    memory[:] = x
    return memory


def mapped(x, folder):
    np.save(folder / f"{len(x)}.npy", x)
    return np.load(folder / f"{len(x)}.npy", mmap_mode="r")


LAYOUTS = {
    "every other column": lambda x, _: np.repeat(x, 2, axis=1)[:, ::2],
    "every other row": lambda x, _: np.repeat(x, 2, axis=0)[::2],
    "reversed": lambda x, _: x[::-1, ::-1].copy()[::-1, ::-1],
    "fortran": lambda x, _: np.asfortranarray(x),
    "fortran float16": lambda x, _: np.asfortranarray(x, np.float16),
    "float64": lambda x, _: x.astype(np.float64),
    "long double": lambda x, _: x.astype(np.longdouble),
    "int64": lambda x, _: x.astype(np.int64),
    "big-endian": lambda x, _: x.astype(">f4"),
    "big-endian int16": lambda x, _: x.astype(">i2"),
    "big-endian bfloat16": lambda x, _: x.astype(bfloat16).astype(np.dtype(bfloat16).newbyteorder(">")),
    "unaligned": lambda x, _: unaligned(x),
    "memory map": mapped,
    "list": lambda x, _: x.tolist(),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_reads_as_the_clean_array(kernel, layout, tmp_path):
    q, x = (np.round(20 * part) for part in draw("gaussian", 2, 150, 21))
    queries, corpus = LAYOUTS[layout](q, tmp_path), LAYOUTS[layout](x, tmp_path)
    expected = unpruned(q, x, 5)
    same_bits(simsearch.topk(queries, corpus, 5, kernel=kernel), expected)
    for copy in (True, False):
        same_bits(simsearch.Index(corpus, copy=copy).search(queries, 5, kernel=kernel), expected)
    assert np.array_equal(queries, q) and np.array_equal(corpus, x)


def test_a_mask_that_leaves_out_the_best_row(kernel):
    x = gaussian(700, 16)
    for queries in (x[:1], x[:9]):
        assert 0 not in check_kernel(kernel, queries, x, 5, mask=np.arange(700) != 0).ids


def test_one_dimension(kernel):
    for metric in METRICS:
        check_kernel(kernel, *draw("gaussian", 6, 500, 1), 10, metric)


def test_one_very_tight_cluster(kernel):
    check_kernel(kernel, *draw("one tight cluster", 6, 400, 768), 10)


@contextlib.contextmanager
def flushing_denormals():
    libm = ctypes.CDLL(ctypes.util.find_library("m"))
    saved = (ctypes.c_uint32 * 8)()
    libm.fegetenv(saved)
    flushing = (ctypes.c_uint32 * 8)(*saved)
    word, bits = (7, 0x8040) if platform.machine() == "x86_64" else (0, 1 << 24)  # MXCSR or FPCR
    flushing[word] |= bits
    libm.fesetenv(flushing)
    try:
        yield
    finally:
        libm.fesetenv(saved)


@pytest.mark.parametrize("metric", METRICS)
def test_denormals_while_the_caller_flushes_them(kernel, metric):
    q, x = draw("gaussian", 2, 200, 12)
    x *= np.float32(1e-40)
    q[0] *= np.float32(1e-40)
    expected, wide = check_kernel(kernel, q, x, 5, metric), x.astype(np.float64)
    with flushing_denormals():
        found = [
            simsearch.topk(q, x, 5, metric=metric, kernel=kernel),
            simsearch.Index(wide, metric=metric).search(q, 5, kernel=kernel),
        ]
        assert not (x * np.float32(1)).any(), "the caller's mode was not restored"
    for result in found:
        same_bits(result, expected)


@pytest.mark.parametrize("dim", [65_536, 70_000])
def test_long_rows_of_ones_do_not_overflow(kernel, dim):
    signs = np.random.default_rng(0).choice(np.array([-1, 1], np.int8), (3, dim))
    signs[0] = 1
    x = np.concatenate([signs, -signs])
    assert check_kernel(kernel, x[0], x, 1, "dot").scores[0] == dim
    assert check_kernel(kernel, x, x, 1).ids[:, 0].tolist() == list(range(6))
