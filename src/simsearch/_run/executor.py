"""The executor: it selects the rows, plans, runs the request on a device, and falls back."""

from typing import Any, TypeAlias

import numpy as np

from .._devices.cpu import cpu
from .._devices.interface import Route, Selection
from .._devices.settings import settings
from .._errors import BadRowError, DeviceError
from .._filters.selection import select
from .._inputs.arrays import bad_row_error, row_count
from .._planning import routes
from .._planning.cost import Work
from .._store.state import State
from .arrays import ArrayRows
from .request import Pairs, Request, TopK

Searched: TypeAlias = State | ArrayRows
Prepared: TypeAlias = tuple[Selection, Work, Route]


def work_of(target: Searched, request: Request, rows: int) -> Work:
    shape = request.queries.shape
    queries, rows, k = request.collector.size(shape[0] if len(shape) == 2 else 1, rows)
    return tuple.__new__(Work, (queries, rows, shape[-1], k, target.item_bytes, target.indexed, False, False))


def prepare(target: Searched, request: Request) -> Prepared:
    """A state remembers the last with no filter or groups, since planning is a tenth of a small search's time."""
    run, conditions, group_by = request.run, request.conditions, request.group_by
    threads, key = settings.threads_for(run.threads), None
    if conditions is None and group_by is None and type(target) is State:
        key = (request.queries.shape, request.collector, run, threads, target.residency.whereabouts, routes.era)
        last: tuple[object, Prepared] = target.last_prepared
        if last[0] == key:
            return last[1]
    if conditions is None:
        selection = target.everything()
    else:
        selection = select(target, conditions, row_count(request.queries), threads)
    if group_by is not None:
        selection = selection._replace(grouping=target.grouping(group_by))
    work = work_of(target, request, selection.passing)
    prepared = selection, work, routes.choose(work, run, target.residency, threads)
    if key and type(target) is State and prepared[2].settled and type(request.collector) is TopK:
        target.last_prepared = key, prepared
    return prepared


def complete(target: Searched, request: Request, prepared: Prepared) -> Any:
    """The CPU answers for a GPU that fails, unless that was asked for by name, and where there is nothing to scan."""
    queries, collector = request.queries, request.collector
    selection, work, route = prepared
    try:
        if route.device is not cpu:
            if work.queries and work.rows:
                try:
                    return collector.collect(route, target, selection, queries)
                except DeviceError as error:
                    if route.named:
                        raise
                    routes.give_up(route, error)
            else:  # so the rows stay where they are
                target, selection = ArrayRows(np.empty((0, work.dim)), "dot"), Selection(None, selection.passing)
            route = routes.on_cpu(work, target.residency.whereabouts, route.threads)
        return collector.collect(route, target, selection, queries)
    except BadRowError as error:
        of_corpus, row = error.args
        name = "a" if isinstance(collector, Pairs) else "queries"
        raise (target.bad_row_error(row) if of_corpus else bad_row_error(queries, name, row)) from None


def execute(target: Searched, request: Request) -> Any:
    return complete(target, request, prepare(target, request))
