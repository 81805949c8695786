"""A cap on a model's requests in flight, and a bounded queue before it."""

import asyncio
import math
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from .config import Route


class Admission:
    def __init__(self, route: Route) -> None:
        self._route = route
        self._slots = asyncio.Semaphore(route.max_in_flight)
        self._admitted = 0
        self._service_s = 0.0

    @property
    def full(self) -> bool:
        return self._admitted >= self._route.max_in_flight + self._route.max_queue

    @property
    def retry_after(self) -> int:
        """Seconds until a full queue has gone through, at the recent pace."""
        return max(1, math.ceil(self._service_s * self._route.max_queue / self._route.max_in_flight))

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        self._admitted += 1
        try:
            async with self._slots:
                began = time.monotonic()
                yield
                self._service_s += (time.monotonic() - began - self._service_s) / 8
        finally:
            self._admitted -= 1
