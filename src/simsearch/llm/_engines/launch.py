"""Starting an engine, waiting until it serves, and stopping it."""

import logging
import shutil
import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .._errors import EngineError, SettingError
from .._files import check_writable
from .._server import Server, ask, call, hide, model_cards
from .adapter import HOST
from .process import ProcessGroup, find_program
from .settings import Engine
from .table import ADAPTERS, build_command

_log = logging.getLogger("simsearch.llm")


class Launched(Server):
    """A server whose process is ours. Creating one starts the process; `wait_ready` may then run in another thread."""

    def __init__(self, engine: Engine) -> None:
        self._adapter = ADAPTERS[engine.name]
        program = check_launch(engine)
        port = _free_port(engine.port)
        super().__init__(
            f"http://{HOST}:{port}", api_key=self._adapter.demanded_key(engine), precision=engine.precision
        )
        self.engine = engine
        self.cold_start_s: float | None = None
        self._scratch = Path(tempfile.mkdtemp(prefix="simsearch-llm-"))
        self.command = build_command(engine, port, self._scratch)
        self.command.args[0] = program
        _log.info("Starting %s with %s", self._adapter.title, engine.model)
        self._started = time.monotonic()
        try:
            self.process = ProcessGroup(self.command, self._scratch, engine.log)
        except BaseException:
            shutil.rmtree(self._scratch, ignore_errors=True)
            raise

    @property
    def alive(self) -> bool:
        return self.process.poll() is None

    def wait_ready(self) -> None:
        try:
            while not self._answers():
                if not self.alive:
                    raise EngineError(f"{self._adapter.title} {self._ending()} while starting")
                if time.monotonic() - self._started > self.engine.start_timeout:
                    raise EngineError(f"{self._adapter.title} was not ready after {self.engine.start_timeout:g} s")
                time.sleep(0.05)
            answering = time.monotonic()
            self._adapter.install_model(self.engine, self, self.command, self._scratch)
            installed = time.monotonic()
            self._adapter.load_model(self.engine, self)
        except EngineError as error:
            raise EngineError(self._with_log(str(error))) from None
        except OSError as error:
            raise EngineError(self._with_log(f"{self._adapter.title} failed to load the model: {error}")) from None
        self.cold_start_s = answering - self._started + time.monotonic() - installed
        if self.model is None:
            # Each engine derives the name it answers to from the path in its own way.
            cards = model_cards(ask(self, "/v1/models"))
            self.model = cards[0]["id"] if cards else self.engine.model

    def obituary(self) -> str:
        return self._with_log(f"{self._adapter.title} {self._ending()}")

    def stop(self) -> None:
        try:
            self.process.stop()
        finally:
            shutil.rmtree(self._scratch, ignore_errors=True)

    def _answers(self) -> bool:
        try:
            return call(self, self._adapter.ready_route, timeout=2)[0] == 200
        except OSError:
            return False

    def _ending(self) -> str:
        status = self.process.poll() or 0
        return f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"

    def _with_log(self, message: str) -> str:
        return hide(f"{message}. Its log ends:\n{self.process.log_tail()}", self.api_key)


def check_launch(engine: Engine) -> str:
    """Everything that can be checked without starting the engine. Returns the program's path."""
    adapter = ADAPTERS[engine.name]
    adapter.check(engine)
    adapter.check_model(engine)
    if engine.log:
        check_writable(engine.log)
    return find_program(engine.executable or adapter.program, adapter.install)


@contextmanager
def launch(engine: Engine) -> Iterator[Server]:
    """Starts the engine on loopback and yields it once it serves. Leaving the block stops all its processes."""
    server = Launched(engine)
    try:
        server.wait_ready()
        yield server
    finally:
        server.stop()


def _free_port(wanted: int | None) -> int:
    """A taken port must be an error: the server on it would pass the readiness check and be measured instead."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((HOST, wanted or 0))
        except OSError as error:
            raise SettingError("port", f"{wanted} cannot be used: {error.strerror}") from None
        return int(probe.getsockname()[1])
