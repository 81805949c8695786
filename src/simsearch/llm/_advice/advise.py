"""First whether the model fits with its context, then whether the load can be served, then with what."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from .._engines.settings import Engine
from .._engines.table import launch_command
from .._errors import SettingError, check_choice, check_count, check_positive
from .._files import PathLike
from .._models.layers import KV_BYTES, Size
from .._models.quantization import QUANTIZATIONS
from .._models.size import size_of
from .._results import Result
from .choice import by_results, by_rules
from .commands import engine_for, sweep_command
from .deployment import GGUF_ENGINES, TIGHT, Deployment, Fit, Need, deploy
from .machine import find_machine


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
    typical_tokens: int | None = None,
    ram: float | None = None,
    ram_bandwidth: float | None = None,
    weight_gb: float | None = None,
    kv_bytes_per_token: int | None = None,
) -> dict[str, Any]:
    """Sizes a model and recommends an engine. `gpu_memory` (of each card) and `ram` are in GiB, bandwidths in GB/s."""
    check_count("context", context, optional=False)
    check_count("concurrent", concurrent, optional=False)
    check_count("typical_tokens", typical_tokens)
    check_count("kv_bytes_per_token", kv_bytes_per_token)
    check_positive("weight_gb", weight_gb, 100_000)
    check_choice("kv_dtype", kv_dtype, KV_BYTES)
    if quantization is not None:
        quantization = quantization.lower()
        check_choice("quantization", quantization, QUANTIZATIONS)
    if typical_tokens and typical_tokens > context:
        raise SettingError("typical_tokens", f"must not exceed the context of {context:,}, got {typical_tokens:,}")
    name, machine = os.fspath(model), find_machine(gpu_memory, gpus, bandwidth, ram, ram_bandwidth)
    size = size_of(name, quantization, weight_gb and weight_gb * 1e9, kv_bytes_per_token)
    need = Need(context, typical_tokens or context, concurrent, shared_prefix, kv_dtype)

    # llama.cpp gives each card some layers. The others give each a part of every layer, and need an even split.
    shards = _shards(size, machine.gpus)
    layered, sharded = Fit(size, machine, need), Fit(size, replace(machine, gpus=shards), need, max(1, shards))
    choice = by_results(results, name, concurrent, shared_prefix) if results else by_rules(layered, sharded)
    paged = choice.engine not in GGUF_ENGINES
    fit = sharded if paged else layered
    if fit.machine != machine:
        uneven = f"Its {size.heads} heads and {size.kv_heads} KV heads do not divide among {machine.gpus} cards"
        choice.notes.append(f"{uneven}, so this advice uses {shards}.")
    deployment = deploy(choice.engine, replace(fit, need=replace(need, concurrent=choice.max_running or concurrent)))
    engine = engine_for(choice.engine, name, deployment, quantization)

    room, typical_room = fit.room(context), fit.room(need.typical)
    limit = "memory" if not room else "capacity" if (typical_room if paged else room) < concurrent else "latency"
    full_bytes = size.decode_bytes + min(concurrent, room) * fit.request_bytes(context)
    return {
        "model": name,
        "architecture": size.architecture,
        "precision": size.precision,
        "context": context,
        "typical_tokens": need.typical,
        "concurrent": concurrent,
        "device": machine.name,
        "gpus": fit.machine.gpus,
        "usable_bytes": fit.machine.usable,
        "weight_bytes": size.weight_bytes,
        "weight_source": size.source,
        "kv_bytes_per_token": size.token_bytes(kv_dtype),
        "kv_bytes_per_request": size.request_bytes(context, kv_dtype),
        "kv_cache_bytes": fit.spare_bytes,
        "kv_cache_tokens": fit.spare_bytes * context // fit.request_bytes(context),
        "max_concurrent": room,
        "max_concurrent_typical": typical_room,
        "fits": room >= concurrent,
        "fits_typical": typical_room >= concurrent,
        "limit": choice.limit or limit,
        "decode_bytes_per_token": size.decode_bytes,
        "bandwidth_gb_s": machine.bandwidth and machine.bandwidth / 1e9,
        "ram_bandwidth_gb_s": ram_bandwidth,
        "decode_floor_ms": _floor_ms(fit, size.decode_bytes) if room else None,
        "decode_floor_full_ms": _floor_ms(fit, full_bytes) if room else None,
        "engine": choice.engine,
        "alternatives": choice.alternatives,
        "deployment": _describe(deployment),
        "basis": "results" if results else "rules",
        "reasons": [*choice.reasons, *([] if paged else _llamacpp_reasons(fit, deployment))],
        "notes": [*choice.notes, *size.notes, *_notes(engine, name, fit, deployment)],
        "launch_command": launch_command(engine),
        "sweep_command": sweep_command(engine, choice.alternatives, deployment, need),
    }


def _shards(size: Size, gpus: int) -> int:
    """The most cards that tensor parallelism accepts: each gets whole heads, and KV heads or a copy of one."""
    if size.heads is None:
        return gpus
    counts = range(1, min(gpus, size.heads) + 1)
    return max((n for n in counts if not size.heads % n and not (size.kv_heads % n and n % size.kv_heads)), default=0)


def _floor_ms(fit: Fit, read_bytes: float, from_ram: float = 0) -> float | None:
    """Cards that hold different layers take turns, and so do a card and the CPU."""
    device, ram = fit.machine.bandwidth, fit.machine.ram_bandwidth
    if not device or (from_ram and not ram):
        return None
    return 1000 * ((read_bytes - from_ram) / (device * fit.cards) + (from_ram / ram if ram else 0))


def _describe(deployment: Deployment) -> dict[str, Any]:
    fit, split = deployment.fit, deployment.split
    size, room = fit.size, fit.room(fit.need.context)
    fits = split.ram_bytes <= TIGHT * (fit.machine.ram or float("inf")) if split else room > 0
    return {
        "precision": size.precision,
        "weight_bytes": size.weight_bytes,
        "max_running": deployment.running,
        "fits": fits,
        "decode_bytes_per_token": size.decode_bytes,
        "decode_floor_ms": _floor_ms(fit, size.decode_bytes, split.ram_read_bytes if split else 0) if fits else None,
        "offload": split
        and {
            "gpu_layers": split.gpu_layers if size.layered else None,
            "cpu_expert_layers": split.cpu_expert_layers,
            "gpu_bytes": round(split.gpu_bytes),
            "ram_bytes": round(split.ram_bytes),
            "ram_bytes_per_token": round(split.ram_read_bytes),
        },
    }


def _llamacpp_reasons(asked: Fit, deployment: Deployment) -> Iterator[str]:
    fit, split, need = deployment.fit, deployment.split, asked.need

    def weighs(size: Size) -> str:
        return f"As {str(size.precision).upper()} its weights take about {size.weight_bytes / 1e9:,.1f} GB"

    if fit.size.precision != asked.size.precision:
        yield f"{weighs(fit.size)}, and the commands are sized for that."
    if split:
        depth = len(fit.size.layers)
        moved = ["the embeddings" if fit.size.layered else "some of the layers"]
        moved += [f"the experts of the first {split.cpu_expert_layers} layers"] if split.cpu_expert_layers else []
        if fit.size.layered and split.gpu_layers <= depth:
            moved.append(f"{min(depth, depth + 1 - split.gpu_layers)} of the {depth} layers")
        yield f"{split.ram_bytes / 1e9:,.1f} GB stay in RAM: {', '.join(moved)}."
    if fit.share_alone > 1:
        smaller = (form for form in asked.size.forms if replace(fit, size=form).share_alone <= 1)
        if form := next(smaller, None):
            yield f"{weighs(form)}, and it would fit whole, at some cost in quality."
    if deployment.running < need.concurrent:
        yield (
            f"Each slot holds a whole context, so {deployment.running} of the {need.concurrent} requests run and the "
            "rest queue. A shorter context or a q8_0 cache gives more slots, and so may vLLM on AWQ or FP8 weights."
        )


def _notes(engine: Engine, model: str, fit: Fit, deployment: Deployment) -> Iterator[str]:
    size, need, paged = fit.size, fit.need, engine.name not in GGUF_ENGINES
    if engine.model in ("MODEL", "MODEL.gguf"):
        precision = deployment.fit.size.precision
        yield f"{engine.model} in the commands stands for {model}, in this engine's format" + (
            f" and as {precision.upper()}." if precision else "."
        )
    if deployment.split and not (deployment.has_flags and engine.name == "llamacpp"):
        yield "The command leaves the split between GPU and RAM to the engine."
    if size.max_context and need.context > size.max_context:
        yield f"The model was made for {size.max_context:,} tokens, fewer than this context."
    if paged:
        yield "Run one engine on a card: this one reserves most of its memory."
        shared = ", and keeps a shared prefix once" if need.shared_prefix else ""
        hint = " Give --typical-tokens to see how many fit." if need.typical == need.context else ""
        yield f"This engine takes only the cache in use{shared}, and queues requests itself when it is full.{hint}"
        if any(layer.cache.state_bytes for layer in size.layers) and deployment.running > fit.room(1):
            yield "Each running request needs a state, and that many may not fit. vLLM then stops, and names the most."
    if fit.machine.gpus > 1:
        yield "If the model fits on one card, test a replica on each against tensor parallelism."
    if engine.name == "ollama":
        yield "Ollama starts without the model: import it with `ollama create`. The sweep does that itself."
    if need.kv_dtype == ("q4_0" if paged else "fp8"):
        yield f"This engine has no {need.kv_dtype} cache. The command uses its nearest type, which is larger."
