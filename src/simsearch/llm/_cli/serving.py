"""gateway and switch."""

from argparse import Namespace

from .._gateway.app import serve_gateway
from .._gateway.switch import measure_switch
from .display import show_table
from .measuring import check_output, write_output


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
