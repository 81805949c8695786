"""Indexes by description."""

import re

from ._indexes import Index, IndexFlat, IndexIDMap, IndexIDMap2
from ._metrics import METRIC_L2

_MAPS = {"IDMap": IndexIDMap, "IDMap2": IndexIDMap2}


def index_factory(d: int, description: str, metric: int = METRIC_L2) -> Index:
    """Of a flat index, bare or in a map."""
    match = re.fullmatch(r"(IDMap2?),Flat|Flat(?:,(IDMap2?))?", description)
    if not match:
        choices = "'Flat', 'IDMap,Flat' or 'IDMap2,Flat'"
        raise NotImplementedError(f"{description!r} is approximate or unknown, but simsearch is exact; use {choices}")
    flat = IndexFlat(d, metric)
    return _MAPS[match[match.lastindex]](flat) if match.lastindex else flat


def downcast_index(index: Index) -> Index:
    """An index here always has its own class."""
    return index
