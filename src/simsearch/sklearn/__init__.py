"""scikit-learn's neighbours graph, from an exact Index."""

from .._extras import needs_extra as _needs_extra

with _needs_extra("sklearn", "simsearch.sklearn"):
    from ._transformer import KNeighborsTransformer

__all__ = ["KNeighborsTransformer"]
