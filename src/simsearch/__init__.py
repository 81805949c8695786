"""Exact vector search with the same bits on every device."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

__all__ = [
    "DeviceError",
    "Filter",
    "FormatError",
    "Index",
    "Plan",
    "RangeResult",
    "SearchResult",
    "calibrate",
    "configure",
    "cosine",
    "each",
    "explain",
    "kernels",
    "read_vectors",
    "similarity",
    "topk",
]

if TYPE_CHECKING:
    from ._api import (
        DeviceError,
        Filter,
        FormatError,
        Index,
        Plan,
        RangeResult,
        SearchResult,
        calibrate,
        configure,
        cosine,
        each,
        explain,
        kernels,
        read_vectors,
        similarity,
        topk,
    )
else:
    # Loaded on first use, so that importing simsearch.llm does not import the search code.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        api = _import_module("._api", __name__)
        globals().update({public: getattr(api, public) for public in __all__})
        return globals()[name]

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]


del TYPE_CHECKING
