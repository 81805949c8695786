"""Issuing a run's requests on their schedule, while watching that the client itself keeps up."""

import asyncio
import contextlib
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from time import perf_counter, thread_time
from typing import Any, TypeVar

from .._server import Server
from .client import Client
from .gauges import Gauges
from .load import Load, arrival_times
from .reply import Reply

_TICK_S = 0.02
_EMPTY_TURN_S = 3e-5  # a turn of the event loop this short did no work, and is not counted as load
_T = TypeVar("_T")


@dataclass
class Outcome:
    number: int
    scheduled: float
    reply: Reply


class Driver:
    """Its attributes stay readable after an interruption."""

    def __init__(self, server: Server, requests: list[tuple[str, bytes]], load: Load, seed: int = 0) -> None:
        self.outcomes: list[Outcome] = []
        self.lags_ms: list[float] = []  # how late the event loop ran a timer: the error of every timestamp
        self.start = 0.0
        self.cpu_share = 0.0
        self.peak_in_flight = 0
        self.on_progress: Callable[[], None] = lambda: None
        self._server, self._requests, self._load = server, requests, load
        self._arrivals = arrival_times(load, len(requests), seed)
        self._cap = asyncio.Semaphore(load.max_in_flight or len(requests))
        self._in_flight = 0
        self._polling_s = 0.0

    async def drive(self, gauges: Gauges | None = None) -> None:
        with Client(self._server, self._load.timeout) as client:
            self.start, cpu = perf_counter(), thread_time()
            tasks = [asyncio.create_task(self._watch_lag())]
            if gauges:
                tasks.append(asyncio.create_task(gauges.poll(self.start)))
            watchers = len(tasks)
            try:
                if self._load.concurrency:
                    numbers = iter(range(len(self._requests)))
                    users = min(self._load.concurrency, len(self._requests))
                    tasks += [asyncio.create_task(self._user(client, numbers)) for _ in range(users)]
                else:
                    for number, offset in enumerate(self._arrivals):
                        await self._sleep_until(self.start + offset)
                        tasks.append(asyncio.create_task(self._issue(client, number, self.start + offset)))
                await asyncio.gather(*tasks[watchers:])
            finally:
                self.cpu_share = max(0, thread_time() - cpu - self._polling_s) / (perf_counter() - self.start)
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)

    async def _user(self, client: Client, numbers: Iterator[int]) -> None:
        scheduled = self.start
        for number in numbers:
            await self._issue(client, number, scheduled)
            scheduled = perf_counter()

    async def _issue(self, client: Client, number: int, scheduled: float) -> None:
        route, body = self._requests[number]
        async with self._cap:
            self._in_flight += 1
            self.peak_in_flight = max(self.peak_in_flight, self._in_flight)
            reply = await client.send(route, body)
            self._in_flight -= 1
        self.outcomes.append(Outcome(number, scheduled, reply))
        self.on_progress()

    async def _watch_lag(self) -> None:
        while True:
            due = perf_counter() + _TICK_S
            await asyncio.sleep(_TICK_S)
            self.lags_ms.append(max(0.0, perf_counter() - due) * 1000)

    async def _sleep_until(self, due: float) -> None:
        """Timers fire up to a millisecond late, which would count as latency, so the last stretch is polled."""
        while (left := due - (before := perf_counter())) > 0:
            await asyncio.sleep(left * 0.99 - 0.001 if left > 0.0012 else 0)
            if (turn := perf_counter() - before) < _EMPTY_TURN_S:
                self._polling_s += turn


def complete(work: Coroutine[Any, Any, _T]) -> _T:
    """asyncio.run, also where a loop is running already, as in a notebook."""
    running = None
    with contextlib.suppress(RuntimeError):
        running = asyncio.get_running_loop()
    if running is None:
        return asyncio.run(work)
    with contextlib.closing(asyncio.new_event_loop()) as loop, ThreadPoolExecutor(1) as thread:
        task = loop.create_task(work)
        try:
            return thread.submit(loop.run_until_complete, task).result()
        finally:
            # Ctrl-C reaches only this thread, which would otherwise wait while the other sent every request.
            loop.call_soon_threadsafe(task.cancel)
