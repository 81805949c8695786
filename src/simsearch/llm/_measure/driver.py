"""Issuing a run's requests on their schedule, while watching that the client itself keeps up."""

import asyncio
import contextlib
import itertools
import math
from collections.abc import Callable, Coroutine, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from time import perf_counter, thread_time
from typing import Any, TypeVar

from .._server import Server
from .._workloads.spec import Prompt, request_for
from .client import Client
from .gauges import Gauges
from .load import Load
from .plan import Conversation, Plan, Request
from .reply import Reply

_TICK_S = 0.02
_EMPTY_TURN_S = 3e-5  # a turn of the event loop this short did no work, and is not counted as load
_RETRY_S = 0.1  # or else a dead server would fail thousands of requests a second for the whole duration
_T = TypeVar("_T")


@dataclass
class Outcome:
    number: int
    scheduled: float
    reply: Reply
    session: int = 0
    turn: int = 1


class Driver:
    """Its attributes stay readable after an interruption."""

    def __init__(self, server: Server, plan: Plan, load: Load) -> None:
        self.outcomes: list[tuple[Outcome, Prompt]] = []
        self.abandoned = 0  # turns that were not sent because an earlier one failed
        self.lags_ms: list[float] = []  # how late the event loop ran a timer: the error of every timestamp
        self.start = 0.0
        self.cpu_share = 0.0
        self.peak_in_flight = 0
        self.on_progress: Callable[[], None] = lambda: None
        self._server, self._plan, self._load = server, plan, load
        self._cap = asyncio.Semaphore(load.max_in_flight) if load.max_in_flight else contextlib.nullcontext()
        self._deadline = math.inf
        self._in_flight = 0
        self._polling_s = 0.0

    async def drive(self, gauges: Gauges | None = None) -> None:
        plan = self._plan
        openers = list(itertools.islice(plan.conversations, self._load.concurrency or 0))
        with Client(self._server, self._load.timeout) as client:
            self.start, cpu = perf_counter(), thread_time()
            self._deadline = self.start + (plan.workload.duration or math.inf)
            tasks: list[asyncio.Task[Any]] = [asyncio.create_task(self._watch_lag())]
            if gauges:
                tasks.append(asyncio.create_task(gauges.poll()))
            watchers = len(tasks)
            try:
                if self._load.concurrency:
                    queues = (itertools.chain([opener], plan.conversations) for opener in openers)
                    tasks += [asyncio.create_task(self._user(client, queue)) for queue in queues]
                else:
                    for talk, offset in zip(plan.conversations, plan.arrivals, strict=True):
                        await self._sleep_until(self.start + offset)
                        tasks.append(asyncio.create_task(self._converse(client, talk, self.start + offset)))
                await asyncio.gather(*tasks[watchers:])
            finally:
                self.cpu_share = max(0, thread_time() - cpu - self._polling_s) / (perf_counter() - self.start)
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)

    async def _user(self, client: Client, conversations: Iterable[Conversation]) -> None:
        workload, scheduled = self._plan.workload, self.start
        for talk in conversations:
            if scheduled >= self._deadline:
                return
            await self._sleep_until(scheduled)
            answered = await self._converse(client, talk, scheduled)
            scheduled = perf_counter() + (
                workload.think_time or (_RETRY_S if workload.duration and not answered else 0)
            )

    async def _converse(self, client: Client, talk: Conversation, scheduled: float) -> bool:
        """Each turn is sent with the earlier ones and the server's own answers. Returns whether none failed."""
        workload, turns = self._plan.workload, [talk.first, *talk.first.later]
        prompt, request = talk.first, talk.request
        for turn in range(1, len(turns) + 1):
            reply = await self._send(client, request)
            self.outcomes.append((Outcome(talk.number + turn - 1, scheduled, reply, talk.session, turn), prompt))
            self.on_progress()
            if reply.cause or turn == len(turns):
                self.abandoned += len(turns) - turn
                break
            history = [*prompt.messages, {"role": "assistant", "content": "".join(reply.answer)}]
            prompt = replace(turns[turn], content=[*history, *turns[turn].messages], input_tokens=None)
            request = request_for(prompt, workload, self._plan.model)
            if (scheduled := perf_counter() + (workload.think_time or 0)) >= self._deadline:
                break
            await self._sleep_until(scheduled)
        return reply.cause is None

    async def _send(self, client: Client, request: Request) -> Reply:
        async with self._cap:
            self._in_flight += 1
            self.peak_in_flight = max(self.peak_in_flight, self._in_flight)
            reply = await client.send(*request)
            self._in_flight -= 1
        return reply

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
