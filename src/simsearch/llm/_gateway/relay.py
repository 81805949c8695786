"""Passing an engine's reply on to the client as it comes."""

import asyncio
import contextlib
import json
import re
from collections.abc import Awaitable, Callable, Mapping

import aiohttp
from aiohttp import web

from .._measure.reply import error_message
from .pool import Instance

UPSTREAM_ERRORS = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, asyncio.TimeoutError)

# Quotes inside generated text are escaped, so this cannot match there.
_MODEL_FIELD = re.compile(rb'(?<!\\)"model": ?"(?:[^"\\]|\\.)*"')
_DONE = re.compile(rb"^data: ?\[DONE\]", re.MULTILINE)
_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


def error_body(status: int, code: str, message: str) -> dict[str, object]:
    kind = _TYPES.get(status, "server_error" if status >= 500 else "invalid_request_error")
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}


def error_response(status: int, code: str, message: str, headers: Mapping[str, str] | None = None) -> web.Response:
    return web.json_response(error_body(status, code, message), status=status, headers=headers)


async def relay(
    request: web.Request, upstream: aiohttp.ClientResponse, name: str, instance: Instance, timeout: float
) -> web.StreamResponse:
    field = b'"model":' + json.dumps(name).encode()

    def rename(data: bytes) -> bytes:
        """The engine knows the model by a path, and the client by its configured name."""
        return _MODEL_FIELD.sub(lambda _: field, data)

    if upstream.status >= 400:  # the engines' errors come in several forms
        message = error_message(await upstream.text(errors="replace")) or str(upstream.reason)
        retry = {key: upstream.headers[key] for key in ("Retry-After",) if key in upstream.headers}
        return error_response(upstream.status, "engine_error", message, retry)
    if upstream.content_type != "text/event-stream":
        return web.Response(
            body=rename(await upstream.read()), status=upstream.status, content_type=upstream.content_type
        )

    # The last header keeps nginx, if it stands in front, from buffering.
    headers = {"Content-Type": "text/event-stream", "Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
    response = web.StreamResponse(headers=headers)

    async def send(data: bytes) -> None:
        # A client that stays connected and reads nothing would keep its place in flight for ever.
        if request.transport is None:
            raise ConnectionResetError
        watchdog = asyncio.get_running_loop().call_later(timeout, request.transport.abort)
        try:
            await response.write(rename(data))
        finally:
            watchdog.cancel()

    with contextlib.suppress(ConnectionError):  # the client left; returning closes the engine's connection
        await response.prepare(request)
        if cause := await _copy(upstream.content, send):
            # Status 200 has gone out, and a stream that merely ends looks complete to a client.
            error = error_body(*await diagnose(cause, name, instance, timeout))
            await send(b"\ndata: %b\n\n" % json.dumps(error).encode())
    return response


async def _copy(stream: aiohttp.StreamReader, send: Callable[[bytes], Awaitable[None]]) -> Exception | None:
    """Sends each line as soon as it is whole. Returns what kept the stream from reaching its end mark, if anything."""
    pending, done = b"", False
    while True:
        try:
            data = await stream.readany()
        except UPSTREAM_ERRORS as error:
            return None if done else error
        if not data:
            if _DONE.match(pending):
                await send(pending + b"\n\n")
                return None
            return None if done else EOFError()
        lines, newline, pending = (pending + data).rpartition(b"\n")
        if newline:
            done = done or bool(_DONE.search(lines))
            await send(lines + newline)


async def diagnose(cause: Exception, name: str, instance: Instance, timeout: float) -> tuple[int, str, str]:
    """The status, code and message for a reply that broke off. The client's retry will not get a lost engine."""
    if isinstance(cause, asyncio.TimeoutError):
        await instance.retire_if_frozen()
        return 504, "engine_timeout", f"The engine for {name} was silent for {timeout:g} s."
    for _ in range(25):  # a dying process closes its sockets just before it exits
        if not instance.server.alive:
            break
        await asyncio.sleep(0.02)
    return 502, "engine_failed", f"The engine for {name} stopped before the reply was complete."
