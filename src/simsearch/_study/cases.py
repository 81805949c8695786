"""The study's experiments and its published figures. `simsearch bench` and benchmarks/ both run these."""

from collections.abc import Callable
from functools import partial

import numpy as np

from .._devices.backends import kernels
from .._devices.names import PAIR_KERNELS, VENDORS
from .._functions import cosine
from .._index import Index
from .._inputs.dtypes import Array

STUDY_MACHINE = "RTX 3050 Laptop GPU"

# The study gives neither the dimension nor the number of queries of its batches. These are ours.
BATCH_QUERIES, BATCH_DIM, K = 1024, 768, 10
# Milliseconds by rows, on AVX2 with OpenMP and on CUDA.
STUDY_BATCH = {10_000: (24.7, 1.14), 100_000: (228.5, 10.4), 1_000_000: (2424.0, 150.6)}

# Microseconds by dimension, on the CPU, CUDA with atomics and CUDA with a reduction.
STUDY_SINGLE = {
    128: (2.8, 52.1, 47.4),
    256: (4.8, 30.8, 39.6),
    384: (8.3, 35.9, 32.0),
    768: (12.6, 32.7, 32.6),
    1024: (17.4, 32.4, 31.8),
    1536: (25.3, 37.2, 34.7),
    3072: (49.2, 30.8, 33.0),
    4096: (65.9, 31.6, 43.9),
}


def on_gpu(kernel: str) -> bool:
    return kernel.split("-")[0] in VENDORS


def vectors(rows: int, dim: int, seed: int = 0) -> Array:
    return np.random.default_rng(seed).standard_normal((rows, dim), dtype=np.float32)


def pair_kernels() -> list[str]:
    """Scoring pairs uses no scan, so one kernel stands for each instruction set, and for HIP."""
    here = kernels()
    named = [name for name in ("scalar", "avx2", "avx512-int8", "hip") if name in here]
    return named + list(PAIR_KERNELS) * ("cuda-tiled" in here)


def batch_search(index: Index, queries: Array, kernel: str) -> Callable[[], object]:
    return partial(index.search, queries, K, kernel=kernel)


def single_vector(dim: int, kernel: str) -> Callable[[], object]:
    """One vector against another, both on the host, as in the study."""
    a, b = vectors(2, dim)
    return partial(cosine, a, b, kernel=kernel)
