import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

from .._errors import SettingError
from .._server import Server, ask
from .adapter import HOST, Adapter, Command, flags
from .settings import Engine

# The older name of --config, and the variable in place of --no-telemetry, work before release 1.3 too.
_CONFIG_FLAG = "--extra_llm_api_options"
_BATCH_TOKENS = 8192  # its default
QUIET = {"TRTLLM_NO_USAGE_STATS": "1"}


class Trtllm(Adapter):
    title = "TensorRT-LLM"
    program = "trtllm-serve"
    install = 'pip install ".[trtllm]"'
    owner = "tensorrt_llm"
    default_port = 8000
    metrics_route = "/prometheus/metrics"
    gauges: ClassVar[Mapping[str, str]] = {
        "trtllm_num_requests_waiting": "waiting",
        "trtllm_num_requests_running": "running",
        "trtllm_kv_cache_utilization": "kv_usage",
    }
    lacks = ("api_key",)

    def check(self, engine: Engine) -> None:
        super().check(engine)
        if _has_own_config(engine) and engine.prefix_cache is not None:
            problem = "cannot be set beside your own --config: put kv_cache_config.enable_block_reuse in that file"
            raise SettingError("prefix_cache", problem)

    def command(self, engine: Engine, port: int, scratch: Path) -> Command:
        settings = {
            "--host": HOST,
            "--port": port,
            "--max_seq_len": engine.context,
            "--max_num_tokens": batch_tokens(engine),
            "--max_batch_size": engine.max_running,
            "--kv_cache_free_gpu_memory_fraction": engine.memory_fraction,
            "--tp_size": engine.tensor_parallel,
        }
        command = Command([engine.model, *flags(settings)], dict(QUIET))
        add_config(command, engine, scratch, {"return_perf_metrics": True, "enable_iter_perf_stats": True})
        return command

    def describe(self, server: Server) -> dict[str, object]:
        return {"version": ask(server, "/version").get("version")}


def batch_tokens(engine: Engine) -> int | None:
    """It refuses a prompt that does not fit in one batch, whatever the context."""
    return engine.context if (engine.context or 0) > _BATCH_TOKENS else None


def add_config(command: Command, engine: Engine, scratch: Path, options: dict[str, Any]) -> None:
    """Some settings exist only in a YAML file, of which it takes one. JSON is YAML."""
    if engine.prefix_cache is not None:
        cache: dict[str, object] = {"enable_block_reuse": engine.prefix_cache}
        if engine.memory_fraction is not None:
            cache["free_gpu_memory_fraction"] = engine.memory_fraction  # in case this table replaces the flag's
        options = {**options, "kv_cache_config": cache}
    if options and not _has_own_config(engine):
        command.files[scratch / "trtllm.yaml"] = json.dumps(options)
        command.args += [_CONFIG_FLAG, str(scratch / "trtllm.yaml")]


def _has_own_config(engine: Engine) -> bool:
    return any(arg.split("=")[0] in ("--config", _CONFIG_FLAG) for arg in engine.extra_args)
