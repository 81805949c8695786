"""Process-wide settings, from `configure` or the environment."""

import enum
import os
import re
from collections.abc import Callable
from time import monotonic
from typing import Any, Literal

from .._inputs.checks import check_count
from .._system import after_fork, cgroup_quota
from .cores import available_cores, default_threads

# More would only take turns on the cores, and the pool keeps every thread that it has started.
_MOST_THREADS = max(16, 2 * (os.cpu_count() or 1))
_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12, "ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}
_LEAST_GPU_MEMORY = 2**20


class _Keep(enum.Enum):
    KEEP = "unchanged"

    def __repr__(self) -> str:
        return "unchanged"


def _check_profile(value: Any, name: str) -> str:
    if not isinstance(value, str) or value not in ("auto", "default", "reference"):
        raise ValueError(f"{name} must be 'auto', 'default' or 'reference', but got {value!r}")
    return value


def _check_bytes(value: Any, name: str) -> int:
    if isinstance(value, str):
        match = re.fullmatch(r"\s*(\d+(?:\.\d*)?)\s*([kmgt]i?|)b?\s*", value.lower())
        if not match:
            raise ValueError(f"{name} must be a number of bytes or a size such as '6GB' or '512MiB', but got {value!r}")
        value = int(float(match[1]) * _UNITS[match[2]])
    elif isinstance(value, float) and value.is_integer():
        value = int(value)
    return check_count(value, f"{name}, in bytes,", _LEAST_GPU_MEMORY)


_CHECKS: dict[str, Callable[[Any, str], Any]] = {
    "profile": _check_profile,
    "crossover_dim": check_count,
    "gpu_memory": _check_bytes,
    "threads": check_count,
}


def _from_environment(setting: str) -> Any:
    variable = f"SIMSEARCH_{setting.upper()}"
    text = os.environ.get(variable, "").strip()
    if not text:
        return None
    try:
        return _CHECKS[setting](int(text) if text.isdecimal() else text, variable)
    except TypeError as error:
        raise ValueError(str(error)) from None


class Settings:
    profile: str | None
    crossover_dim: int | None
    gpu_memory: int | None
    threads: int | None

    def __init__(self) -> None:
        for setting in _CHECKS:
            setattr(self, setting, _from_environment(setting))
        self.listeners: list[Callable[[], None]] = []
        self._cores = self._default_threads = 1
        self._cores_expire = 0.0
        after_fork(self._forget)

    def _forget(self) -> None:
        self._cores_expire = 0.0

    def threads_for(self, asked: Any = None) -> int:
        if asked is not None:
            return min(check_count(asked, "threads"), _MOST_THREADS)
        if self.threads:
            return min(self.threads, _MOST_THREADS)
        if monotonic() > self._cores_expire:
            self._count_cores()
        return self._default_threads

    def cores(self) -> int:
        """That the process may use, whatever it has asked of each call."""
        if monotonic() > self._cores_expire:
            self._count_cores()
        return self._cores

    def _count_cores(self) -> None:
        """Affinity and quota can change, but reading them costs more than a small search."""
        self._cores = available_cores(cgroup_quota())
        self._default_threads = default_threads(self._cores)
        self._cores_expire = monotonic() + 1

    def changed(self) -> None:
        self._forget()
        for listener in self.listeners:
            listener()


settings = Settings()


def configure(
    *,
    profile: Literal["auto", "default", "reference"] | _Keep | None = _Keep.KEEP,
    crossover_dim: int | _Keep | None = _Keep.KEEP,
    gpu_memory: int | float | str | _Keep | None = _Keep.KEEP,
    threads: int | _Keep | None = _Keep.KEEP,
) -> None:
    """Changes settings for the whole process.

    An argument that is left out stays as it is. None goes back to the environment variable (SIMSEARCH_PROFILE and so
    on), or else to the default.

    profile: "auto" for this machine's calibration if it has one, "default" for the built-in figures, or "reference"
        for the reference study's laptop.
    crossover_dim: the dimension from which one query on host data goes to the GPU.
    gpu_memory: the most to hold on each GPU, in bytes or as "6GB". The default is half of what is free at first use.
    threads: for calls that give none. The default follows OMP_NUM_THREADS, the affinity mask and the cgroup quota.
    """
    given = {"profile": profile, "crossover_dim": crossover_dim, "gpu_memory": gpu_memory, "threads": threads}
    checked = {
        name: _from_environment(name) if value is None else _CHECKS[name](value, name)
        for name, value in given.items()
        if value is not _Keep.KEEP
    }
    vars(settings).update(checked)
    settings.changed()
