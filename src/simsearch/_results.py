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
    if scores.size and np.isnan(scores[..., -1]).all():
        longest = int(np.max(SearchResult(scores, ids).counts))
        scores, ids = scores[..., :longest], ids[..., :longest]
    return SearchResult(np.ascontiguousarray(scores), np.ascontiguousarray(ids))


def copy_neighbors(found: SearchResult, own: Any, out: SearchResult) -> None:
    """Copies each row's results, less its own id, over the padding in `out`. The search was for one more than fits.

    The own id mostly comes first, but among many equal rows it may not be there at all.
    """
    later = np.flatnonzero((found.ids[:, :1] != own[:, None]).any(axis=1))
    width = min(found.ids.shape[1], out.ids.shape[1])
    before_own = np.logical_and.accumulate(found.ids[later, :width] != own[later, None], axis=1)
    for source, target in zip(found, out, strict=True):
        target[:, : source[:, 1:].shape[1]] = source[:, 1:]
        target[later, :width] = np.where(before_own, source[later, :width], target[later, :width])
