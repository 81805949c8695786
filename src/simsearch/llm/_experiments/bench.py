"""Runs points one after another, keeping each in a folder so that a rerun goes on where the last one stopped."""

import hashlib
import json
import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._engines.launch import Launched, check_launch
from .._engines.settings import Engine
from .._errors import SettingError
from .._files import PathLike, check_writable, write_json
from .._measure.load import Load
from .._measure.run import read_early, run
from .._results import Result, load_results, settings_of
from .._server import Server
from .._workloads.spec import Workload

_log = logging.getLogger("simsearch.llm")
Targets = Engine | Server | Sequence[Engine | Server]


@dataclass(frozen=True)
class Point:
    experiment: str
    varied: dict[str, Any]  # the one setting that changes within the experiment, and its value here
    target: Engine | Server
    workload: Workload
    load: Load


def checked(targets: Targets) -> list[Engine | Server]:
    """The last engine's mistake should not surface only after the others have run for an hour."""
    listed = [targets] if isinstance(targets, Engine | Server) else list(targets)
    if not listed:
        raise SettingError("targets", "must name at least one engine or server")
    for target in listed:
        if isinstance(target, Engine):
            check_launch(target)
    return listed


class Bench:
    """Holds one engine at a time, since engines do not share a card, and only once a point needs it."""

    def __init__(self, out: PathLike) -> None:
        self.out = Path(out)
        check_writable(self.out / "result.json")
        self._running: Launched | None = None

    def __enter__(self) -> "Bench":
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()

    def measure(self, point: Point) -> Result:
        path = self._path(point)
        if path.exists():
            (kept,) = load_results(path)
            if kept["completed"] and not kept["interrupted"]:
                _log.info("Kept %s", path.name)
                return kept
        if self._running is None:
            read_early(point.workload)
        result = run(self._server(point.target), point.workload, point.load)
        result |= {"experiment": point.experiment, "varied": point.varied}
        write_json(path, result)
        _log.info("Wrote %s: %d completed, %d failed", path.name, result["completed"], result["failed"])
        return result

    def _path(self, point: Point) -> Path:
        settings = [point.experiment, settings_of(point.target, point.workload, point.load)]
        digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:10]
        engine = point.target.name if isinstance(point.target, Engine) else "server"
        value = next(iter(point.varied.values()), "")
        words = re.findall(r"[a-z0-9.]+", f"{engine} {point.experiment} {value}".lower())
        return self.out / f"{'-'.join(words)}-{digest}.json"

    def _server(self, target: Engine | Server) -> Server:
        if self._running is not None and (self._running.engine != target or not self._running.alive):
            self._stop()
        if not isinstance(target, Engine):
            return target
        if self._running is None:
            self._running = Launched(target)
            self._running.wait_ready()
        return self._running

    def _stop(self) -> None:
        if self._running is not None:
            self._running.stop()
            self._running = None
