"""Passing an engine's reply on to the client as it comes."""

import asyncio
import contextlib
import json
import re
from collections.abc import Callable, Mapping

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
    request: web.Request, upstream: aiohttp.ClientResponse, name: str, instance: Instance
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
    with contextlib.suppress(ConnectionError):  # the client left; returning closes the engine's connection
        await response.prepare(request)
        if not await _copy(upstream.content, response, rename):
            # Status 200 has gone out, and a stream that merely ends looks complete to a client.
            await notice_death(instance)
            error = error_body(502, "engine_failed", f"The engine for {name} stopped before the reply was complete.")
            await response.write(b"\ndata: %b\n\n" % json.dumps(error).encode())
    return response


async def _copy(stream: aiohttp.StreamReader, response: web.StreamResponse, rename: Callable[[bytes], bytes]) -> bool:
    """Sends each line as soon as it is whole. Returns whether the stream reached its end mark."""
    pending, done = b"", False
    while True:
        try:
            data = await stream.readany()
        except UPSTREAM_ERRORS:
            return done
        if not data:
            if _DONE.match(pending):
                await response.write(pending + b"\n\n")
                return True
            return done
        lines, newline, pending = (pending + data).rpartition(b"\n")
        if newline:
            done = done or bool(_DONE.search(lines))
            await response.write(rename(lines + newline))


async def notice_death(instance: Instance) -> None:
    """A dying process closes its sockets just before it exits. The client's retry should find it gone."""
    for _ in range(25):
        if not instance.server.alive:
            return
        await asyncio.sleep(0.02)
