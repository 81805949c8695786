"""The gateway's TOML file. Every mistake names its key."""

import os
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from .._engines.launch import check_launch
from .._engines.settings import Engine
from .._errors import (
    EngineError,
    HarnessError,
    SettingError,
    check_count,
    check_key,
    check_positive,
    check_text,
    suggest,
)
from .._files import PathLike, read_text
from .._server import Server, is_loopback

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_ENGINE_KEYS = [field.name for field in fields(Engine) if field.name not in ("name", "api_key", "port", "precision")]
_QUEUE_KEYS = ["max_in_flight", "max_queue"]
_ADMISSION_KEYS = [*_QUEUE_KEYS, "idle_timeout"]


@dataclass(frozen=True)
class Route:
    engine: Engine | Server
    max_in_flight: int
    max_queue: int = 32
    idle_timeout: float = 600  # 0: never stopped for being idle

    def __post_init__(self) -> None:
        check_count("max_in_flight", self.max_in_flight)
        check_count("max_queue", self.max_queue, 0)
        check_positive("idle_timeout", None if self.idle_timeout == 0 else self.idle_timeout)


@dataclass(frozen=True)
class Config:
    models: dict[str, Route]
    host: str = "127.0.0.1"
    port: int = 8000
    api_key: str | None = None
    max_loaded: int = 1
    max_body_bytes: int = 8 << 20
    drain_timeout: float = 300
    timeout: float = 600
    start_backoff: float = 30

    def __post_init__(self) -> None:
        check_text("host", self.host)
        check_count("port", self.port, 0)
        check_positive("port", self.port or None, 65535)
        check_key("api_key", self.api_key)
        check_count("max_loaded", self.max_loaded)
        check_count("max_body_bytes", self.max_body_bytes)
        check_positive("drain_timeout", self.drain_timeout)
        check_positive("timeout", self.timeout)
        check_positive("start_backoff", None if self.start_backoff == 0 else self.start_backoff)
        if not is_loopback(self.host) and self.api_key is None:
            raise SettingError("host", f"{self.host} can be reached from other machines: set api_key or api_key_env")


def read_config(path: PathLike) -> Config:
    try:
        table = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise HarnessError(f"{path} is not TOML: {error}") from None
    with _naming(path, ""):
        _check_keys(table, [*(field.name for field in fields(Config)), "api_key_env"])
        models = table.pop("models", None)
        if not isinstance(models, dict) or not models:
            raise SettingError("models", "needs at least one table, written [models.NAME]")
        config = Config({}, **_with_key(table))
    for name, entry in models.items():
        with _naming(path, f"models.{name}"):
            config.models[name] = _route(name, entry, Path(path).parent)
    return config


def _route(name: str, entry: Any, folder: Path) -> Route:
    if not isinstance(entry, dict):
        raise SettingError("", "must be a table")
    if entry and all(isinstance(value, dict) for value in entry.values()) and "env" not in entry:
        raise SettingError("", f'holds only tables. Quote a name with a dot: [models."{name}.{next(iter(entry))}"]')
    if "url" in entry:
        return _upstream(name, entry)
    _check_keys(entry, ["engine", "url", *_ENGINE_KEYS, *_ADMISSION_KEYS])
    for key in ("engine", "model"):
        if key not in entry:
            raise SettingError(key, "is missing")
    settings = {key: entry[key] for key in _ENGINE_KEYS if key in entry}
    for key, exists in (("model", os.path.exists), ("executable", os.path.isfile)):
        # A relative path is read from beside the file, wherever the gateway was started.
        if isinstance(value := settings.get(key), str) and value and exists(folder / value):
            settings[key] = os.path.abspath(folder / value)
    if isinstance(log := settings.get("log"), str) and log:
        settings["log"] = os.path.abspath(folder / os.path.expanduser(log))
    engine = Engine(entry["engine"], **settings)
    try:
        check_launch(engine)
    except EngineError as error:
        raise SettingError("executable", f"is wrong or missing: {error}") from None
    admission = {key: entry[key] for key in _ADMISSION_KEYS if key in entry}
    return Route(engine, **{"max_in_flight": engine.max_running or 32, **admission})


def _upstream(name: str, entry: dict[str, Any]) -> Route:
    if "engine" in entry:
        raise SettingError("url", "cannot be set beside engine: a model is either started here or served there")
    _check_keys(entry, ["url", "model", "api_key", "api_key_env", *_QUEUE_KEYS])
    server = Server(entry["url"], entry.get("model", name), api_key=_with_key(entry).get("api_key"))
    return Route(server, **{"max_in_flight": 32, **{key: entry[key] for key in _QUEUE_KEYS if key in entry}})


def _with_key(table: dict[str, Any]) -> dict[str, Any]:
    """The table with api_key in place of api_key_env."""
    if (variable := table.get("api_key_env")) is None:
        return table
    check_text("api_key_env", variable)
    if "api_key" in table:
        raise SettingError("api_key_env", "cannot be set beside api_key")
    if not os.environ.get(variable):
        raise SettingError("api_key_env", "names a variable that is not set")  # not repeated: it may be the key itself
    return {key: value for key, value in table.items() if key != "api_key_env"} | {"api_key": os.environ[variable]}


def _check_keys(table: dict[str, Any], known: Collection[str]) -> None:
    for key in table:
        if key not in known:
            raise SettingError(key, f"is not a known key{suggest(key, known)}. The keys here are {', '.join(known)}")


@contextmanager
def _naming(path: PathLike, table: str) -> Iterator[None]:
    try:
        yield
    except SettingError as error:
        raise HarnessError(f"{path}: {'.'.join(filter(None, (table, error.setting)))} {error.problem}") from None
