"""The route that some work takes: a device and a kernel."""

import functools
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from .._devices.backends import (
    device_named,
    device_of_kernel,
    find_kernel,
    first_gpu,
    gpu_started,
    on_gpu_start,
    started_card,
    vendors,
)
from .._devices.cpu import cpu
from .._devices.interface import Device, Route
from .._devices.names import AUTO, CPU, PAIR_KERNELS, DeviceName, device_text, parse_device
from .._devices.residency import Placement, Whereabouts
from .._devices.settings import settings
from .._errors import CallDeclinedError, DeviceError, warn_once, warned
from .._inputs.checks import check_count
from .._system import after_fork
from . import cost, profiles
from .cost import Estimate, Profile, Work


@dataclass(frozen=True, slots=True, eq=False)
class Run:
    """What the caller asks for. `check_run` gives one object for equal arguments, so it is quick to look up."""

    device: DeviceName = AUTO
    kernel: str = "auto"
    threads: int | None = None


class Forecast(NamedTuple):
    cpu: Estimate
    gpu: Estimate
    reason: str  # for the CPU, if that is where it goes
    favours_gpu: bool
    ruled: bool  # by a crossover dimension or the reference profile, and not by the times


ANYWHERE = Run()
_failed: set[DeviceName] = set()
era = 0  # a settled route holds until this changes, for the same work, run, whereabouts and threads


@functools.lru_cache(maxsize=256)
def _checked_run(device: str, kernel: str, threads: int | None, for_pairs: bool) -> Run:
    named, implied = parse_device(device), device_of_kernel(kernel, for_pairs)
    if "auto" not in (named.kind, implied) and named.kind != implied:
        raise ValueError(f"kernel {kernel!r} runs on {implied}, but device is {device!r}")
    if (named, kernel, threads) == (AUTO, "auto", None):
        return ANYWHERE
    return Run(DeviceName(implied) if named == AUTO else named, "auto" if kernel in PAIR_KERNELS else kernel, threads)


def check_run(device: Any, kernel: Any, threads: Any, *, for_pairs: bool = False) -> Run:
    if not isinstance(kernel, str):
        raise TypeError(f"kernel must be a name, but got {kernel!r}")
    if threads is None and kernel == "auto" == device:
        return ANYWHERE
    name = device if type(device) is str else device_text(device)
    return _checked_run(name, kernel, None if threads is None else check_count(threads, "threads"), for_pairs)


@functools.cache
def profile() -> Profile:
    if settings.profile == "reference":
        return profiles.REFERENCE
    return profiles.for_card((settings.profile != "default" and profiles.cached()) or profiles.DEFAULT, started_card())


def crossover_dim() -> int | None:
    return settings.crossover_dim or profile().crossover_dim


def placed(work: Work, where: Whereabouts) -> Work:
    there = where.mirrored_on if work.indexed else where.born_on
    return work._replace(on_gpu=there is not None, streamed=where.streams)


@functools.lru_cache(maxsize=4096)
def forecast(work: Work, threads: int) -> Forecast:
    machine = profile()
    on_cpu, on_gpu = cost.on_cpu(machine, work, threads), cost.on_gpu(machine, work)
    favours_gpu, ruled, reason = on_gpu.seconds < on_cpu.seconds, False, "the CPU is predicted to be faster"
    if machine is profiles.REFERENCE:  # it says which device, but not which of our kernels
        on_cpu = on_cpu._replace(sketch=cost.on_cpu(profiles.DEFAULT, work, threads).sketch)
        on_gpu = on_gpu._replace(sketch=cost.on_gpu(profiles.DEFAULT, work).sketch)
        favours_gpu = ruled = True
    if work.queries == 1 and (crossover := crossover_dim()):
        favours_gpu, ruled = work.dim >= crossover, True
        reason = f"one query goes to the GPU only from the crossover at {crossover:,} dimensions"
    return Forecast(on_cpu, on_gpu, reason, favours_gpu, ruled)


def _route(
    device: Device, expected: Forecast, threads: int, reason: str, kernel: str = "auto", named: bool = False
) -> Route:
    estimate = expected.cpu if device is cpu else expected.gpu
    chosen = device.best_kernel(estimate.sketch) if kernel == "auto" else find_kernel(kernel, device)
    return Route(device, chosen, threads, estimate.seconds, reason, named, any_scan=kernel == "auto")


def _named_device(run: Run, where: Whereabouts) -> DeviceName:
    """Between what the call names and what an index was given."""
    asked, home = run.device, where.home
    if asked == AUTO and home.kind in vendors and vendors[home.kind].obstacle():
        return CPU  # it ran before, so this is a forked child
    if home != AUTO and asked in (AUTO, DeviceName(home.kind)):
        asked = home
    there = [name for name in (where.born_on, where.mirrored_on) if name and name.kind == asked.kind]
    return there[0] if there and asked.number is None else asked


def _gpu_reason(work: Work, expected: Forecast) -> str:
    if not expected.ruled:
        return "the GPU is predicted to be faster"
    if work.queries == 1:
        return f"one query goes to the GPU from the crossover at {crossover_dim():,} dimensions"
    return "a batch goes to the GPU in the reference profile"


@dataclass(frozen=True, slots=True)
class _Plan:
    """What does not depend on the calls before this one."""

    route: Route
    gain: float = 0  # the seconds that a GPU would save, where the route is the CPU's only until one has been set up
    setup: float = 0
    failure: DeviceError | None = None


@functools.lru_cache(maxsize=4096)
def _plan(work: Work, run: Run, where: Whereabouts, threads: int, paid: bool) -> _Plan:
    """Getting a GPU may start it, and only then does the forecast go by its own figures."""
    work, named = placed(work, where), _named_device(run, where)
    if named != AUTO:
        device = device_named(named)
        reason = (
            f"device '{device.name}' was asked for" if run.kernel == "auto" else f"kernel {run.kernel!r} was asked for"
        )
        return _Plan(_route(device, forecast(work, threads), threads, reason, run.kernel, named=True))
    expected = forecast(work, threads)
    if where.born_on is None and not expected.favours_gpu:
        return _Plan(_route(cpu, expected, threads, expected.reason))
    try:
        if where.born_on is not None:
            return _Plan(
                _route(device_named(where.born_on), forecast(work, threads), threads, "the data is on the GPU")
            )
        started = gpu_started()
        if not (paid or expected.ruled) and (setup := cost.setup_seconds(profile(), work, started)):
            reason = (
                f"the work so far does not pay for {'copying the index to the GPU' if started else 'starting a GPU'}"
            )
            route = replace(_route(cpu, expected, threads, reason), settled=False)
            return _Plan(route, expected.cpu.seconds - expected.gpu.seconds, setup)
        there = where.mirrored_on
        gpu = device_named(there) if there and not vendors[there.kind].obstacle() else first_gpu()
        if gpu is None or gpu.name in _failed:
            return _Plan(_route(cpu, expected, threads, "the GPU has failed" if gpu else "no GPU can run here"))
        if not (expected := forecast(work, threads)).favours_gpu:
            return _Plan(_route(cpu, expected, threads, expected.reason))
        return _Plan(_route(gpu, expected, threads, _gpu_reason(work, expected)))
    except DeviceError as error:
        route = replace(_route(cpu, expected, threads, f"the GPU cannot run: {error}"), settled=False)
        return _Plan(route, failure=error.with_traceback(None))


def choose(work: Work, run: Run, placement: Placement, threads: int, record: bool = True) -> Route:
    """Without `record`, nothing is noted or warned of."""
    plan = _plan(work, run, placement.whereabouts, threads, False)
    if plan.setup:
        if placement.missed + plan.gain >= plan.setup:
            plan = _plan(work, run, placement.whereabouts, threads, True)
        elif record:
            placement.missed += plan.gain
    if plan.failure and record:
        warn_once(f"simsearch is using the CPU, because {plan.failure}")
    return plan.route


def on_cpu(work: Work, where: Whereabouts, threads: int) -> Route:
    """For work that a GPU was chosen for, and does not do."""
    return _route(cpu, forecast(placed(work, where), threads), threads, "")


def give_up(route: Route, error: DeviceError) -> None:
    """Warns that the CPU answers instead. Host data stays off a failed GPU until `configure` is next called."""
    if not isinstance(error, CallDeclinedError):
        _failed.add(route.device.name)
        _plan_afresh()
    warn_once(f"simsearch is using the CPU, because {error}")


def _plan_afresh() -> None:
    global era
    _plan.cache_clear()
    era += 1


def _predict_afresh() -> None:
    profile.cache_clear()
    forecast.cache_clear()
    _plan_afresh()


def _forget() -> None:
    _checked_run.cache_clear()
    _failed.clear()
    _predict_afresh()
    warned.clear()


settings.listeners.append(_forget)
on_gpu_start.append(_predict_afresh)
after_fork(_plan_afresh)
