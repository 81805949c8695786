import os
import subprocess
from pathlib import Path

from .._errors import EngineError, SettingError
from .._server import Server, ask, call
from .adapter import HOST, Adapter, Command
from .settings import Engine

_IMPORTED = "imported"


class Ollama(Adapter):
    title = "Ollama"
    program = "ollama"
    install = "conda install -c conda-forge ollama"
    owner = "library"
    default_port = 11434
    ready_route = "/api/version"
    lacks = ("memory_fraction", "tensor_parallel", "api_key", "extra_args")

    def check(self, engine: Engine) -> None:
        super().check(engine)
        if engine.prefix_cache is False:
            raise SettingError("prefix_cache", "cannot be turned off for Ollama, which has no such setting")

    def command(self, engine: Engine, port: int, scratch: Path) -> Command:
        env = {
            "OLLAMA_HOST": f"{HOST}:{port}",
            "OLLAMA_NO_CLOUD": "1",
            "OLLAMA_NOPRUNE": "1",  # starting must not delete another Ollama's unfinished downloads
            "OLLAMA_KEEP_ALIVE": "-1",
            "OLLAMA_CONTEXT_LENGTH": engine.context,
            "OLLAMA_NUM_PARALLEL": engine.max_running,
            # A model given by path goes into a store of its own, and the user's is left alone.
            "OLLAMA_MODELS": scratch / "ollama-models" if os.path.exists(engine.model) else None,
        }
        return Command(["serve"], {name: str(value) for name, value in env.items() if value is not None})

    def check_model(self, engine: Engine) -> None:
        if engine.model.endswith(".gguf") and not os.path.exists(engine.model):
            raise SettingError("model", f"names a file that does not exist: {engine.model}")

    def install_model(self, engine: Engine, server: Server, command: Command, scratch: Path) -> None:
        server.model = engine.model
        if not os.path.exists(engine.model):
            return
        server.model = _IMPORTED
        (scratch / "Modelfile").write_text(f'FROM "{os.path.abspath(engine.model)}"\n')
        args = [command.args[0], "create", _IMPORTED, "-f", str(scratch / "Modelfile")]
        done = subprocess.run(args, env=os.environ | command.env, stdin=subprocess.DEVNULL, capture_output=True)
        if done.returncode:
            reason = done.stderr.decode(errors="replace").rpartition("Error:")[2].strip()[-500:]
            raise EngineError(f"Ollama could not import {engine.model}: {reason}")

    def load_model(self, engine: Engine, server: Server) -> None:
        status, answer = call(server, "/api/generate", {"model": server.model}, timeout=engine.start_timeout)
        if status == 400:  # an embedding model cannot generate
            status, answer = call(server, "/api/embed", {"model": server.model}, timeout=engine.start_timeout)
        if status != 200:
            advice = f"; run `ollama pull {engine.model}`, or give the path of a GGUF file" if status == 404 else ""
            raise EngineError(f"Ollama could not load the model: {answer.get('error', status)}{advice}")

    def describe(self, server: Server) -> dict[str, object]:
        details = ask(server, "/api/show", {"model": server.model}).get("details")
        precision = details.get("quantization_level") if isinstance(details, dict) else None
        return {"version": ask(server, "/api/version").get("version"), "precision": precision}
