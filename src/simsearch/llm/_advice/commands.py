"""The commands that carry out a piece of advice, and that test it."""

import os
import shlex
from typing import Any

from .._engines.settings import Engine
from .deployment import GGUF_ENGINES, Deployment, Need

_KV_ARGS = {"vllm": "--kv-cache-dtype fp8", "sglang": "--kv-cache-dtype fp8_e4m3", "trtllm": "--kv_cache_dtype fp8"}


def engine_for(name: str, model: str, deployment: Deployment, quantization: str | None) -> Engine:
    fit, split = deployment.fit, deployment.split
    if os.path.isfile(model) and model.endswith(".json"):
        model = os.path.dirname(model) or "."
    is_file, kv = os.path.isfile(model), fit.need.kv_dtype
    settings: dict[str, Any] = {"context": fit.need.context, "max_running": deployment.running}
    if name not in GGUF_ENGINES:
        model = "MODEL" if is_file or quantization not in (None, "f16", "bf16") else model
        args = [] if kv == "f16" else _KV_ARGS[name].split()
        return Engine(name, model, tensor_parallel=fit.cards if fit.cards > 1 else None, extra_args=args, **settings)
    cache_type = "q8_0" if kv == "fp8" else kv
    if name == "llamacpp":
        args = settings["extra_args"] = [] if kv == "f16" else ["-ctk", cache_type, "-ctv", cache_type]
        if split and deployment.has_flags:
            args += ["-ngl", str(split.gpu_layers)]
            args += ["--n-cpu-moe", str(split.cpu_expert_layers)] if split.cpu_expert_layers else []
    elif kv != "f16":
        settings["env"] = {"OLLAMA_FLASH_ATTENTION": "1", "OLLAMA_KV_CACHE_TYPE": cache_type}
    return Engine(name, model if is_file else "MODEL.gguf", **settings)


def sweep_command(engine: Engine, alternatives: list[str], deployment: Deployment, need: Need) -> str:
    # One command has one model and one set of settings, so only engines that read the same format are compared.
    rivals = [name for name in alternatives if (name in GGUF_ENGINES) == (engine.name in GGUF_ENGINES)]
    names = [engine.name] if engine.extra_args or engine.env else [engine.name, *rivals]
    length = min(need.typical, need.context * 7 // 8)  # the engine adds tokens of its own
    output = max(1, min(256, length // 7))
    prefix = length // 2 if need.shared_prefix else 0
    # Against the advised cap stand half of it, and the most requests that are sure to fit. More might not start.
    running, users = deployment.running, need.concurrent
    caps = [cap for cap in dict.fromkeys([running, running // 2, deployment.fit.room(length)]) if 0 < cap <= running]
    options: dict[str, object] = {
        "--model": engine.model,
        "--context": need.context,
        "--max-running": running if len(caps) == 1 else None,
        "--vary": f"max-running={','.join(map(str, caps))}" if len(caps) > 1 else None,
        "--tensor-parallel": engine.tensor_parallel,
        "--engine-args": shlex.join(engine.extra_args),
        "--workload": "shared-prefix" if need.shared_prefix else "fixed",
        "--prefix-tokens": prefix,
        "--input-tokens": max(1, length - output - prefix),
        "--output-tokens": output,
        "--requests": max(16, 4 * users),
        "--concurrencies": ",".join(map(str, sorted({1, max(1, users // 2), users, 2 * users}))),
        "--out": "sweep",
    }
    words = [word for name in names for word in ("--engine", name)]
    words += [word for flag, value in options.items() if value for word in (flag, str(value))]
    return shlex.join(["simsearch", "llm", "sweep", *words])
