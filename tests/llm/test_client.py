"""The HTTP under the measurements, against a server that writes scripted bytes."""

import asyncio
import ssl
import subprocess

import pytest

from simsearch.llm import Server
from simsearch.llm._measure.client import Client

EVENTS = b'data: {"choices": [{"text": "hi", "finish_reason": "stop"}]}\n\ndata: [DONE]\n\n'
OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%b\r\n" % (len(EVENTS), EVENTS)
WHOLE = CHUNKED + b"0\r\n\r\n"


def exchange(script, *, requests=1, hang_up=True, reuse=False, tls=None):
    """The server answers its nth request with script[n]; None hangs up. Returns the causes, and the heads it read."""
    answers, connections = iter(script), []

    async def answer(reader, writer):
        connections.append(heads := [])
        try:
            while head := (await reader.readuntil(b"{}"))[:-2]:
                heads.append(head)
                if (data := next(answers)) is not None:
                    writer.write(data)
                if hang_up or data is None:
                    break
        except (asyncio.IncompleteReadError, ConnectionError):
            pass
        finally:
            writer.close()

    async def main():
        server = await asyncio.start_server(answer, "127.0.0.1", 0, ssl=tls)
        url = f"{'https' if tls else 'http'}://127.0.0.1:{server.sockets[0].getsockname()[1]}/base"
        with Client(Server(url), 30) as client:
            client.reuse |= reuse
            causes = [(await client.send("/v1/completions", b"{}")).cause for _ in range(requests)]
        server.close()
        return causes

    return asyncio.run(main()), connections


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        (WHOLE, None),
        (b"HTTP/1.0 200 OK\r\n\r\n" + EVENTS, None),
        (b"HTTP/1.0 200 OK\r\n\r\n" + EVENTS.split(b"\n")[0], None),
        (OK + b"Content-Length: %d\r\n\r\n%b" % (len(EVENTS), EVENTS), None),
        (b"HTTP/1.1 100 Continue\r\n\r\n" + WHOLE, None),
        (CHUNKED, None),
        (CHUNKED[:-30], "connection"),
        (OK, "connection"),
        (None, "connection"),
        (b"SSH-2.0\r\n", "malformed"),
        (b"HTTP/1.0 503 Busy\r\n\r\nlater", "http_503"),
        (b"HTTP/1.1 307 Moved\r\nLocation: /elsewhere\r\nContent-Length: 0\r\n\r\n", "http_307"),
    ],
    ids=range(12),
)
def test_each_way_a_response_can_end(response, cause):
    causes, ((head,),) = exchange([response])
    assert causes == [cause] and head.startswith(b"POST /base/v1/completions HTTP/1.1\r\n")


def test_a_server_that_never_ends_a_finished_stream():
    assert exchange([CHUNKED], hang_up=False)[0] == [None]


def test_a_kept_connection_that_the_server_closed_is_no_failure():
    causes, connections = exchange([WHOLE, WHOLE, None, WHOLE], requests=3, hang_up=False, reuse=True)
    assert causes == [None] * 3 and [len(heads) for heads in connections] == [3, 1]


def test_tls_is_verified_and_its_connection_kept(tmp_path, monkeypatch, openssl):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    options = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([openssl, *options.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    assert exchange([WHOLE], tls=tls) == (["connection"], [])
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    causes, connections = exchange([WHOLE] * 2, requests=2, hang_up=False, tls=tls)
    assert causes == [None, None] and len(connections) == 1
