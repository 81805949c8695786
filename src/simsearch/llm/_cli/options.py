"""The flags that commands share, and the settings made from them."""

import json
import os
import shlex
from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from collections.abc import Callable
from dataclasses import fields
from typing import Any

from .._engines.settings import NAMES, Engine, engine_name
from .._errors import SettingError
from .._measure.load import ARRIVALS, Load
from .._server import Server
from .._workloads.spec import APIS, KINDS, TIME_UNITS, Workload

_LAUNCH = (
    "context",
    "max_running",
    "prefix_cache",
    "memory_fraction",
    "tensor_parallel",
    "port",
    "start_timeout",
    "log",
)


def add_target(parser: ArgumentParser, *, several: bool = False) -> None:
    group = parser.add_argument_group("what to measure")
    group.add_argument("--url", help="a running server")
    engines = f"start one of {', '.join(NAMES)}"
    if several:
        engines += ". Repeat it to compare engines; NAME=MODEL gives one its own model"
    group.add_argument("--engine", action="append", default=[], metavar="NAME", help=engines)
    group.add_argument("--model", help="the name served at --url, or the name or path that the engine loads")
    group.add_argument("--api-key", metavar="KEY", help="with --url, the default is $SIMSEARCH_API_KEY")
    group.add_argument("--precision", metavar="LABEL", help="for reports, where it cannot be found out")

    group = parser.add_argument_group("starting an engine")
    scoped = "; NAME=... applies to one engine" if several else ""
    group.add_argument("--context", type=int, metavar="N", help="tokens that one request may hold")
    group.add_argument("--max-running", type=int, metavar="N", help="the engine's cap on running requests")
    group.add_argument("--prefix-cache", action=BooleanOptionalAction, help="reuse of shared prefixes")
    group.add_argument("--memory-fraction", type=float, metavar="F", help="share of GPU memory")
    group.add_argument("--tensor-parallel", type=int, metavar="N", help="GPUs to split the model over")
    group.add_argument(
        "--executable", action="append", default=[], metavar="PATH", help=f"the engine's program{scoped}"
    )
    group.add_argument("--engine-args", action="append", default=[], metavar="ARGS", help=f"more arguments{scoped}")
    group.add_argument("--port", type=int, help="default: a free one")
    group.add_argument("--start-timeout", type=float, metavar="S", help="default: 900")
    group.add_argument("--engine-log", dest="log", metavar="FILE", help="show the engine's output, and add it to FILE")
    group.add_argument("--dry-run", action="store_true", help="print the engine's command, and stop")


def add_prompt_source(parser: Any) -> None:
    parser.add_argument("--requests", type=int, metavar="N", help="requests in a run")
    parser.add_argument("--dataset", metavar="FILE", help="the ShareGPT, JSON Lines, batch or trace file")
    parser.add_argument("--tokenizer", metavar="T", help="a tokenizer.json, its folder, or a Hugging Face name")
    parser.add_argument("--seed", type=int, default=0, help="default: 0")


def add_workload(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("workload")
    group.add_argument("--workload", choices=KINDS, default="fixed", help="default: fixed")
    drawn = "N, LOW-HIGH, normal:MEAN,SD or lognormal:MEAN,SD"
    group.add_argument("--input-tokens", type=_length, metavar="N", help=f"after any prefix: {drawn}; default: 128")
    group.add_argument("--output-tokens", type=_length, metavar="N", help="the same; default: 128, or the file's")
    group.add_argument("--prefix-tokens", type=int, metavar="N", help="for shared-prefix; default: 500")
    group.add_argument("--groups", type=int, metavar="N", help="distinct prefixes; default: 1")
    add_prompt_source(group)
    group.add_argument("--duration", type=float, metavar="S", help="send for this long, or until --requests are sent")
    group.add_argument("--turns", type=int, metavar="N", help="conversations of up to N requests")
    group.add_argument("--think-time", type=float, metavar="S", help="a user's pause after each reply")
    group.add_argument("--time-unit", choices=TIME_UNITS, help="of a trace's timestamps")
    group.add_argument("--speed", type=float, metavar="F", help="replay a trace F times as fast")
    group.add_argument("--api", choices=APIS, help="the route for plain prompts; default: completions")
    group.add_argument("--allow-eos", dest="ignore_eos", action="store_false", help="let the model stop early")
    group.add_argument("--extra-body", type=_json, metavar="JSON", help="more fields for each request")

    group = parser.add_argument_group("load (default: all requests at once)")
    group.add_argument("--rate", type=float, metavar="R", help="arrivals a second")
    group.add_argument("--arrival", choices=ARRIVALS, help="their spacing; default: poisson")
    group.add_argument("--concurrency", type=int, metavar="N", help="a closed loop of N users")
    group.add_argument("--max-in-flight", type=int, metavar="N", help="the client's cap; waiting for it is latency")
    group.add_argument("--warmup", type=int, metavar="N", help="requests before the run; default: 1")
    group.add_argument("--timeout", type=float, metavar="S", help="silence that fails a request; default: 600")
    group.add_argument("--slo", type=_slo, metavar="ttft=MS,tpot=MS,e2e=MS", help="latency targets, for goodput")
    group.add_argument("--repeats", type=int, metavar="N", help="measure N times, for confidence intervals")
    group.add_argument("--keep-cache", action="store_true", help="send the very same prompts in every run")


def listed(kind: Callable[[str], Any]) -> Callable[[str], list[Any]]:
    def parse(text: str) -> list[Any]:
        try:
            return [kind(item.strip()) for item in text.split(",")]
        except ValueError:
            raise ArgumentTypeError(f"expected a list such as 1,2,4, got {text!r}") from None

    return parse


def workload_from(args: Namespace) -> Workload:
    return Workload(args.workload, **_given(args, [field.name for field in fields(Workload)]))


def load_from(args: Namespace) -> Load:
    given = _given(args, [field.name for field in fields(Load)])
    if given.get("rate") == float("inf"):  # how other load tools spell "all at once"
        del given["rate"]
    return Load(**given)


def server_from(args: Namespace) -> Server:
    for setting in _given(args, _LAUNCH) or [name for name in ("engine_args", "dry_run") if getattr(args, name)]:
        raise SettingError(setting, "is for an engine that is started here, and cannot change the server at --url")
    key = args.api_key or os.environ.get("SIMSEARCH_API_KEY") or None
    return Server(args.url, args.model, api_key=key, precision=args.precision)


def targets_from(args: Namespace, *, several: bool = False) -> list[Engine | Server]:
    if bool(args.url) == bool(args.engine):
        raise SettingError("url", "or --engine is needed, and only one of them")
    if args.url:
        if args.executable:
            raise SettingError("executable", "is for an engine that is started here, not for --url")
        return [server_from(args)]
    if len(args.engine) > 1 and not several:
        raise SettingError("engine", "can be given once here; `simsearch llm sweep` compares engines")
    chosen = [(engine_name(name), model or args.model) for name, _, model in (e.partition("=") for e in args.engine)]
    names = [name for name, _ in chosen]
    others = [getattr(args, name, None) for name in ("dataset", "json", "tokenizer")] + [model for _, model in chosen]
    if args.log and os.path.realpath(args.log) in {os.path.realpath(path) for path in others if path}:
        raise SettingError("log", f"needs a file of its own, and {args.log} has another use here")
    if any(model is None for _, model in chosen):
        raise SettingError("model", "is needed to start an engine")
    return [
        Engine(
            name,
            model,
            executable=next(reversed(_scoped(args, "executable", name, names)), None),
            extra_args=[
                arg for text in _scoped(args, "engine_args", name, names) for arg in split("engine_args", text)
            ],
            **_given(args, [*_LAUNCH, "api_key", "precision"]),
        )
        for name, model in chosen
    ]


def split(setting: str, text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise SettingError(setting, f"cannot be split into arguments: {error}") from None


def _scoped(args: Namespace, setting: str, engine: str, engines: list[str]) -> list[str]:
    """The values that apply to this engine: those written NAME=VALUE with its name, and those with no name."""
    values = []
    for text in getattr(args, setting):
        scope, _, value = text.partition("=")
        try:
            scope = engine_name(scope) if value else ""
        except SettingError:
            scope = ""
        if scope and scope not in engines:
            raise SettingError(setting, f"names {scope}, which is not among the engines")
        if not scope and len(set(engines)) > 1:
            raise SettingError(setting, "must start with NAME= when there are several engines")
        if scope in ("", engine):
            values.append(value if scope else text)
    return values


def _given(args: Namespace, names: Any) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(args, name, None)) is not None}


def variation(text: str) -> dict[str, list[float]]:
    setting, _, values = text.partition("=")
    setting = setting.strip().replace("-", "_")
    if not values:
        raise ArgumentTypeError(f"expected a setting and its values, as in max-running=8,32, got {text!r}")
    return {setting: listed(float if setting == "memory_fraction" else int)(values)}


def _length(text: str) -> int | str:
    try:
        return int(text)
    except ValueError:
        return text


def _json(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise ArgumentTypeError(f"not JSON: {error}") from None


def _slo(text: str) -> dict[str, float]:
    try:
        pairs = (item.split("=") for item in text.split(","))
        return {name.strip().lower(): float(limit.strip().removesuffix("ms")) for name, limit in pairs}
    except ValueError:
        raise ArgumentTypeError(f"expected milliseconds, as in ttft=500,tpot=50, got {text!r}") from None
