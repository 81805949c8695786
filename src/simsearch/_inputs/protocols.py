"""What the public functions take and give, for type checkers."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, Protocol, SupportsIndex, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray


class HasArray(Protocol):
    def __array__(self) -> Any: ...


class HasDLPack(Protocol):
    def __dlpack_device__(self) -> Any: ...


class HasCudaInterface(Protocol):
    @property
    def __cuda_array_interface__(self) -> Any: ...


class TorchTensor(HasDLPack, Protocol):
    @property
    def is_cuda(self) -> bool: ...


class CuPyArray(HasDLPack, HasCudaInterface, Protocol):
    def get(self) -> Any: ...


class TorchDType(Protocol):
    @property
    def is_floating_point(self) -> bool: ...


class TorchDevice(Protocol):
    @property
    def type(self) -> str: ...


class Table(Protocol):
    """A data frame, or Arrow's."""

    @property
    def columns(self) -> Any: ...


AnyArray: TypeAlias = HasArray | HasDLPack | HasCudaInterface
VectorsLike: TypeAlias = AnyArray | Table | Sequence[float | AnyArray | Sequence[float | HasArray]]
IdsLike: TypeAlias = SupportsIndex | AnyArray | Iterable[SupportsIndex | Sequence[SupportsIndex]]
BoolsLike: TypeAlias = AnyArray | Sequence[bool | np.bool_]
AttributesLike: TypeAlias = Mapping[str, AnyArray | Iterable[object]] | Table
StorageType: TypeAlias = str | type | np.dtype[Any] | TorchDType
DeviceLike: TypeAlias = str | TorchDevice
# In the order of Metric in csrc/common.h, which is also that of the file format.
Metric: TypeAlias = Literal["cosine", "dot", "l2"]

# Queries of these kinds give results of their own kind. All others give these two.
Tensor = TypeVar("Tensor", bound=TorchTensor | CuPyArray)
Floats: TypeAlias = NDArray[np.float32]
Ints: TypeAlias = NDArray[np.int64]
