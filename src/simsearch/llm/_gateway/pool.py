"""Which engines run. One lock orders all starts and stops, first come first served, so that no model starves."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator

from .._engines.launch import Launched
from .._engines.table import ADAPTERS
from .._errors import EngineError
from .._server import call
from .config import Config

_log = logging.getLogger("simsearch.llm")
_SWEEP_S = 0.25
_PROBE_S = 5


class Instance:
    def __init__(self, server: Launched) -> None:
        self.server = server
        self.open = False  # whether it takes new requests
        self._retired = False
        self.active = 0
        self.last_used = time.monotonic()
        self.drained = asyncio.Event()
        self.drained.set()

    @property
    def serving(self) -> bool:
        """Whether a request that queued for it can still be sent."""
        return not self._retired and self.server.alive

    def retire(self) -> None:
        self.open, self._retired = False, True

    async def retire_if_frozen(self) -> None:
        """After a silence. An engine that is only slow still answers its health check."""
        route = ADAPTERS[self.server.engine.name].ready_route
        with contextlib.suppress(OSError):
            if (await asyncio.to_thread(call, self.server, route, timeout=_PROBE_S))[0] == 200:
                return
        self.retire()

    async def drain(self, patience: float) -> None:
        """Waits for its running and queued requests, until none has ended for `patience` seconds."""
        began = time.monotonic()
        while self.active and (left := max(began, self.last_used) + patience - time.monotonic()) > 0:
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self.drained.wait(), left)

    def hold(self) -> None:
        self.active += 1
        self.drained.clear()

    def release(self) -> None:
        self.active -= 1
        self.last_used = time.monotonic()
        if not self.active:
            self.drained.set()


class Pool:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._loaded: dict[str, Instance] = {}
        self._waiting: dict[str, list[asyncio.Future[Instance]]] = {}
        self._lock = asyncio.Lock()
        self._tasks = {asyncio.create_task(self._sweep())}

    @contextlib.asynccontextmanager
    async def lease(self, name: str) -> AsyncIterator[Instance]:
        """The model's engine, started if need be. It is not stopped for another while the block runs."""
        instance = self._loaded.get(name)
        if instance and instance.open and instance.server.alive:
            instance.hold()
        else:
            instance = await self._wait_for(name)
        try:
            yield instance
        finally:
            instance.release()

    async def unload_all(self) -> None:
        async with self._lock:
            for name in list(self._loaded):
                await self._unload(name, "on request")

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await asyncio.gather(*(asyncio.to_thread(instance.server.stop) for instance in self._loaded.values()))

    async def _wait_for(self, name: str) -> Instance:
        if name not in self._waiting:
            # A task of its own, so that the first client's leaving does not cancel the start for the others.
            self._waiting[name] = []
            task = asyncio.create_task(self._load(name))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        future: asyncio.Future[Instance] = asyncio.get_running_loop().create_future()
        waiting = self._waiting[name]
        waiting.append(future)
        try:
            return await future
        except asyncio.CancelledError:
            if not future.cancelled() and not future.exception():
                future.result().release()
            raise
        finally:
            waiting.remove(future)

    async def _load(self, name: str) -> None:
        async with self._lock:
            if not self._waiting[name]:  # they all left
                del self._waiting[name]
                return
            try:
                instance = await self._start(name)
            except Exception as error:  # whatever it is, the waiting requests must hear of it
                _log.error("%s did not start: %s", name, error)
                for future in self._waiting.pop(name):
                    if not future.done():
                        future.set_exception(EngineError(f"The engine for {name} did not start."))
                return
            # The leases are given out under the lock. Otherwise the next model in line could stop this engine
            # before any request had used it.
            for future in self._waiting.pop(name):
                if not future.done():
                    instance.hold()
                    future.set_result(instance)

    async def _start(self, name: str) -> Instance:
        if name in self._loaded:
            await self._unload(name, "to restart it")
        while len(self._loaded) >= self._config.max_loaded:
            ranks = {other: (held.active > 0, held.last_used) for other, held in self._loaded.items()}
            await self._unload(min(ranks, key=ranks.__getitem__), f"to make room for {name}")
        instance = self._loaded[name] = Instance(Launched(self._config.models[name].engine))
        try:
            await asyncio.to_thread(instance.server.wait_ready)
        except Exception:
            await asyncio.to_thread(instance.server.stop)
            del self._loaded[name]
            raise
        instance.open, instance.last_used = True, time.monotonic()
        _log.info("%s is ready after %.1f s", name, instance.server.cold_start_s)
        return instance

    async def _unload(self, name: str, reason: str) -> None:
        instance = self._loaded[name]
        instance.open = False
        if instance.server.alive:
            _log.info("Stopping %s %s", name, reason)
            await instance.drain(self._config.drain_timeout)
        else:
            _log.error("%s: %s", name, instance.server.obituary())
        instance.retire()
        await asyncio.to_thread(instance.server.stop)
        del self._loaded[name]

    async def _sweep(self) -> None:
        """Stops idle engines, and the workers of dead ones, which still hold memory."""
        while True:
            await asyncio.sleep(_SWEEP_S)
            async with self._lock:
                for name, instance in list(self._loaded.items()):
                    limit = self._config.models[name].idle_timeout
                    idle = not instance.active and 0 < limit < time.monotonic() - instance.last_used
                    if idle or not instance.server.alive:
                        await self._unload(name, "because it is idle")
