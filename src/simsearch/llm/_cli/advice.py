"""advise, and its text form."""

import json
from argparse import Namespace
from typing import Any

from .._advice.advise import advise
from .._report.columns import show
from .._results import load_results
from .display import say

_LIMITS = {
    "memory": "memory: the model and its cache fill the device",
    "capacity": "capacity: requests beyond those that can run will queue",
    "latency": "latency: there is room for every request, so the pace of decoding decides",
}


def advise_command(args: Namespace) -> int:
    settings = {name: value for name, value in vars(args).items() if name not in ("handler", "format")}
    settings["results"] = load_results(args.results)
    advice = advise(**settings)
    if args.format == "json":
        print(json.dumps(advice, indent=1))
    else:
        _show_advice(advice)
    return 0


def _gb(count: float) -> str:
    return f"{count / 1e9:,.2f} GB"


def _floor(advice: dict[str, Any]) -> str:
    """Of what the commands launch."""
    launched = advice["deployment"]
    read, from_ram = launched["decode_bytes_per_token"], (launched["offload"] or {}).get("ram_bytes_per_token", 0)
    if not launched["fits"]:
        return "unknown while the model does not fit"
    where = f"{_gb(read)} read for each token" + (f", {_gb(from_ram)} of it from RAM" if from_ram else "")
    if not launched["decode_floor_ms"]:
        speed, ram_speed = advice["bandwidth_gb_s"] or 1000, advice["ram_bandwidth_gb_s"] or 50  # as an example
        ms = ((read - from_ram) / speed + from_ram / ram_speed) / 1e6
        floor = f"{where}, which is {show(ms)} ms at {speed:,.0f} GB/s"
        if from_ram:
            return f"{floor} and {ram_speed:,.0f} GB/s; give --bandwidth and --ram-bandwidth for this machine"
        return f"{floor}; give --bandwidth for this device"
    floor = f"{show(launched['decode_floor_ms'])} ms a token alone"
    if from_ram or launched["precision"] != advice["precision"] or not advice["decode_floor_full_ms"]:
        return f"{floor}: {where}"
    full = f"{show(advice['decode_floor_full_ms'])} ms with the cache full of whole contexts"
    return f"{floor}, {full}, at {advice['bandwidth_gb_s']:,.0f} GB/s"


def _show_advice(advice: dict[str, Any]) -> None:
    def room(fits: str, count: str, tokens: str) -> str:
        requests = f"room for {advice[count]:,} requests of {advice[tokens]:,} tokens"
        return f"{'yes' if advice[fits] else 'no'}: {requests}, and {advice['concurrent']:,} asked for"

    launched, count = advice["deployment"], f"{advice['gpus']} x " if advice["gpus"] > 1 else ""
    plan = f"{launched['precision'] or '16 bits'}, {_gb(launched['weight_bytes'])}, {launched['max_running']:,} at once"
    if offload := launched["offload"]:
        plan += f"; with the cache, {_gb(offload['gpu_bytes'])} on the GPU and {_gb(offload['ram_bytes'])} in RAM"
    typical = {"Typically": room("fits_typical", "max_concurrent_typical", "typical_tokens")}
    lines = {
        "Model": f"{advice['model']} ({advice['architecture']}, {advice['precision'] or '16 bits assumed'})",
        "Device": f"{count}{advice['device']}, {_gb(advice['usable_bytes'])} usable",
        "Weights": f"{_gb(advice['weight_bytes'])}, by the {advice['weight_source']}",
        "KV cache": f"{advice['kv_bytes_per_token']:,} bytes a token, {_gb(advice['kv_bytes_per_request'])} a full "
        f"request; {_gb(advice['kv_cache_bytes'])} are left, for {advice['kv_cache_tokens']:,} tokens",
        "Fits": room("fits", "max_concurrent", "context"),
        **(typical if advice["typical_tokens"] < advice["context"] else {}),
        "Limit": _LIMITS[advice["limit"]],
        "Engine": ", or else ".join([advice["engine"], *advice["alternatives"]]),
        "Deployment": plan + ("" if launched["fits"] else ". That is more than this machine has"),
        "Decode floor": _floor(advice),
    }
    for label, text in lines.items():
        say(f"{label:<14}{text}")
    say("\n" + "\n".join(f"- {line}" for line in advice["reasons"] + advice["notes"]))
    say(f"\nLaunch it:\n  {advice['launch_command']}\n\nTest the advice:\n  {advice['sweep_command']}")
