"""Which engines run. One lock orders all starts and stops, first come first served, so that no model starves."""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import AsyncIterator, Callable
from typing import Generic, TypeVar

from .._engines.launch import Launched, check_launch
from .._engines.settings import Engine
from .._engines.table import ADAPTERS
from .._server import Server, call
from .apis import Refusal
from .config import Config

_log = logging.getLogger("simsearch.llm")
_SWEEP_S = 0.25
_PROBE_S = 5
_MOST_DOUBLINGS = 5
_S = TypeVar("_S", bound=Server, covariant=True)


class Instance(Generic[_S]):
    """An engine of ours, or an upstream server."""

    def __init__(self, server: _S) -> None:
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
        return not self._retired and (not isinstance(self.server, Launched) or self.server.alive)

    def retire(self) -> None:
        self.open, self._retired = False, True

    async def retire_if_frozen(self) -> None:
        """After a silence. An engine that is only slow still answers its health check."""
        if not isinstance(self.server, Launched):
            return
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
        self.on_start: Callable[[str, bool], None] = lambda name, started: None
        self._loaded: dict[str, Instance[Launched]] = {}
        self._waiting: dict[str, list[asyncio.Future[Instance[Launched]]]] = {}
        self._failures: dict[str, tuple[int, float]] = {}  # failed starts in a row, and when the next may be tried
        self._displaced: str | None = None  # stopped for an engine that has not taken its place yet
        self._lock = asyncio.Lock()
        self._tasks = {asyncio.create_task(self._sweep())}

    def ready(self, name: str) -> Instance[Server] | None:
        if isinstance(target := self._config.models[name].engine, Server):
            return Instance(target)
        instance = self._loaded.get(name)
        return instance if instance and instance.open and instance.server.alive else None

    @contextlib.asynccontextmanager
    async def lease(self, name: str) -> AsyncIterator[Instance[Server]]:
        """The model's engine, started if need be. It is not stopped for another while the block runs."""
        if instance := self.ready(name):
            instance.hold()
        elif name in self._failures and time.monotonic() < self._failures[name][1]:
            raise self._unavailable(name)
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

    def _unavailable(self, name: str) -> Refusal:
        wait = max(1, math.ceil(self._failures[name][1] - time.monotonic()))
        message = f"The engine for {name} did not start. The gateway's log says why. It may try again in {wait} s."
        # Without the last header, OpenAI's and Anthropic's clients would sleep that long and ask for another start.
        return Refusal(503, "engine_unavailable", message, {"Retry-After": str(wait), "X-Should-Retry": "false"})

    def _enqueue(self, name: str) -> None:
        """A task of its own, so that the first client's leaving does not cancel the start for the others."""
        self._waiting[name] = []
        task = asyncio.create_task(self._take_turn(name))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _wait_for(self, name: str) -> Instance[Launched]:
        if name not in self._waiting:
            self._enqueue(name)
        future: asyncio.Future[Instance[Launched]] = asyncio.get_running_loop().create_future()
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

    async def _take_turn(self, name: str) -> None:
        async with self._lock:
            if self._waiting[name] or name == self._displaced:
                await self._load(name)
            else:  # they all left
                del self._waiting[name]
            if self._displaced and not self._waiting:
                _log.info("Bringing back %s", self._displaced)
                self._enqueue(self._displaced)

    async def _load(self, name: str) -> None:
        instance = None
        try:
            instance = await self._start(name)
            self._failures.pop(name, None)
        except Exception as error:  # whatever it is, the waiting requests must hear of it
            _log.error("%s did not start: %s", name, error)
            failures = self._failures.get(name, (0, 0))[0]
            wait = self._config.start_backoff * 2 ** min(failures, _MOST_DOUBLINGS)
            self._failures[name] = (failures + 1, time.monotonic() + wait)
        if instance or name == self._displaced:
            self._displaced = None
        self.on_start(name, instance is not None)
        # The leases are given out under the lock. Otherwise the next model in line could stop this engine before any
        # request had used it.
        for future in (future for future in self._waiting.pop(name) if not future.done()):
            if instance:
                instance.hold()
                future.set_result(instance)
            else:
                future.set_exception(self._unavailable(name))

    async def _start(self, name: str) -> Instance[Launched]:
        engine = self._config.models[name].engine
        assert isinstance(engine, Engine)
        check_launch(engine)  # a file that has gone is no reason to stop another engine
        if name in self._loaded:
            await self._unload(name, "to restart it")
        while len(self._loaded) >= self._config.max_loaded:
            ranks = {other: (held.active > 0, held.last_used) for other, held in self._loaded.items()}
            other = min(ranks, key=ranks.__getitem__)
            self._displaced = other if self.ready(other) else None
            await self._unload(other, f"to make room for {name}")
        instance = self._loaded[name] = Instance(Launched(engine))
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
