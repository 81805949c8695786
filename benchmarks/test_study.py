"""The reference study's cases, as `simsearch bench` runs them."""

import pytest

import simsearch
from simsearch._study import cases


@pytest.mark.parametrize("rows", cases.STUDY_BATCH)
def test_batch_search(compare, rows):
    if not {"cuda-int8", "avx2-omp"} <= set(simsearch.kernels()):
        pytest.skip("needs an NVIDIA GPU and AVX2")
    index = simsearch.Index(cases.vectors(rows, cases.BATCH_DIM), copy=False)
    queries = cases.vectors(cases.BATCH_QUERIES, cases.BATCH_DIM, 1)
    ours, peer = (cases.batch_search(index, queries, kernel) for kernel in ("cuda-int8", "avx2-omp"))
    compare(
        f"study: batch, {rows:,} rows, cuda-int8", ours, {"avx2-omp": peer}, 22 if rows > 10_000 else None, budget=0.2
    )


@pytest.mark.parametrize("dim", cases.STUDY_SINGLE)
def test_single_vector(compare, dim):
    others = {kernel: cases.single_vector(dim, kernel) for kernel in cases.pair_kernels()}
    compare(f"study: one vector, d = {dim:,}", cases.single_vector(dim, "auto"), {}, also=others, budget=0.03)
