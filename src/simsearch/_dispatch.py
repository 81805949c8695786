"""Chooses the device and the kernel. Results have the same bits whatever it chooses, so only time is at stake."""

import functools
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from . import _cost, _profiles
from ._backends import (
    BEST_CPU,
    BEST_CPU_FLOAT,
    Kernel,
    backends,
    device_of_kernel,
    find_kernel,
    first_gpu,
    parse_device,
)
from ._cost import Estimate, Profile, Work
from ._errors import CallDeclinedError, DeviceError
from ._gpu import Gpu
from ._settings import settings

_GPU_KERNELS = {"cuda": ("cuda-tiled", "cuda-int8"), "hip": ("hip", "hip-int8")}

T = TypeVar("T")
Device = tuple[str, int | None]  # as parse_device gives it
AUTO: Device = ("auto", None)


class Route(NamedTuple):
    gpu: Gpu | None
    kernel: Kernel
    reason: str
    named: bool = False  # the caller asked for this device, so no other may answer


class Forecast(NamedTuple):
    cpu: Estimate
    gpu: Estimate
    cpu_route: Route
    favours_gpu: bool
    ruled: bool  # by a crossover dimension or the reference profile, and not by the times


class Ledger:
    """The time that the GPU would have saved so far. It is set up once that pays for the setting up, so no run of
    calls takes more than about twice the best time in hindsight."""

    __slots__ = ("missed",)

    def __init__(self) -> None:
        self.missed = 0.0


one_shot_ledger = Ledger()


@functools.cache
def profile() -> Profile:
    if settings.profile == "reference":
        return _profiles.REFERENCE
    return (settings.profile != "default" and _profiles.cached()) or _profiles.DEFAULT


def crossover_dim() -> int | None:
    return settings.crossover_dim or profile().crossover_dim


@functools.lru_cache(maxsize=4096)
def forecast(fields: tuple[Any, ...], threads: int) -> Forecast:
    """`fields` are those of a Work."""
    work, machine = Work(*fields), profile()
    cpu, gpu = _cost.on_cpu(machine, work, threads), _cost.on_gpu(machine, work)
    favours_gpu, ruled, reason = gpu.seconds < cpu.seconds, False, "the CPU is predicted to be faster"
    if machine is _profiles.REFERENCE:  # it says which device, but not which of our kernels
        cpu = cpu._replace(sketch=_cost.on_cpu(_profiles.DEFAULT, work, threads).sketch)
        gpu = gpu._replace(sketch=_cost.on_gpu(_profiles.DEFAULT, work).sketch)
        favours_gpu = ruled = True
    if work.queries == 1 and (crossover := crossover_dim()):
        favours_gpu, ruled = work.dim >= crossover, True
        reason = f"one query goes to the GPU only from the crossover at {crossover:,} dimensions"
    return Forecast(cpu, gpu, Route(None, BEST_CPU if cpu.sketch else BEST_CPU_FLOAT, reason), favours_gpu, ruled)


_failed: set[Gpu | None] = set()


def _forget() -> None:
    profile.cache_clear()
    forecast.cache_clear()
    requested.cache_clear()
    gpu_route.cache_clear()
    _failed.clear()


settings.listeners.append(_forget)


@functools.lru_cache(maxsize=256)
def requested(device: str, kernel: str, also: tuple[str, ...] = ()) -> Device:
    """The device that the two arguments name between them."""
    side, number = parse_device(device)
    implied = device_of_kernel(kernel, also)
    if "auto" not in (side, implied) and side != implied:
        raise ValueError(f"kernel {kernel!r} runs on {implied}, but device is {device!r}")
    return (implied if side == "auto" else side), number


def check_request(device: Any, kernel: Any, also: tuple[str, ...] = ()) -> Device:
    if not isinstance(kernel, str):
        device_of_kernel(kernel)
    return requested(str(device), kernel, also)


@functools.lru_cache(maxsize=256)
def gpu_route(gpu: Gpu, sketch: bool, reason: str, named: bool = False) -> Route:
    return Route(gpu, find_kernel(_GPU_KERNELS[gpu.vendor][sketch], gpu), reason, named)


def _named_route(expected: Forecast, device: Device, kernel: str, data: Device | None) -> Route:
    side, number = device
    if number is None:
        number = data[1] if data and data[0] == side else 0
    gpu = None if side == "cpu" else backends[side].gpu(number or 0)
    if kernel != "auto":
        return Route(gpu, find_kernel(kernel, gpu), f"kernel {kernel!r} was asked for", True)
    if gpu:
        return gpu_route(gpu, expected.gpu.sketch, f"device {gpu.name!r} was asked for", True)
    return expected.cpu_route._replace(reason="device 'cpu' was asked for", named=True)


def choose(
    work: tuple[Any, ...],
    threads: int,
    device: Device,
    kernel: str,
    data: Device | None,
    ledger: Ledger,
    *,
    record: bool = True,
) -> Route:
    """`data` is the GPU that the caller's arrays are on, if any. Without `record`, the ledger is only read."""
    expected = forecast(work, threads)
    if device[0] != "auto":
        return _named_route(expected, device, kernel, data)
    if data is None and not expected.favours_gpu:
        return expected.cpu_route
    try:
        if data:
            return gpu_route(backends[data[0]].gpu(data[1] or 0), expected.gpu.sketch, "the data is on the GPU")
        return _weigh_setup(Work(*work), expected, ledger, record)
    except DeviceError as error:
        if record:
            give_up(None, error)
        return expected.cpu_route._replace(reason=f"the GPU cannot run: {error}")


def gpu_started() -> bool:
    return any(backend.started for backend in backends.values())


def _weigh_setup(work: Work, expected: Forecast, ledger: Ledger, record: bool) -> Route:
    started = gpu_started()
    setup = 0 if expected.ruled else _cost.setup_seconds(profile(), work, started)
    missed = ledger.missed + expected.cpu.seconds - expected.gpu.seconds
    if not expected.ruled and missed < setup:
        if record:
            ledger.missed = missed
        what = "copying the index to the GPU" if started else "starting a GPU"
        return expected.cpu_route._replace(reason=f"the work so far does not pay for {what}")
    gpu = first_gpu()
    if gpu is None or gpu in _failed:
        return expected.cpu_route._replace(reason="the GPU has failed" if gpu else "no GPU can run here")
    if not expected.ruled:
        return gpu_route(gpu, expected.gpu.sketch, "the GPU is predicted to be faster")
    rule = f"from the crossover at {crossover_dim():,} dimensions" if work.queries == 1 else "in the reference profile"
    return gpu_route(
        gpu, expected.gpu.sketch, f"{'one query' if work.queries == 1 else 'a batch'} goes to the GPU {rule}"
    )


def give_up(gpu: Gpu | None, error: DeviceError) -> None:
    """Warns, once, that the CPU answers instead. Host data stays off a failed GPU until `configure` is next called."""
    if not _failed:
        warnings.warn(f"simsearch is using the CPU, because {error}", RuntimeWarning, stacklevel=4)
    _failed.add(None if isinstance(error, CallDeclinedError) else gpu)


def follow(
    route: Route, work: tuple[Any, ...], threads: int, on_gpu: Callable[[Gpu, int], T], on_cpu: Callable[[int], T]
) -> T:
    """Calls one of the two with its kernel's number. The CPU answers for a GPU that fails, unless that was asked for
    by name, and where there are no queries or no rows."""
    if route.gpu is None:
        return on_cpu(route.kernel.number)
    if work[0] and work[1]:
        try:
            return on_gpu(route.gpu, route.kernel.number)
        except DeviceError as error:
            if route.named:
                raise
            give_up(route.gpu, error)
    return on_cpu(forecast(work, threads).cpu_route.kernel.number)
