"""A child program in a process group of its own, which does not outlive this process."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

from .._errors import EngineError
from .._files import PathLike
from .adapter import Command
from .log import Follower
from .settings import secrets_in

_GRACE_S = 10

# The guard blocks on a pipe that only this process holds. However this process ends, SIGKILL included, the pipe
# closes and the guard stops the group.
_GUARD = 'read _; kill -s TERM -- "-$1" && sleep 2; kill -s KILL -- "-$1"; rm -rf -- "$2"'


def find_program(name: str, install: str) -> str:
    """Looks on PATH, then beside this Python, whose environment need not be active."""
    found = shutil.which(name) or shutil.which(name, path=os.path.dirname(sys.executable))
    if found is None:
        raise EngineError(f"cannot find the program {name}. Install it ({install}), or give its path as the executable")
    return os.path.abspath(found)


class ProcessGroup:
    def __init__(self, command: Command, scratch: Path, kept_log: PathLike | None = None) -> None:
        for path, text in command.files.items():
            path.write_text(text)
        self._log = scratch / "output.log"
        self._lock = threading.Lock()
        self._stopped = False
        # An engine in another environment calls its neighbours (ninja, nvcc) by name.
        path_list = os.pathsep.join([os.path.dirname(command.args[0]), os.environ.get("PATH", os.defpath)])
        env = {**os.environ, "PATH": path_list, "PYTHONUNBUFFERED": "1", **command.env}
        with self._log.open("wb") as log:
            self._follower = Follower(self._log, kept_log, secrets_in(command.args, env)) if kept_log else None
            try:
                self._child = subprocess.Popen(
                    command.args, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
                )
            except OSError as error:
                self._finish_log()
                raise EngineError(f"cannot run {command.args[0]}: {error.strerror}") from None
        self.pid = self._child.pid
        try:
            guard = ["/bin/sh", "-c", _GUARD, "simsearch-guard", str(self.pid), str(scratch)]
            quiet = subprocess.DEVNULL
            self._guard = subprocess.Popen(
                guard, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True
            )
        except BaseException:
            self._signal(signal.SIGKILL)
            raise

    def poll(self) -> int | None:
        return self._child.poll()

    def wait(self) -> int:
        return self._child.wait()

    def log_tail(self, lines: int = 25) -> str:
        try:
            with self._log.open("rb") as log:
                log.seek(max(0, self._log.stat().st_size - 16384))
                text = log.read().decode(errors="replace")
        except FileNotFoundError:
            return ""
        return "\n".join(line[:500] for line in text.splitlines()[-lines:])

    def stop(self) -> None:
        with self._lock:
            if self._stopped:
                return
            self._stopped = True
            try:
                self._signal(signal.SIGTERM)
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self._child.wait(_GRACE_S)
            finally:  # a second Ctrl-C only cuts the grace short
                self._signal(signal.SIGKILL)
                self._child.wait()
                self._guard.kill()
                self._guard.communicate()
            # Workers hold GPU memory until they are gone, and the next engine needs it.
            deadline = time.monotonic() + _GRACE_S
            while self._has_members() and time.monotonic() < deadline:
                time.sleep(0.01)
            self._finish_log()

    def _finish_log(self) -> None:
        if self._follower:
            self._follower.finish()

    def _has_members(self) -> bool:
        """Zombies hold nothing and do not count. A container's first process may never reap them."""
        if not self._signal(0):
            return False
        for folder in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError, ValueError):
                state, _parent, group = (folder / "stat").read_bytes().rpartition(b")")[2].split()[:3]
                if int(group) == self.pid and state != b"Z":
                    return True
        return not Path("/proc/self").exists()

    def _signal(self, number: int) -> bool:
        try:
            os.killpg(self.pid, number)
        except (ProcessLookupError, PermissionError):
            return False
        return True
