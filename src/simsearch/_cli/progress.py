"""Progress on stderr, for work that turns out to be long. It uses no package, since searching needs none."""

import contextlib
import sys
import threading
import time
from collections.abc import Iterator

_QUIET_SECONDS = 2.0
_SECONDS_BETWEEN = {"terminal": 0.2, "log": 10.0}


def _draw(text: str) -> None:
    with contextlib.suppress(OSError):  # the work goes on when nobody is watching
        print(text, end="", file=sys.stderr, flush=True)


class Progress:
    """A thread does the showing, so that the time goes on counting during one long call."""

    def __init__(self) -> None:
        self._terminal = sys.stderr.isatty()
        self._started = time.monotonic()
        self._stage: tuple[str, str, int | None] = ("starting", "", None)
        self._done = 0
        self._drawn = False
        self._screen = threading.Lock()
        self._over = threading.Event()
        self._thread = threading.Thread(target=self._show, daemon=True)

    def stage(self, name: str, unit: str = "rows", total: int | None = None) -> None:
        self._stage, self._done = (name, unit, total), 0

    def reach(self, done: int) -> None:
        self._done = done

    @contextlib.contextmanager
    def cleared(self) -> Iterator[None]:
        """For printing results, which may go to the same terminal."""
        with self._screen:
            if self._drawn:
                _draw("\r\x1b[K")
                self._drawn = False
            yield

    def _show(self) -> None:
        wait = _QUIET_SECONDS
        while not self._over.wait(wait):
            wait = _SECONDS_BETWEEN["terminal" if self._terminal else "log"]
            (name, unit, total), done = self._stage, self._done
            count = f": {done:,} of {total:,} {unit}" if total else f": {done:,} {unit}" if done else ""
            text = f"{name}{count} ({time.monotonic() - self._started:.0f} s)"
            with self._screen:
                _draw(f"\r{text}\x1b[K" if self._terminal else f"{text}\n")
                self._drawn = self._terminal

    def __enter__(self) -> "Progress":
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._over.set()
        self._thread.join()
        with self.cleared():
            pass
