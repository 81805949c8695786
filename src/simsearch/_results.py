"""What searches return."""

from typing import TYPE_CHECKING, Any, Generic, NamedTuple

import numpy as np

if TYPE_CHECKING:  # Python 3.10 has no generic named tuples
    from typing_extensions import TypeVar

    _Floats = TypeVar("_Floats", default=Any, covariant=True)
    _Ints = TypeVar("_Ints", default=Any, covariant=True)

    class SearchResult(NamedTuple, Generic[_Floats, _Ints]):
        scores: _Floats
        ids: _Ints

        @property
        def counts(self) -> _Ints: ...

    class RangeResult(NamedTuple, Generic[_Floats, _Ints]):
        offsets: _Ints
        scores: _Floats
        ids: _Ints

        @property
        def counts(self) -> _Ints: ...

else:

    class SearchResult(NamedTuple):
        """float32 scores, best first, and their int64 ids, in the kind of array that the queries were.

        Where each query has a filter of its own, a row that is shorter than the longest ends in NaN scores with id -1.
        """

        scores: Any
        ids: Any

        @property
        def counts(self) -> Any:
            """How many results each query has."""
            return (self.scores == self.scores).sum(-1)

    class RangeResult(NamedTuple):
        """Query i owns scores[offsets[i]:offsets[i + 1]], best first, and the same part of ids."""

        offsets: Any
        scores: Any
        ids: Any

        @property
        def counts(self) -> Any:
            """How many results each query has."""
            return self.offsets[1:] - self.offsets[:-1]


def trimmed(scores: Any, ids: Any) -> SearchResult:
    """Without the columns that are padding in every row."""
    longest = int(np.max(SearchResult(scores, ids).counts, initial=0)) if scores.size else scores.shape[-1]
    return SearchResult(np.ascontiguousarray(scores[..., :longest]), np.ascontiguousarray(ids[..., :longest]))


def without_own_ids(found: SearchResult, own: Any, k: int) -> SearchResult:
    """Of a search for k + 1: the best k, other than each row's own id. Among many equal rows, that may not be there."""
    scores, ids = found
    if ids.shape[1] <= k:
        scores, ids = (np.pad(part, [(0, 0), (0, 1)], constant_values=v) for part, v in ((scores, np.nan), (ids, -1)))
    dropped = ids == own[:, None]
    dropped[:, -1] = True
    kept, shape = np.arange(ids.shape[1]) != dropped.argmax(axis=1)[:, None], (len(ids), ids.shape[1] - 1)
    return trimmed(scores[kept].reshape(shape), ids[kept].reshape(shape))
