"""Copying an engine's output, as it comes, to the user's file and to the harness's log."""

import logging
import threading
from collections.abc import Collection
from pathlib import Path

from .._errors import HarnessError
from .._files import PathLike
from .._server import hide

_log = logging.getLogger("simsearch.llm.engine")
_PERIOD_S = 0.1


class Follower:
    """The engine writes to a file of ours, so that a slow terminal never blocks it, and its keys can be left out."""

    def __init__(self, source: Path, target: PathLike, secrets: Collection[str]) -> None:
        self._target, self._secrets = target, secrets
        try:
            self._kept = open(target, "ab", buffering=0)  # noqa: SIM115
        except OSError as error:
            raise HarnessError(f"cannot write {target}: {error.strerror}") from None
        self._source = source.open("rb")
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._follow, daemon=True)
        self._thread.start()

    def finish(self) -> None:
        self._ended.set()
        self._thread.join()

    def _follow(self) -> None:
        pending, ended = b"", False
        with self._source, self._kept:
            while not ended:
                ended = self._ended.wait(_PERIOD_S)
                # Whole lines only, since a key must not be cut in two. A progress bar ends its lines with \r.
                lines = (pending + self._source.read()).splitlines(keepends=True)
                pending = lines.pop() if lines and not ended and not lines[-1].endswith((b"\n", b"\r")) else b""
                for line in lines:
                    self._copy(line.decode(errors="replace").rstrip("\r\n"))

    def _copy(self, line: str) -> None:
        for secret in self._secrets:
            line = hide(line, secret)
        _log.info("%s", line)
        try:
            if not self._kept.closed:
                self._kept.write(f"{line}\n".encode())
        except OSError as error:
            _log.warning("The rest of the engine's output is not kept in %s: %s", self._target, error.strerror)
            self._kept.close()
