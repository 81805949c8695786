"""The `simsearch` command. Each subcommand is a module with `add_arguments(parser)` and `run(arguments)`."""

import argparse
import contextlib
import importlib
import os
import sys
import warnings
from typing import NoReturn, TextIO

from .. import __version__

_COMMANDS = {
    "search": "find the nearest rows of a corpus for each query in a file",
    "build": "save a file of vectors as an index",
    "demo": "search 200,000 vectors with every kernel that runs here, and check the answers",
    "info": "show the version, instruction sets and devices, or describe a file",
    "calibrate": "measure this machine, for the dispatcher",
    "explain": "show which device and kernel a search would use, and why",
    "bench": "rerun the reference study's experiments with every kernel that runs here",
    "llm": "measure and serve LLM engines",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}\n")


def _discard(stream: TextIO) -> None:
    """For one that nobody reads any more. Python would otherwise fail at exit, flushing it."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _report(command: str, message: object) -> None:
    with contextlib.suppress(OSError):
        print(f"simsearch {command}: {' '.join(str(message).splitlines())}", file=sys.stderr)


def _run(command: str, argv: list[str]) -> int:
    if command == "llm":
        return int(importlib.import_module("simsearch.llm._cli").main(argv))
    from .._errors import DeviceError

    try:
        module = importlib.import_module(f".{command}", __name__)
        parser = _Parser(prog=f"simsearch {command}", description=_COMMANDS[command])
        module.add_arguments(parser)
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *origin, **more: _report(command, f"warning: {message}")
            status = int(module.run(parser.parse_args(argv)))
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # as when piped into `head`
        _discard(sys.stdout)
        return 141
    except KeyboardInterrupt:
        return 130
    except (ValueError, TypeError, OSError, ImportError, MemoryError, DeviceError) as error:
        _report(command, str(error) or type(error).__name__)
        return 2
    finally:
        try:
            sys.stderr.flush()
        except OSError:
            _discard(sys.stderr)


def main(argv: list[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # the caller closed it, and the next file to be opened must not take its place
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
    if argv and argv[0] in _COMMANDS:
        return _run(argv[0], argv[1:])
    parser = _Parser(prog="simsearch", description="Exact vector search.")
    parser.add_argument("--version", action="version", version=f"simsearch {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND")
    for name, summary in _COMMANDS.items():
        commands.add_parser(name, help=summary)
    parser.parse_args(argv)
    parser.print_help(sys.stderr)
    return 2
