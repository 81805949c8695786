"""Sending one request and timing its reply."""

import asyncio
import contextlib
import errno
import resource
from time import perf_counter

import aiohttp

from .._server import Server, headers
from .reply import Reply, error_message


def open_session(server: Server, timeout: float) -> aiohttp.ClientSession:
    allow_many_sockets()
    # limit=0: the default pool holds requests back beyond 100, and their wait would pass for the server's.
    # A reused connection can be closed by the server just as a request leaves, so only TLS, whose handshake would
    # show in TTFT, keeps connections, and for less time than any engine does.
    if server.url.startswith("https"):
        connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=2)
    else:
        connector = aiohttp.TCPConnector(limit=0, force_close=True)
    return aiohttp.ClientSession(
        connector=connector,
        headers={**headers(server), "Accept-Encoding": "identity"},  # a compressor holds chunks back
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=timeout, sock_read=timeout),
    )


async def send(session: aiohttp.ClientSession, url: str, body: bytes, timeout: float) -> Reply:
    """Whatever the server does, the outcome is in the reply and not an exception."""
    reply = Reply(perf_counter())
    try:
        async with session.post(url, data=body, allow_redirects=False) as response:
            if response.status == 200:
                await _read(response.content, reply, timeout)
            else:
                text = (await response.read()).decode(errors="replace")
                reply.fail(f"http_{response.status}", error_message(text) or str(response.reason))
    except asyncio.TimeoutError:
        reply.fail("timeout", f"nothing arrived for {timeout:g} s")
    except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
        ours = isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE, errno.EADDRNOTAVAIL)
        reply.fail("client" if ours else "connection", str(error) or type(error).__name__)
    if reply.cause:
        reply.ended = perf_counter()
    return reply


async def _read(stream: aiohttp.StreamReader, reply: Reply, timeout: float) -> None:
    while not reply.done and not reply.cause and (data := await stream.readany()):
        now = perf_counter()
        reply.feed(data, now)
        if now - reply.last_event > timeout:  # keep-alive comments reset the socket's timer, but are not progress
            raise asyncio.TimeoutError
    reply.close(perf_counter())
    if not reply.cause and not stream.at_eof():
        # Hanging up before the last empty chunk would look to the server like a cancellation.
        with contextlib.suppress(asyncio.TimeoutError, aiohttp.ClientError):
            await asyncio.wait_for(stream.read(), 0.25)


def allow_many_sockets() -> None:
    """The usual soft limit of 1,024 open files would be a hidden cap on requests in flight."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 65536 if hard == resource.RLIM_INFINITY else min(hard, 65536)
    if 0 <= soft < wanted:
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
