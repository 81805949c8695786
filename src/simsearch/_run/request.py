"""What every public search becomes."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from .._devices.interface import Route, Selection, Target
from .._errors import TooManyResultsError
from .._filters.filter import Conditions
from .._inputs.arrays import Vectors
from .._inputs.checks import check_count
from .._inputs.dtypes import Array
from .._planning.routes import Run
from .._results import RangeResult, SearchResult

_new_tuple = tuple.__new__  # a named tuple's own constructor is a call of Python


class Collector(Protocol):
    """What is kept of the scores."""

    def size(self, queries: int, rows: int) -> tuple[int, int, int]:
        """The queries, rows and k of a search that would take about as long."""

    def collect(self, route: Route, target: Target, selection: Selection, queries: Vectors) -> Any: ...


@dataclass(slots=True)
class Request:
    queries: Vectors
    collector: Collector
    conditions: Conditions | None
    run: Run
    group_by: str | None = None


def _narrowed(results: Any, width: int) -> Any:
    part = results[..., :width]
    return part.contiguous() if hasattr(part, "contiguous") else part.copy()


class TopK:
    __slots__ = ("k",)

    def __init__(self, k: int) -> None:
        self.k = k

    def size(self, queries: int, rows: int) -> tuple[int, int, int]:
        return queries, rows, self.k if self.k < rows else rows

    def collect(self, route: Route, target: Target, selection: Selection, queries: Vectors) -> SearchResult:
        k = self.k if self.k < (passing := selection.passing) else passing
        scores, ids, longest = route.device.top_k(route, target, selection, queries, k)
        if longest < k and queries.shape[0]:
            scores, ids = _narrowed(scores, longest), _narrowed(ids, longest)
        return _new_tuple(SearchResult, (scores, ids))


@functools.lru_cache(maxsize=1024)
def top_k(k: int) -> TopK:
    return TopK(check_count(k, "k"))


class Within(NamedTuple):
    threshold: float
    limit: int

    def size(self, queries: int, rows: int) -> tuple[int, int, int]:
        return queries, rows, 1

    def collect(self, route: Route, target: Target, selection: Selection, queries: Vectors) -> RangeResult:
        try:
            return RangeResult(*route.device.within(route, target, selection, queries, self.threshold, self.limit))
        except TooManyResultsError:
            raise ValueError(
                f"more than max_results={self.limit} rows are within threshold={self.threshold}; "
                "tighten the threshold, send fewer queries at a time, or raise max_results"
            ) from None


class Matrix(NamedTuple):
    rows: int

    def size(self, queries: int, rows: int) -> tuple[int, int, int]:
        return queries, rows, 1

    def collect(self, route: Route, target: Target, selection: Selection, queries: Vectors) -> Any:
        return route.device.matrix(route, target, selection, queries, self.rows)


class Scores(NamedTuple):
    slots: Array  # for all queries, or a row for each

    def size(self, queries: int, rows: int) -> tuple[int, int, int]:
        each = min(rows, self.slots.shape[-1])
        return queries, each, each

    def collect(self, route: Route, target: Target, selection: Selection, queries: Vectors) -> Array:
        return route.device.scores(route, target, selection, queries, self.slots)


@dataclass(slots=True)
class Pairs:
    """Query i with row i."""

    rows: Vectors
    atomic: bool

    def size(self, queries: int, rows: int) -> tuple[int, int, int]:
        return 1, 2 * rows, 1

    def collect(self, route: Route, target: Target, selection: Selection, queries: Vectors) -> Any:
        return route.device.pairs(route, queries, self.rows, self.atomic)
