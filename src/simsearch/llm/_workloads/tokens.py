"""Counting tokens: with a tokenizer file, with the server's tokenizer, or by words when there is neither."""

import contextlib
import functools
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._errors import HarnessError, SettingError
from .._models.hub import model_file
from .._server import Server, ask


@dataclass(frozen=True)
class Counter:
    source: str
    count: Callable[[str], int]
    exact: bool = True


BY_WORDS = Counter("words", lambda text: len(text.split()), exact=False)


def load_counter(tokenizer: str) -> Counter:
    try:
        return Counter(tokenizer, _read(model_file(tokenizer, "tokenizer.json")))
    except HarnessError as error:
        raise SettingError("tokenizer", f"cannot be loaded: {error}") from None


def find_counter(model: str, server: Server | None, engine: str | None) -> Counter:
    """For a run that names no tokenizer. Nothing is downloaded: a served name need not be a public one."""
    if not os.path.isfile(model):
        with contextlib.suppress(HarnessError):
            return Counter(model, _read(model_file(model, "tokenizer.json", download=False)))
    if server is not None and engine in ("llamacpp", "vllm", "sglang"):
        count = functools.partial(_count_on_server, server, engine)
        with contextlib.suppress(HarnessError):
            count("the")
            return Counter("server", count)
    return BY_WORDS


def _read(path: Path) -> Callable[[str], int]:
    import tokenizers

    try:
        tokenizer: Any = tokenizers.Tokenizer.from_file(str(path))
        # A file may ask for padding or truncation, which would falsify the count. Release 1.0 changed the API.
        if hasattr(tokenizer, "compile"):
            tokenizer.padding = tokenizer.truncation = None
            tokenizer = tokenizer.compile()
        else:
            tokenizer.no_padding()
            tokenizer.no_truncation()
    except Exception as error:  # before 1.0 the library raises plain Exception
        raise HarnessError(f"{path} is not a tokenizer.json ({error})") from None
    # JSON can hold half of a surrogate pair, which the library refuses.
    return lambda text: len(tokenizer.encode(text.encode(errors="replace").decode(), add_special_tokens=False).ids)


def _count_on_server(server: Server, engine: str, text: str) -> int:
    if engine == "llamacpp":
        body: dict[str, object] = {"content": text}
    else:
        body = {"model": server.model, "prompt": text, "add_special_tokens": False}
    tokens = ask(server, "/tokenize", body).get("tokens")
    if not isinstance(tokens, list):
        raise SettingError("tokenizer", f"is needed: {server.url}/tokenize did not answer")
    return len(tokens)
