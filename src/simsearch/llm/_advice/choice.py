"""Choosing an engine: by rules of thumb, or by measurements where there are some."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import PurePath

from .._errors import SettingError
from .._models.size import GGUF_BITS, Size
from .._report.columns import pick, show
from .._report.compare import differences
from .._results import Result
from .machine import GIB, Machine

_FEW = 4  # requests at once, up to which batching gains little
_SMALL_CARD = 12.5 * GIB
_TIGHT = 0.9


@dataclass
class Choice:
    engine: str
    alternatives: list[str]
    reasons: list[str]
    limit: str | None = None  # if measured
    notes: list[str] = field(default_factory=list)


def by_rules(size: Size, machine: Machine, request_bytes: int, concurrent: int, shared_prefix: bool) -> Choice:
    alone = (size.weight_bytes + request_bytes) / max(1, machine.usable)
    all_fit = size.weight_bytes + concurrent * request_bytes <= machine.usable
    small_card = machine.memory <= _SMALL_CARD and machine.gpus == 1
    if alone > _TIGHT:
        return Choice("llamacpp", [], _short_of_memory(size, machine, request_bytes, alone))
    if not machine.gpus:
        return Choice("llamacpp", ["ollama"], ["There is no GPU, and llama.cpp is made for running on a CPU."])
    if small_card and (concurrent <= _FEW or not all_fit):
        return Choice(
            "llamacpp", ["ollama"], ["On a card of 12 GB or less, llama.cpp with GGUF needs the least memory."]
        )
    if concurrent == 1 or (concurrent <= _FEW and not shared_prefix):
        reason = "With so few requests at once batching gains little. llama.cpp or Ollama starts sooner, and"
        return Choice("llamacpp", ["ollama"], [f"{reason} takes only the memory it needs."])
    if size.gguf:
        reason = (
            "llama.cpp is the engine for a GGUF model. For this many requests, also try vLLM on the original weights."
        )
        return Choice("llamacpp", ["ollama"], [reason])
    if shared_prefix:
        reason = (
            "Requests share long prefixes, which SGLang's radix cache keeps once. vLLM's prefix cache is its rival."
        )
        return Choice("sglang", ["vllm"], [reason])
    return Choice(
        "vllm", ["sglang"], ["Many requests overlap, which suits vLLM's continuous batching and paged cache."]
    )


def _short_of_memory(size: Size, machine: Machine, request_bytes: int, alone: float) -> list[str]:
    state = "barely fits" if alone <= 1 else "does not fit"
    reasons = [
        f"The model {state}. llama.cpp has the smallest quantisations, and can keep some layers in system memory."
    ]
    if size.parameters:
        for name, bits in GGUF_BITS.items():
            smaller = size.parameters * bits / 8
            if smaller < size.weight_bytes and smaller + request_bytes <= _TIGHT * machine.usable:
                reasons.append(
                    f"As {name.upper()} its weights take about {smaller / 1e9:.1f} GB, and one request fits."
                )
                break
    return reasons


def by_results(results: Sequence[Result], model: str, concurrent: int, shared_prefix: bool) -> Choice:
    """The best engine among the runs whose load was nearest to the one asked about."""

    def distance(run: Result) -> float:
        return abs(math.log(_users(run) / concurrent))

    finished = [run for run in results if run["engine"] and not run["interrupted"] and _users(run)]
    sound = [run for run in finished if _is_sound(run)]
    if not sound:
        raise SettingError("results", "hold no finished run of a known engine in which 95% of the requests completed")
    # A run at a fixed rate shows the rate it was offered, not what the engine can do.
    sound = [run for run in sound if not pick(run, "settings.load.rate")] or sound
    sound = [run for run in sound if (_kind(run) == "shared-prefix") == shared_prefix] or sound
    nearest = min(sound, key=distance)
    rivals = [run for run in sound if _conditions(run) == _conditions(nearest)]
    timed = all(run["goodput_per_s"] is not None for run in rivals)
    measure, unit = ("goodput_per_s", "good requests/s") if timed else ("output_tokens_per_s", "output tokens/s")
    ranked: dict[str, Result] = {}
    for run in sorted(rivals, key=lambda run: (run[measure], run["output_tokens_per_s"]), reverse=True):
        ranked.setdefault(run["engine"], run)

    figures = ", ".join(f"{engine} {show(run[measure])}" for engine, run in ranked.items())
    best, *others = ranked
    choice = Choice(best, others, [f"Measured with {_users(nearest)} requests at once, in {unit}: {figures}."])
    choice.notes += differences(list(ranked.values()))
    failing = [run for run in finished if not _is_sound(run) and _kind(run) == _kind(nearest)]
    failing = [run for run in failing if distance(run) <= distance(nearest)]
    for run in failing:
        lost = f"{run['failed']} of {run['failed'] + run['completed']} requests"
        choice.notes.append(f"{run['engine']} failed {lost} with {_users(run)} at once, so that run does not count.")
    if not others:
        choice.notes.append("Only one engine has a result at this load, so nothing was compared.")
    if PurePath(ranked[best]["model"]).name != PurePath(model).name:
        choice.notes.append(f"The measurement is of {ranked[best]['model']}. Check that this is the same model.")
    overloaded = any(run["engine"] == best and _users(nearest) < _users(run) <= concurrent for run in failing)
    choice.limit = "capacity" if overloaded else _measured_limit(ranked[best], concurrent)
    return choice


def _kind(run: Result) -> object:
    return pick(run, "settings.workload.kind")


def _is_sound(run: Result) -> bool:
    return bool(run["completed"] and run["completed"] >= 19 * run["failed"])


def _measured_limit(run: Result, concurrent: int) -> str | None:
    """Room to spare says nothing about a higher load, nor a queue about a lower one."""
    kv, waiting = (pick(run, f"engine_metrics.{gauge}") for gauge in ("kv_usage.max", "waiting.mean"))
    if waiting is None:
        return None
    limit = "memory" if (kv or 0) >= 0.95 else "capacity" if waiting >= 1 else "latency"
    carries_over = concurrent <= _users(run) if limit == "latency" else concurrent >= _users(run)
    return limit if carries_over else None


def _users(run: Result) -> int:
    return int(pick(run, "client.peak_in_flight") or pick(run, "settings.load.concurrency") or 0)


def _conditions(run: Result) -> list[object]:
    workload = {key: value for key, value in run["settings"]["workload"].items() if key not in ("tokenizer", "dataset")}
    return [
        workload,
        run["tool"],
        *(run["settings"]["load"][key] for key in ("rate", "concurrency", "max_in_flight", "slo")),
    ]
