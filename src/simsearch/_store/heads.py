"""When an index gets a head, and the one on the host."""

import contextlib
import threading
import weakref
from collections.abc import Callable
from typing import Protocol

import numpy as np

from .. import _cpu
from .._devices.head import CORE_RATE, SAVED_SHARE, Basis, Progress
from .._devices.rewrites import Contents
from .._errors import DeviceError
from .._inputs.dtypes import Array
from .._system import after_fork, hold_during_fork
from . import basis
from .column import BYTE, Column, page_shift

LEAST_VALUES: float = 2**24  # in a smaller index, projecting a query takes much of what a head saves
_REVIEWED_SHARE = 2  # the basis is chosen again when this share of the rows has changed

# One choice at a time. A fork waits for it, since a BLAS library's threads do not survive one in mid-call.
_choosing = threading.RLock()
_host_heads: "weakref.WeakSet[HostHead]" = weakref.WeakSet()


class Sampled(Protocol):
    """One state of an index."""

    size: int
    changes: int

    def sample(self, most: int) -> basis.Sample: ...

    def has_mirror(self) -> bool: ...


def suits(rows: int, dim: int) -> bool:
    return rows * dim >= LEAST_VALUES and basis.LEAST_DIM <= dim <= basis.MOST_DIM


class Chooser:
    """Has the basis that all the heads of an index share."""

    def __init__(self, metric: str, dim: int) -> None:
        self.basis: Basis | None = None
        self._metric, self._dim = metric, dim
        self.chosen_at: int | None = None  # the count of changes
        self._due = 0.0  # and that from which it is to be chosen again
        self._missed = 0.0  # seconds that a head would have saved since then
        self._least_price = basis.trial_seconds(dim)
        self._thread: threading.Thread | None = None

    def keep(self, chosen: Basis | None, state: Sampled) -> None:
        self.basis, self.chosen_at = chosen, state.changes
        self._due, self._missed = state.changes + max(1, state.size / _REVIEWED_SHARE), 0

    def choose(self, state: Sampled) -> None:
        sample = state.sample(basis.sample_size(self._dim))
        with _choosing:
            self.keep(basis.choose(sample, self._metric, state.size, state.has_mirror(), self.basis), state)

    def _choose_quietly(self, state: Sampled) -> None:
        with contextlib.suppress(MemoryError, DeviceError, np.linalg.LinAlgError):
            self.choose(state)

    def for_search(self, state: Sampled, seconds: float, threads: int, cores: int) -> Basis | None:
        """Notes a search, and starts choosing in another thread once the searches would have paid for a head.
        `cores` is how many the searching device is worth."""
        if state.changes >= self._due:
            self._missed += SAVED_SHARE * seconds
            if self._missed >= self._least_price:
                self._start_if_paid(state, threads, cores)
        return self.basis

    def _start_if_paid(self, state: Sampled, threads: int, cores: int) -> None:
        price = basis.choosing_seconds(self._dim, threads) + state.size * self._dim**2 / 2 / cores / CORE_RATE
        if self._missed >= price and not (self._thread and self._thread.is_alive()):
            self._missed = 0
            # Not a daemon, which the interpreter's exit would leave inside a library that is being unloaded.
            self._thread = threading.Thread(
                target=self._choose_quietly, args=(state,), name="simsearch-head", daemon=False
            )
            with contextlib.suppress(RuntimeError):  # at exit, or with no thread to be had
                self._thread.start()


class HostHead(Progress):
    def __init__(self, chosen: Basis, contents: Contents) -> None:
        super().__init__(chosen, contents)
        shift, plane = page_shift(_cpu.code_pitch(contents.dim)), chosen.columns // 2
        self.columns = {
            "head high": Column(BYTE, plane, shift=shift, overrun=_cpu.CODE_OVERRUN),
            "head terms": Column(BYTE, _cpu.TERM_BYTES, shift=shift),
            **({"head low": Column(BYTE, plane, shift=shift)} if chosen.whole else {}),
        }
        self.lock = threading.RLock()  # for changing it
        self.busy = False  # which is how a signal handler knows that its own thread is doing so
        _host_heads.add(self)
        self.refresh()

    def refresh(self) -> None:
        """After its columns' pages have changed."""
        pages = {name: column.pages for name, column in self.columns.items()}
        self.native = _cpu.Head(
            self.basis.matrix, pages["head high"], pages.get("head low"), pages["head terms"], self.basis.forced
        )

    def advance(self, contents: Contents, most: int | None, corpus: Callable[[], _cpu.Corpus], threads: int) -> bool:
        """corpus() must give the sketch as it is now. Returns False if this thread was in the middle of a change."""

        def code(slots: Array) -> None:
            for column in self.columns.values():
                column.make_room(slots)
            self.refresh()
            _cpu.code_head(corpus(), self.native, slots, threads)

        return self._change(lambda: self.catch_up(contents, most, code))

    def trim(self, count: int) -> None:
        """Drops the pages past this many slots, unless it is being changed."""

        def drop() -> None:
            self.reached = (min(self.reached[0], count), self.reached[1])
            for column in self.columns.values():
                column.trim(count)
            self.refresh()

        if not self.busy:
            self._change(drop)

    def _change(self, work: Callable[[], None]) -> bool:
        with self.lock:
            if self.busy:
                return False
            try:
                self.busy = True
                work()
            finally:
                self.busy = False
        return True


def _after_fork() -> None:
    for head in list(_host_heads):
        head.lock, head.busy = threading.RLock(), False


hold_during_fork(_choosing)
after_fork(_after_fork)
