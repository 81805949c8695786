"""Where an index is, and running a search there."""

import weakref
from dataclasses import replace
from typing import Any

import numpy as np

from . import _changes, _cpu, _dispatch
from ._backends import backends
from ._cost import WORTH_THREADS
from ._dispatch import AUTO, Device, Ledger, Route
from ._errors import BadRowError, DeviceError, spoilt_index_error
from ._gpu import Gpu
from ._inputs.arrays import DeviceArray, Vectors, bad_row_error, on_host
from ._inputs.dtypes import Array
from ._jobs import Job, Target, TopK, gpu_queries
from ._mirror import Mirror, sketch_bytes
from ._settings import settings
from ._state import State
from ._store import Filter, Store, refuse_repeats


class Placement:
    def __init__(self, store: Store, device: Device) -> None:
        self.store = store
        self.home = device  # what the index was given
        self.mirror: Mirror | None = None
        self.ledger = Ledger()
        self.born_on: Device | None = None  # the GPU whose array it was made from

    def gpu(self) -> Gpu | None:
        """The one that it was given. Raises DeviceError."""
        vendor, number = self.home
        return backends[vendor].gpu(number or 0) if vendor in backends else None

    def settle(self) -> None:
        """Moves to the device that it was given, now."""
        if (gpu := self.gpu()) is not None:
            with gpu.lock:
                gpu.place(1)
                if self.store.state.count:
                    self._mirror_on(gpu).synced(self.store.state, settings.threads_for())

    def adopt(self, vectors: DeviceArray, ids: Array | None, copy: bool) -> bool:
        """Builds the index on the vectors' own device, if they may stay there. Raises BadRowError."""
        vendor, number = vectors.device
        rows, dim = vectors.shape
        state, threads = self.store.state, settings.threads_for()
        if self.home not in (AUTO, (vendor, None), (vendor, number)) or number >= backends[vendor].count():
            return False
        self.born_on = vectors.device
        if self.home != AUTO:
            self.home = vectors.device
        gpu = backends[vendor].gpu(number)
        if not 0 < rows <= gpu.module.MAX_ROWS or dim > _cpu.MAX_SKETCH_DIM or state.dtype not in (None, vectors.dtype):
            return False
        if ids is not None:
            refuse_repeats(ids)
        owned = rows * dim * vectors.source.dtype.itemsize if copy and vectors.library.makes_arrays else 0
        with gpu.lock:
            if (copy and not owned) or owned + rows * sketch_bytes(dim) > gpu.room():
                return False
            if copy:
                vectors = DeviceArray(vectors.library.copy(vectors.source), vectors.library)
            next_id = rows if ids is None else max(0, int(ids.max()) + 1)
            state = replace(state, dim=dim, dtype=vectors.dtype, count=rows, ids=ids, next_id=next_id)
            mirror = self._mirror_on(gpu)
            mirror.adopt(vectors, state, owned, threads)
            mirror.bring_home = weakref.WeakMethod(self.on_host)
            self.store.state = state
        return True

    def on_host(self) -> Store:
        """The store, with vectors and a sketch on the host."""
        mirror = self.mirror
        if mirror is not None and mirror.vectors is not None:
            backends[mirror.gpu.vendor].gpu(mirror.gpu.number)  # in a forked child, this explains
            with mirror.gpu.lock:
                state, threads = self.store.state, settings.threads_for()
                if state.base is None:
                    empty, ids = replace(state, count=0, ids=None), state.ids_of(np.arange(state.count))
                    fetched = _changes.appended(empty, mirror.fetch(threads), ids, None, threads, borrow=True)
                    self.store.state = replace(fetched, borrowed=False)
                if mirror.vectors is not None:
                    mirror.drop()
        return self.store

    def _mirror_on(self, gpu: Gpu) -> Mirror:
        if self.mirror is None or self.mirror.gpu is not gpu:
            self.mirror = Mirror(gpu)
        return self.mirror

    def _may_keep(self, gpu: Gpu) -> bool:
        """An index stays where it was put. Other devices search it from the host, and keep nothing."""
        if self.home == AUTO:
            return self.mirror is None or self.mirror.gpu is gpu or not self.mirror.held
        return self.home in ((gpu.vendor, gpu.number), (gpu.vendor, gpu.number or None))

    def device_name(self) -> str:
        vendor, number = self.home
        if vendor != "auto":
            return f"{vendor}:{number}" if number else vendor
        mirror = self.mirror
        return mirror.gpu.name if mirror and mirror.held and not backends[mirror.gpu.vendor].obstacle() else "cpu"

    def work(self, state: State, queries: Vectors, passing: int, k: int) -> tuple[Any, ...]:
        shape, mirror = queries.shape, self.mirror
        item_bytes = 4 if state.dtype is None else state.dtype.itemsize
        resident = mirror is not None and mirror.held > 0
        streamed = mirror is not None and mirror.streams
        count = shape[0] if len(shape) == 2 else 1
        return count, passing, shape[-1], min(k, passing), item_bytes, True, resident or streamed, streamed

    def route(self, work: tuple[Any, ...], device: Any, kernel: Any, threads: int, *, record: bool = True) -> Route:
        request = AUTO if device == "auto" == kernel else _dispatch.check_request(device, kernel)
        data = self.born_on
        if self.home != AUTO:
            vendor = self.home[0]
            if request == AUTO and vendor in backends and backends[vendor].obstacle():
                request = ("cpu", None)  # it ran before, so this is a forked child
            elif request in (AUTO, (vendor, None)):
                request = self.home
        return _dispatch.choose(work, threads, request, kernel, data, self.ledger, record=record)

    def repeat(self, queries: Vectors, k: int) -> tuple[Any, ...] | None:
        """The answer, if the last search with default options had this state, shape and k, and its choice holds.
        Choosing again would be a third of a small search's time."""
        state = self.store.state
        key, call = state.shortcut
        if key != (queries.shape, k, settings.generation):
            return None
        gpu, kernel, threads = call
        try:
            if gpu is None:
                threads, live = threads or settings.threads_for(), state.live
                return _cpu.top_k(state.corpus(), on_host(queries), None, live, kernel, threads, min(k, live))
            with gpu.lock:
                if state is self.store.state and (mirror := self.mirror) and mirror.gpu is gpu:
                    target = Target(state.corpus(gpu.module), mirror.synced(state, threads), None, None, state.live)
                    return TopK(k).on_gpu(gpu, target, gpu_queries(gpu, queries), kernel, threads)
        except (BadRowError, DeviceError):
            pass  # the long way round explains it, or falls back
        return None

    def offer_shortcut(self, state: State, queries: Vectors, k: int) -> None:
        """After a search with default options: notes a choice that repeating the search cannot change."""
        key, mirror, threads = (queries.shape, k, settings.generation), self.mirror, settings.threads_for()
        if not state.live or 0 in queries.shape or state.dim != queries.shape[-1]:
            return
        work = self.work(state, queries, state.live, k)
        if mirror is not None and mirror.held:
            route = self.route(work, "auto", "auto", threads, record=False)
            if route.gpu is mirror.gpu:
                state.shortcut = key, (route.gpu, route.kernel.number, threads)
            elif route.gpu is None and state.base is not None:
                state.shortcut = key, (None, route.kernel.number, 0)  # as many threads as there are by then
        elif mirror is None and self.born_on is None and self.home[0] in ("auto", "cpu"):
            expected = _dispatch.forecast(work, 1)
            if expected.cpu.seconds < WORTH_THREADS and not expected.favours_gpu:
                state.shortcut = key, (None, expected.cpu_route.kernel.number, 1)

    def search(
        self,
        job: Job,
        queries: Vectors,
        wanted: Filter | None,
        device: Any,
        kernel: Any,
        threads: int,
        fixed: State | None = None,
    ) -> tuple[Any, ...]:
        """Searches the present state, or the whole of a `fixed` one."""
        state, mask, passing = (fixed, None, fixed.live) if fixed else self.store.select(wanted)
        work = self.work(state, queries, passing, job.k)
        route = self.route(work, device, kernel, threads)

        def on_gpu(gpu: Gpu, number: int) -> tuple[Any, ...]:
            nonlocal state, mask, passing
            keep = self._may_keep(gpu)
            if not keep:
                self.on_host()
            with gpu.lock:
                if state is not self.store.state:  # the mirror may have gone on to a later one
                    if fixed:
                        keep = False
                    else:
                        state, mask, passing = self.store.select(wanted)
                self._check_dim(state, queries)
                if not passing:
                    return on_cpu(0)
                resident = self._mirror_on(gpu).synced(state, threads) if keep else None
                target = Target(state.corpus(gpu.module), resident, None, mask, passing)
                return job.on_gpu(gpu, target, gpu_queries(gpu, queries), number, threads)

        def on_cpu(number: int) -> tuple[Any, ...]:
            nonlocal state, mask, passing
            if state.base is None and passing and work[0]:
                state, mask, passing = self.on_host().select(wanted)
            self._check_dim(state, queries)
            return job.on_cpu(state.corpus(), on_host(queries), mask, passing, number, threads)

        try:
            return _dispatch.follow(route, work, threads, on_gpu, on_cpu)
        except BadRowError as error:
            if error.args[0]:
                raise spoilt_index_error() from None
            raise bad_row_error(queries, "queries", error.args[1]) from None

    @staticmethod
    def _check_dim(state: State, queries: Vectors) -> None:
        """Another thread's first add may have set it since the queries were checked."""
        if state.dim not in (None, queries.shape[-1]):
            raise ValueError(f"queries has dimension {queries.shape[-1]}, but the index has dimension {state.dim}")
