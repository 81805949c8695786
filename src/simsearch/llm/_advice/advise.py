"""First whether the model fits with its context, then whether the load can be served, then with what."""

import os
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from .._engines.settings import Engine
from .._engines.table import launch_command
from .._errors import SettingError, check_choice, check_count, check_positive
from .._files import PathLike
from .._models.size import KV_BYTES, QUANTIZATIONS, Size, size_of
from .._results import Result
from .choice import Choice, by_results, by_rules
from .machine import Machine, find_machine

_GGUF_ENGINES = ("llamacpp", "ollama")
_KV_ARGS = {"vllm": "--kv-cache-dtype fp8", "sglang": "--kv-cache-dtype fp8_e4m3", "trtllm": "--kv_cache_dtype fp8"}


def advise(
    model: PathLike,
    *,
    context: int,
    concurrent: int = 1,
    gpu_memory: float | None = None,
    gpus: int | None = None,
    shared_prefix: bool = False,
    bandwidth: float | None = None,
    quantization: str | None = None,
    kv_dtype: str = "f16",
    results: Sequence[Result] = (),
) -> dict[str, Any]:
    """Sizes a model and recommends an engine. `gpu_memory` is in GiB a card, and `bandwidth` in GB/s."""
    check_count("context", context, optional=False)
    check_count("concurrent", concurrent, optional=False)
    check_count("gpus", gpus, 0 if gpu_memory is None else 1)
    check_positive("gpu_memory", gpu_memory)
    check_positive("bandwidth", bandwidth)
    check_choice("kv_dtype", kv_dtype, KV_BYTES)
    if quantization is not None:
        quantization = quantization.lower()
        check_choice("quantization", quantization, QUANTIZATIONS)
    if gpu_memory and gpu_memory > 2000:
        raise SettingError("gpu_memory", f"is in GiB for each card, got {gpu_memory:g}")
    name = os.fspath(model)
    size, machine = size_of(name, quantization), find_machine(gpu_memory, gpus, bandwidth)

    token_bytes = round(size.kv_elements * KV_BYTES[kv_dtype])
    choice = by_rules(size, machine, context * token_bytes, concurrent, shared_prefix)
    if results:
        choice = by_results(results, name, concurrent, shared_prefix)
    sharded = replace(machine, gpus=_shards(size, machine.gpus))
    if sharded != machine and choice.engine not in _GGUF_ENGINES:
        uneven = f"Its {size.heads} heads and {size.kv_heads} KV heads do not divide among {machine.gpus} cards"
        on_fewer = by_rules(size, sharded, context * token_bytes, concurrent, shared_prefix)
        if results or on_fewer.engine not in _GGUF_ENGINES:
            choice.notes.append(f"{uneven}, so this advice uses {sharded.gpus}.")
            machine = sharded
        else:
            reason = f"{uneven}, and memory is short on {sharded.gpus}. llama.cpp splits layers among any number."
            choice = Choice("llamacpp", [], [reason])
    # Tensor parallelism divides the cache by its heads, and copies it once the cards outnumber them.
    copies = 1 if choice.engine in _GGUF_ENGINES else max(1, machine.gpus // size.kv_heads)
    cache_bytes = max(0, machine.usable - size.weight_bytes)
    tokens = cache_bytes // (token_bytes * copies)
    room = tokens // context
    limit = "memory" if not room else "capacity" if room < concurrent else "latency"
    running = max(1, min(concurrent, room))

    def floor_ms(read: int) -> float | None:
        cards = 1 if choice.engine in _GGUF_ENGINES else max(1, machine.gpus)  # split by layers, they take turns
        return 1000 * read / (machine.bandwidth * cards) if machine.bandwidth and room else None

    engine = _engine(choice.engine, name, machine, context, running, kv_dtype, quantization)
    return {
        "model": name,
        "architecture": size.architecture,
        "precision": size.precision,
        "context": context,
        "concurrent": concurrent,
        "device": machine.name,
        "gpus": machine.gpus,
        "usable_bytes": machine.usable,
        "weight_bytes": size.weight_bytes,
        "kv_bytes_per_token": token_bytes,
        "kv_cache_bytes": cache_bytes,
        "kv_cache_tokens": tokens,
        "max_concurrent": room,
        "fits": room >= concurrent,
        "limit": choice.limit or limit,
        "decode_bytes_per_token": size.decode_bytes,
        "bandwidth_gb_s": machine.bandwidth and machine.bandwidth / 1e9,
        "decode_floor_ms": floor_ms(size.decode_bytes),
        "decode_floor_full_ms": floor_ms(size.decode_bytes + running * context * token_bytes * copies),
        "engine": choice.engine,
        "alternatives": choice.alternatives,
        "basis": "results" if results else "rules",
        "reasons": choice.reasons,
        "notes": [*choice.notes, *size.notes, *_notes(engine, name, size, machine, shared_prefix, kv_dtype)],
        "launch_command": launch_command(engine),
        "sweep_command": _sweep_command(engine, choice, concurrent, shared_prefix),
    }


def _shards(size: Size, gpus: int) -> int:
    """The most cards that tensor parallelism accepts: each gets whole heads, and KV heads or a copy of one."""
    counts = range(1, min(gpus, size.heads) + 1)
    return max((n for n in counts if not size.heads % n and not (size.kv_heads % n and n % size.kv_heads)), default=0)


def _engine(
    name: str, model: str, machine: Machine, context: int, running: int, kv: str, quantization: str | None
) -> Engine:
    if os.path.isfile(model) and model.endswith(".json"):
        model = os.path.dirname(model) or "."
    is_file = os.path.isfile(model)
    if name in _GGUF_ENGINES:
        cache_type = "q8_0" if kv == "fp8" else kv
        settings: dict[str, Any] = {}
        if kv != "f16" and name == "llamacpp":
            settings = {"extra_args": ["-ctk", cache_type, "-ctv", cache_type]}
        elif kv != "f16":
            settings = {"env": {"OLLAMA_FLASH_ATTENTION": "1", "OLLAMA_KV_CACHE_TYPE": cache_type}}
        return Engine(name, model if is_file else "MODEL.gguf", context=context, max_running=running, **settings)
    return Engine(
        name,
        "MODEL" if is_file or quantization not in (None, "f16", "bf16") else model,
        context=context,
        max_running=running,
        tensor_parallel=machine.gpus if machine.gpus > 1 else None,
        extra_args=[] if kv == "f16" else _KV_ARGS[name].split(),
    )


def _notes(engine: Engine, model: str, size: Size, machine: Machine, shared_prefix: bool, kv: str) -> Iterator[str]:
    batching = engine.name not in _GGUF_ENGINES
    if engine.model in ("MODEL", "MODEL.gguf"):
        yield f"{engine.model} in the commands stands for {model}, in the format and precision that you choose."
    if size.max_context and engine.context and engine.context > size.max_context:
        yield f"The model was made for {size.max_context:,} tokens, fewer than this context."
    if batching:
        yield "Run one engine on a card: this one reserves most of its memory."
        shared = ", and keeps a shared prefix once" if shared_prefix else ""
        yield f"Each request is counted at full context. This engine takes only what is used{shared}, so more may fit."
    if machine.gpus > 1:
        yield "If the model fits on one card, test a replica on each against tensor parallelism."
    if engine.name == "ollama":
        yield "Ollama starts without the model: import it with `ollama create`. The sweep does that itself."
    if kv == ("q4_0" if batching else "fp8"):
        yield f"This engine has no {kv} cache. The command uses its nearest type, which is larger."


def _sweep_command(engine: Engine, choice: Choice, concurrent: int, shared_prefix: bool) -> str:
    # One command has one model and one set of settings, so only engines that read the same format are compared.
    rivals = [name for name in choice.alternatives if (name in _GGUF_ENGINES) == (engine.name in _GGUF_ENGINES)]
    names = [engine.name] if engine.extra_args or engine.env else [engine.name, *rivals]
    context = engine.context or 0
    output = max(1, min(256, context // 8))
    prefix = context // 2 if shared_prefix else 0
    options: dict[str, object] = {
        "--model": engine.model,
        "--context": context,
        "--max-running": engine.max_running,
        "--tensor-parallel": engine.tensor_parallel,
        "--engine-args": shlex.join(engine.extra_args),
        "--workload": "shared-prefix" if shared_prefix else "fixed",
        "--prefix-tokens": prefix,
        "--input-tokens": max(1, context * 3 // 4 - prefix),
        "--output-tokens": output,
        "--requests": max(16, 4 * concurrent),
        "--concurrencies": ",".join(map(str, sorted({1, max(1, concurrent // 2), concurrent, 2 * concurrent}))),
        "--out": "sweep",
    }
    words = [word for name in names for word in ("--engine", name)]
    words += [word for flag, value in options.items() if value for word in (flag, str(value))]
    return shlex.join(["simsearch", "llm", "sweep", *words])
