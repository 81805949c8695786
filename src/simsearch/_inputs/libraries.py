"""What differs between torch, CuPy and other libraries' arrays. None is imported unless the caller has done so."""

import contextlib
import sys
from typing import Any

import numpy as np

from .capsules import VENDORS, Layout, from_cuda_interface, from_dlpack, runnable_vendor
from .dtypes import BFLOAT16, Array


class Library:
    """Any producer of DLPack tensors. Results for its arrays are NumPy's."""

    makes_arrays = False

    def on_gpu(self, array: Any) -> bool:
        try:
            return array.__dlpack_device__()[0] in VENDORS
        except (TypeError, ValueError, NotImplementedError):  # as Arrow says of every array that is not flat
            return False

    def capsule(self, array: Any) -> Any:
        return from_dlpack(array)

    def stream(self, device: int) -> int:
        """The caller's current stream."""
        return 0

    def wait(self, device: int) -> None:
        """Waits for that stream, for a call that runs on another."""

    def to_host(self, array: Any) -> Array:
        if hasattr(array, "__array__"):
            with contextlib.suppress(TypeError):  # by which some refuse to copy from a GPU
                return np.asarray(array)
        return Layout.of(self.capsule(array)).values()

    def row_to_host(self, array: Any, row: int) -> Array:
        return self.to_host(array[row]) if self.makes_arrays else Layout.of(self.capsule(array)).row(row).values()

    def from_host(self, values: Array, like: Any) -> Any:
        return values

    def empty(self, like: Any, shape: tuple[int, ...], dtype: str) -> tuple[Any, int]:
        """A new device array, and its address."""
        raise TypeError(f"cannot make arrays like a {type(like).__name__}")

    def copy(self, array: Any) -> Any:
        """A copy on the same device, or None."""
        return None


class CudaInterface(Library):
    """Any whose arrays have only `__cuda_array_interface__`."""

    def on_gpu(self, array: Any) -> bool:
        return runnable_vendor() is not None  # otherwise it may still be able to copy itself

    def capsule(self, array: Any) -> Any:
        return from_cuda_interface(array)


class Torch(Library):
    makes_arrays = True

    def __init__(self) -> None:
        self.torch = torch = sys.modules["torch"]
        self._dtypes = {"float32": torch.float32, "int64": torch.int64}
        self._to_dlpack = torch.utils.dlpack.to_dlpack
        # The public way builds a Stream object, which takes as long as a kernel launch.
        self._raw_stream = getattr(torch._C, "_cuda_getCurrentRawStream", None)

    def capsule(self, array: Any) -> Any:
        if array.requires_grad or array.is_neg():
            array = array.detach().resolve_neg()
        return self._to_dlpack(array)

    def stream(self, device: int) -> int:
        return int(self._raw_stream(device) if self._raw_stream else self.torch.cuda.current_stream(device).cuda_stream)

    def wait(self, device: int) -> None:
        self.torch.cuda.current_stream(device).synchronize()

    def to_host(self, array: Any) -> Array:
        array = array.detach().resolve_conj().resolve_neg().cpu()
        if array.dtype == self.torch.bfloat16:
            return np.asarray(array.view(self.torch.int16).numpy().view(BFLOAT16))
        return np.asarray(array.numpy())

    def from_host(self, values: Array, like: Any) -> Any:
        return self.torch.from_numpy(values).to(like.device)

    def empty(self, like: Any, shape: tuple[int, ...], dtype: str) -> tuple[Any, int]:
        # Torch reads sizes a microsecond sooner when they are not in a tuple.
        array = like.new_empty(*shape or [()], dtype=self._dtypes[dtype])
        return array, array.data_ptr()

    def copy(self, array: Any) -> Any:
        return array.detach().clone(memory_format=self.torch.contiguous_format)


class CuPy(Library):
    makes_arrays = True

    def __init__(self) -> None:
        self.cupy = sys.modules["cupy"]

    def capsule(self, array: Any) -> Any:
        return array.__dlpack__(stream=-1)  # no ordering is needed: the search runs on the caller's stream

    def stream(self, device: int) -> int:
        return int(self.cupy.cuda.get_current_stream(device).ptr)

    def wait(self, device: int) -> None:
        self.cupy.cuda.get_current_stream(device).synchronize()

    def to_host(self, array: Any) -> Array:
        values: Array = self.cupy.asnumpy(array)
        return values

    def from_host(self, values: Array, like: Any) -> Any:
        with like.device:
            return self.cupy.asarray(values)

    def empty(self, like: Any, shape: tuple[int, ...], dtype: str) -> tuple[Any, int]:
        with like.device:
            array = self.cupy.empty(shape, dtype)
        return array, array.data.ptr

    def copy(self, array: Any) -> Any:
        with array.device:
            return array.copy(order="C")


_BY_TYPE: dict[type, Library | None] = {}
_CUDA_INTERFACE = CudaInterface()


def library_of(array: object) -> Library | None:
    """None for what speaks neither DLPack nor the CUDA array interface."""
    kind = type(array)
    if kind not in _BY_TYPE:
        if isinstance(array, getattr(sys.modules.get("torch"), "Tensor", ())):
            _BY_TYPE[kind] = Torch()
        elif isinstance(array, getattr(sys.modules.get("cupy"), "ndarray", ())):
            _BY_TYPE[kind] = CuPy()
        elif hasattr(kind, "__dlpack_device__"):
            _BY_TYPE[kind] = Library()
        elif kind.__module__ in ("builtins", "numpy"):
            _BY_TYPE[kind] = None
        else:  # the interface may be an attribute of this one object
            return _CUDA_INTERFACE if hasattr(array, "__cuda_array_interface__") else None
    return _BY_TYPE[kind]
