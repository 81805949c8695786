"""What differs between the APIs that are passed on: OpenAI's completions and responses, and Anthropic's messages."""

import contextlib
import json
import re
from collections.abc import Mapping
from typing import Any

from aiohttp import web

from .._server import Server, headers

_RESPONSES, _MESSAGES = "/v1/responses", "/v1/messages"
_COMPLETIONS = ("/v1/completions", "/v1/chat/completions", "/v1/embeddings")
ROUTES = (*_COMPLETIONS, _RESPONSES, _MESSAGES, f"{_MESSAGES}/count_tokens")
_PASSED_HEADERS = ("anthropic-version", "anthropic-beta", "openai-beta")
_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_MESSAGES_TYPES = {**_TYPES, 404: "not_found_error", 413: "request_too_large"}

# Quotes inside generated text are escaped, so neither of these can match there.
_MODEL_FIELD = re.compile(rb'(?<!\\)"model": ?"(?:[^"\\]|\\.)*"')
END_MARK = re.compile(
    rb'^(data: ?\[DONE\]|event: ?error|data:.*"type": ?"(message_stop|response\.(completed|incomplete|failed))")',
    re.MULTILINE,
)


class Refusal(Exception):
    """An error for the client, in the form of the API that it called."""

    def __init__(self, status: int, code: str, message: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.status, self.code, self._headers = status, code, headers

    def response(self, route: str) -> web.Response:
        return web.json_response(self._body(route), status=self.status, headers=self._headers)

    def event(self, route: str) -> bytes:
        body = self._body(route)
        if route == _RESPONSES:  # its own fields, beside the `error` that makes OpenAI's client raise
            body = {**body["error"], **body, "type": "error"}
        name = b"" if route in _COMPLETIONS else b"event: error\n"
        return b"\n%bdata: %b\n\n" % (name, json.dumps(body).encode())

    def _body(self, route: str) -> dict[str, Any]:
        messages = route.startswith(_MESSAGES)
        types, ours = (_MESSAGES_TYPES, "api_error") if messages else (_TYPES, "server_error")
        kind = types.get(self.status, ours if self.status >= 500 else "invalid_request_error")
        error = {"message": str(self), "type": kind, "param": None, "code": self.code}
        return {"type": "error", "error": error} if messages else {"error": error}


def upstream_headers(request: web.Request, server: Server) -> dict[str, str]:
    """Never the client's own key."""
    passed = {name: request.headers[name] for name in _PASSED_HEADERS if name in request.headers}
    key = {"X-Api-Key": server.api_key} if server.api_key and request.path.startswith(_MESSAGES) else {}
    return {**passed, **key, **headers(server)}


def renamed(route: str, data: bytes, name: str) -> bytes:
    """A whole body, or lines of a stream. The engine knows the model by a path, and the client by `name`."""
    if route in _COMPLETIONS:  # parsing a batch of embeddings would hold up every stream
        return _MODEL_FIELD.sub(lambda _: b'"model":' + json.dumps(name).encode(), data)
    # Here tools' schemas and arguments are JSON objects, which may have a "model" of their own.
    if data.lstrip().startswith(b"{"):
        return _with_model(data, name)
    return re.sub(rb'(?m)^data:([^\r\n]*"model"[^\r\n]*)', lambda line: b"data: " + _with_model(line[1], name), data)


def _with_model(data: bytes, name: str) -> bytes:
    with contextlib.suppress(ValueError, AttributeError, RecursionError):
        value = json.loads(data)
        for holder in (value, value.get("response"), value.get("message")):
            if isinstance(holder, dict) and "model" in holder:
                holder["model"] = name
        return json.dumps(value).encode()
    return data.lstrip()
