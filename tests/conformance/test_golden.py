"""The canonical score's bits, which no release may change."""

import hashlib
import math
from fractions import Fraction

import numpy as np
import pytest
from oracle import METRICS

import simsearch


def folded(terms):
    """`terms` are exact, and each addition rounds once, as a fused multiply-add does."""
    sums = [0.0] * 32
    for j, term in enumerate(terms):
        sums[j % 32] = float(Fraction(sums[j % 32]) + term)
    for width in (16, 8, 4, 2, 1):
        sums = [sums[i] + sums[i + width] for i in range(width)]
    return sums[0]


def by_the_definition(query, row, metric):
    def dot(a, b):
        return folded(Fraction(x) * Fraction(y) for x, y in zip(a, b, strict=True))

    query, row = query.tolist(), row.tolist()
    if metric == "l2":
        return np.float32(math.sqrt(folded(Fraction(x - y) ** 2 for x, y in zip(query, row, strict=True))))
    scale = 1 if metric == "dot" else math.sqrt(dot(query, query) * dot(row, row))
    return np.float32(dot(query, row) / scale)


def vectors():
    """From integer arithmetic alone. Huge terms cancel, so that another order of summation changes float32 bits."""
    state = np.arange(1, 41 * 150 + 1, dtype=np.uint64) ** np.uint64(3) * np.uint64(0x9E3779B97F4A7C15)
    values = ((state >> np.uint64(40)).astype(np.float32) / 2**23 - 1).reshape(41, 150)
    query, corpus = values[0], values[1:]
    for i, row in enumerate(corpus):
        row[i], row[149 - 2 * i] = 2.0**40, -(2.0**40)
    query[:40] = query[70:] = 0.75
    return query, corpus


DIGESTS = {"cosine": "896d77057a23c36c", "dot": "f1601ee554ddece8", "l2": "e31d56b1d82aa1b1"}


@pytest.mark.parametrize("metric", METRICS)
def test_scores_follow_the_definition_and_never_change(kernel, metric):
    query, corpus = vectors()
    scores, ids = simsearch.topk(query, corpus, len(corpus), metric=metric, kernel=kernel)
    assert scores.tolist() == [by_the_definition(query, corpus[i], metric) for i in ids]
    assert hashlib.sha256(scores.tobytes() + ids.tobytes()).hexdigest()[:16] == DIGESTS[metric]


def test_these_vectors_tell_orders_of_summation_apart():
    query, corpus = vectors()
    in_sequence = np.cumsum(corpus.astype(np.float64) * query, axis=1)[:, -1].astype(np.float32)
    assert sum(in_sequence != [by_the_definition(query, row, "dot") for row in corpus]) > 30
