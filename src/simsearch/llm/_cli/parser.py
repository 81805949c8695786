"""The commands and their flags."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable

from .._experiments.study import EXPERIMENTS, SCALES
from .._models.layers import KV_BYTES
from .._models.quantization import QUANTIZATIONS
from .._native.tools import TITLES
from . import advice, measuring, serving
from .options import add_prompt_source, add_target, add_workload, listed, variation


def parse(argv: list[str]) -> Namespace:
    parser = ArgumentParser(prog="simsearch llm", description="Measure and serve LLMs.", allow_abbrev=False)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, handler: Callable[[Namespace], int], summary: str) -> ArgumentParser:
        child = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        child.set_defaults(handler=handler)
        return child

    _run(command("run", measuring.run_command, "measure one workload on one server"))
    _sweep(command("sweep", measuring.sweep_command, "measure over rates, concurrencies or engines"))
    _study(command("study", measuring.study_command, "run five experiments on what limits serving"))
    _native(command("native", measuring.native_command, "measure with an engine's own benchmark tool"))
    _report(command("report", measuring.report_command, "make an HTML page of results"))
    _advise(command("advise", advice.advise_command, "size a model, and recommend an engine"))
    _add_config(command("gateway", serving.gateway_command, "serve several engines at one endpoint"))
    _switch(command("switch", serving.switch_command, "measure cold start and model switch through the gateway"))
    return parser.parse_args(_attach_values(argv))


def _run(parser: ArgumentParser) -> None:
    parser.add_argument("--json", metavar="OUT", help="write the result here; - for standard output")
    add_target(parser)
    add_workload(parser)


def _add_out(parser: ArgumentParser) -> None:
    parser.add_argument("--out", required=True, metavar="DIR", help="a folder for the results; a rerun resumes from it")


def _sweep(parser: ArgumentParser) -> None:
    _add_out(parser)
    parser.add_argument("--rates", type=listed(float), default=[], metavar="R,...", help="inf is all at once")
    parser.add_argument("--concurrencies", type=listed(int), default=[], metavar="N,...", help="closed loops")
    parser.add_argument("--vary", type=variation, metavar="SETTING=V,...", help="an engine's, as in max-running=8,32")
    parser.add_argument("--find-rate", action="store_true", help="search for the highest rate that meets --slo")
    parser.add_argument("--attainment", type=float, metavar="F", help="share of requests that must; default: 0.95")
    add_target(parser, several=True)
    add_workload(parser)


def _study(parser: ArgumentParser) -> None:
    _add_out(parser)
    parser.add_argument("--scale", choices=SCALES, default="full", help="small suits a CPU; default: full")
    parser.add_argument("--only", type=listed(str), default=[], metavar="NAME,...", help=", ".join(EXPERIMENTS))
    add_prompt_source(parser)
    add_target(parser, several=True)


def _native(parser: ArgumentParser) -> None:
    parser.add_argument("--tool", choices=TITLES, help="whose tool to run; default: the engine's own")
    parser.add_argument("--tool-executable", metavar="PATH", help="that engine's program, if it is not the one started")
    parser.add_argument("--tool-args", default="", metavar="ARGS", help="more arguments for the tool")
    _run(parser)


def _report(parser: ArgumentParser) -> None:
    parser.add_argument("results", nargs="+", metavar="RESULT", help="result files, or folders of them")
    parser.add_argument("-o", "--out", default="report.html", metavar="FILE", help="default: report.html")


def _advise(parser: ArgumentParser) -> None:
    parser.add_argument("--model", required=True, help="a GGUF file, a config.json, its folder, or a Hugging Face name")
    parser.add_argument("--context", type=int, required=True, metavar="N", help="tokens that one request may hold")
    parser.add_argument("--typical-tokens", type=int, metavar="N", help="that one usually holds; default: the context")
    parser.add_argument("--concurrent", type=int, default=1, metavar="N", help="requests at once; default: 1")
    parser.add_argument("--gpu-memory", type=float, metavar="GB", help="of each card, in GiB; default: this machine's")
    parser.add_argument("--gpus", type=int, metavar="N", help="default: 1; 0 is the CPU")
    parser.add_argument("--bandwidth", type=float, metavar="GB/S", help="of each card's memory; default: this GPU's")
    parser.add_argument("--ram", type=float, metavar="GB", help="the system's memory, in GiB")
    parser.add_argument("--ram-bandwidth", type=float, metavar="GB/S", help="for a model that is partly in RAM")
    parser.add_argument("--shared-prefix", action="store_true", help="requests share long prefixes")
    parser.add_argument("--quantization", type=str.lower, choices=QUANTIZATIONS, help="default: as the model is stored")
    parser.add_argument("--kv-dtype", choices=KV_BYTES, default="f16", help="default: f16")
    parser.add_argument("--weight-gb", type=float, metavar="GB", help="your own figure for the weights")
    parser.add_argument("--kv-bytes-per-token", type=int, metavar="N", help="your own figure for a 16-bit cache")
    parser.add_argument("--results", nargs="+", default=[], metavar="RESULT", help="a sweep's folder or files to go by")
    parser.add_argument("--format", choices=("text", "json"), default="text")


def _add_config(parser: ArgumentParser) -> None:
    parser.add_argument("config", metavar="CONFIG.toml", help="the models and their engines")


def _switch(parser: ArgumentParser) -> None:
    _add_config(parser)
    parser.add_argument("--models", type=listed(str), default=[], metavar="NAME,...", help="default: all")
    parser.add_argument("--rounds", type=int, default=3, metavar="N", help="default: 3")
    parser.add_argument("--json", metavar="OUT", help="write the result here; - for standard output")


def _attach_values(argv: list[str]) -> list[str]:
    """argparse would take the value in `--engine-args --enforce-eager` for one of its own flags."""
    joined: list[str] = []
    for word in argv:
        if joined and joined[-1] in ("--engine-args", "--tool-args"):
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined
