"""`--where`: a filter, written in JSON."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from .. import Filter
from .._inputs.values import Kind
from .._readers.attributes import TYPES, as_datetime


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """JSON keeps the last of two equal names, which would drop a condition."""
    fields: dict[str, Any] = {}
    for name, value in pairs:
        if name in fields:
            raise ValueError(f"--where has {name!r} twice in one object; join the conditions with $and")
        fields[name] = value
    return fields


def _parsed(text: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_object)
    except json.JSONDecodeError as error:
        example = """'{"year": {"$gte": 2020}}'"""
        raise ValueError(f"--where is not JSON at character {error.pos + 1}: {error.msg}; try {example}") from None
    except RecursionError:
        raise ValueError("--where is nested too deeply") from None


def _changed(where: Any, change: Callable[[str, Any], Any]) -> Any:
    """With change(column, test) in place of each column's test."""
    if isinstance(where, list):
        return [_changed(part, change) for part in where]
    return {name: _changed(part, change) if name[:1] == "$" else change(name, part) for name, part in where.items()}


def _with_datetimes(column: str, test: Any) -> Any:
    if isinstance(test, dict):
        return {name: _with_datetimes(column, operand) for name, operand in test.items()}
    if isinstance(test, list):
        return [_with_datetimes(column, value) for value in test]
    try:
        return as_datetime(test) if isinstance(test, str) else test
    except ValueError:
        raise ValueError(f"--where has {test[:40]!r} for {column!r}, which needs {TYPES['datetime'][1]}") from None


class Where:
    """All of the texts must hold. What needs no corpus to check is checked before one is read."""

    def __init__(self, texts: list[str]) -> None:
        parts = list(map(_parsed, texts))
        self._where = parts[0] if len(parts) == 1 and parts[0] is not None else {"$and": parts}
        Filter(self._where)

    def columns(self) -> list[str]:
        names: list[str] = []
        _changed(self._where, lambda name, test: names.append(name))
        return names

    def suited_to(self, kinds: Mapping[str, Kind]) -> Filter:
        """JSON has no datetimes, so strings stand for them beside a column of those."""
        dated = {name for name, kind in kinds.items() if kind in (Kind.DATETIME, Kind.ZONED)}
        return Filter(_changed(self._where, lambda name, test: _with_datetimes(name, test) if name in dated else test))
