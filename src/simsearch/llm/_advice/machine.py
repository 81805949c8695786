"""The memory that a model has to fit in."""

import os
from dataclasses import dataclass

import pynvml

from .._errors import SettingError, check_count, check_positive
from .._measure.gpu import query, visible_gpus

GIB = 1 << 30
SHARE = 0.9  # of a card, as vLLM has long taken by default
_RUNTIME = GIB // 2  # a card's CUDA context and activations, at their smallest


@dataclass
class Machine:
    name: str
    gpus: int  # 0: the CPU, with system memory
    memory: int  # bytes of each GPU, or of the system
    bandwidth: float | None  # bytes a second of each
    ram: int | None = None  # bytes, beside a GPU
    ram_bandwidth: float | None = None

    @property
    def usable(self) -> int:
        return max(0, round(self.memory * SHARE) - _RUNTIME) * max(1, self.gpus)


def find_machine(
    gpu_memory: float | None, gpus: int | None, bandwidth: float | None, ram: float | None, ram_bandwidth: float | None
) -> Machine:
    """The machine described by these settings, or else this one."""
    check_count("gpus", gpus, 0 if gpu_memory is None else 1)
    check_positive("gpu_memory", gpu_memory)
    check_positive("bandwidth", bandwidth)
    check_positive("ram", ram, 100_000)
    check_positive("ram_bandwidth", ram_bandwidth)
    if gpu_memory and gpu_memory > 2000:
        raise SettingError("gpu_memory", f"is in GiB for each card, got {gpu_memory:g}")
    speed, ram_speed = bandwidth and bandwidth * 1e9, ram_bandwidth and ram_bandwidth * 1e9
    system = round(ram * GIB) if ram else None
    if gpu_memory is not None:
        return Machine(f"GPU with {gpu_memory:g} GiB", gpus or 1, round(gpu_memory * GIB), speed, system, ram_speed)
    system = system or os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if gpus != 0:
        with visible_gpus() as handles:
            memory = query(pynvml.nvmlDeviceGetMemoryInfo, handles[0]) if handles else None
            if memory is not None:
                bits = query(pynvml.nvmlDeviceGetMemoryBusWidth, handles[0]) or 0
                megahertz = query(pynvml.nvmlDeviceGetMaxClockInfo, handles[0], pynvml.NVML_CLOCK_MEM) or 0
                peak = bits / 8 * megahertz * 2e6  # two transfers for each tick of the clock that NVML reports
                name = str(query(pynvml.nvmlDeviceGetName, handles[0]))
                return Machine(name, gpus or 1, memory.total, speed or peak or None, system, ram_speed)
    if gpus:
        raise SettingError("gpu_memory", "is needed, since no NVIDIA GPU was found here")
    return Machine("CPU", 0, system, speed or ram_speed)
