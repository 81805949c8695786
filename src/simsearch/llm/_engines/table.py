"""The table of adapters. A new engine is one file, one line here, and its name in settings.NAMES."""

from pathlib import Path

from .adapter import NO_TELEMETRY, Adapter, Command
from .llamacpp import LlamaCpp
from .ollama import Ollama
from .settings import Engine
from .sglang import Sglang
from .trtllm import Trtllm
from .vllm import Vllm

ADAPTERS: dict[str, Adapter] = {
    "vllm": Vllm(),
    "sglang": Sglang(),
    "trtllm": Trtllm(),
    "llamacpp": LlamaCpp(),
    "ollama": Ollama(),
}


def build_command(engine: Engine, port: int | None = None, scratch: Path = Path()) -> Command:
    adapter = ADAPTERS[engine.name]
    adapter.check(engine)
    command = adapter.command(engine, port or engine.port or adapter.default_port, scratch)
    command.args = [engine.executable or adapter.program, *command.args, *engine.extra_args]
    command.env = {**NO_TELEMETRY, **command.env, **engine.env}
    return command


def launch_command(engine: Engine) -> str:
    """The shell command that starts this engine, with any key hidden."""
    return str(build_command(engine))
