"""Cosines without a search: of pairs, and of the whole matrix."""

from typing import Any

import numpy as np

from . import _cpu, _dispatch
from ._backends import PAIR_KERNELS
from ._errors import BadRowError
from ._gpu import Gpu
from ._inputs.arrays import as_vectors, bad_row_error, item_bytes, like, on_host, row_count
from ._jobs import for_module, gpu_queries, new_output
from ._settings import settings
from ._state import bare_corpus
from ._topk import array_target, data_device, work_of


def cosine(a: Any, b: Any, *, device: str = "auto", kernel: str = "auto", threads: int | None = None) -> Any:
    """The canonical cosine of row i of `a` with row i of `b`, or one float32 for two vectors.

    Kernels "cuda-reduction" and "cuda-atomic" are for this function. The second adds in no fixed order, so its last
    bit may differ. A search kernel's name selects its device.
    """
    first = as_vectors(a, "a")
    second = as_vectors(b, "b", first.shape[-1], "a")
    if first.shape != second.shape:
        raise ValueError(f"a and b must have one shape, but got {first.shape} and {second.shape}; see similarity()")
    pairs, threads = row_count(first), settings.threads_for(threads)
    data = data_device(first, second)
    work = (1, 2 * pairs, first.shape[-1], 1, item_bytes(first), False, data is not None)
    request = _dispatch.check_request(device, kernel, PAIR_KERNELS)
    named = "auto" if kernel in PAIR_KERNELS else kernel
    route = _dispatch.choose(work, threads, request, named, data, _dispatch.one_shot_ledger)

    def on_gpu(gpu: Gpu, _: int) -> Any:
        x, y = gpu_queries(gpu, first), second if gpu.holds(second) else on_host(second)
        out, address = new_output(x, x.shape[:-1], "float32")
        with gpu.lock:
            place = gpu.place(threads, x, y)
            gpu.module.pair_cosines(place, for_module(x), for_module(y), kernel == "cuda-atomic", address)
        return out

    def on_cpu(number: int) -> Any:
        out = np.empty(first.shape[:-1], np.float32)
        _cpu.pair_cosines(on_host(first), on_host(second), number, threads, out)
        return out

    try:
        return like(a, _dispatch.follow(route, work, threads, on_gpu, on_cpu))[()]
    except BadRowError as error:
        side, row = error.args
        raise (bad_row_error(second, "b", row) if side else bad_row_error(first, "a", row)) from None


def similarity(
    queries: Any, corpus: Any, *, device: str = "auto", kernel: str = "auto", threads: int | None = None
) -> Any:
    """The cosine of every query with every row, of shape (queries, rows), or (rows,) for one vector.

    These are float32 estimates, so their last bits depend on the kernel. An int8 kernel's name selects the float32
    scan of its device.
    """
    rows = as_vectors(corpus, "corpus", single=False)
    count, dim = rows.shape
    wanted = as_vectors(queries, "queries", dim, "corpus")
    threads = settings.threads_for(threads)
    shape, work = (*wanted.shape[:-1], count), work_of(wanted, rows, count, 1)
    request = _dispatch.check_request(device, kernel)
    route = _dispatch.choose(work, threads, request, kernel, data_device(rows), _dispatch.one_shot_ledger)

    def on_gpu(gpu: Gpu, number: int) -> Any:
        sent = gpu_queries(gpu, wanted)
        out, address = new_output(sent, shape, "float32")
        with gpu.lock:
            target = array_target(gpu, "cosine", rows, None, count)
            place = gpu.place(threads, sent, target.array)
            gpu.module.similarity(place, target.corpus, target.resident, for_module(sent), number, address)
        return out

    def on_cpu(number: int) -> Any:
        out = np.empty(shape, np.float32)
        host = bare_corpus(_cpu, "cosine", count, dim, on_host(rows))
        _cpu.similarity(host, on_host(wanted), number, threads, out.ctypes.data)
        return out

    try:
        return like(queries, _dispatch.follow(route, work, threads, on_gpu, on_cpu))
    except BadRowError as error:
        side, row = error.args
        raise (bad_row_error(rows, "corpus", row) if side else bad_row_error(wanted, "queries", row)) from None
