"""Moving an index to a GPU and back. Results have the same bits there, so FAISS's tuning is accepted and unused."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .. import DeviceError
from .. import Index as ExactIndex
from ._files import clone_index, contents_of, restored
from ._indexes import Index, IndexFlat
from ._metrics import METRIC_INNER_PRODUCT, METRIC_L2


@functools.cache
def _devices() -> list[str]:
    found: list[str] = []
    for vendor in ("cuda", "hip"):
        try:
            while True:
                ExactIndex(dim=1, device=(name := f"{vendor}:{len(found)}")).close()
                found.append(name)
        except DeviceError:
            if found:
                break
    return found


def get_num_gpus() -> int:
    return len(_devices())


class StandardGpuResources:
    """simsearch has one budget for each GPU: see `configure(gpu_memory=...)`."""

    def setTempMemory(self, size: int) -> None:
        pass

    def noTempMemory(self) -> None:
        pass

    def setDefaultNullStreamAllDevices(self) -> None:
        pass


@dataclass
class GpuClonerOptions:
    useFloat16: bool = False


@dataclass
class GpuMultipleClonerOptions(GpuClonerOptions):
    shard: bool = False


@dataclass
class GpuIndexFlatConfig(GpuClonerOptions):
    device: int = 0


class GpuIndexFlat(IndexFlat):
    def __init__(self, res: Any, d: int, metric: int = METRIC_L2, config: GpuIndexFlatConfig | None = None) -> None:
        self.metric_type, self._device = metric, config.device if config else 0
        # With no such GPU, asking for it by name gives the reason.
        self._start(d, _devices()[self._device] if 0 <= self._device < get_num_gpus() else f"cuda:{self._device}")

    def getDevice(self) -> int:
        return self._device


class GpuIndexFlatL2(GpuIndexFlat):
    def __init__(self, res: Any, d: int, config: GpuIndexFlatConfig | None = None) -> None:
        super().__init__(res, d, METRIC_L2, config)


class GpuIndexFlatIP(GpuIndexFlat):
    def __init__(self, res: Any, d: int, config: GpuIndexFlatConfig | None = None) -> None:
        super().__init__(res, d, METRIC_INNER_PRODUCT, config)


def index_cpu_to_gpu(provider: Any, device: int, index: Index, options: Any = None) -> Index:
    """A copy. Raises DeviceError, which is a RuntimeError, if that GPU cannot run."""
    flat = GpuIndexFlat(provider, index.d, index.metric_type, GpuIndexFlatConfig(device=device))
    return restored(contents_of(index), flat)


def index_cpu_to_gpus_list(index: Index, co: Any = None, gpus: Sequence[int] | None = None, ngpu: int = -1) -> Index:
    """Uses the first of them."""
    return index_cpu_to_gpu(None, 0 if gpus is None else gpus[0], index)


def index_cpu_to_all_gpus(index: Index, co: Any = None, ngpu: int = -1) -> Index:
    return index_cpu_to_gpus_list(index)


def index_cpu_to_gpu_multiple_py(
    resources: Any, index: Index, co: Any = None, gpus: Sequence[int] | None = None
) -> Index:
    return index_cpu_to_gpus_list(index, co, gpus)


def index_gpu_to_cpu(index: Index) -> Index:
    return clone_index(index)
