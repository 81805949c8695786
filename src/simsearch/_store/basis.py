"""Choosing the basis of a head from a sample of the sketch. Any is correct, and a good one only prunes better."""

import math
from typing import NamedTuple

import numpy as np

from .. import _cpu
from .._devices.head import CORE_RATE, Basis
from .._inputs.dtypes import Array

LEAST_DIM, MOST_DIM = 64, 4096
_FITTED_PER_DIM, _MOST_FITTED = 32, 32_768  # rows of the sample that give the directions
_TRIED, _TRIAL_QUERIES, _TRIAL_K = 8192, 128, 2  # other rows, which are searched by some of their own number
_PAIR_SECONDS = 25e-9  # of that trial, at one width
_WIDTH_STEP, _MOST_WIDTHS = 64, 24  # matrix units load rows of other widths more slowly
_K = 10  # that a head is chosen for
_HARDER = 6  # questions leave up to about this many times the survivors that the rows themselves do
# What the bound allows for coding at 4 and at 8 bits, as a share of the two lengths.
_COARSE_MARGIN, _FINE_MARGIN = 0.135, 0.027
_SURVIVOR_ALONE = 2  # what a survivor costs one query, which is bound by memory, in rows of the sketch
# The same for a batch, and the columns below which it gets no quicker: on a CPU, and on a GPU's matrix units.
_CPU_BATCH, _GPU_BATCH = (40, 0), (130, 384)
_WORTH_HAVING = 0.85  # the mean of the two searches' times, as a share of the sketch's
_TOLERATED_TAIL = 1.15  # a basis stays until its tail's square is so many times a fresh one's


class Sample(NamedTuple):
    """Rows of a sketch, in no order."""

    codes: Array  # int8, without padding
    terms: Array  # float32: step, constant and weight


def sample_size(dim: int) -> int:
    return min(_FITTED_PER_DIM * dim, _MOST_FITTED) + _TRIED


def _widths(dim: int) -> range:
    step = _WIDTH_STEP * math.ceil(dim / _WIDTH_STEP / _MOST_WIDTHS)
    return range(step, dim + 1, step)


def trial_seconds(dim: int) -> float:
    """Of trying every width, which has one thread."""
    return len(_widths(dim)) * _TRIED * _TRIAL_QUERIES * _PAIR_SECONDS


def choosing_seconds(dim: int, threads: int) -> float:
    """Roughly: for the directions, and then the trial."""
    multiply_adds = sample_size(dim) * dim**2 + 8.0 * dim**3
    return multiply_adds / CORE_RATE / math.sqrt(threads) + trial_seconds(dim)


def contracted(matrix: Array, whole: bool) -> Basis:
    """Scales a matrix so that it lengthens no vector, even once it is rounded to float32."""
    # Gershgorin's circles bound the largest eigenvalue. Rounding adds at most 2^-24 of the Frobenius norm.
    wide = matrix.astype(np.float64)
    longest = math.sqrt(np.abs(wide.T @ wide).sum(axis=1).max()) * (1 + 2**-23 * math.sqrt(wide.shape[1]))
    return Basis(np.ascontiguousarray(wide / (longest or 1), np.float32), whole)


def _survivors(rows: Array, terms: Array, metric: str, widths: range) -> list[tuple[float, float]]:
    """For each width, the rows that survive for each of the best, at 4 and at 8 bits. `rows` are codes along the
    principal directions."""
    step, constant, weight = terms.astype(np.float64).T
    v = rows * step[:, None]
    g, v, queries = v[:_TRIAL_QUERIES], v[_TRIAL_QUERIES:], slice(_TRIAL_QUERIES)
    rest = -(weight[_TRIAL_QUERIES:] ** 2) / 2
    if metric != "l2":
        g = g / weight[queries, None]
        linear = 1 - (g * g).sum(axis=1) - constant[queries] / weight[queries]  # c.c + c.g, since |c + g| = 1
        rest = constant[_TRIAL_QUERIES:] + np.outer(linear, weight[_TRIAL_QUERIES:])
    kth = np.partition(g @ v.T + rest, -_TRIAL_K, axis=1)[:, -_TRIAL_K, None]
    g_tail, v_tail = (g * g).sum(axis=1), (v * v).sum(axis=1)
    lengths, gap, found = np.sqrt(np.outer(g_tail, v_tail)), kth - rest, []
    for width in widths:
        g_part, v_part = (part[:, width - widths.step : width] for part in (g, v))
        gap = gap - g_part @ v_part.T
        g_tail, v_tail = g_tail - (g_part * g_part).sum(axis=1), v_tail - (v_part * v_part).sum(axis=1)
        needed = (gap - np.outer(np.sqrt(np.abs(g_tail)), np.sqrt(np.abs(v_tail)))) / lengths
        coarse, fine = (
            float(np.count_nonzero(needed <= margin)) / _TRIAL_QUERIES / _TRIAL_K
            for margin in (_COARSE_MARGIN, _FINE_MARGIN)
        )
        found.append((coarse, fine))
    return found


def _surviving_share(per_hit: float, rows: int) -> float:
    """Over a whole search, whose threshold rises as it goes."""
    per_hit, hits, tried_hits = max(1, per_hit), _K / rows, _TRIAL_K / (_TRIED - _TRIAL_QUERIES)
    # Where most of the sample survives, so does most of an index, however few of its rows are hits.
    power = math.log(min(1, per_hit * tried_hits)) / math.log(tried_hits)
    at_the_end = min(1, max(_HARDER * per_hit * hits, hits**power))
    return at_the_end * (1 - math.log(at_the_end))


def _time(width: int, dim: int, rows: int, on_gpu: bool, coarse: float, fine: float) -> float:
    alone = (width / 2 + _cpu.TERM_BYTES) / (dim + _cpu.TERM_BYTES) + _SURVIVOR_ALONE * _surviving_share(coarse, rows)
    survivor, least = _GPU_BATCH if on_gpu else _CPU_BATCH
    surviving = _surviving_share(fine if 2 * width <= dim else coarse, rows)
    batch = (max(width, least) + 64) / (dim + 64) + survivor * surviving
    return (min(1, alone) + min(1, batch)) / 2


def choose(sample: Sample, metric: str, rows: int, on_gpu: bool, present: Basis | None) -> Basis | None:
    """For an index of so many rows. It is `present` if that is nearly as good, and None if no head would pay."""
    usable = np.isfinite(sample.terms).all(axis=1) & (sample.terms[:, 0] > 0) & (sample.terms[:, 2] > 0)
    codes, terms = sample.codes[usable], sample.terms[usable]
    dim, tried = codes.shape[1], min(_TRIED, len(codes) // 2)
    if tried < 4 * _TRIAL_QUERIES:
        return None
    # By their codes, all rows weigh about the same.
    trial, fitted = codes[:tried].astype(np.float32), codes[tried:].astype(np.float32)
    directions = np.linalg.eigh(fitted.T @ fitted)[1][:, ::-1].copy()
    along = trial @ directions

    widths = _widths(dim)
    survivors = _survivors(along, terms[:tried], metric, widths)
    time, width = min(
        (_time(width, dim, rows, on_gpu, *left), width) for width, left in zip(widths, survivors, strict=True)
    )
    if time > _WORTH_HAVING:
        return None
    if present is not None and abs(present.columns - width) <= widths.step:
        total = np.square(trial, dtype=np.float64).sum()
        old, new = (
            total - np.square(part, dtype=np.float64).sum()
            for part in (trial @ present.matrix, along[:, : present.columns])
        )
        if old <= _TOLERATED_TAIL * new + 1e-3 * total:
            return present
    # A rotation gives every column the same variance, so one step suits them all.
    rotation = np.linalg.qr(np.random.default_rng(0).standard_normal((width, width)))[0]
    return contracted(directions[:, :width] @ rotation, whole=2 * width <= dim)
