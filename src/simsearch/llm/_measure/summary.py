"""From timestamps to each request's record, and from the records to a run's figures."""

import collections
import contextlib
import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from .._errors import HarnessError
from .._server import hide
from .._workloads.spec import Prompt
from .._workloads.tokens import Counter
from .._workloads.tools import judge
from .driver import Outcome
from .reply import Reply

Record = dict[str, Any]
STATISTICS = ("mean", "p50", "p95", "p99", "max")


def distribution(values: Iterable[float | None]) -> dict[str, float | None]:
    known = np.array([value for value in values if value is not None])
    if not known.size:
        return dict.fromkeys(STATISTICS)
    figures = [known.mean(), *np.percentile(known, [50, 95, 99]), known.max()]
    return {name: round(float(figure), 3) for name, figure in zip(STATISTICS, figures, strict=True)}


def record_of(outcome: Outcome, prompt: Prompt, start: float, counter: Counter, api_key: str | None) -> Record:
    reply, scheduled = outcome.reply, outcome.scheduled
    tokens, source = _output_tokens(reply, counter)
    first = reply.times[0] if reply.times else None
    ok = reply.cause is None
    # A reply that came in one piece says nothing of the time between its tokens.
    paced = ok and tokens > 1 and first is not None and reply.times[-1] > first
    return {
        "number": outcome.number,
        "session": outcome.session,
        "turn": outcome.turn,
        "ok": ok,
        "cause": reply.cause,
        "error": reply.error and hide(reply.error, api_key)[:500],
        "scheduled_s": round(scheduled - start, 6),
        "queue_ms": _ms(reply.sent - scheduled),
        "ttft_ms": None if first is None else _ms(first - scheduled),
        "tpot_ms": _ms((reply.ended - reply.times[0]) / (tokens - 1)) if paced else None,
        "e2e_ms": _ms(reply.ended - scheduled),
        "input_tokens": prompt.input_tokens,
        "server_input_tokens": reply.reported("prompt_tokens"),
        "cached_tokens": reply.cached_tokens,
        "requested_tokens": prompt.output_tokens,
        "output_tokens": tokens,
        "counted_by": source,
        "finish_reason": reply.finish_reason and hide(reply.finish_reason, api_key),
        "tool_call": judge(prompt, list(reply.calls.values())) if ok and prompt.tools else None,
        "itl_ms": [_ms(later - earlier) for earlier, later in itertools.pairwise(reply.times)],
    }


def summarise(records: list[Record], slo: Mapping[str, float]) -> dict[str, Any]:
    """Latencies and throughput are of completed requests; the duration runs to the end of the last of any kind."""
    done = [record for record in records if record["ok"]]
    runs = _grouped(records, "repeat").values()
    seconds = sum(max(record["scheduled_s"] + record["e2e_ms"] / 1000 for record in run) for run in runs)
    output = sum(record["output_tokens"] for record in done)
    inputs = [record["server_input_tokens"] or record["input_tokens"] for record in done]
    cached = [record["cached_tokens"] for record in done if record["cached_tokens"] is not None]
    calls = collections.Counter(record["tool_call"] for record in done if record["tool_call"])
    good = sum(_meets(record, slo) for record in done)

    def per_second(count: int) -> float:
        return count / seconds if seconds else 0.0

    return {
        "completed": len(done),
        "failed": len(records) - len(done),
        "failures": dict(collections.Counter(record["cause"] for record in records if not record["ok"])),
        "duration_s": seconds,
        "input_tokens": None if None in inputs else sum(inputs),
        "output_tokens": output,
        "cached_tokens": sum(cached) if cached else None,
        "requests_per_s": per_second(len(done)),
        "output_tokens_per_s": per_second(output),
        # A server that sheds most of its load answers the rest quickly, and that is not good service.
        "goodput_per_s": per_second(good) if slo and 2 * len(done) >= len(records) else None,
        "slo_attainment": good / len(records) if slo and records else None,
        "ttft_ms": distribution(record["ttft_ms"] for record in done),
        "tpot_ms": distribution(record["tpot_ms"] for record in done),
        "itl_ms": distribution(gap for record in done for gap in record["itl_ms"]),
        "e2e_ms": distribution(record["e2e_ms"] for record in done),
        "queue_ms": distribution(record["queue_ms"] for record in done),
        "server_ttft_ms": distribution(record["ttft_ms"] - record["queue_ms"] for record in done),
        "tool_calls": {"valid": 0, **calls} if calls else None,
    }


def by_turn(records: list[Record]) -> list[dict[str, Any]]:
    """A prefix cache shows in how TTFT grows with the conversation."""
    kept = ("completed", "failed", "input_tokens", "cached_tokens", "ttft_ms", "tpot_ms")
    turns = {turn: summarise(group, {}) for turn, group in sorted(_grouped(records, "turn").items())}
    return [{"turn": turn, **{key: figures[key] for key in kept}} for turn, figures in turns.items()]


def _grouped(records: list[Record], key: str) -> dict[int, list[Record]]:
    groups: dict[int, list[Record]] = {}
    for record in records:
        groups.setdefault(record.get(key, 1), []).append(record)
    return groups


def _meets(record: Record, slo: Mapping[str, float]) -> bool:
    in_time = all((record[f"{measure}_ms"] or 0) <= limit for measure, limit in slo.items())
    return in_time and record["tool_call"] in (None, "valid")


def _output_tokens(reply: Reply, counter: Counter) -> tuple[int, str]:
    """Never the requested length: that would credit tokens that did not arrive."""
    if reply.times and (reported := reply.reported("completion_tokens")):
        return reported, "server"
    if reply.times and counter.exact and reply.cause is None:
        with contextlib.suppress(HarnessError):  # the server that counts may have died since
            return counter.count("".join(reply.pieces)), "tokenizer"
    return len(reply.times), "chunks"


def _ms(seconds: float) -> float:
    return round(seconds * 1000, 3)
