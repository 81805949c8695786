"""The gateway's routes and guards."""

import asyncio
import contextlib
import hmac
import json
import logging
import signal
import threading
import time
from collections.abc import AsyncIterator
from typing import Any
from urllib.parse import urlsplit

import aiohttp
from aiohttp import web
from aiohttp.typedefs import Handler

from .._engines.adapter import HOST
from .._errors import HarnessError
from .._files import PathLike
from .._measure.client import allow_many_sockets
from .._server import is_loopback
from .admission import Admission
from .apis import ROUTES, Refusal, upstream_headers
from .config import Config, read_config
from .metrics import Metrics
from .pool import Pool
from .relay import UPSTREAM_ERRORS, Relay

_log = logging.getLogger("simsearch.llm")
_HEALTH = "/health"
_CONNECT_S = 10
_SHUTDOWN_S = 5


class Gateway:
    def __init__(self, config: Config, session: aiohttp.ClientSession) -> None:
        self.url = ""
        self.pool = Pool(config)
        self._config = config
        self._session = session
        self._admissions = {name: Admission(route) for name, route in config.models.items()}
        self.metrics = Metrics(self.pool, self._admissions)
        self._created = int(time.time())

    @web.middleware
    async def guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            if request.path != _HEALTH:
                self._check_access(request)
            return await handler(request)
        except Refusal as error:
            refusal = error
        except web.HTTPRequestEntityTooLarge:
            refusal = Refusal(413, "request_too_large", f"The body is over {self._config.max_body_bytes} bytes.")
        except web.HTTPError as error:
            refusal = Refusal(error.status, "unknown_route", f"There is no {request.method} {request.path} here.")
        return refusal.response(request.path)

    async def health(self, request: web.Request) -> web.Response:
        """Open to all, so it tells nothing of the models."""
        return web.json_response({"status": "ok"})

    async def models(self, request: web.Request) -> web.Response:
        return web.json_response({"object": "list", "data": [self._card(name) for name in self._config.models]})

    async def model(self, request: web.Request) -> web.Response:
        return web.json_response(self._card(self._known(request.match_info["name"])))

    async def complete(self, request: web.Request) -> web.StreamResponse:
        try:
            body = json.loads(await request.read())
            json.dumps(body, allow_nan=False)
        except (ValueError, RecursionError, web.RequestPayloadError) as error:
            raise Refusal(400, "invalid_json", f"The body is not JSON: {error}") from None
        name = body.get("model") if isinstance(body, dict) else None
        if not isinstance(name, str):
            raise Refusal(400, "missing_model", 'The body must be a JSON object with a "model".')
        relay, admission = Relay(request, self._known(name), self._config.timeout), self._admissions[name]
        try:
            if admission.full:
                retry = {"Retry-After": str(admission.retry_after)}
                raise Refusal(429, "rate_limit_exceeded", f"The queue for {name} is full.", retry)
            with admission.place():
                return await self._forward(relay, body)
        except Refusal as refusal:
            relay.outcome = refusal.code
            raise
        finally:
            self.metrics.count(relay)

    def _check_access(self, request: web.Request) -> None:
        if key := self._config.api_key:
            scheme, _, bearer = request.headers.get("Authorization", "").partition(" ")
            given = [bearer if scheme.lower() == "bearer" else "", request.headers.get("X-Api-Key", "")]
            if not any(hmac.compare_digest(text.encode(errors="replace"), key.encode()) for text in given):
                challenge = {"WWW-Authenticate": "Bearer"}
                raise Refusal(401, "invalid_api_key", "The API key is wrong or missing.", challenge)
        elif not _is_local(request):
            raise Refusal(403, "forbidden_origin", "Without an API key only local clients are served.")

    def _known(self, name: str) -> str:
        if name not in self._admissions:
            message = f"There is no model {name[:100]!r}. The models are: {', '.join(self._admissions)}."
            raise Refusal(404, "model_not_found", message)
        return name

    def _card(self, name: str) -> dict[str, object]:
        return {"id": name, "object": "model", "created": self._created, "owned_by": "simsearch"}

    async def _forward(self, relay: Relay, body: dict[str, Any]) -> web.StreamResponse:
        # Ollama matches keys without regard to case, so "Model" would choose any model in its store.
        fields = {key: value for key, value in body.items() if key.lower() != "model"}
        name, request, tries = relay.name, relay.request, 2
        while tries:
            # The lease comes first, so that a switch serves this model's queue too. In the other order, two models
            # with queues would take turns, and pay for a start after every few requests.
            async with self.pool.lease(name) as instance, self._admissions[name].turn() as queued:
                if queued and not instance.serving:
                    continue
                tries -= 1
                server = instance.server
                data, headers = json.dumps({**fields, "model": server.model}), upstream_headers(request, server)
                try:
                    async with self._session.post(
                        server.url + request.path, data=data, headers=headers, allow_redirects=False
                    ) as upstream:
                        return await relay.pass_on(upstream, instance)
                except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
                    _log.error("%s cannot be reached: %s", name, error)
                    instance.retire()  # it never saw the request, so a new engine may have it
                except UPSTREAM_ERRORS as error:
                    raise await relay.diagnose(error, instance) from None
        raise Refusal(502, "engine_failed", f"The engine for {name} cannot be reached.")


def _is_local(request: web.Request) -> bool:
    """A web page can send requests to loopback, but under its own Origin or, by rebinding DNS, its own Host."""
    try:
        places = [f"//{request.headers.get('Host', HOST)}", request.headers.get("Origin", f"//{HOST}")]
        return all(is_loopback(urlsplit(place).hostname) for place in places)
    except ValueError:
        return False


@contextlib.asynccontextmanager
async def running(config: Config) -> AsyncIterator[Gateway]:
    allow_many_sockets()
    async with aiohttp.ClientSession(
        # No pool limit, which would be a second, hidden queue, and no kept connections for an engine to close.
        connector=aiohttp.TCPConnector(limit=0, force_close=True),
        headers={"Accept-Encoding": "identity"},
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=_CONNECT_S, sock_read=config.timeout),
        cookie_jar=aiohttp.DummyCookieJar(),  # one client's cookies must not go out with another's request
    ) as session:
        gateway = Gateway(config, session)
        app = web.Application(middlewares=[gateway.guard], client_max_size=config.max_body_bytes)
        app.add_routes([web.get(_HEALTH, gateway.health), web.get("/metrics", gateway.metrics.page)])
        app.add_routes([web.get("/v1/models", gateway.models), web.get("/v1/models/{name:.+}", gateway.model)])
        app.add_routes(web.post(path, gateway.complete) for path in ROUTES)
        # Cancelling the handler when its client leaves closes the engine's connection, which cancels the generation.
        runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=_SHUTDOWN_S)
        try:
            await runner.setup()
            try:
                await web.TCPSite(runner, config.host, config.port, backlog=1024).start()
            except OSError as error:
                raise HarnessError(f"cannot listen on host {config.host}, port {config.port}: {error}") from None
            host, port = runner.addresses[0][:2]
            gateway.url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
            yield gateway
        finally:
            try:
                await runner.cleanup()
            finally:
                await gateway.pool.close()


def serve_gateway(config: PathLike) -> None:
    """Serves the models of a TOML file until SIGINT or SIGTERM, then stops their engines."""
    settings = read_config(config)

    async def serve() -> None:
        stop = asyncio.Event()
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(number, stop.set)
        async with running(settings) as gateway:
            _log.info("Serving %s at %s/v1", ", ".join(settings.models), gateway.url)
            await stop.wait()

    asyncio.run(serve())
