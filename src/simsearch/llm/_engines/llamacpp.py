import re
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

from .._errors import SettingError
from .._server import Server, ask
from .adapter import HOST, Adapter, Command, flags
from .settings import Engine


class LlamaCpp(Adapter):
    title = "llama.cpp"
    program = "llama-server"
    install = "conda install -c conda-forge llama.cpp"
    owner = "llamacpp"
    default_port = 8080
    gauges: ClassVar[Mapping[str, str]] = {
        "llamacpp:requests_deferred": "waiting",
        "llamacpp:requests_processing": "running",
    }
    key_variable = "LLAMA_API_KEY"
    lacks = ("memory_fraction",)

    def command(self, engine: Engine, port: int, scratch: Path) -> Command:
        # -c is the total, which the slots divide among them.
        context = engine.context and engine.context * (engine.max_running or 1)
        settings = {"-m": engine.model, "--host": HOST, "--port": port, "-c": context, "-np": engine.max_running}
        args = [*flags(settings), "--metrics", "--offline"]
        if engine.prefix_cache is not None:
            args.append("--cache-prompt" if engine.prefix_cache else "--no-cache-prompt")
        if engine.tensor_parallel == 1:
            args += ["-sm", "none"]
        elif engine.tensor_parallel:
            # Its `tensor` mode is experimental, and refuses many architectures and every quantised cache.
            args += ["-sm", "layer", "-ts", ",".join("1" * engine.tensor_parallel)]
        return Command(args, {self.key_variable: engine.api_key} if engine.api_key else {})

    def demanded_key(self, engine: Engine) -> str | None:
        keys = super().demanded_key(engine)
        return keys and keys.split(",")[0]  # it takes a list

    def check_model(self, engine: Engine) -> None:
        if not Path(engine.model).is_file():
            raise SettingError("model", f"must be a GGUF file for llama.cpp, and {engine.model} is not a file")

    def describe(self, server: Server) -> dict[str, object]:
        props = ask(server, "/props")
        # The server does not report its quantisation, but by convention the file's name does.
        name = Path(str(props.get("model_path"))).name
        named = re.search(r"[-._](I?Q\d(?:_[A-Z0-9]{1,3})+|BF16|F16|F32)[-.]", name, re.IGNORECASE)
        return {"version": props.get("build_info"), "precision": named and named[1]}
