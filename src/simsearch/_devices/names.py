"""What devices and kernels are called."""

import re
from dataclasses import dataclass
from typing import Any, NamedTuple

VENDORS = ("cuda", "hip")
PAIR_KERNELS = ("cuda-atomic", "cuda-reduction")

# Those that some build has, to tell a kernel that cannot run here from a misspelt one.
KERNEL_NAMES = {
    "cpu": ("scalar", "avx2", "avx2-omp", "avx2-int8", "avx512-int8", "amx-int8", "neon", "neon-int8"),
    "cuda": ("cuda-naive", "cuda-tiled", "cuda-cublas", "cuda-int8", "cuda-int8-mma", "cuda-int8-dp4a"),
    "hip": ("hip", "hip-hipify", "hip-int8"),
}


class DeviceName(NamedTuple):
    kind: str  # "auto", "cpu" or a vendor
    number: int | None = None  # if one was given

    def __str__(self) -> str:
        return f"{self.kind}:{self.number}" if self.number else self.kind


AUTO, CPU = DeviceName("auto"), DeviceName("cpu")


def parse_device(device: Any) -> DeviceName:
    """Takes torch's devices too."""
    match = re.fullmatch(r"(auto|cpu)|(cuda|hip)(?::(\d{1,6}))?", str(device))
    if not match:
        raise ValueError(f"device must be 'auto', 'cpu', 'cuda', 'hip' or numbered like 'cuda:1', but got {device!r}")
    return DeviceName(match[1] or match[2], None if match[3] is None else int(match[3]))


@dataclass(frozen=True, slots=True)
class Kernel:
    name: str
    number: int  # in its module's table
    sketch: bool
    obstacle: str  # why it cannot run here, or nothing


def kernel_table(entries: list[tuple[str, bool, str]]) -> dict[str, Kernel]:
    return {name: Kernel(name, number, sketch, obstacle) for number, (name, sketch, obstacle) in enumerate(entries)}
