from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

from .._server import Server, ask
from .adapter import HOST, Adapter, Command, flags
from .settings import Engine


class Vllm(Adapter):
    title = "vLLM"
    program = "vllm"
    install = 'pip install ".[vllm]"'
    owner = "vllm"
    default_port = 8000
    key_variable = "VLLM_API_KEY"
    gauges: ClassVar[Mapping[str, str]] = {
        "vllm:num_requests_waiting": "waiting",
        "vllm:num_requests_running": "running",
        "vllm:kv_cache_usage_perc": "kv_usage",
    }

    def command(self, engine: Engine, port: int, scratch: Path) -> Command:
        settings = {
            "--host": HOST,
            "--port": port,
            "--max-model-len": engine.context,
            "--max-num-seqs": engine.max_running,
            "--gpu-memory-utilization": engine.memory_fraction,
            "--tensor-parallel-size": engine.tensor_parallel,
        }
        args = ["serve", engine.model, *flags(settings), "--enable-prompt-tokens-details"]
        if engine.prefix_cache is not None:
            args.append("--enable-prefix-caching" if engine.prefix_cache else "--no-enable-prefix-caching")
        # Without VLLM_HOST_IP it finds its address by opening a socket towards a public DNS server.
        env = {"VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": HOST}
        if engine.api_key:
            env[self.key_variable] = engine.api_key
        return Command(args, env)

    def describe(self, server: Server) -> dict[str, object]:
        return {"version": ask(server, "/version").get("version")}
