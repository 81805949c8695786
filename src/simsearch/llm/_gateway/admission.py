"""A cap on a model's requests in flight, and a bounded queue before it."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

from .config import Route


class Admission:
    def __init__(self, route: Route) -> None:
        self._route = route
        self._slots = asyncio.Semaphore(route.max_in_flight)
        self.admitted = self.in_flight = 0
        self._service_s = 0.0

    @property
    def full(self) -> bool:
        return self.admitted >= self._route.max_in_flight + self._route.max_queue

    @property
    def retry_after(self) -> int:
        """Seconds until a full queue has gone through, at the recent pace."""
        return max(1, math.ceil(self._service_s * self._route.max_queue / self._route.max_in_flight))

    @contextmanager
    def place(self) -> Iterator[None]:
        """Counts a request from its arrival to its end."""
        self.admitted += 1
        try:
            yield
        finally:
            self.admitted -= 1

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[bool]:
        """A slot in flight. Yields whether the request had to queue for it."""
        queued = self._slots.locked()
        async with self._slots:
            began = time.monotonic()
            self.in_flight += 1
            try:
                yield queued
            finally:
                self.in_flight -= 1
            self._service_s += (time.monotonic() - began - self._service_s) / 8
