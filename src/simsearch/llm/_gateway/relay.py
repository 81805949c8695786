"""Passing an engine's reply on to the client as it comes."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable

import aiohttp
from aiohttp import web

from .._measure.reply import error_message
from .._server import Server, hide
from .apis import END_MARK, Refusal, renamed
from .pool import Instance

UPSTREAM_ERRORS = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, asyncio.TimeoutError)


class Relay:
    """One request for the model `name`, and how it went."""

    def __init__(self, request: web.Request, name: str, timeout: float) -> None:
        self.request, self.name, self._timeout = request, name, timeout
        self.arrived = time.monotonic()
        self.first_chunk: float | None = None
        self.outcome = "cancelled"  # until it is "ok", or an error's code

    async def pass_on(self, upstream: aiohttp.ClientResponse, instance: Instance[Server]) -> web.StreamResponse:
        if upstream.status >= 300:  # the engines' errors come in several forms
            message = error_message(await upstream.text(errors="replace")) or str(upstream.reason)
            retry = {key: upstream.headers[key] for key in ("Retry-After",) if key in upstream.headers}
            status = upstream.status if upstream.status >= 400 else 502  # a redirect is not followed
            raise Refusal(status, "engine_error", hide(message, instance.server.api_key), retry)
        if upstream.content_type == "text/event-stream":
            return await self._stream(upstream.content, instance)
        body = renamed(self.request.path, await upstream.read(), self.name)
        self.outcome = "ok"
        return web.Response(body=body, status=upstream.status, content_type=upstream.content_type)

    async def diagnose(self, cause: Exception, instance: Instance[Server]) -> Refusal:
        """For a reply that broke off. The client's retry will not get a lost engine."""
        if isinstance(cause, asyncio.TimeoutError):
            await instance.retire_if_frozen()
            return Refusal(504, "engine_timeout", f"The engine for {self.name} was silent for {self._timeout:g} s.")
        for _ in range(25):  # a dying process closes its sockets just before it exits
            if not instance.serving:
                break
            await asyncio.sleep(0.02)
        return Refusal(502, "engine_failed", f"The engine for {self.name} stopped before the reply was complete.")

    async def _stream(self, content: aiohttp.StreamReader, instance: Instance[Server]) -> web.StreamResponse:
        # The last header keeps nginx, if it stands in front, from buffering.
        headers = {"Content-Type": "text/event-stream", "Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
        request, response = self.request, web.StreamResponse(headers=headers)

        async def send(data: bytes) -> None:
            # A client that stays connected and reads nothing would keep its place in flight for ever.
            if request.transport is None:
                raise ConnectionResetError
            watchdog = asyncio.get_running_loop().call_later(self._timeout, request.transport.abort)
            try:
                await response.write(renamed(request.path, data, self.name))
            finally:
                watchdog.cancel()
            self.first_chunk = self.first_chunk or time.monotonic()
            if END_MARK.search(data) and self.outcome == "cancelled":
                self.outcome = "ok"  # from here on, a client may well hang up

        with contextlib.suppress(ConnectionError):  # the client left; returning closes the engine's connection
            await response.prepare(request)
            cause = await _copy(content, send)
            if self.outcome != "ok":
                # Status 200 has gone out, and a stream that merely ends looks complete to a client.
                refusal = await self.diagnose(cause, instance)
                self.outcome = refusal.code
                await send(refusal.event(request.path))
        return response


async def _copy(stream: aiohttp.StreamReader, send: Callable[[bytes], Awaitable[None]]) -> Exception:
    """Sends each line as soon as it is whole. Returns what ended the stream."""
    pending = b""
    while True:
        try:
            data = await stream.readany()
        except UPSTREAM_ERRORS as error:
            return error
        if not data:
            if END_MARK.search(pending) and pending.rstrip().endswith((b"]", b"}")):
                await send(pending + b"\n\n")
            return EOFError()
        pending += data
        end = pending.rfind(b"\n") + 1
        last = pending.rfind(b"\n", 0, max(0, end - 1)) + 1
        if pending.startswith(b"event:", last):  # it waits for its data, without which a client could not read it
            end = last
        if end:
            lines, pending = pending[:end], pending[end:]
            await send(lines)
