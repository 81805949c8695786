"""The one owner of an index's state. Writers take turns here; readers never come."""

import contextlib
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Concatenate, ParamSpec, TypeVar

from .. import _cpu
from .._devices.settings import settings
from .._system import after_fork
from . import upkeep
from .rows import STEPS
from .state import State

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

_stores: "weakref.WeakSet[Store]" = weakref.WeakSet()


def _current_task() -> object:
    asyncio = sys.modules.get("asyncio")
    return asyncio and asyncio._get_running_loop() and asyncio.current_task()


class _Draft:
    """A change or a transaction that has not ended."""

    __slots__ = ("base", "is_open", "state", "task", "thread")

    def __init__(self, base: State, is_open: bool) -> None:
        self.base: State | None = base
        self.state = base
        self.is_open = is_open  # to changes inside it
        self.thread = threading.get_ident()
        self.task = _current_task() if is_open else None


class Store:
    def __init__(self, state: State) -> None:
        self.state = state.but(owner=weakref.ref(self))  # the published one
        self._lock = threading.RLock()
        self._drafts: list[_Draft] = []  # of the thread that has the lock, outermost first
        self._tended = state.changes
        _stores.add(self)

    def _own_draft(self) -> State | None:
        return next((draft.state for draft in self._drafts[-1:] if draft.thread == threading.get_ident()), None)

    def current(self) -> State:
        """What this thread sees."""
        return (self._own_draft() or self.state) if self._drafts else self.state

    def for_another_thread(self) -> "Store | State":
        return (self._own_draft() or self) if self._drafts else self

    def _begin(self, is_open: bool = False) -> _Draft:
        if not self._drafts:
            return _Draft(self.state, is_open)
        outer = self._drafts[-1]
        if not outer.is_open:
            raise RuntimeError("a signal handler or finaliser cannot change an index in the middle of a change")
        if outer.task and outer.task is not _current_task():
            raise RuntimeError(
                "another task of this thread has a transaction open, whose failure would undo this change"
            )
        return _Draft(outer.state, is_open)

    def _commit(self, draft: _Draft) -> None:
        draft.is_open = False
        outer = self._drafts[-2] if len(self._drafts) > 1 else None
        if self._drafts[-1:] != [draft] or draft.base is not (outer or self).state:
            raise RuntimeError("a change overlapped another of the same thread, and was not made")
        draft.base = None
        if outer is not None:
            outer.state = draft.state
        elif (changed := draft.state.changes - self._tended) * STEPS < draft.state.size:
            self.state = draft.state
        else:
            self._publish_tended(draft, changed)

    def _publish_tended(self, draft: _Draft, changed: int) -> None:
        threads = settings.threads_for()
        with contextlib.suppress(MemoryError):
            draft.state = upkeep.following_drift(draft.state, changed, threads)
        self.state = draft.state
        self._tended = draft.state.changes
        # Only now can the slots that this change emptied be free.
        with contextlib.suppress(MemoryError):
            self.state = draft.state = upkeep.compacted(draft.state, changed, threads)
            self.state = draft.state = upkeep.without_unused_values(draft.state, changed)
        upkeep.trim(self.state)

    def transaction(self) -> AbstractContextManager[None]:
        return _cpu.Transaction(self._lock, self._drafts, lambda: self._begin(True), self._commit)

    def apply(
        self,
        change: Callable[Concatenate[State, _Arguments], tuple[State, _Result]],
        *arguments: _Arguments.args,
        **options: _Arguments.kwargs,
    ) -> _Result:
        """Whole or not at all."""

        def work() -> _Result:
            draft = self._drafts[-1]
            draft.state, result = change(draft.state, *arguments, **options)
            return result

        return _cpu.in_transaction(self._lock, self._drafts, self._begin, self._commit, work)

    def optimize(self) -> None:
        def tended(state: State, threads: int) -> tuple[State, None]:
            state = upkeep.following_drift(upkeep.compacted(state, None, threads), None, threads)
            return upkeep.without_unused_values(state, None), None

        self.apply(tended, settings.threads_for())
        with self.transaction():  # now that the last state is gone
            upkeep.trim(self.current())
        upkeep.make_heads(self.current(), settings.threads_for())

    def _after_fork(self) -> None:
        """What another thread of the parent was changing is forgotten."""
        if self._lock.acquire(blocking=False):
            self._lock.release()
        else:
            self._lock, self._drafts = threading.RLock(), []


def _after_fork() -> None:
    for store in list(_stores):
        store._after_fork()


after_fork(_after_fork)
