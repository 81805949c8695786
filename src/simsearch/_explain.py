"""What the dispatcher would do, and why."""

from dataclasses import dataclass
from typing import Any

from . import _dispatch
from ._cost import Work, setup_seconds
from ._dispatch import Route
from ._index import Index
from ._inputs.arrays import as_vectors
from ._inputs.checks import check_count
from ._settings import settings
from ._topk import data_device, work_of

_LARGEST_DIM = 2**24


@dataclass(frozen=True)
class Plan:
    """A choice of device and kernel.

    times: predicted seconds on "cpu" and on "gpu". The second is for a GPU that is ready, whether or not there is one.
    setup: the seconds that it would take, once, to get it ready: to start it, and to copy an index to it.
    crossover_dim: the dimension from which one query over this many host rows goes to a ready GPU, if any does.
    profile: "default", "calibrated" or "reference".
    """

    __module__ = "simsearch"

    device: str
    kernel: str
    reason: str
    times: dict[str, float]
    setup: float
    crossover_dim: int | None
    profile: str

    def __str__(self) -> str:
        crossover = f"{self.crossover_dim:,} dimensions" if self.crossover_dim else "none"
        return (
            f"{self.kernel} on {self.device}, because {self.reason}\n"
            f"predicted ({self.profile} profile): CPU {self.times['cpu'] * 1e3:.3g} ms, "
            f"GPU {self.times['gpu'] * 1e3:.3g} ms after {self.setup * 1e3:.3g} ms of setup\n"
            f"crossover for one query over this many host rows: {crossover}"
        )


def _crossover(work: Work, threads: int) -> int | None:
    if pinned := _dispatch.crossover_dim():
        return pinned

    def favours_gpu(dim: int) -> bool:
        return _dispatch.forecast((1, work.rows, dim, work.k, work.item_bytes), threads).favours_gpu

    low, high = 0, 1
    while not favours_gpu(high):
        if high >= _LARGEST_DIM:
            return None
        low, high = high, 2 * high
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if favours_gpu(middle) else (middle, high)
    return high


def plan_of(work: tuple[Any, ...], route: Route, threads: int) -> Plan:
    expected, profile = _dispatch.forecast(work, threads), _dispatch.profile()
    return Plan(
        device=route.gpu.name if route.gpu else "cpu",
        kernel=route.kernel.name,
        reason=route.reason,
        times={"cpu": expected.cpu.seconds, "gpu": expected.gpu.seconds},
        setup=setup_seconds(profile, Work(*work), _dispatch.gpu_started()),
        crossover_dim=_crossover(Work(*work), threads),
        profile=profile.name,
    )


def explain(
    queries: Any,
    corpus_or_index: Any,
    k: int = 10,
    *,
    device: str = "auto",
    kernel: str = "auto",
    threads: int | None = None,
) -> Plan:
    """The device and kernel that this search would use now, without running it."""
    k, threads = check_count(k, "k"), settings.threads_for(threads)
    if isinstance(corpus_or_index, Index):
        placement = corpus_or_index._placed()
        state = placement.store.state
        work = placement.work(state, as_vectors(queries, "queries", state.dim, "the index"), state.live, k)
        return plan_of(work, placement.route(work, device, kernel, threads, record=False), threads)
    rows = as_vectors(corpus_or_index, "corpus", single=False)
    work = work_of(as_vectors(queries, "queries", rows.shape[1], "corpus"), rows, rows.shape[0], k)
    request, ledger = _dispatch.check_request(device, kernel), _dispatch.one_shot_ledger
    return plan_of(
        work, _dispatch.choose(work, threads, request, kernel, data_device(rows), ledger, record=False), threads
    )
