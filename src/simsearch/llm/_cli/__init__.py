"""`simsearch llm`: turns errors and signals into messages and exit statuses."""

import io
import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from .._errors import EngineError, HarnessError, SettingError, missing_extra

_FLAGS = {"extra_args": "--engine-args", "ignore_eos": "--allow-eos", "log": "--engine-log"}


def main(argv: list[str]) -> int:
    """0: done. 1: an engine failed, or no request completed. 2: bad input. 130: interrupted."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a server's text need not fit the terminal's encoding
    try:
        from .parser import parse

        args = parse(argv)
        with _as_command():
            status = int(args.handler(args))
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # as when piped into `head`; without the dup2, the flush at exit would fail again
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except SystemExit as stop:  # argparse's, after it has printed help or a mistake
        return int(stop.code or 0)
    except ModuleNotFoundError as error:
        return _fail(missing_extra(error), 2)
    except SettingError as error:
        return _fail(f"{_FLAGS.get(error.setting, '--' + error.setting.replace('_', '-'))} {error.problem}", 2)
    except HarnessError as error:
        return _fail(str(error), 1 if isinstance(error, EngineError) else 2)
    except KeyboardInterrupt:
        return _fail("interrupted", 130)


def printable(text: str) -> str:
    """Text from a server must not carry escape sequences to the terminal."""
    return "".join(letter if letter.isprintable() or letter in "\n\t" else "\ufffd" for letter in text)


class _Printable(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


def _fail(message: str, status: int) -> int:
    print(f"simsearch llm: {printable(message)}", file=sys.stderr)
    return status


@contextmanager
def _as_command() -> Iterator[None]:
    """Shows the harness's log, and lets SIGTERM end a command the way Ctrl-C does."""
    log, handler = logging.getLogger("simsearch.llm"), logging.StreamHandler()
    handler.setFormatter(_Printable())
    level = log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    in_main_thread = threading.current_thread() is threading.main_thread()
    before = signal.signal(signal.SIGTERM, _interrupt) if in_main_thread else None
    try:
        yield
    finally:
        if before is not None:
            signal.signal(signal.SIGTERM, before)
        log.removeHandler(handler)
        log.setLevel(level)


def _interrupt(number: int, frame: object) -> None:
    # asyncio installs a handler for Ctrl-C that cancels its tasks in good order. A background job ignores SIGINT.
    handler = signal.getsignal(signal.SIGINT)
    (handler if callable(handler) else signal.default_int_handler)(signal.SIGINT, None)
