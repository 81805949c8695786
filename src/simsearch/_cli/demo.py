"""simsearch demo"""

import argparse
import functools
import time

import numpy as np

from .._devices.backends import kernels
from .._index import Index
from .._inputs.checks import check_count
from .._inputs.dtypes import Array
from .._timing import median_seconds

K = 10
BATCH = 32


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rows", type=int, default=200_000, help="default: %(default)s")
    parser.add_argument("--dim", type=int, default=768, help="default: %(default)s")


def _float64_answer(queries: Array, corpus: Array) -> tuple[Array, Array]:
    def unit(rows: Array) -> Array:
        rows = rows.astype(np.float64)
        return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True))

    blocks = [unit(queries) @ unit(corpus[first : first + 8192]).T for first in range(0, len(corpus), 8192)]
    scores = np.concatenate(blocks, axis=1).astype(np.float32)
    ids = np.argsort(-scores, axis=1, kind="stable")[:, :K]
    return np.take_along_axis(scores, ids, axis=1), ids


def _numpy_search(queries: Array, corpus: Array) -> Array:
    return np.argpartition(queries @ corpus.T, -K, axis=1)[:, -K:]


def run(arguments: argparse.Namespace) -> int:
    rows, dim = check_count(arguments.rows, "--rows", K), check_count(arguments.dim, "--dim")
    print(f"The top {K} by cosine among {rows:,} random vectors of {dim:,} dimensions, from an Index.\n", flush=True)
    random = np.random.default_rng(0)
    corpus = random.standard_normal((rows, dim), dtype=np.float32)
    corpus /= np.sqrt(np.einsum("ij,ij->i", corpus, corpus))[:, None]  # NumPy needs this, and simsearch does not
    queries = random.standard_normal((BATCH, dim), dtype=np.float32)
    true_scores, true_ids = _float64_answer(queries, corpus)
    index = Index(corpus, copy=False)

    batches = (queries[:1], queries)
    print(f"{'kernel':<16}{'1 query':>19}{f'{BATCH} queries':>21}   against float64")
    baseline = [median_seconds(functools.partial(_numpy_search, batch, corpus), 0.5) for batch in batches]

    def show(name: str, times: list[float], verdict: str) -> None:
        cells = "".join(f"{t * 1e3:9.2f} ms {base / t:6.1f}x " for t, base in zip(times, baseline, strict=True))
        print(f"{name:<15}{cells}  {verdict}".rstrip(), flush=True)

    show("NumPy", baseline, "")
    time.sleep(0.3)  # its threads go on spinning for a while
    answers = []
    for kernel in kernels():
        scores, ids = index.search(queries, K, kernel=kernel)
        exact = np.array_equal(ids, true_ids) and np.allclose(scores, true_scores, rtol=2e-7, atol=0)
        answers.append(scores.tobytes() if exact else None)
        times = [median_seconds(functools.partial(index.search, batch, K, kernel=kernel), 0.3) for batch in batches]
        show(kernel, times, "exact" if exact else "WRONG")
    agreed = None not in answers and len(set(answers)) == 1
    print("\nEvery kernel gave the float64 answer, with the same bits." if agreed else "\nThe kernels do not agree.")
    return 0 if agreed else 1
