"""Searches of many shapes and kinds of data, listed and drawn, for test_cliffs.py."""

import math
from typing import NamedTuple

import numpy as np


def _normal(random, count, dim):
    return random.standard_normal((count, dim), dtype=np.float32)


def _clusters(centres, noise):
    def make(random, count, dim):
        return noise * _normal(random, count, dim) + _normal(random, centres, dim)[random.integers(centres, size=count)]

    return make


def _cities(random, count, dim):
    centres = np.resize(np.float32([[48.86, 2.35], [40.71, -74.01], [35.68, 139.69]]).T, (dim, 3)).T
    return 0.05 * _normal(random, count, dim) + centres[random.integers(3, size=count)]


def _outliers(random, count, dim):
    return _normal(random, count, dim) * np.where(np.arange(dim) < 2, 30, 1).astype(np.float32)


def _timestamp(random, count, dim):
    x = _normal(random, count, dim)
    x[:, -1] = 1.7e9 + 3e7 * random.random(count)
    return x


def _sorted(random, count, dim):
    x = _normal(random, count, dim)
    x[:, 0] = np.linspace(9, -9, count)  # the queries are the last, so rows come from worst to best
    return x


FAMILIES = {
    "gaussian": _normal,
    "uniform": lambda r, n, d: r.random((n, d), dtype=np.float32),
    "falling spectrum": lambda r, n, d: _normal(r, n, d) * np.exp(-5 * np.arange(d, dtype=np.float32) / d),
    "varied lengths": lambda r, n, d: _normal(r, n, d) * np.exp(_normal(r, n, 1)),
    "sparse": lambda r, n, d: np.maximum(_normal(r, n, d) - 1.3, 0),
    "ten copies": lambda r, n, d: np.resize(_normal(r, -(-n // 10), d), (n, d)),
    "sorted": _sorted,
    "ten clusters": _clusters(10, 0.1),
    "three cities": _cities,
    "outlier dimensions": _outliers,
    "90% zero rows": lambda r, n, d: _normal(r, n, d) * (r.random((n, 1)) < 0.1),
    "one tight cluster": _clusters(1, 0.001),
    "a timestamp column": _timestamp,
}
TIES = ("one tight cluster", "a timestamp column")  # float32 cannot tell their scores apart, so the peers are wrong
SMALL_INTEGERS = ("gaussian", "uniform", "sparse", "ten copies")  # families that keep their kind when rounded


class Case(NamedTuple):
    queries: int
    rows: int
    dim: int
    k: int  # 0: the whole matrix of scores
    metric: str = "cosine"
    family: str = "gaussian"
    indexed: bool = True
    dtype: str = "float32"
    order: str = "C"

    def __str__(self):
        call = "similarity" if self.k == 0 else f"{'Index' if self.indexed else 'topk'}, k = {self.k:,}"
        layout = ", column-major" if self.order == "F" else ""
        shape = f"{self.queries:,} x {self.rows:,} x {self.dim:,}"
        return f"{shape}, {call}, {self.metric}, {self.dtype}{layout}, {self.family}"

    def arrays(self):
        random = np.random.default_rng(0)
        both = FAMILIES[self.family](random, self.rows + self.queries, self.dim)
        if self.family == "90% zero rows":
            both[self.rows :] = _normal(random, self.queries, self.dim)
        if self.dtype == "int8":
            both = np.clip(np.rint(30 * both), -127, 127)
        q, x = both[self.rows :].astype(self.dtype), np.asarray(both[: self.rows], self.dtype, self.order)
        return q, x


class Limits(NamedTuple):
    """Of one drawn case, which keep a run of them to minutes."""

    multiply_adds: float
    values: float
    results: float


def drawn(seed, count, limits):
    """Sizes are even on a logarithmic scale, among those within the limits."""
    random, cases = np.random.default_rng(seed), []

    def between(least, most):
        return round(math.exp(random.uniform(math.log(least), math.log(most))))

    while len(cases) < count:
        queries, rows, dim = between(1, 1e6), between(10, 1e7), between(2, 4096)
        k, family = between(1, rows), str(random.choice(list(FAMILIES)))
        dtypes = ["float32"] * 5 + ["float64"] + ["float16"] * (family not in TIES)
        dtype = str(random.choice(dtypes + ["int8"] * (family in SMALL_INTEGERS)))
        metric, order = str(random.choice(["cosine", "dot", "l2"])), "F" if random.random() < 0.15 else "C"
        sizes = queries * rows * (dim + 100), (queries + rows) * (dim + 4), queries * k
        if all(size <= limit for size, limit in zip(sizes, limits, strict=True)):
            cases.append(Case(queries, rows, dim, k, metric, family, bool(random.integers(2)), dtype, order))
    return cases
