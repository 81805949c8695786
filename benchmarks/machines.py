"""The devices that a benchmark runs on, and data for them."""

import functools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import simsearch

DIM = 768
AMX = "amx-int8" in simsearch.kernels()
NO_GPU = pytest.mark.skipif("cuda-int8" not in simsearch.kernels(), reason="needs an NVIDIA GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=NO_GPU)]


@functools.lru_cache(maxsize=4)
def gaussian(rows, seed=0):
    """Made on many threads, and read-only since it is shared."""
    x = np.empty((rows, DIM), np.float32)

    def fill(first):
        np.random.default_rng([seed, first]).standard_normal(out=x[first : first + 10_000], dtype=np.float32)

    with ThreadPoolExecutor() as pool:
        list(pool.map(fill, range(0, rows, 10_000)))
    x.flags.writeable = False
    return x
