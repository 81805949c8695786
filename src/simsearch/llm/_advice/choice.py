"""Choosing an engine: by rules of thumb, or by measurements where there are some."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import PurePath

from .._errors import SettingError
from .._report.columns import pick, show
from .._report.compare import differences
from .._results import Result
from .deployment import TIGHT, Fit
from .machine import GIB

_FEW = 4  # requests at once, up to which batching gains little
_SMALL_CARD = 12.5 * GIB


@dataclass
class Choice:
    engine: str
    alternatives: list[str]
    reasons: list[str]
    limit: str | None = None  # if measured
    max_running: int | None = None  # if caps were compared
    notes: list[str] = field(default_factory=list)


def by_rules(layered: Fit, sharded: Fit) -> Choice:
    """From how it fits under llama.cpp and under tensor parallelism. More users never lead back to llama.cpp."""
    size, machine, need = layered.size, layered.machine, layered.need

    def llamacpp(reason: str, rivals: Sequence[str] = ("ollama",)) -> Choice:
        return Choice("llamacpp", list(rivals), [reason])

    if layered.share_alone > TIGHT:
        state = "barely fits" if layered.share_alone <= 1 else "does not fit"
        return llamacpp(f"The model {state}. llama.cpp has the smallest quantisations, and can keep a part in RAM.", ())
    if not machine.gpus:
        return llamacpp("There is no GPU, and llama.cpp is made for running on a CPU.")
    if machine.memory <= _SMALL_CARD and machine.gpus == 1 and need.concurrent <= _FEW:
        return llamacpp("On a card of 12 GB or less, llama.cpp with GGUF needs the least memory.")
    if need.concurrent == 1 or (need.concurrent <= _FEW and not need.shared_prefix):
        reason = "With so few requests at once batching gains little. llama.cpp or Ollama starts sooner, and"
        return llamacpp(f"{reason} takes only the memory it needs.")
    if size.gguf:
        reason = "llama.cpp is the engine for a GGUF model."
        return llamacpp(f"{reason} For this many requests, also try vLLM on the original weights.")
    if sharded.share_alone > TIGHT:
        reason = f"Its {size.heads} heads and {size.kv_heads} KV heads do not divide among {machine.gpus} cards, and"
        return llamacpp(f"{reason} memory is short on {sharded.cards}. llama.cpp splits layers among any number.", ())
    if need.shared_prefix:
        reason = "Requests share long prefixes, which SGLang's radix cache keeps once."
        return Choice("sglang", ["vllm"], [f"{reason} vLLM's prefix cache is its rival."])
    reason = "Many requests overlap, which suits vLLM's continuous batching and paged cache."
    return Choice("vllm", ["sglang"], [reason])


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
    if cap := pick(ranked[best], "varied.max_running"):
        # A cap that held no request back says only that it was enough for that many.
        choice.max_running = cap if cap < _users(nearest) else None
        choice.reasons.append(f"Of the caps on running requests that were tried, {cap} did best.")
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
