"""Vectors of the kinds that stress a bound."""

import functools
import os

import numpy as np
import pytest


def gaussian(rows, dim, seed=0):
    return np.random.default_rng(seed).standard_normal((rows, dim), dtype=np.float32)


def clusters(random, rows, dim, count, noise):
    centres = random.standard_normal((count, dim))
    return centres[random.integers(count, size=rows)] + noise * random.standard_normal((rows, dim))


KINDS = {
    "gaussian": lambda r, n, d: r.standard_normal((n, d)),
    "uniform": lambda r, n, d: r.random((n, d)),
    "clusters": lambda r, n, d: clusters(r, n, d, 5, 0.05),
    "one tight cluster": lambda r, n, d: clusters(r, n, d, 1, 0.001),
    "far from the origin": lambda r, n, d: 1e4 + 0.01 * r.standard_normal((n, d)),
    "heavy tails": lambda r, n, d: r.standard_cauchy((n, d)),
    "sparse": lambda r, n, d: r.standard_normal((n, d)) * (r.random((n, d)) < 2 / d),
    "few values": lambda r, n, d: r.integers(-1, 2, (n, d)),
    "copies": lambda r, n, d: r.standard_normal((7, d))[r.integers(7, size=n)],
    "varied norms": lambda r, n, d: r.standard_normal((n, d)) * 10 ** r.uniform(-4, 4, (n, 1)),
    "extreme norms": lambda r, n, d: (
        r.uniform(0.5, 1, (n, d)) * r.choice([-1, 1], (n, d)) * 10 ** r.uniform(-43, 38, (n, 1))
    ),
}


def draw(kind, queries, rows, dim, seed=0):
    """Queries and a corpus from one distribution."""
    both = KINDS[kind](np.random.default_rng(seed), queries + rows, dim).astype(np.float32)
    return both[:queries], both[queries:]


@functools.cache
def token_embeddings(model="sentence-transformers/all-MiniLM-L6-v2"):
    """A public model's token table. Without a network, SIMSEARCH_TEST_EMBEDDINGS names one saved as .npy."""
    if path := os.environ.get("SIMSEARCH_TEST_EMBEDDINGS"):
        return np.load(path).astype(np.float32)
    hub, safetensors = pytest.importorskip("huggingface_hub"), pytest.importorskip("safetensors")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        path = hub.hf_hub_download(model, "model.safetensors")
    except OSError as error:
        pytest.skip(f"{model} could not be downloaded: {error}")
    with safetensors.safe_open(path, "numpy") as file:
        return file.get_tensor("embeddings.word_embeddings.weight")
