"""Several callers' searches as one. No result's bits depend on its batch, so none of them can tell."""

import itertools
import operator
from collections.abc import Hashable, Sequence
from typing import Any

from .. import _cpu
from .._filters.filter import Conditions
from .._filters.selection import bind
from .._inputs.arrays import as_vectors
from .._results import SearchResult
from .._store.state import State
from .executor import execute
from .request import Request, TopK

# A request past one of these has a batch's speed already, and would hold the others up.
_MOST_QUERIES, _MOST_K = 128, 1024
_SMALL_K = 128  # a merged search takes the largest k, so larger ones are kept apart
_K = operator.attrgetter("collector.k")


def is_small(request: Request) -> bool:
    shape, best = request.queries.shape, request.collector
    return type(best) is TopK and best.k <= _MOST_K and (len(shape) == 1 or 0 < shape[0] <= _MOST_QUERIES)


def kind_of(request: Request) -> Hashable:
    """Equal for the requests that can share a scan."""
    conditions, best = request.conditions, request.collector
    if (conditions is not None and conditions.lengths) or type(best) is not TopK or not is_small(request):
        return object()
    return request.run, request.group_by, best.k <= _SMALL_K


def _alone(state: State, request: Request) -> Any:
    try:
        as_vectors(request.queries, "queries", state.dim, "the index")  # a first add may have come while it waited
        return execute(state, request)
    except (ValueError, TypeError) as error:
        # This thread's frames hold the state and the other callers' requests, in a cycle with the error.
        error.__context__ = None
        return error.with_traceback(None)
    except Exception as error:
        return error


def _together(state: State, requests: Sequence[Request]) -> list[Any]:
    """Raises if any of them is at fault."""
    given, ks = [request.queries for request in requests], list(map(_K, requests))
    queries, counts, refused = _cpu.stack_queries(given, state.dim or 0)
    if refused:
        raise ValueError
    filters = [request.conditions for request in requests]
    conditions = filters[0]
    if filters.count(conditions) < len(filters):
        if counts.count(1) < len(counts):
            filters = [own for own, count in zip(filters, counts, strict=True) for _ in range(count)]
        conditions = Conditions([], alternatives=tuple(filters))
    scores, ids = execute(state, Request(queries, TopK(max(ks)), conditions, requests[0].run, requests[0].group_by))
    return _cpu.split_results(scores, ids, given, ks, SearchResult)


def _is_sound(state: State, request: Request) -> bool:
    try:
        if request.conditions is not None:
            bind(state, request.conditions)
    except Exception:
        return False
    return not _cpu.stack_queries([request.queries], state.dim or 0)[2]


def answer(state: State, requests: Sequence[Request]) -> list[Any]:
    """For each, what it would get alone: its result, or its exception. They are of one kind, with host queries."""
    if len(requests) > 1:
        try:
            return _together(state, requests)
        except Exception:
            sound = [_is_sound(state, request) for request in requests]
        if any(sound) and not all(sound):
            answers = iter(answer(state, list(itertools.compress(requests, sound))))
            return [
                next(answers) if is_sound else _alone(state, request)
                for request, is_sound in zip(requests, sound, strict=True)
            ]
    return [_alone(state, request) for request in requests]
