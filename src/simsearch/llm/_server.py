"""A server that speaks the OpenAI API, and the small blocking requests made to it outside a measurement."""

import http.client
import ipaddress
import json
import re
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from ._errors import SettingError, check_key, check_text

HIDDEN = "***"


@dataclass
class Server:
    """A running server. `model` may be left out if it serves one; `precision` is a label for reports."""

    url: str
    model: str | None = None
    api_key: str | None = field(default=None, repr=False, kw_only=True)
    precision: str | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        check_text("url", self.url, optional=False)
        check_text("model", self.model)
        check_text("precision", self.precision)
        check_key("api_key", self.api_key)
        if "@" in self.url or "?" in self.url:
            raise SettingError("url", "must not hold a password or a query, since results record it; use an API key")
        url = self.url if "://" in self.url else f"http://{self.url}"
        try:
            parts = urlsplit(url)
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and " " not in url
        except ValueError:
            valid = False
        if not valid:
            raise SettingError("url", f"must look like http://127.0.0.1:8000, got {self.url!r}")
        self.url = re.sub(r"/v1(/(chat/)?completions)?$", "", url.rstrip("/"))


def headers(server: Server) -> dict[str, str]:
    key = {"Authorization": f"Bearer {server.api_key}"} if server.api_key else {}
    return {"Content-Type": "application/json", **key}


def call(server: Server, route: str, body: Any = None, *, timeout: float = 10) -> tuple[int, dict[str, Any]]:
    """GET, or POST if there is a body. Returns the status and the JSON object, or {}. Raises OSError if unreachable.

    http.client follows neither proxies nor redirects, so the key goes to this server only.
    """
    parts = urlsplit(server.url)
    kind = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
    connection = kind(parts.netloc, timeout=timeout)
    try:
        data = None if body is None else json.dumps(body)
        connection.request("GET" if body is None else "POST", parts.path + route, data, headers(server))
        response = connection.getresponse()
        payload = response.read()
    except http.client.HTTPException as error:
        raise ConnectionError(f"no HTTP reply ({type(error).__name__})") from None
    finally:
        connection.close()
    try:
        answer = json.loads(payload)
    except ValueError:
        answer = None
    return response.status, answer if isinstance(answer, dict) else {}


def ask(server: Server, route: str, body: Any = None) -> dict[str, Any]:
    """For routes that a server may lack: the reply, or {}."""
    try:
        status, answer = call(server, route, body)
    except OSError:
        return {}
    return answer if status == 200 else {}


def model_cards(listing: dict[str, Any]) -> list[dict[str, Any]]:
    """The well-formed entries of a /v1/models reply."""
    cards = listing.get("data")
    if not isinstance(cards, list):
        return []
    return [card for card in cards if isinstance(card, dict) and isinstance(card.get("id"), str)]


def is_loopback(host: str | None) -> bool:
    try:
        return ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return host == "localhost"


def hide(text: str, key: str | None) -> str:
    return text.replace(key, HIDDEN) if key else text
