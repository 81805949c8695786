"""The keyword arguments of searches, for the overloads that tell a type checker what kind of array comes back."""

from typing import TypedDict

from ._devices.names import KernelName, PairKernel
from ._filters.filter import Listed, Masked, Where
from ._inputs.protocols import DeviceLike, Metric


class _Placing(TypedDict, total=False):
    device: DeviceLike
    threads: int | None


class PairOptions(_Placing, total=False):
    kernel: KernelName | PairKernel


class RunOptions(_Placing, total=False):
    kernel: KernelName


class MatrixOptions(RunOptions, total=False):
    metric: Metric


class TopKOptions(MatrixOptions, total=False):
    mask: Masked


class _Filtering(RunOptions, total=False):
    where: Where
    mask: Masked
    allow: Listed
    exclude: Listed


class SearchOptions(_Filtering, total=False):
    group_by: str | None


class RangeOptions(_Filtering, total=False):
    max_results: int | None
