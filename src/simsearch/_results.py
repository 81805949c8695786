"""What searches return."""

from typing import Any, NamedTuple


class SearchResult(NamedTuple):
    """float32 scores, best first, and their int64 ids, in the kind of array that the queries were."""

    scores: Any
    ids: Any


class RangeResult(NamedTuple):
    """Query i owns scores[offsets[i]:offsets[i + 1]], best first, and the same part of ids."""

    offsets: Any
    scores: Any
    ids: Any
