"""JSON Lines, each line a list of numbers or an object with one."""

import contextlib
import json
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._errors import FormatError
from .._inputs.dtypes import Array
from .collector import Collector
from .contents import Contents, Request
from .lines import Line, open_lines
from .names import Kind, is_vector_name, pick_columns

_NUMBER_TYPES = {int, float}  # and not bool
_DOCUMENT = re.compile(r"\s*(\[\s*[\[{]|[\[{]\s*$)")


def _decode(text: str, line: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        cause = "the line ends early; is the file truncated?" if error.pos >= len(text.rstrip()) else error.msg
        raise FormatError(f"line {line} is not JSON at column {error.colno}: {cause}") from None
    except (RecursionError, ValueError):
        raise FormatError(f"line {line} is nested too deeply, or has too long a number") from None


def _records(lines: Iterator[Line]) -> Iterator[tuple[int, Any]]:
    for number, text in lines:
        if _DOCUMENT.match(text):
            raise FormatError(
                f"line {number} starts one JSON document, but JSON Lines has a vector on each line; "
                "write it with `jq -c '.[]'`, or pandas' to_json(orient='records', lines=True)"
            )
        if text.strip():
            yield number, _decode(text, number)


def _unquoted(value: Any) -> Any:
    """Databases export a vector as the text of a list."""
    if isinstance(value, str) and value.startswith("[") and "," in value:
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def _kind(value: Any) -> Kind:
    value = _unquoted(value)
    if isinstance(value, list):
        return Kind.LIST if any(type(item) in _NUMBER_TYPES for item in value) else Kind.OTHER
    return Kind.NUMBER if type(value) in _NUMBER_TYPES else Kind.TEXT if isinstance(value, str) else Kind.OTHER


def _nests_a_vector(value: Any) -> bool:
    """Whole numbers are one only under a vector's name, since they may as well be tags or tokens."""
    waiting = [value]
    while waiting:
        value = waiting.pop()
        if isinstance(value, list) and any(type(item) is float for item in value):
            return True
        if isinstance(value, dict) and any(is_vector_name(name) and _kind(value[name]) is Kind.LIST for name in value):
            return True
        waiting += value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return False


def _fields(record: dict[str, Any], line: int, request: Request) -> tuple[list[str], str | None]:
    """The names of the vector and of the label, going by the first record."""
    names = list(record)
    # A first vector that is null or empty must be reported, not passed over for some other field.
    kinds = [
        Kind.LIST if value in (None, []) and is_vector_name(name) else _kind(value) for name, value in record.items()
    ]
    try:
        vector, label = pick_columns(names, kinds, request.key)
    except FormatError as error:
        raise FormatError(f"line {line}: {error}") from None
    if request.key is None and kinds[vector[0]] is not Kind.LIST:
        for name, value in record.items():
            if _nests_a_vector(value):
                raise FormatError(f"line {line}: the vector is nested within {name!r}; move it to the top level")
    return [names[place] for place in vector], None if label is None else names[label]


def _numeric(record: dict[str, Any]) -> set[str]:
    return {name for name, value in record.items() if type(value) in _NUMBER_TYPES}


def _vector(record: Any, fields: list[str], line: int) -> list[Any]:
    if fields:
        if absent := [name for name in fields if not isinstance(record, dict) or record.get(name) is None]:
            raise FormatError(f"line {line} has no {absent[0]!r}")
        values = [_unquoted(record[name]) for name in fields]
        record = values[0] if len(values) == 1 and isinstance(values[0], list) else values
    if not isinstance(record, list):
        raise FormatError(f"line {line} is not a list of numbers")
    if not set(map(type, record)) <= _NUMBER_TYPES:
        place = next(place for place, value in enumerate(record) if type(value) not in _NUMBER_TYPES)
        raise FormatError(f"line {line}: value {place + 1}, {json.dumps(record[place])[:40]}, is not a number")
    return record


def _parse(rows: list[list[Any]], lines: list[int]) -> Array:
    try:
        return np.array(rows, np.float64)
    except OverflowError:
        line = next(line for line, row in zip(lines, rows, strict=True) if any(abs(value) > 1e308 for value in row))
        raise FormatError(f"line {line} has a value that does not fit float32") from None


def read(request: Request) -> Contents:
    collector = Collector(request, _parse)
    fields: list[str] = []
    label, labels = None, []
    seen: set[str] | None = None  # with a field for each dimension and no key, the numeric fields so far
    with open_lines(request.path) as lines:
        for line, record in _records(lines):
            if not collector.count and isinstance(record, dict):
                fields, label = _fields(record, line, request)
                seen = _numeric(record) if request.key is None and fields[0] in _numeric(record) else None
            elif not collector.count:
                request.refuse_key()
            collector.add(line, _vector(record, fields, line))
            if seen is not None and not (numeric := _numeric(record)) <= seen:
                seen |= numeric
                if added := [name for name in _fields(record, line, request)[0] if name not in fields]:
                    raise FormatError(
                        f"line {line} has a number in {added[0]!r}, but the first line has none; "
                        "mend that, or list the vector's fields with key= (--key)"
                    )
            if request.labels and label is not None:
                labels.append(record.get(label))
    if not all(type(name) is int for name in labels):
        labels = ["" if name is None else str(name) for name in labels]
    return Contents(collector.matrix(), labels or None)
