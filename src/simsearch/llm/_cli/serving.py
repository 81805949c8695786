"""advise, gateway and switch."""

import json
from argparse import Namespace
from typing import Any

from .._advice.advise import advise
from .._gateway.app import serve_gateway
from .._gateway.switch import measure_switch
from .._results import load_results
from .display import say, show_table
from .measuring import check_output, write_output

_LIMITS = {
    "memory": "memory: the model and its cache fill the device",
    "capacity": "capacity: requests beyond those that can run will queue",
    "latency": "latency: there is room for every request, so the pace of decoding decides",
}


def advise_command(args: Namespace) -> int:
    names = ("context", "concurrent", "gpu_memory", "gpus", "shared_prefix", "bandwidth", "quantization", "kv_dtype")
    advice = advise(args.model, results=load_results(args.results), **{name: getattr(args, name) for name in names})
    if args.format == "json":
        print(json.dumps(advice, indent=1))
    else:
        _show_advice(advice)
    return 0


def gateway_command(args: Namespace) -> int:
    serve_gateway(args.config)
    return 0


def switch_command(args: Namespace) -> int:
    check_output(args.json)
    result = measure_switch(args.config, models=args.models, rounds=args.rounds)
    if write_output(args.json, result):
        times = {
            f"{name}, {state}": model[f"{state}_ttft_ms"]
            for name, model in result["models"].items()
            for state in ("cold", "warm")
        }
        times |= {f"{switch['from']} to {switch['to']}": switch["ttft_ms"] for switch in result["switches"]}
        show_table(["First token, ms", "p50", "max"], ([name, ms["p50"], ms["max"]] for name, ms in times.items()))
    return 0


def _show_advice(advice: dict[str, Any]) -> None:
    def gb(key: str) -> str:
        return f"{advice[key] / 1e9:,.2f} GB"

    if advice["decode_floor_ms"]:
        floor = f"{advice['decode_floor_ms']:.3g} ms a token alone, {advice['decode_floor_full_ms']:.3g} ms with every "
        floor += f"request at full context, at {advice['bandwidth_gb_s']:,.0f} GB/s"
    elif advice["max_concurrent"]:
        floor = f"{gb('decode_bytes_per_token')} read for each token, which is "
        floor += f"{advice['decode_bytes_per_token'] / 1e9:.3g} ms at 1,000 GB/s; give --bandwidth for this device"
    else:
        floor = "unknown while the model does not fit"
    count = f"{advice['gpus']} x " if advice["gpus"] > 1 else ""
    lines = {
        "Model": f"{advice['model']} ({advice['architecture']}, {advice['precision'] or '16 bits assumed'})",
        "Device": f"{count}{advice['device']}, {gb('usable_bytes')} usable",
        "Weights": gb("weight_bytes"),
        "KV cache": f"{advice['kv_bytes_per_token']:,} bytes a token; {gb('kv_cache_bytes')} are left, "
        f"for {advice['kv_cache_tokens']:,} tokens",
        "Fits": f"{'yes' if advice['fits'] else 'no'}: room for {advice['max_concurrent']:,} requests of "
        f"{advice['context']:,} tokens, and {advice['concurrent']:,} asked for",
        "Limit": _LIMITS[advice["limit"]],
        "Decode floor": floor,
        "Engine": ", or else ".join([advice["engine"], *advice["alternatives"]]),
    }
    for label, text in lines.items():
        say(f"{label:<14}{text}")
    say("\n" + "\n".join(f"- {line}" for line in advice["reasons"] + advice["notes"]))
    say(f"\nLaunch it:\n  {advice['launch_command']}\n\nTest the advice:\n  {advice['sweep_command']}")
