from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

from .._server import Server, ask
from .adapter import HOST, Adapter, Command, flags
from .settings import Engine


class Sglang(Adapter):
    title = "SGLang"
    program = "sglang"
    install = 'pip install ".[sglang]"'
    owner = "sglang"
    default_port = 30000
    ready_route = "/ready"
    gauges: ClassVar[Mapping[str, str]] = {
        "sglang:num_queue_reqs": "waiting",
        "sglang:num_running_reqs": "running",
        "sglang:token_usage": "kv_usage",
    }

    def command(self, engine: Engine, port: int, scratch: Path) -> Command:
        settings = {
            "--host": HOST,
            "--port": port,
            "--context-length": engine.context,
            "--max-running-requests": engine.max_running,
            "--mem-fraction-static": engine.memory_fraction,
            "--tp-size": engine.tensor_parallel,
            "--api-key": engine.api_key,  # SGLang reads no variable for it
        }
        args = ["serve", engine.model, *flags(settings), "--enable-metrics", "--enable-cache-report"]
        if engine.prefix_cache is False:
            args.append("--disable-radix-cache")
        return Command(args, {"SGLANG_HOST_IP": HOST})

    def describe(self, server: Server) -> dict[str, object]:
        info = ask(server, "/server_info")
        precision = info.get("quantization") or info.get("dtype")
        return {"version": info.get("version"), "precision": None if precision == "auto" else precision}
