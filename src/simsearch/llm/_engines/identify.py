"""Finding out which engine, model and precision are behind a server."""

import re
from dataclasses import dataclass, field

from .._errors import HarnessError, SettingError
from .._models.precision import precision_of, spell
from .._server import Server, call, model_cards
from .launch import Launched
from .settings import Engine
from .table import ADAPTERS


@dataclass
class Identity:
    engine: str | None
    version: str | None
    model: str  # for reports
    served_name: str  # for requests
    precision: str | None
    warnings: list[str] = field(default_factory=list)


def identify(server: Server) -> Identity:
    try:
        status, listing = call(server, "/v1/models", timeout=30)
    except OSError as error:
        if isinstance(error, ConnectionRefusedError) or not isinstance(error, ConnectionError):
            raise HarnessError(f"cannot reach {server.url}: {error.strerror or error}") from None
        status, listing = 0, {}  # something listens there, and may only lack this route
    if status == 401:
        raise SettingError(
            "api_key", f"was refused by {server.url}" if server.api_key else f"is needed by {server.url}"
        )
    cards = model_cards(listing)
    names = [card["id"] for card in cards]
    if server.model is None and len(names) != 1:
        raise SettingError("model", f"is needed: the server lists {', '.join(names) or 'no models'}")
    served = server.model or names[0]

    warnings = []
    if names and not {served, f"{served}:latest"} & set(names):
        # llama.cpp and SGLang answer to any name, so a wrong one would label another model's figures.
        warnings.append(f"The server does not list the model {served!r}. It lists: {', '.join(names[:10])}.")

    owners = [card.get("owned_by") for card in cards]
    engine = next((name for name, adapter in ADAPTERS.items() if adapter.owner in owners), None)
    model, precision = served, server.precision
    if isinstance(server, Launched):
        engine, model, precision = server.engine.name, server.engine.model, launched_precision(server.engine)
    told = ADAPTERS[engine].describe(Server(server.url, served, api_key=server.api_key)) if engine else {}
    version, precision = (
        str(value) if value else None for value in (told.get("version"), precision or told.get("precision"))
    )
    return Identity(engine, version, model, served, precision and spell(precision), warnings)


def launched_precision(engine: Engine) -> str | None:
    if engine.precision:
        return engine.precision
    for flag in ("--quantization", "--dtype"):
        given = re.search(rf"{flag}[ =](\S+)", " ".join(engine.extra_args))
        if given and given[1] != "auto":
            return given[1]
    if engine.name == "ollama":
        return None  # it converts what it imports, and says itself to what
    stored = precision_of(engine.model)
    # These engines narrow a float32 checkpoint to a type that depends on the device.
    return None if stored == "f32" and engine.name != "llamacpp" else stored
