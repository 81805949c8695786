"""Sending one request and timing its reply.

Each chunk is stamped and read in the callback that receives it, with llhttp doing the HTTP. aiohttp wakes a task for
every chunk: at 20,000 a second that fills a core and spoils the stamps (benchmarks/llm/test_llm_client.py).
"""

import asyncio
import contextlib
import errno
import resource
import ssl
from time import perf_counter
from typing import cast
from urllib.parse import quote, urlsplit

import httptools

from .._server import Server, headers, is_loopback
from .reply import Reply, error_message

_IDLE_S = 2  # less than any engine keeps a connection
_LINGER_S = 0.25


class Client:
    def __init__(self, server: Server, timeout: float) -> None:
        allow_many_sockets()
        place = urlsplit(server.url)
        self._timeout = timeout
        self._tls = ssl.create_default_context() if place.scheme == "https" else None
        self._name = place.hostname or ""
        self._address = (self._name, place.port or (443 if self._tls else 80))
        self._prefix = quote(place.path, safe="/%:")
        fields = {"Host": place.netloc.encode("idna").decode(), "Accept-Encoding": "identity", **headers(server)}
        self._fields = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
        # Across a network a handshake would show in TTFT. On loopback it is nearly free, while an idle connection
        # holds one of llama.cpp's few HTTP threads.
        self.reuse = bool(self._tls) or not is_loopback(self._name)
        self._idle: list[tuple[asyncio.Transport, float]] = []

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        for transport, _since in self._idle:
            transport.abort()

    async def send(self, route: str, body: bytes) -> Reply:
        """Whatever the server does, the outcome is in the reply and not an exception."""
        reply = Reply(perf_counter())
        head = f"POST {self._prefix}{route} HTTP/1.1\r\n{self._fields}Content-Length: {len(body)}\r\n\r\n"
        try:
            # The server may have closed a kept connection just as the request left. Then it goes on a new one.
            kept = self._kept()
            if not (kept and await self._exchange(head.encode() + body, reply, kept)):
                await self._exchange(head.encode() + body, reply, None)
        except asyncio.TimeoutError:
            reply.fail("timeout", f"nothing arrived for {self._timeout:g} s")
        except OSError as error:
            ours = error.errno in (errno.EMFILE, errno.ENFILE, errno.EADDRNOTAVAIL)
            reply.fail("client" if ours else "connection", str(error))
        if reply.cause:
            reply.ended = perf_counter()
        return reply

    def _kept(self) -> asyncio.Transport | None:
        while self._idle:
            transport, since = self._idle.pop()
            if not transport.is_closing() and perf_counter() - since < _IDLE_S:
                return transport
            transport.abort()
        return None

    async def _exchange(self, request: bytes, reply: Reply, kept: asyncio.Transport | None) -> bool:
        """Returns whether the server answered at all."""
        exchange = _Exchange(request, reply)
        transport = kept or await asyncio.wait_for(self._connect(exchange), self._timeout)
        try:
            if kept:
                kept.set_protocol(exchange)
                kept.write(request)
            # Only events count as progress: keep-alive comments do not.
            while not exchange.over.done():
                if (left := reply.last_event + self._timeout - perf_counter()) <= 0:
                    raise asyncio.TimeoutError
                await asyncio.wait([exchange.over], timeout=left)
        finally:
            if self.reuse and exchange.reusable:
                self._idle.append((transport, perf_counter()))
            else:
                transport.abort()
        if not exchange.answered and not kept:
            reply.fail("connection", "the server closed the connection without a reply")
        return exchange.answered

    async def _connect(self, exchange: "_Exchange") -> asyncio.Transport:
        transport, _ = await asyncio.get_running_loop().create_connection(
            lambda: exchange, *self._address, ssl=self._tls, server_hostname=self._name if self._tls else None
        )
        self._address = (transport.get_extra_info("peername") or self._address)[:2]  # no more name look-ups
        return transport


class _Exchange(asyncio.Protocol):
    """One request and its response. The parser calls the `on_` methods."""

    def __init__(self, request: bytes, reply: Reply) -> None:
        self.over: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.answered = self.reusable = False
        self._request, self._reply = request, reply
        self._parser = httptools.HttpResponseParser(self)
        self._status = 0
        self._framed = False  # whether the body has an end mark, other than the closing of the connection
        self._error = b""
        self._now = 0.0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        cast(asyncio.Transport, transport).write(self._request)

    def data_received(self, data: bytes) -> None:
        self._now, self.answered = perf_counter(), True
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserCallbackError as error:
            raise error.__context__ or error from None  # the parser wraps whatever a callback raises, Ctrl-C too
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self._end("malformed", f"not HTTP: {error}")

    def connection_lost(self, error: Exception | None) -> None:
        if self._reply.done or self._status > 200 or (self._status and not self._framed and not error):
            self._end()
        elif self.answered:
            self._end("connection", str(error or "the connection closed in the middle of the reply"))
        elif not self.over.done():
            self.over.set_result(None)

    def on_header(self, name: bytes, value: bytes) -> None:
        self._framed |= name.lower() in (b"content-length", b"transfer-encoding")

    def on_headers_complete(self) -> None:
        self._status = self._parser.get_status_code()

    def on_body(self, data: bytes) -> None:
        reply = self._reply
        if self._status != 200:
            self._error = (self._error + data)[:65536]
        elif not reply.done and not self.over.done():
            reply.feed(data, self._now)
            if reply.cause:
                self._end()
            elif reply.done:
                # Hanging up before the response's last empty chunk would look to the server like a cancellation.
                self.over.get_loop().call_later(_LINGER_S, self._end)

    def on_message_complete(self) -> None:
        if self._status >= 200 and not self.over.done():
            self.reusable = self._parser.should_keep_alive()
            self._end()

    def _end(self, cause: str | None = None, error: str = "") -> None:
        if self.over.done():
            return
        if cause:
            self._reply.fail(cause, error)
        elif self._status == 200:
            self._reply.close(self._now)
        else:
            self._reply.fail(
                f"http_{self._status}", error_message(self._error.decode(errors="replace")) or "no message"
            )
        self.over.set_result(None)


def allow_many_sockets() -> None:
    """The usual soft limit of 1,024 open files would be a hidden cap on requests in flight."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 65536 if hard == resource.RLIM_INFINITY else min(hard, 65536)
    if 0 <= soft < wanted:
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
