"""What the dispatcher would do, and why."""

from collections.abc import Callable
from dataclasses import dataclass

from .. import _cpu
from .._devices.backends import gpu_started
from .._devices.cpu import cpu
from .._devices.head import Basis
from .._devices.interface import Route
from .._devices.names import KernelName
from .._devices.residency import Placement
from .._devices.settings import settings
from . import routes
from .cost import Work, setup_seconds

_LARGEST_DIM = 2**24
_FEW_ON_A_GPU = 4


@dataclass(frozen=True)
class Plan:
    """A choice of device and kernel.

    times: predicted seconds on "cpu" and on "gpu". The second is for a GPU that is ready, whether or not there is one.
    setup: the seconds that it would take, once, to get it ready: to start it, and to copy an index to it.
    crossover_dim: the dimension from which one query over this many host rows goes to a ready GPU, if any does.
    profile: "default", "calibrated" or "reference".
    rows: where they are now, such as "on cuda" or "on the host, with their sketch on cuda".
    scan: what is read of every row, such as "the sketch" or "a head of 288 columns at 4 bits".
    """

    __module__ = "simsearch"

    device: str
    kernel: KernelName
    reason: str
    times: dict[str, float]
    setup: float
    crossover_dim: int | None
    profile: str
    rows: str = "on the host"
    scan: str = "the vectors"

    def __str__(self) -> str:
        crossover = f"{self.crossover_dim:,} dimensions" if self.crossover_dim else "none"
        return (
            f"{self.kernel} on {self.device}, because {self.reason}\n"
            f"predicted ({self.profile} profile): CPU {self.times['cpu'] * 1e3:.3g} ms, "
            f"GPU {self.times['gpu'] * 1e3:.3g} ms after {self.setup * 1e3:.3g} ms of setup\n"
            f"crossover for one query over this many host rows: {crossover}\n"
            f"it scans {self.scan}\n"
            f"the rows are {self.rows}"
        )


def _crossover(work: Work, threads: int) -> int | None:
    if pinned := routes.crossover_dim():
        return pinned

    def favours_gpu(dim: int) -> bool:
        return routes.forecast(Work(1, work.rows, dim, work.k, work.item_bytes), threads).favours_gpu

    low, high = 0, 1
    while not favours_gpu(high):
        if high >= _LARGEST_DIM:
            return None
        low, high = high, 2 * high
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if favours_gpu(middle) else (middle, high)
    return high


def _scan(work: Work, route: Route, head: Callable[[Route], Basis | None]) -> str:
    if not route.kernel.sketch or work.dim > _cpu.MAX_SKETCH_DIM:
        return "the vectors"
    if not work.indexed:
        return "a sketch that it makes of the vectors"
    basis = head(route)
    coarse = work.queries <= (_cpu.grouping(route.kernel.number)[0] if route.device is cpu else _FEW_ON_A_GPU)
    if basis is None or not (coarse or basis.whole_on_a_gpu or route.device is cpu):
        return "the sketch"
    bits = 4 if coarse or (route.device is cpu and not basis.whole) else 8
    return f"a head of {basis.columns} columns at {bits} bits, or the sketch where that prunes better"


def plan_of(
    work: Work, run: routes.Run, placement: Placement, rows: str, head: Callable[[Route], Basis | None] = lambda _: None
) -> Plan:
    """head(route) is the basis of the head that is ready there."""
    route = routes.choose(work, run, placement, settings.threads_for(run.threads), record=False)
    work = routes.placed(work, placement.whereabouts)
    expected, profile = routes.forecast(work, route.threads), routes.profile()
    return Plan(
        device=str(route.device.name),
        kernel=route.kernel.name,
        reason=route.reason,
        times={"cpu": expected.cpu.seconds, "gpu": expected.gpu.seconds},
        setup=setup_seconds(profile, work, gpu_started()),
        crossover_dim=_crossover(work, route.threads),
        profile=profile.name,
        rows=rows,
        scan=_scan(work, route, head),
    )
