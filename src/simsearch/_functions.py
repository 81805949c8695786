"""The public functions."""

from typing import TYPE_CHECKING, Any, SupportsIndex, overload

import numpy as np

from ._devices.names import KernelName, PairKernel
from ._filters.filter import Conditions, Masked
from ._filters.language import read_mask
from ._index import Index
from ._inputs.arrays import as_vectors, like, row_count
from ._inputs.checks import check_count, check_mask, check_metric
from ._inputs.protocols import (
    DeviceLike,
    Floats,
    Ints,
    Metric,
    Tensor,
    VectorsLike,
)
from ._options import MatrixOptions, PairOptions, TopKOptions
from ._planning import calibration
from ._planning.explain import Plan, plan_of
from ._planning.routes import check_run
from ._reading import Reading
from ._results import SearchResult
from ._run.arrays import ArrayRows
from ._run.executor import Searched, execute, work_of
from ._run.request import Matrix, Pairs, Request, TopK

if TYPE_CHECKING:
    from typing_extensions import Unpack


@overload
def topk(
    queries: Tensor, corpus: VectorsLike, k: SupportsIndex = 10, **options: "Unpack[TopKOptions]"
) -> SearchResult[Tensor, Tensor]: ...
@overload
def topk(
    queries: VectorsLike, corpus: VectorsLike, k: SupportsIndex = 10, **options: "Unpack[TopKOptions]"
) -> SearchResult[Floats, Ints]: ...
def topk(
    queries: VectorsLike,
    corpus: VectorsLike,
    k: SupportsIndex = 10,
    *,
    metric: Metric = "cosine",
    mask: Masked = None,
    device: DeviceLike = "auto",
    kernel: KernelName = "auto",
    threads: int | None = None,
) -> SearchResult:
    """The exact k best rows of `corpus` for each query: best score first, and among equal scores the lowest row.

    queries: one vector, giving results of shape (k,), or a matrix, giving (queries, k). With fewer than k rows to
        choose from, the results are narrower.
    metric: "cosine", "dot", or "l2", for which the score is the distance and the smallest is best.
    mask: one bool for each row, or `each` of a matrix with such a row for each query. Rows with False are left out.

    Scores and ids have the same bits on every device and kernel. To search one corpus more than once, use an Index.
    """
    best, rows = TopK(check_count(k, "k")), as_vectors(corpus, "corpus", single=False)
    wanted, looked_at, own = as_vectors(queries, "queries", rows.shape[1], "corpus"), None, None
    if mask is not None:
        given = read_mask(mask)
        looked_at = check_mask(given.bools, rows.shape[0], len(given.bools) if given.varies else None)
        if given.varies:
            looked_at, own = np.asarray(looked_at.any(axis=0)), Conditions([given])
    target = ArrayRows(rows, check_metric(metric), mask=looked_at)
    found: SearchResult = execute(target, Request(wanted, best, own, check_run(device, kernel, threads)))
    if type(found.ids) is type(queries):
        return found
    return SearchResult(like(queries, found.scores), like(queries, found.ids))


@overload
def cosine(a: Tensor, b: VectorsLike, **options: "Unpack[PairOptions]") -> Tensor: ...
@overload
def cosine(a: VectorsLike, b: VectorsLike, **options: "Unpack[PairOptions]") -> Floats: ...
def cosine(
    a: VectorsLike,
    b: VectorsLike,
    *,
    device: DeviceLike = "auto",
    kernel: KernelName | PairKernel = "auto",
    threads: int | None = None,
) -> Any:
    """The canonical cosine of row i of `a` with row i of `b`, or one float32 for two vectors.

    Kernels "cuda-reduction" and "cuda-atomic" are for this function. The second adds in no fixed order, so its last
    bit may differ. A search kernel's name selects its device.
    """
    first = as_vectors(a, "a")
    second = as_vectors(b, "b", first.shape[-1], "a")
    if first.shape != second.shape:
        raise ValueError(f"a and b must have one shape, but got {first.shape} and {second.shape}; see similarity()")
    run = check_run(device, kernel, threads, for_pairs=True)
    request = Request(first, Pairs(second, kernel == "cuda-atomic"), None, run)
    found = execute(ArrayRows(second, "cosine", "b", None, first), request)
    return (found if first is a else like(a, found))[()]


@overload
def similarity(queries: Tensor, corpus: VectorsLike, **options: "Unpack[MatrixOptions]") -> Tensor: ...
@overload
def similarity(queries: VectorsLike, corpus: VectorsLike, **options: "Unpack[MatrixOptions]") -> Floats: ...
def similarity(
    queries: VectorsLike,
    corpus: VectorsLike,
    *,
    metric: Metric = "cosine",
    device: DeviceLike = "auto",
    kernel: KernelName = "auto",
    threads: int | None = None,
) -> Any:
    """The score of every query with every row, of shape (queries, rows), or (rows,) for one vector.

    These are float32 estimates, so their last bits depend on the kernel. An int8 kernel's name selects the float32
    scan of its device.
    """
    rows = as_vectors(corpus, "corpus", single=False)
    wanted = as_vectors(queries, "queries", rows.shape[1], "corpus")
    request = Request(wanted, Matrix(row_count(rows)), None, check_run(device, kernel, threads))
    return like(queries, execute(ArrayRows(rows, check_metric(metric)), request))


def explain(
    queries: VectorsLike,
    corpus_or_index: VectorsLike | Reading,
    k: SupportsIndex = 10,
    *,
    device: DeviceLike = "auto",
    kernel: KernelName = "auto",
    threads: int | None = None,
) -> Plan:
    """The device and kernel that this search would use now, without running it."""
    best, run = TopK(check_count(k, "k")), check_run(device, kernel, threads)
    target: Searched
    if isinstance(corpus_or_index, Reading):
        target, against = corpus_or_index._state(), "the index"
        rows = target.residency.describe()
    else:
        target, against = ArrayRows(as_vectors(corpus_or_index, "corpus", single=False), "cosine"), "corpus"
        rows = f"on {target.residency.whereabouts.born_on or 'the host'}"
    request = Request(as_vectors(queries, "queries", target.dim, against), best, None, run)
    return plan_of(work_of(target, request, target.size), run, target.residency, rows, target.basis_on)


def calibrate() -> None:
    """Measures this machine in a few seconds, for the dispatcher, and caches the result for this hardware and version.

    It takes about 600 MB while it runs, and starts the GPU if there is one. Run it while the machine is idle.
    """
    calibration.measure(calibration.Bench(topk, lambda rows: Index(rows, copy=False).search))
