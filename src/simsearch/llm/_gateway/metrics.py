"""The gateway's Prometheus page. Labels come from the config and never from a request, so their number is bounded."""

import time

from aiohttp import web
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram
from prometheus_client.exposition import choose_encoder

from .admission import Admission
from .pool import Pool
from .relay import Relay

_PREFIX = "simsearch_gateway"
_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 60, 150, 300, 600)


class Metrics:
    def __init__(self, pool: Pool, admissions: dict[str, Admission]) -> None:
        self._pool, self._admissions = pool, admissions
        registry = self._registry = CollectorRegistry()

        def gauge(name: str, meaning: str) -> Gauge:
            return Gauge(name, meaning, ["model"], _PREFIX, registry=registry)

        def histogram(name: str, meaning: str) -> Histogram:
            return Histogram(name, meaning, ["model"], _PREFIX, "", "seconds", registry, buckets=_SECONDS)

        self._requests = Counter(
            "requests", "Ended requests.", ["model", "route", "outcome"], _PREFIX, registry=registry
        )
        self._whole = histogram("request", "From a request's arrival to the end of its successful reply.")
        self._first = histogram("first_chunk", "From a request's arrival to the first chunk of its stream.")
        self._in_flight = gauge("requests_in_flight", "Requests at the engine.")
        self._waiting = gauge("requests_waiting", "Requests in the queue, or waiting for the engine to start.")
        self._loaded = gauge("engine_loaded", "1 while the engine takes requests.")
        starts = Counter("engine_starts", "Attempts to start it.", ["model", "outcome"], _PREFIX, registry=registry)
        pool.on_start = lambda name, started: starts.labels(name, "ok" if started else "failed").inc()

    def count(self, relay: Relay) -> None:
        self._requests.labels(relay.name, relay.request.path, relay.outcome).inc()
        if relay.outcome == "ok":
            self._whole.labels(relay.name).observe(time.monotonic() - relay.arrived)
            if relay.first_chunk:
                self._first.labels(relay.name).observe(relay.first_chunk - relay.arrived)

    async def page(self, request: web.Request) -> web.Response:
        for name, admission in self._admissions.items():
            self._in_flight.labels(name).set(admission.in_flight)
            self._waiting.labels(name).set(admission.admitted - admission.in_flight)
            self._loaded.labels(name).set(self._pool.ready(name) is not None)
        encode, kind = choose_encoder(request.headers.get("Accept", ""))
        return web.Response(body=encode(self._registry), headers={"Content-Type": kind})
