"""The table of back ends, and their devices and kernels. A GPU module is loaded only when something needs it."""

import contextlib
import importlib
import importlib.util
from collections.abc import Callable
from typing import Any

from .._errors import DeviceError
from .._inputs.capsules import runtimes
from .._system import after_fork
from .card import Card
from .cpu import cpu
from .gpu import Gpu
from .interface import Device
from .names import KERNEL_NAMES, PAIR_KERNELS, VENDORS, DeviceName, Kernel, KernelName

_HOW_TO_BUILD = {
    "cuda": "install the CUDA toolkit, so that nvcc is on the PATH, and reinstall simsearch from source",
    "hip": "install ROCm and reinstall simsearch from source with SIMSEARCH_HIP=amd",
}
_HOW_TO_RUN = {
    "cuda": "It needs an NVIDIA GPU (Turing or later) and a driver for this CUDA version: 580 or later for CUDA 13",
    "hip": "It needs an AMD GPU and the ROCm runtime",
}

on_gpu_start: list[Callable[[], None]] = []


class Host:
    """The back end that has the CPU."""

    def count(self) -> int:
        return 1

    def device(self, number: int) -> Device:
        return cpu


class Vendor:
    """One vendor's module and its GPUs."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._gpus: dict[int, Gpu] = {}
        self.cards: dict[int, Card] = {}  # of those
        self._module: Any = None
        self._obstacle = ""
        self._count: int | None = None
        after_fork(self._after_fork)

    def _after_fork(self) -> None:
        if self._count:
            self._obstacle = (
                f"{self.name.upper()} was started before this process was forked, and cannot be used in it. "
                "Use the CPU here, or start workers with multiprocessing's 'spawn'"
            )
        for gpu in self._gpus.values():
            gpu.obstacle = self._obstacle
            gpu.budget.abandon()

    @property
    def started(self) -> bool:
        return bool(self._gpus) and not self._obstacle

    def module(self) -> Any:
        if self._module is None:
            name = f"simsearch._{self.name}"
            if importlib.util.find_spec(name) is None:
                raise DeviceError(f"this build has no {self.name.upper()} back end; {_HOW_TO_BUILD[self.name]}")
            try:
                module = importlib.import_module(name)
            except ImportError as error:
                raise DeviceError(f"{name} does not load: {error}. {_HOW_TO_RUN[self.name]}") from None
            self._module = module
        return self._module

    def obstacle(self) -> str:
        """Why it has no device, or nothing. This starts the driver, but no device."""
        if self._count is None and not self._obstacle:
            try:
                self._count = self.module().device_count()
                if not self._count:
                    raise DeviceError(f"{self.name.upper()} found no device")
            except DeviceError as error:
                self._obstacle = f"{error}. {_HOW_TO_RUN[self.name]}" if self._module else str(error)
        return self._obstacle

    def count(self) -> int:
        return 0 if self.obstacle() else self._count or 0

    def device(self, number: int) -> Gpu:
        if self.obstacle():
            raise DeviceError(self._obstacle)
        if number not in self._gpus:
            if number >= self.count():
                raise DeviceError(f"there is no device {self.name}:{number}; {self.count()} found, numbered from 0")
            card, built_for = Card(*self._module.describe(number)), self._module.ARCHITECTURES
            if not card.may_run(built_for):
                raise DeviceError(
                    f"{DeviceName(self.name, number)} is a {card.architecture}, but this build has code for "
                    f"{built_for}; reinstall from source with SIMSEARCH_HIP_ARCHS={card.architecture.split(':')[0]}"
                )
            self.cards[number] = card
            self._gpus.setdefault(number, Gpu(self._module, DeviceName(self.name, number)))
            for listener in on_gpu_start:
                listener()
        return self._gpus[number]


vendors = {name: Vendor(name) for name in VENDORS}
backends: dict[str, Host | Vendor] = {"cpu": Host(), **vendors}
runtimes.update(vendors)


def device_named(name: DeviceName) -> Device:
    """Raises DeviceError."""
    return backends[name.kind].device(name.number or 0)


def first_gpu() -> Gpu | None:
    return next((vendor.device(0) for vendor in vendors.values() if vendor.count()), None)


def gpu_started() -> bool:
    return any(vendor.started for vendor in vendors.values())


def started_card() -> Card | None:
    """The first that is in use. This starts nothing."""
    return next((vendor.cards[min(vendor.cards)] for vendor in vendors.values() if vendor.cards), None)


def device_of_kernel(kernel: str, for_pairs: bool) -> str:
    """Returns "auto", "cpu" or a vendor."""
    also = PAIR_KERNELS if for_pairs else ()
    for kind, names in {"auto": ("auto",), **KERNEL_NAMES, "cuda": (*KERNEL_NAMES["cuda"], *also)}.items():
        if kernel in names:
            return kind
    if kernel in PAIR_KERNELS:
        raise ValueError(f"kernel {kernel!r} scores pairs, for simsearch.cosine; a search needs one of kernels()")
    prefix = kernel.split("-")[0]
    kind = prefix if prefix in vendors else "cpu"
    if backends[kind].count() and kernel in backends[kind].device(0).kernels():
        return kind
    known = ", ".join(["auto", *(name for names in KERNEL_NAMES.values() for name in names), *also])
    raise ValueError(f"kernel must be one of {known}, but got {kernel!r}")


def find_kernel(name: str, device: Device) -> Kernel:
    kernel = device.kernels().get(name)
    if kernel and (kernel.obstacle or kernel.provisional):
        kernel = device.kernels(thorough=True)[name]
    if kernel is None or kernel.obstacle:
        why = kernel.obstacle if kernel else "it is for another kind of processor"
        raise DeviceError(f"kernel {name!r} cannot run here: {why}")
    return kernel


def kernels() -> list[KernelName]:
    """The names of the search kernels that can run here. This starts the GPU, if there is one."""
    names = []
    for backend in backends.values():
        with contextlib.suppress(DeviceError):
            names += [
                kernel.name for kernel in backend.device(0).kernels(thorough=True).values() if not kernel.obstacle
            ]
    return names
