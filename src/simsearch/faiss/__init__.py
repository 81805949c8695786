"""FAISS's flat indexes, with its names and conventions: `import simsearch.faiss as faiss`. FAISS is not needed."""

import re as _re
from typing import Any as _Any

from ._arrays import swig_ptr, vector_to_array
from ._factory import downcast_index, index_factory
from ._files import (
    IO_FLAG_MMAP,
    IO_FLAG_MMAP_IFC,
    IO_FLAG_READ_ONLY,
    clone_index,
    deserialize_index,
    read_index,
    serialize_index,
    write_index,
)
from ._functions import knn, normalize_L2, omp_set_num_threads
from ._gpu import (
    GpuClonerOptions,
    GpuIndexFlat,
    GpuIndexFlatConfig,
    GpuIndexFlatIP,
    GpuIndexFlatL2,
    GpuMultipleClonerOptions,
    StandardGpuResources,
    get_num_gpus,
    index_cpu_to_all_gpus,
    index_cpu_to_gpu,
    index_cpu_to_gpu_multiple_py,
    index_cpu_to_gpus_list,
    index_gpu_to_cpu,
)
from ._indexes import Index, IndexFlat, IndexFlatIP, IndexFlatL2, IndexIDMap, IndexIDMap2
from ._metrics import METRIC_INNER_PRODUCT, METRIC_L2
from ._selectors import (
    IDSelector,
    IDSelectorAll,
    IDSelectorAnd,
    IDSelectorArray,
    IDSelectorBatch,
    IDSelectorBitmap,
    IDSelectorNot,
    IDSelectorOr,
    IDSelectorRange,
    IDSelectorXOr,
    SearchParameters,
)

__all__ = [
    "IO_FLAG_MMAP",
    "IO_FLAG_MMAP_IFC",
    "IO_FLAG_READ_ONLY",
    "METRIC_INNER_PRODUCT",
    "METRIC_L2",
    "GpuClonerOptions",
    "GpuIndexFlat",
    "GpuIndexFlatConfig",
    "GpuIndexFlatIP",
    "GpuIndexFlatL2",
    "GpuMultipleClonerOptions",
    "IDSelector",
    "IDSelectorAll",
    "IDSelectorAnd",
    "IDSelectorArray",
    "IDSelectorBatch",
    "IDSelectorBitmap",
    "IDSelectorNot",
    "IDSelectorOr",
    "IDSelectorRange",
    "IDSelectorXOr",
    "Index",
    "IndexFlat",
    "IndexFlatIP",
    "IndexFlatL2",
    "IndexIDMap",
    "IndexIDMap2",
    "SearchParameters",
    "StandardGpuResources",
    "clone_index",
    "deserialize_index",
    "downcast_index",
    "get_num_gpus",
    "index_cpu_to_all_gpus",
    "index_cpu_to_gpu",
    "index_cpu_to_gpu_multiple_py",
    "index_cpu_to_gpus_list",
    "index_factory",
    "index_gpu_to_cpu",
    "knn",
    "normalize_L2",
    "omp_set_num_threads",
    "read_index",
    "serialize_index",
    "swig_ptr",
    "vector_to_array",
    "write_index",
]

_APPROXIMATE = _re.compile(
    r"(Gpu)?(Index|SearchParameters)\w*(IVF|HNSW|NSG|NNDescent|PiPNN|Cagra|LSH|Hash|PQ|SQ|Quantizer|Residual|RaBitQ"
    r"|FastScan|Refine|Lattice|2Layer|EDEN|QINCo)\w*|\w+Quantizer|OPQMatrix|ParameterSpace"
)


class _Refused(type):
    """A class and not a missing name, so that imports, annotations and isinstance still work."""

    def __call__(cls, *arguments: _Any, **options: _Any) -> None:
        raise NotImplementedError(f"{cls.__name__} is for approximate search, but simsearch is exact; use IndexFlat")

    def __getattr__(cls, name: str) -> None:
        if name.startswith("_"):
            raise AttributeError(name)
        cls()


def __getattr__(name: str) -> _Any:
    if _APPROXIMATE.fullmatch(name):
        return globals().setdefault(name, _Refused(name, (), {}))
    raise AttributeError(
        f"simsearch.faiss has no {name!r}: it offers FAISS's exact flat indexes, by L2 or inner product"
    )
