"""Arrays that are known only by DLPack or by the CUDA array interface."""

import math
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from .. import _cpu
from .._errors import DeviceError
from .dtypes import BFLOAT16, Array, DType

VENDORS = {2: "cuda", 13: "cuda", 10: "hip"}  # by DLPack's device type
_ON_HOST = (1, 3, 11)  # the last two are pinned
_KINDS = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}  # NumPy's, by DLPack's type code
_BFLOAT = 4
_LARGEST_PITCH = 2**31 - 1


class Runtime(Protocol):
    """A vendor's, for reading its GPUs' memory."""

    def obstacle(self) -> str: ...

    def module(self) -> Any: ...


runtimes: dict[str, Runtime] = {}  # the back ends, which are a layer above, enter themselves


def runnable_vendor() -> str | None:
    return next((vendor for vendor, runtime in runtimes.items() if not runtime.obstacle()), None)


def _module(vendor: str) -> Any:
    if obstacle := runtimes[vendor].obstacle():
        raise DeviceError(f"an array on a GPU cannot be read, because {obstacle}")
    return runtimes[vendor].module()


def _packed_strides(shape: tuple[int, ...], dtype: DType) -> list[int]:
    return [dtype.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def from_dlpack(array: Any) -> Any:
    """Its capsule. The producer orders its work before the default stream."""
    try:
        return array.__dlpack__(max_version=_cpu.DLPACK_VERSION)
    except TypeError:  # it is from before DLPack 1.0
        return array.__dlpack__()


def from_cuda_interface(array: Any) -> Any:
    """A capsule, once the work on the array's stream is done. It does not keep the array alive."""
    interface, vendor = array.__cuda_array_interface__, runnable_vendor() or "cuda"
    shape, dtype, address = tuple(interface["shape"]), np.dtype(interface["typestr"]), interface["data"][0]
    codes = {kind: code for code, kind in _KINDS.items()}
    if interface.get("mask") is not None:
        raise ValueError("an array on a GPU has a mask of missing values; fill them or leave them out")
    if dtype.kind not in codes or not dtype.isnative:
        raise TypeError(f"an array on a GPU has dtype {dtype}, which is not read; convert it to float32")
    steps = interface.get("strides") or _packed_strides(shape, dtype)
    if any(step % dtype.itemsize for step in (address, *steps)):
        raise ValueError(f"an array on a GPU is not aligned to its {dtype} elements; pass a contiguous copy")
    number = _module(vendor).locate(address, interface.get("stream") or 0) if address else 0
    device_type = next(device_type for device_type, name in VENDORS.items() if name == vendor)
    strides = [step // dtype.itemsize for step in steps]
    return _cpu.make_dlpack(address, shape, strides, codes[dtype.kind], 8 * dtype.itemsize, device_type, number)


@dataclass(frozen=True)
class Layout:
    """Where a capsule's elements are."""

    capsule: Any
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes
    dtype: DType
    device_type: int
    number: int

    @staticmethod
    def of(capsule: Any) -> "Layout":
        shape, _, device_type, number = _cpu.describe_dlpack(capsule)
        address, strides, code, bits = _cpu.locate_dlpack(capsule)
        try:
            dtype = BFLOAT16 if (code, bits) == (_BFLOAT, 16) else np.dtype(f"{_KINDS[code]}{bits / 8:g}")
        except (KeyError, TypeError):
            raise TypeError(f"DLPack's type {code} of {bits} bits is not read; convert the array to float32") from None
        steps = tuple(strides or _packed_strides(shape, dtype))
        return Layout(capsule, address, shape, steps, dtype, device_type, number)

    @property
    def __array_interface__(self) -> dict[str, Any]:
        typestr = f"|V{self.dtype.itemsize}"
        return {
            "version": 3,
            "data": (self.address, True),
            "shape": self.shape,
            "strides": self.strides,
            "typestr": typestr,
        }

    def row(self, row: int) -> "Layout":
        return replace(
            self, address=self.address + row * self.strides[0], shape=self.shape[1:], strides=self.strides[1:]
        )

    def values(self) -> Array:
        """A view of the host's memory, which keeps the capsule, or a copy of a GPU's."""
        if 0 in self.shape:
            return np.empty(self.shape, self.dtype)
        if self.device_type in _ON_HOST:
            return np.asarray(self).view(self.dtype)
        if self.device_type not in VENDORS:
            raise TypeError(f"an array is on DLPack's device type {self.device_type}; copy it to the host first")
        return self._fetched()

    def _extent(self) -> tuple[int, int]:
        """How far before its address it begins, and all the bytes that it spans."""
        reaches = [(size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True)]
        return -sum(min(0, reach) for reach in reaches), sum(map(abs, reaches)) + self.dtype.itemsize

    def _fetched(self) -> Array:
        (before, width), lines, pitch, strides = self._extent(), 1, 0, self.strides
        if self.shape and self.row(0)._extent()[1] < self.strides[0] <= _LARGEST_PITCH:  # leave out the gaps
            (before, width), lines, pitch = self.row(0)._extent(), self.shape[0], self.strides[0]
            strides = (width, *strides[1:])
        copied = np.empty((lines, width), np.uint8)
        _module(VENDORS[self.device_type]).fetch(self.number, self.address - before, pitch, copied)
        return np.ndarray(self.shape, self.dtype, copied, before, strides)
