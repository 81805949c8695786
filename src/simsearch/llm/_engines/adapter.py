"""What an adapter tells the harness about its engine."""

import os
import shlex
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from .._errors import SettingError
from .._server import Server
from .settings import Engine, hide_args, hide_env

HOST = "127.0.0.1"
NO_TELEMETRY = {"DO_NOT_TRACK": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}


@dataclass
class Command:
    args: list[str]
    env: dict[str, str] = field(default_factory=dict)
    files: dict[Path, str] = field(default_factory=dict)  # written before the command starts

    def __str__(self) -> str:
        """Lines for a shell, with secrets hidden."""
        lines = [f"echo {shlex.quote(text)} > {shlex.quote(str(path))}" for path, text in self.files.items()]
        env = [f"{name}={shlex.quote(value)}" for name, value in hide_env(self.env).items()]
        return "\n".join([*lines, " ".join([*env, shlex.join(hide_args(self.args))])])


class Adapter(ABC):
    title: ClassVar[str]
    program: ClassVar[str]
    install: ClassVar[str]  # how to get the program
    owner: ClassVar[str]  # `owned_by` in /v1/models, which identifies a server that is already running
    default_port: ClassVar[int]
    ready_route: ClassVar[str] = "/health"
    metrics_route: ClassVar[str] = "/metrics"
    gauges: ClassVar[Mapping[str, str]] = {}  # Prometheus name to "waiting", "running" or "kv_usage"
    key_variable: ClassVar[str] = ""
    lacks: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def command(self, engine: Engine, port: int, scratch: Path) -> Command:
        """The arguments after the program's name. `scratch` is a folder that lasts as long as the engine."""

    def check(self, engine: Engine) -> None:
        for setting in self.lacks:
            if getattr(engine, setting) not in (None, (), []):
                raise SettingError(setting, f"cannot be set for {self.title}, which has no such setting")

    def demanded_key(self, engine: Engine) -> str | None:
        """The key that requests must carry. Some engines take one from their environment, unasked."""
        inherited = self.key_variable and {**os.environ, **engine.env}.get(self.key_variable)
        return engine.api_key or inherited or None

    def check_model(self, engine: Engine) -> None:  # noqa: B027
        """Catches a wrong path before the engine spends a minute on starting."""

    def install_model(self, engine: Engine, server: Server, command: Command, scratch: Path) -> None:  # noqa: B027
        """Work after the server answers that is not part of a cold start."""

    def load_model(self, engine: Engine, server: Server) -> None:  # noqa: B027
        """For an engine that answers before it has loaded a model."""

    def describe(self, server: Server) -> dict[str, object]:
        """What a running server says of its `version` and `precision`."""
        return {}


def flags(values: Mapping[str, object]) -> list[str]:
    return [word for flag, value in values.items() if value is not None for word in (flag, str(value))]
