"""What devices and kernels are called."""

import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, get_args

VENDORS = ("cuda", "hip")

# Those that some build has, to tell a kernel that cannot run here from a misspelt one.
CpuKernel = Literal["scalar", "avx2", "avx2-omp", "avx512", "avx2-int8", "avx512-int8", "amx-int8", "neon", "neon-int8"]
CudaKernel = Literal[
    "cuda-naive", "cuda-tiled", "cuda-cublas", "cuda-tf32", "cuda-int8", "cuda-int8-mma", "cuda-int8-dp4a"
]
HipKernel = Literal["hip", "hip-hipify", "hip-int8"]
PairKernel = Literal["cuda-atomic", "cuda-reduction"]
KernelName = Literal["auto", CpuKernel, CudaKernel, HipKernel]

KERNEL_NAMES = {"cpu": get_args(CpuKernel), "cuda": get_args(CudaKernel), "hip": get_args(HipKernel)}
PAIR_KERNELS = get_args(PairKernel)


class DeviceName(NamedTuple):
    kind: str  # "auto", "cpu" or a vendor
    number: int | None = None  # if one was given

    def __str__(self) -> str:
        return f"{self.kind}:{self.number}" if self.number else self.kind


AUTO, CPU = DeviceName("auto"), DeviceName("cpu")


def device_text(device: object) -> str:
    """Of a name or of torch's device. ROCm's torch calls its devices cuda."""
    torch = sys.modules.get("torch")
    on_rocm = torch and isinstance(device, torch.device) and torch.version.hip
    return str(device).replace("cuda", "hip") if on_rocm else str(device)


def parse_device(device: object) -> DeviceName:
    match = re.fullmatch(r"(auto)|(cpu|cuda|hip)(?::(\d{1,6}))?", device_text(device))
    if not match:
        raise ValueError(f"device must be 'auto', 'cpu', 'cuda', 'hip' or numbered like 'cuda:1', but got {device!r}")
    return DeviceName(match[1] or match[2], None if match[3] is None or match[2] == "cpu" else int(match[3]))


@dataclass(frozen=True, slots=True)
class Kernel:
    name: KernelName
    number: int  # in its module's table
    sketch: bool
    obstacle: str  # why it cannot run here, or nothing
    provisional: bool = False  # it needs a permission that only a thorough look asks for


def kernel_table(entries: Iterable[tuple[Any, ...]]) -> dict[str, Kernel]:
    return {name: Kernel(name, number, *rest) for number, (name, *rest) in enumerate(entries)}
