"""The engine's own view during a run: its queue, its batch and its KV cache, from its Prometheus page."""

import asyncio
import contextlib
import math
import statistics
from collections import defaultdict
from time import perf_counter
from typing import Any

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from .._engines.adapter import Adapter
from .._server import Server, headers

_PERIOD_S = 0.25


class Gauges:
    def __init__(self, server: Server, adapter: Adapter) -> None:
        self._url = server.url + adapter.metrics_route
        self._headers = headers(server)
        self._names = adapter.gauges
        self._samples: list[dict[str, float]] = []
        self._start = 0.0

    async def poll(self) -> None:
        self._start = self._start or perf_counter()  # repeats go on from the first run's clock
        async with aiohttp.ClientSession(headers=self._headers) as session:
            while self._names:
                await asyncio.sleep(_PERIOD_S)
                with contextlib.suppress(aiohttp.ClientError, asyncio.TimeoutError, ValueError):
                    async with session.get(self._url, allow_redirects=False) as response:
                        if response.status != 200:
                            return  # started without metrics
                        if sample := self.parse(await response.text(errors="replace")):
                            self._samples.append({"time_s": round(perf_counter() - self._start, 3), **sample})

    def parse(self, page: str) -> dict[str, float]:
        # vLLM's page has thousands of histogram lines, and parsing them all would stall the clock's thread.
        wanted = tuple(self._names)
        lines = "\n".join(line for line in page.splitlines() if line.startswith(wanted))
        found = defaultdict(list)
        for family in text_string_to_metric_families(lines + "\n"):
            for sample in family.samples:
                # Tensor-parallel ranks repeat one figure, while replicas each have their own.
                first_rank = sample.labels.get("tp_rank", "0") == sample.labels.get("pp_rank", "0") == "0"
                if sample.name in self._names and first_rank and math.isfinite(sample.value):
                    found[self._names[sample.name]].append(sample.value)
        return {name: max(values) if name == "kv_usage" else sum(values) for name, values in found.items()}

    def summary(self) -> dict[str, Any] | None:
        if not self._samples:
            return None
        figures: dict[str, Any] = {}
        for name in ("waiting", "running", "kv_usage"):
            values = [sample[name] for sample in self._samples if name in sample]
            figures[name] = {"mean": statistics.fmean(values), "max": max(values)} if values else None
        return {**figures, "samples": self._samples}
