"""The form that every run's result takes, and reading results back."""

import contextlib
import os
import platform
from collections.abc import Iterable
from dataclasses import asdict
from datetime import datetime, timezone
from importlib import metadata
from pathlib import Path
from typing import Any

from ._engines import settings as engine_settings
from ._engines.identify import Identity
from ._engines.launch import Launched
from ._engines.settings import Engine
from ._errors import HarnessError
from ._files import PathLike, read_json
from ._measure.load import Load
from ._measure.summary import summarise
from ._server import Server
from ._workloads import spec

Result = dict[str, Any]
FORMAT = "simsearch-llm-run/1"
# Settings that the format gained, which are recorded only when used: a sweep knows its finished points by theirs.
_UNUSED = dict.fromkeys(("duration", "turns", "think_time", "time_unit", "speed")) | {"repeats": 1}
# Keys that it gained, which a file may lack.
_OPTIONAL = {"repeats": dict, "turns": list, "rough_percentiles": list}


def settings_of(target: Engine | Server, workload: spec.Workload, load: Load) -> dict[str, Any]:
    """Everything that decides what a run measures, and nothing secret."""
    if isinstance(target, Launched):
        target = target.engine
    if isinstance(target, Engine):
        where: dict[str, Any] = {"engine": engine_settings.recorded(target), "server": None}
    else:
        where = {"engine": None, "server": {"url": target.url, "model": target.model, "precision": target.precision}}
    for subject, table in {"workload": spec.recorded(workload), "load": asdict(load)}.items():
        where[subject] = {name: value for name, value in table.items() if (name, value) not in _UNUSED.items()}
    return where


def new_result(target: Server | None, identity: Identity, settings: dict[str, Any], tool: str) -> Result:
    """A result with every key, and no figures yet."""
    versions = {"engine": identity.version, "python": platform.python_version()}
    for package in ("simsearch", "httptools", "tokenizers"):
        versions[package] = None
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return {
        "format": FORMAT,
        "tool": tool,
        "engine": identity.engine,
        "model": identity.model,
        "precision": identity.precision,
        "date": datetime.now(timezone.utc).isoformat(timespec="seconds"),
        "experiment": None,
        "varied": None,
        "interrupted": False,
        **summarise([], {}),
        **dict.fromkeys(_OPTIONAL),
        "cold_start_s": target.cold_start_s if isinstance(target, Launched) else None,
        "gpu": None,
        "client": None,
        "warnings": list(identity.warnings),
        "settings": settings,
        "command": str(target.command) if isinstance(target, Launched) else None,
        "versions": versions,
        "host": {"platform": platform.platform(), "cpus": os.cpu_count()},
        "engine_metrics": None,
        "requests": [],
    }


def load_results(paths: PathLike | Iterable[PathLike]) -> list[Result]:
    """The results in these files and folders. Other JSON in a folder is passed over; a named file must be a result."""
    results = []
    for path in map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths):
        files = sorted(path.rglob("*.json")) if path.is_dir() else [path]
        found = [(file, value) for file in files if _is_result(value := read_json(file))]
        if not found:
            raise HarnessError(f"{path} holds no result of `simsearch llm`")
        for file, result in found:
            _check_form(file, result)
        results += sorted((result for _, result in found), key=lambda result: str(result["date"]))
    return results


def _is_result(value: object) -> bool:
    return isinstance(value, dict) and value.get("format") == FORMAT


def _check_form(file: Path, result: Result) -> None:
    blank = new_result(None, Identity(None, None, "", "", None), {}, "")
    for key, example in (item for item in blank.items() if item[0] not in _OPTIONAL):
        if key not in result or (isinstance(example, dict | list) and not isinstance(result[key], type(example))):
            raise HarnessError(f"{file} is damaged: {key!r} is missing or of the wrong type")
        if isinstance(example, int | float) and not isinstance(result[key], int | float | None):
            raise HarnessError(f"{file} is damaged: {key!r} is not a number")
    labels = {"varied": dict, **dict.fromkeys(("tool", "engine", "model", "precision", "experiment"), str)}
    for key, kind in (labels | _OPTIONAL).items():
        if result.get(key) is not None and not isinstance(result[key], kind):
            raise HarnessError(f"{file} is damaged: {key!r} is of the wrong type")
    if result.get("repeats") and not (isinstance(count := result["repeats"].get("count"), int) and count > 0):
        raise HarnessError(f"{file} is damaged: 'repeats' has no count")
