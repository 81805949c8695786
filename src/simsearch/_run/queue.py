"""While a scan of an index runs, later searches wait here. When it ends, all that can share a scan go as one.

Nobody waits for company. A caller that finds the index idle scans it on its own thread, and those that wait are served
by a thread of the queue's, so that Ctrl-C in one caller reaches no other.
"""

import collections
import contextlib
import queue
import sys
import threading
import weakref
from collections.abc import Hashable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Protocol

from .._devices.cpu import cpu
from .._devices.settings import settings
from .._inputs.arrays import DeviceArray
from .._planning import routes
from .._store.state import State
from .._system import after_fork
from . import merging
from .executor import complete, execute, prepare, work_of
from .request import Request

if TYPE_CHECKING:
    import asyncio

_WORTH_SHARING = 150e-6  # seconds on the CPU; a shorter search takes less than being woken does
_MOST_MERGED = 1024  # queries
_IDLE_SECONDS = 5  # after which a serving thread ends

_queues: "weakref.WeakSet[Queue]" = weakref.WeakSet()


class Source(Protocol):
    """A store, whose state is taken when the scan begins, or one state."""

    def current(self) -> State: ...

    def for_another_thread(self) -> "Source":
        """One that shows another thread what this one should see."""


class _Ticket:
    __slots__ = ("answer", "future", "kind", "ready", "request", "source")

    def __init__(self, source: Source, request: Request, future: "asyncio.Future[Any] | None") -> None:
        if isinstance(request.queries, DeviceArray):  # on the caller's thread, and so after the work on its stream
            request = replace(request, queries=request.queries.to_host())
        self.source, self.request, self.future = source.for_another_thread(), request, future
        self.kind: Hashable = merging.kind_of(request)
        self.answer: Any = None
        self.ready: threading.Lock | None = None  # held until a waiting thread's answer is there

    def is_wanted(self) -> bool:
        return self.ready is not None if self.future is None else not self.future.cancelled()


def _settle(tickets: list[_Ticket]) -> None:
    for ticket in tickets:
        assert ticket.future is not None
        if not ticket.future.done():
            (ticket.future.set_exception if isinstance(ticket.answer, Exception) else ticket.future.set_result)(
                ticket.answer
            )


def _deliver(tickets: list[_Ticket]) -> None:
    by_loop: dict[asyncio.AbstractEventLoop, list[_Ticket]] = {}
    for ticket in tickets:
        if ticket.future is not None:
            by_loop.setdefault(ticket.future.get_loop(), []).append(ticket)
        elif (ready := ticket.ready) is not None:
            ready.release()
    for loop, waiting in by_loop.items():
        with contextlib.suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(_settle, waiting)


class _Line:
    """Tickets in the order of their coming, and the thread that serves them while there are any."""

    def __init__(self) -> None:
        self.busy = False  # only advice: if Ctrl-C leaves it set, the next search goes through the line and clears it
        self.turn = threading.RLock()  # held for a scan
        self.thread = 0  # that has the turn, or is serving
        self._arrivals: queue.SimpleQueue[_Ticket] = queue.SimpleQueue()
        self._waiting: collections.deque[_Ticket] = collections.deque()
        self._starting = threading.RLock()
        self._server: threading.Thread | None = None

    def is_own_thread(self) -> bool:
        """As for a signal handler or a finaliser, which must not wait for the scan that it has interrupted."""
        return threading.get_ident() == self.thread or threading.current_thread() is self._server

    def is_empty(self) -> bool:
        return not self._waiting and self._arrivals.empty()

    def join(self, ticket: _Ticket) -> None:
        """Raises RuntimeError if no thread can be started."""
        self.busy = True
        self._arrivals.put(ticket)
        if self._server is None:
            with self._starting:
                if self._server is None:
                    server = threading.Thread(target=self._serve, name="simsearch", daemon=True)
                    server.start()
                    self._server = server

    def _serve(self) -> None:
        with self._starting:  # which its starter holds until it has noted it
            self._server = threading.current_thread()
        while True:
            try:
                if not self._waiting:
                    self._waiting.append(self._arrivals.get(timeout=_IDLE_SECONDS))
            except queue.Empty:
                with self._starting:
                    self._server = None
                    if self._arrivals.empty():
                        return
                    self._server = threading.current_thread()
                continue
            with self.turn:
                self.busy = True
                self._scan()
                self.busy = not self.is_empty()

    def _scan(self) -> None:
        """For the first ticket, and all that can share its scan."""
        waiting, tickets = self._waiting, []
        for _ in range(self._arrivals.qsize()):
            waiting.append(self._arrivals.get_nowait())
        while waiting and not waiting[0].is_wanted():
            waiting.popleft()
        if not waiting:
            return
        source, kind, room = waiting[0].source, waiting[0].kind, _MOST_MERGED
        passed: list[_Ticket] = []
        state = source.current()
        while waiting and room > 0 and len(passed) < _MOST_MERGED:
            ticket = waiting.popleft()
            if ticket.kind != kind or (ticket.source is not source and ticket.source.current() is not state):
                passed.append(ticket)
            elif ticket.is_wanted():
                tickets.append(ticket)
                queries = ticket.request.queries
                room -= 1 if queries.ndim == 1 else queries.shape[0]
        waiting.extendleft(reversed(passed))
        try:
            answers = merging.answer(state, [ticket.request for ticket in tickets])
        except MemoryError:
            answers = [MemoryError() for _ in tickets]
        for ticket, answer in zip(tickets, answers, strict=True):
            ticket.answer = answer
        _deliver(tickets)


class Queue:
    """Of one index and its snapshots."""

    def __init__(self) -> None:
        self._reset()
        _queues.add(self)

    def _reset(self) -> None:
        self._small, self._large = _Line(), _Line()  # the second is only for tasks, which cannot wait on a thread
        self._beside: list[None] = []  # an entry for each scan that runs beside the one that has the turn

    def search(self, source: Source, state: State, request: Request) -> Any:
        """`state` is the source's present one."""
        line = self._small
        if line.busy and merging.is_small(request):
            return self._search_busy(source, state, request)
        prepared = prepare(state, request)
        route = prepared[2]
        if (route.device is cpu and route.seconds < _WORTH_SHARING) or not merging.is_small(request):
            return complete(state, request, prepared)
        if line.busy:
            return self._search_busy(source, state, request)
        with line.turn:
            try:
                line.busy, line.thread = True, threading.get_ident()
                return complete(state, request, prepared)
            finally:
                line.busy, line.thread = not line.is_empty(), 0

    def _search_busy(self, source: Source, state: State, request: Request) -> Any:
        conditions, rows = request.conditions, state.size
        if conditions is not None:
            known = state.selections.get(conditions.serial)
            rows = known.passing if known else conditions.most_rows(rows)
        threads = settings.threads_for(request.run.threads)
        route = routes.choose(work_of(state, request, rows), request.run, state.residency, threads, False)
        if (
            self._small.is_own_thread()
            or sys.is_finalizing()
            or (route.device is cpu and route.seconds < _WORTH_SHARING)
        ):
            return execute(state, request)
        if route.device is cpu and (len(self._beside) + 2) * route.threads <= settings.cores():
            try:  # callers that each ask for few threads have cores enough to go side by side
                self._beside.append(None)
                return execute(state, request)
            finally:
                del self._beside[-1:]
        return self._wait(_Ticket(source, request, None))

    def _wait(self, ticket: _Ticket) -> Any:
        ticket.ready = ready = threading.Lock()
        ready.acquire()
        try:
            self._small.join(ticket)
            ready.acquire()
        except RuntimeError:
            return execute(ticket.source.current(), ticket.request)
        finally:
            ticket.ready = None
        answer, ticket.answer = ticket.answer, None
        if isinstance(answer, Exception):
            try:
                raise answer
            finally:
                del answer  # or it and this frame would keep each other, and the state, until a collection
        return answer

    def submit(self, source: Source, request: Request) -> "asyncio.Future[Any]":
        future: asyncio.Future[Any] = sys.modules["asyncio"].get_running_loop().create_future()
        (self._small if merging.is_small(request) else self._large).join(_Ticket(source, request, future))
        return future


def _after_fork() -> None:
    for waiting in list(_queues):
        waiting._reset()


after_fork(_after_fork)
