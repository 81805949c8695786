"""Which kernels and devices there are. A GPU module is loaded only when something needs it."""

import contextlib
import importlib
import importlib.util
import os
import re
from typing import Any, NamedTuple

from . import _cpu
from ._errors import DeviceError
from ._gpu import Gpu

VENDORS = ("cuda", "hip")
PAIR_KERNELS = ("cuda-atomic", "cuda-reduction")

# Those that some build has, to tell a kernel that cannot run here from a misspelt one.
_CPU_NAMES = ("scalar", "avx2", "avx2-omp", "avx2-int8", "avx512-int8", "amx-int8", "neon", "neon-int8")
_GPU_NAMES = (
    *("cuda-naive", "cuda-tiled", "cuda-cublas", "cuda-int8", "cuda-int8-mma", "cuda-int8-dp4a"),
    *("hip", "hip-hipify", "hip-int8"),
)
_HOW_TO_BUILD = {
    "cuda": "install the CUDA toolkit, so that nvcc is on the PATH, and reinstall simsearch from source",
    "hip": "install ROCm and reinstall simsearch from source with SIMSEARCH_HIP=amd",
}
_HOW_TO_RUN = {
    "cuda": "It needs an NVIDIA GPU (Turing or later) and a driver for this CUDA version: 580 or later for CUDA 13",
    "hip": "It needs an AMD GPU and the ROCm runtime",
}


class Kernel(NamedTuple):
    name: str
    number: int  # in its module's table
    sketch: bool
    obstacle: str  # why it cannot run here, or nothing


def _table(entries: list[tuple[str, bool, str]]) -> dict[str, Kernel]:
    return {name: Kernel(name, number, sketch, obstacle) for number, (name, sketch, obstacle) in enumerate(entries)}


CPU_KERNELS = _table(_cpu.kernels())
_RUNNABLE = [kernel for kernel in CPU_KERNELS.values() if not kernel.obstacle]
BEST_CPU = _RUNNABLE[-1]
BEST_CPU_FLOAT = [kernel for kernel in _RUNNABLE if not kernel.sketch][-1]
CPU_ROUTES = {"floats": BEST_CPU_FLOAT, "sketching": BEST_CPU, "index": BEST_CPU}  # as the cost model names them


class Backend:
    """One vendor's module and its devices."""

    def __init__(self, vendor: str) -> None:
        self.vendor = vendor
        self.gpus: dict[int, Gpu] = {}
        self._module: Any = None
        self._obstacle = ""
        self._count: int | None = None
        self._kernels: dict[int, dict[str, Kernel]] = {}
        os.register_at_fork(after_in_child=self._after_fork)

    def _after_fork(self) -> None:
        for gpu in self.gpus.values():
            gpu.abandon()
        if self._count:
            self._obstacle = (
                f"{self.vendor.upper()} was started before this process was forked, and cannot be used in it. "
                "Use the CPU here, or start workers with multiprocessing's 'spawn'"
            )

    @property
    def started(self) -> bool:
        return bool(self.gpus) and not self._obstacle

    def module(self) -> Any:
        if self._module is None:
            name = f"simsearch._{self.vendor}"
            if importlib.util.find_spec(name) is None:
                raise DeviceError(f"this build has no {self.vendor.upper()} back end; {_HOW_TO_BUILD[self.vendor]}")
            try:
                module = importlib.import_module(name)
            except ImportError as error:
                raise DeviceError(f"{name} does not load: {error}. {_HOW_TO_RUN[self.vendor]}") from None
            self._module = module
        return self._module

    def obstacle(self) -> str:
        """Why it has no device, or nothing. This starts the driver, but no device."""
        if self._count is None and not self._obstacle:
            try:
                self._count = self.module().device_count()
                if not self._count:
                    raise DeviceError(f"{self.vendor.upper()} found no device")
            except DeviceError as error:
                self._obstacle = f"{error}. {_HOW_TO_RUN[self.vendor]}" if self._module else str(error)
        return self._obstacle

    def count(self) -> int:
        return 0 if self.obstacle() else self._count or 0

    def gpu(self, number: int) -> Gpu:
        if self._obstacle or number not in self.gpus:
            if self.obstacle():
                raise DeviceError(self._obstacle)
            if number >= self.count():
                raise DeviceError(f"there is no device {self.vendor}:{number}; {self.count()} found, numbered from 0")
            self.gpus.setdefault(number, Gpu(self._module, self.vendor, number))
        return self.gpus[number]

    def kernels(self, number: int, *, with_cublas: bool = False) -> dict[str, Kernel]:
        """Loading cuBLAS takes long, so its kernel is looked into only when it is wanted."""
        known = self._kernels.get(number)
        if known is None or (with_cublas and "cuda-cublas" in known and known["cuda-cublas"].obstacle):
            if with_cublas and self.vendor == "cuda":
                # Without its finder, the module looks on the system's library path.
                with contextlib.suppress(ImportError, RuntimeError):
                    importlib.import_module("cuda.pathfinder").load_nvidia_dynamic_lib("cublas")
            known = self._kernels[number] = _table(self.gpu(number).module.kernels(number, with_cublas))
        return known


backends = {vendor: Backend(vendor) for vendor in VENDORS}


def first_gpu() -> Gpu | None:
    return next((backend.gpu(0) for backend in backends.values() if backend.count()), None)


def parse_device(device: Any) -> tuple[str, int | None]:
    """("auto", "cpu" or a vendor, the device's number if one was given). Takes torch's devices too."""
    match = re.fullmatch(r"(auto|cpu)|(cuda|hip)(?::(\d{1,6}))?", str(device))
    if not match:
        raise ValueError(f"device must be 'auto', 'cpu', 'cuda', 'hip' or numbered like 'cuda:1', but got {device!r}")
    return match[1] or match[2], None if match[3] is None else int(match[3])


def device_of_kernel(kernel: Any, also: tuple[str, ...] = ()) -> str:
    """Returns "auto", "cpu" or a vendor."""
    if not isinstance(kernel, str):
        raise TypeError(f"kernel must be a name, but got {kernel!r}")
    if kernel == "auto":
        return "auto"
    if kernel in CPU_KERNELS or kernel in _CPU_NAMES:
        return "cpu"
    vendor = kernel.split("-")[0]
    if kernel in _GPU_NAMES or kernel in also:
        return vendor
    if kernel in PAIR_KERNELS:
        raise ValueError(f"kernel {kernel!r} scores pairs, for simsearch.cosine; a search needs one of kernels()")
    if vendor in backends and backends[vendor].count() and kernel in backends[vendor].kernels(0):
        return vendor
    known = ", ".join(["auto", *_CPU_NAMES, *_GPU_NAMES, *also])
    raise ValueError(f"kernel must be one of {known}, but got {kernel!r}")


def find_kernel(name: str, gpu: Gpu | None) -> Kernel:
    table = backends[gpu.vendor].kernels(gpu.number, with_cublas=name == "cuda-cublas") if gpu else CPU_KERNELS
    kernel = table.get(name)
    if kernel is None or kernel.obstacle:
        why = kernel.obstacle if kernel else "it is for another kind of processor"
        raise DeviceError(f"kernel {name!r} cannot run here: {why}")
    return kernel


def kernels() -> list[str]:
    """The names of the search kernels that can run here. This starts the GPU, if there is one."""
    names = [kernel.name for kernel in _RUNNABLE]
    for backend in backends.values():
        with contextlib.suppress(DeviceError):
            backend.gpu(0)
            names += [kernel.name for kernel in backend.kernels(0, with_cublas=True).values() if not kernel.obstacle]
    return names
