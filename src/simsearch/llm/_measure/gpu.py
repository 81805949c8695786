"""GPU memory, power and energy from NVML. What the driver cannot tell is None, never zero."""

import os
import statistics
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import Any

import pynvml

_PERIOD_S = 0.1


def query(function: Callable[..., Any], *args: Any) -> Any:
    try:
        return function(*args)
    except pynvml.NVMLError:
        return None


@contextmanager
def visible_gpus(visible: str | None = None) -> Iterator[list[Any]]:
    """Handles of the GPUs that CUDA_VISIBLE_DEVICES allows, which NVML itself ignores. Empty without a driver."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        yield []
        return
    try:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES") if visible is None else visible
        names = [str(index) for index in range(query(pynvml.nvmlDeviceGetCount) or 0)]
        handles = {name: query(pynvml.nvmlDeviceGetHandleByIndex, int(name)) for name in names}
        chosen = [name.strip() for name in visible.split(",") if name.strip()] if visible is not None else names
        yield [
            handle
            for index, handle in handles.items()
            if handle is not None
            and (index in chosen or str(query(pynvml.nvmlDeviceGetUUID, handle)).startswith(tuple(chosen)))
        ]
    finally:
        query(pynvml.nvmlShutdown)


class GpuMeter:
    """Measures whole devices for the length of a `with` block."""

    def __init__(self, handles: list[Any]) -> None:
        # Idle cards beside the engine's would add their idle power. A container may list no processes at all.
        self._handles = [gpu for gpu in handles if query(pynvml.nvmlDeviceGetComputeRunningProcesses, gpu)] or handles
        self._watts: list[float] = []
        self._bytes: list[float] = []
        self._busy: list[float] = []
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._sample, daemon=True)
        self._seconds = 0.0
        self._joules: float | None = None

    def __enter__(self) -> "GpuMeter":
        self._first = self._total(pynvml.nvmlDeviceGetTotalEnergyConsumption)
        self._began = perf_counter()
        if self._handles:
            self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        last = self._total(pynvml.nvmlDeviceGetTotalEnergyConsumption)
        self._seconds = perf_counter() - self._began
        self._stop.set()
        if self._handles:
            self._thread.join()
        if self._first is not None and last is not None and last > self._first:
            self._joules = (last - self._first) / 1000

    def summary(self, output_tokens: int) -> dict[str, Any] | None:
        if not self._handles:
            return None
        sampled = statistics.fmean(self._watts) if self._watts else None
        # Cards before Volta have no energy counter.
        joules = self._joules or (sampled * self._seconds if sampled else None)
        limit = self._total(pynvml.nvmlDeviceGetEnforcedPowerLimit)
        return {
            "devices": [query(pynvml.nvmlDeviceGetName, gpu) for gpu in self._handles],
            "driver": query(pynvml.nvmlSystemGetDriverVersion),
            "peak_memory_bytes": max(self._bytes, default=None),
            "peak_utilization": max(self._busy) / 100 / len(self._handles) if self._busy else None,
            "seconds": self._seconds,
            "energy_j": joules,
            "energy_source": "counter" if self._joules else "samples" if joules else None,
            "mean_power_w": joules and joules / self._seconds,
            "sampled_power_w": sampled,
            "peak_power_w": max(self._watts, default=None),
            "power_limit_w": limit / 1000 if limit else None,
            "tokens_per_joule": joules and output_tokens / joules,
        }

    def _sample(self) -> None:
        while True:
            if milliwatts := self._total(pynvml.nvmlDeviceGetPowerUsage):
                self._watts.append(milliwatts / 1000)
            if (used := self._total(lambda gpu: pynvml.nvmlDeviceGetMemoryInfo(gpu).used)) is not None:
                self._bytes.append(used)
            if (busy := self._total(lambda gpu: pynvml.nvmlDeviceGetUtilizationRates(gpu).gpu)) is not None:
                self._busy.append(busy)
            if self._stop.wait(_PERIOD_S):
                return

    def _total(self, reading: Callable[[Any], Any]) -> float | None:
        values = [query(reading, gpu) for gpu in self._handles]
        return sum(values) if values and None not in values else None
