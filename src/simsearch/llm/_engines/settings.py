"""The settings that every engine is started from."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, asdict, dataclass, field
from typing import Any

from .._errors import SettingError, check_choice, check_count, check_key, check_positive, check_text
from .._server import HIDDEN

NAMES = ("vllm", "sglang", "trtllm", "llamacpp", "ollama")
_ALIASES = {"llama.cpp": "llamacpp", "llama-cpp": "llamacpp", "tensorrt-llm": "trtllm"}
_SECRET = re.compile(r"(key|token|secret|password)$", re.IGNORECASE)


@dataclass(frozen=True)
class Engine:
    """An engine to start. A setting left at None keeps the engine's own default."""

    name: str
    model: str
    _: KW_ONLY
    context: int | None = None
    max_running: int | None = None
    prefix_cache: bool | None = None
    memory_fraction: float | None = None
    tensor_parallel: int | None = None
    api_key: str | None = field(default=None, repr=False)
    extra_args: Sequence[str] = ()
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    executable: str | None = None
    port: int | None = None
    start_timeout: float = 900
    precision: str | None = None
    log: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", engine_name(self.name))
        for setting in ("model", "executable", "log"):
            value = getattr(self, setting)
            if isinstance(value, os.PathLike | str):
                object.__setattr__(self, setting, os.path.expanduser(value))
            check_text(setting, getattr(self, setting), optional=setting != "model")
        if self.model.startswith("-"):
            raise SettingError("model", f"must not start with '-', got {self.model!r}")
        for setting in ("context", "max_running", "tensor_parallel", "port"):
            check_count(setting, getattr(self, setting))
        check_positive("port", self.port, 65535)
        check_positive("memory_fraction", self.memory_fraction, 1)
        check_positive("start_timeout", self.start_timeout, optional=False)
        check_key("api_key", self.api_key)
        check_text("precision", self.precision)
        if not isinstance(self.prefix_cache, bool | None):
            raise SettingError("prefix_cache", f"must be true or false, got {self.prefix_cache!r}")
        if not isinstance(self.extra_args, list | tuple) or not all(isinstance(arg, str) for arg in self.extra_args):
            raise SettingError("extra_args", "must be a list of strings")
        if not isinstance(self.env, Mapping) or not all(isinstance(value, str) for value in self.env.values()):
            raise SettingError("env", "must map names to strings")
        if any(arg.split("=")[0] in ("--host", "--port") for arg in self.extra_args):
            raise SettingError("extra_args", "must not set --host or --port: engines run on loopback, on `port`")
        if "OLLAMA_HOST" in self.env:
            raise SettingError("env", "must not set OLLAMA_HOST: engines run on loopback, on `port`")


def engine_name(name: object) -> str:
    spelled = _ALIASES.get(str(name).lower(), str(name).lower())
    check_choice("engine", spelled, NAMES)
    return spelled


def recorded(engine: Engine) -> dict[str, Any]:
    """The settings that can change a measurement, without secrets."""
    settings = asdict(engine) | {"extra_args": hide_args(engine.extra_args), "env": hide_env(engine.env)}
    return {name: value for name, value in settings.items() if name not in ("api_key", "port", "start_timeout", "log")}


def hide_args(args: Sequence[str]) -> list[str]:
    shown: list[str] = []
    secret = False  # whether the last flag's values are; vLLM's --api-key takes several
    for arg in args:
        flag, equals, _ = arg.partition("=")
        if arg.startswith("--"):
            secret = bool(_SECRET.search(flag))
            shown.append(f"{flag}={HIDDEN}" if secret and equals else arg)
        else:
            # A first value may start with a dash. After it, a dash starts a short flag.
            secret = secret and not (arg.startswith("-") and shown[-1].endswith(HIDDEN))
            shown.append(HIDDEN if secret else arg)
    return shown


def secrets_in(args: Sequence[str], env: Mapping[str, str]) -> list[str]:
    """Longest first, as one may hold another. A variable may be named like a key and hold only "1"."""
    hidden = [(arg, shown) for arg, shown in zip(args, hide_args(args), strict=True) if arg != shown]
    found = {arg if shown == HIDDEN else arg.partition("=")[2] for arg, shown in hidden}
    found |= {key for name, keys in env.items() if _SECRET.search(name) for key in keys.split(",") if len(key) > 3}
    return sorted(found, key=len, reverse=True)


def hide_env(env: Mapping[str, str]) -> dict[str, str]:
    return {name: HIDDEN if _SECRET.search(name) else value for name, value in env.items()}
