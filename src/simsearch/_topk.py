"""One-shot search of an array."""

from typing import Any

from . import _cpu, _dispatch
from ._errors import BadRowError
from ._gpu import Gpu
from ._inputs.arrays import DeviceArray, Vectors, as_vectors, bad_row_error, item_bytes, like, on_host, row_count
from ._inputs.checks import check_count, check_mask, check_metric
from ._inputs.dtypes import Array
from ._jobs import Job, Target, TopK, gpu_queries
from ._results import SearchResult
from ._settings import settings
from ._state import bare_corpus


def data_device(*arrays: Vectors) -> tuple[str, int] | None:
    """The GPU of the first of these that is on one."""
    return next((array.device for array in arrays if isinstance(array, DeviceArray)), None)


def work_of(queries: Vectors, corpus: Vectors, passing: int, k: int) -> tuple[Any, ...]:
    on_gpu = isinstance(corpus, DeviceArray)
    return row_count(queries), passing, corpus.shape[-1], min(k, passing), item_bytes(corpus), False, on_gpu


def array_target(gpu: Gpu, metric: str, corpus: Vectors, mask: Array | None, passing: int) -> Target:
    rows, dim = row_count(corpus), corpus.shape[-1]
    if isinstance(corpus, DeviceArray) and gpu.holds(corpus):
        return Target(bare_corpus(gpu.module, metric, rows, dim, None), corpus.view, corpus, mask, passing)
    return Target(bare_corpus(gpu.module, metric, rows, dim, on_host(corpus)), None, None, mask, passing)


def search_array(
    job: Job, queries: Any, corpus: Any, metric: str, mask: Any, device: Any, kernel: Any, threads: Any
) -> tuple[Any, ...]:
    rows = as_vectors(corpus, "corpus", single=False)
    count, dim = rows.shape
    wanted = as_vectors(queries, "queries", dim, "corpus")
    metric, threads = check_metric(metric), settings.threads_for(threads)
    mask = None if mask is None else check_mask(mask, count)
    bits, passing = (None, count) if mask is None else _cpu.pack_mask(mask)
    work = work_of(wanted, rows, passing, job.k)
    request = _dispatch.check_request(device, kernel)
    route = _dispatch.choose(work, threads, request, kernel, data_device(rows), _dispatch.one_shot_ledger)

    def on_gpu(gpu: Gpu, number: int) -> tuple[Any, ...]:
        with gpu.lock:
            target = array_target(gpu, metric, rows, bits, passing)
            return job.on_gpu(gpu, target, gpu_queries(gpu, wanted), number, threads)

    def on_cpu(number: int) -> tuple[Any, ...]:
        host = bare_corpus(_cpu, metric, count, dim, on_host(rows) if passing and work[0] else None)
        return job.on_cpu(host, on_host(wanted), bits, passing, number, threads)

    try:
        return tuple(like(queries, part) for part in _dispatch.follow(route, work, threads, on_gpu, on_cpu))
    except BadRowError as error:
        side, row = error.args
        raise (bad_row_error(rows, "corpus", row, mask) if side else bad_row_error(wanted, "queries", row)) from None


def topk(
    queries: Any,
    corpus: Any,
    k: int = 10,
    *,
    metric: str = "cosine",
    mask: Any = None,
    device: str = "auto",
    kernel: str = "auto",
    threads: int | None = None,
) -> SearchResult:
    """The exact k best rows of `corpus` for each query: best score first, and among equal scores the lowest row.

    queries: one vector, giving results of shape (k,), or a matrix, giving (queries, k). With fewer than k rows to
        choose from, the results are narrower.
    metric: "cosine", "dot", or "l2", for which the score is the distance and the smallest is best.
    mask: one bool for each row. Rows with False are left out.

    Scores and ids have the same bits on every device and kernel. To search one corpus more than once, use an Index.
    """
    return SearchResult(
        *search_array(TopK(check_count(k, "k")), queries, corpus, metric, mask, device, kernel, threads)
    )
