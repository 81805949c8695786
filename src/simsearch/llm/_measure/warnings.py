"""The reasons not to take a run's figures at face value."""

from collections.abc import Iterator
from typing import Any

from .load import Load

_BUSY_CPU_SHARE = 0.9
_LATE_MS = 10


def warnings_for(result: dict[str, Any], load: Load) -> list[str]:
    return [*_failures(result), *_client(result, load), *_lengths(result), *gpu_warnings(result["gpu"])]


def _failures(result: dict[str, Any]) -> Iterator[str]:
    records = result["requests"]
    for cause, count in result["failures"].items():
        example = next(record["error"] for record in records if record["cause"] == cause)
        yield f"{count} of {len(records)} requests failed with {cause}, such as: {example}"
    if result["failed"] > result["completed"]:
        yield "Most requests failed. Latencies are of the rest only, and goodput is withheld."
    calls = result["tool_calls"]
    if calls and (bad := sum(calls.values()) - calls["valid"]):
        yield f"{bad} of {sum(calls.values())} replies did not hold a valid tool call."


def _client(result: dict[str, Any], load: Load) -> Iterator[str]:
    client = result["client"]
    lag = client["lag_ms"]["p95"] or 0
    if client["cpu_share"] > _BUSY_CPU_SHARE or lag > max(_LATE_MS, 0.05 * (result["server_ttft_ms"]["p50"] or 0)):
        yield (
            f"The client was a bottleneck: it used {client['cpu_share']:.0%} of a core and ran up to {lag:.0f} ms late "
            "(p95), which inflates latency. Give it a free core, or lower the load."
        )
    openers = [record for record in result["requests"] if record["turn"] == record["repeat"] == 1]
    if load.concurrency and load.concurrency > len(openers) and not result["interrupted"]:
        few = "conversations" if result["turns"] else "requests"
        yield f"There were fewer {few} than users, so the concurrency never reached {load.concurrency}."
    waited, ttft = result["queue_ms"]["mean"], result["ttft_ms"]["mean"]
    if client["peak_in_flight"] == load.max_in_flight and waited and waited > max(_LATE_MS, 0.1 * ttft):
        yield (
            f"Requests waited in the client, behind its cap of {load.max_in_flight} in flight, for {waited:,.0f} ms of "
            f"a mean TTFT of {ttft:,.0f} ms. server_ttft_ms leaves that wait out."
        )


def _lengths(result: dict[str, Any]) -> Iterator[str]:
    done = [record for record in result["requests"] if record["ok"]]
    timed = [record for record in done if record["tool_call"] is None]  # a tool call ends when it is complete
    if short := sum(record["output_tokens"] < record["requested_tokens"] for record in timed):
        got, asked = (sum(record[name] for record in timed) for name in ("output_tokens", "requested_tokens"))
        yield f"{short} of {len(timed)} outputs were shorter than requested: {got:,} tokens came of {asked:,}."
    if long := sum(record["output_tokens"] > record["requested_tokens"] for record in done):
        yield f"{long} of {len(done)} outputs were longer than requested."
    if whole := sum(record["output_tokens"] > 1 and record["tpot_ms"] is None for record in done):
        yield f"{whole} of {len(done)} replies came in one piece: they have no TPOT, and their TTFT covers every token."
    counted = [record for record in done if record["input_tokens"] and record["server_input_tokens"]]
    if cut := sum(record["server_input_tokens"] < 0.98 * record["input_tokens"] - 1 for record in counted):
        yield f"The server read fewer tokens than were sent in {cut} prompts: it cut them, or its tokenizer differs."
    for source, how in (("tokenizer", "by tokenising their text"), ("chunks", "as chunks, which may hold several")):
        if count := sum(record["counted_by"] == source for record in done):
            yield f"The server reported no usage for {count} replies, so their tokens were counted {how}."


def gpu_warnings(gpu: dict[str, Any] | None) -> Iterator[str]:
    if gpu is None or gpu["energy_j"] is None:
        return
    if gpu["power_limit_w"] and gpu["mean_power_w"] > 1.05 * gpu["power_limit_w"]:
        yield (
            f"The mean power of {gpu['mean_power_w']:.0f} W is above the enforced limit of "
            f"{gpu['power_limit_w']:.0f} W, so the energy reading is doubtful."
        )
    if gpu["seconds"] < 2:
        yield "The run took under 2 s, too short for NVML's energy reading to be accurate."
    elif gpu["peak_utilization"] == 0:
        yield "The GPU was idle throughout, so its energy is not the engine's."
