"""Heads with bases of the test's choosing, which are scanned whether or not they pay."""

import contextlib
import dataclasses

import numpy as np
import pytest

import simsearch
from simsearch._store import basis, heads


def columns_for(dim):
    return 32 * min(-(-dim // 64), 5)


def principal(codes, random):
    """As good as a basis gets. With few rows, it leaves them no tail."""
    columns = columns_for(codes.shape[1])
    directions = np.linalg.svd(codes[:columns].astype(np.float64), full_matrices=False)[2]
    return directions.T @ np.linalg.qr(random.standard_normal((columns, len(directions))))[0].T


def _random(make):
    return lambda codes, random: make(random, codes.shape[1], columns_for(codes.shape[1]))


BASES = {
    "principal": principal,
    "the first axes": _random(lambda r, d, m: np.eye(d, m)),
    "far from orthogonal": _random(lambda r, d, m: 7 * r.standard_normal((d, m))),
    "one column repeated": _random(lambda r, d, m: np.tile(r.standard_normal((d, 1)), m)),
    "varied lengths": _random(lambda r, d, m: r.standard_normal((d, m)) * 10 ** r.uniform(-40, 0, m)),
    "zero": _random(lambda r, d, m: np.zeros((d, m))),
}


@contextlib.contextmanager
def forced_heads(make=principal, whole=True):
    """Any index that is made or changed meanwhile gets one from `optimize`, and keeps its first basis."""

    def choose(sample, metric, rows, on_gpu, present):
        chosen = present or basis.contracted(make(sample.codes, np.random.default_rng(0)), whole)
        return chosen if chosen.forced else dataclasses.replace(chosen, forced=True)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(heads, "LEAST_VALUES", 1)
        patch.setattr(basis, "LEAST_DIM", 1)
        patch.setattr(basis, "choose", choose)
        yield


def headed_index(vectors, make=principal, whole=True, **options):
    with forced_heads(make, whole):
        index = simsearch.Index(vectors, **options)
        index.optimize()
    return index


def embeddings(queries, rows, dim, seed=0):
    """Queries and a corpus like a model's: about a few hundred topics, with a spectrum that falls."""
    random = np.random.default_rng(seed)
    topics = random.standard_normal((rows // 50, dim), dtype=np.float32)
    both = topics[random.integers(len(topics), size=queries + rows)]
    both += 0.8 * random.standard_normal(both.shape, dtype=np.float32)
    axes = np.linalg.qr(random.standard_normal((dim, dim)))[0] * np.exp(-5 * np.arange(dim) / dim)
    both = both @ axes.T.astype(np.float32) + np.float32(0.1)
    return both[:queries], both[queries:]
