"""JSON Lines and JSON: lists of numbers, or objects with one somewhere within them."""

import base64
import contextlib
import itertools
import json
import re
from collections import ChainMap
from collections.abc import Iterator, MutableMapping
from typing import Any, TypeAlias

import numpy as np

from .._errors import FormatError
from .._inputs.dtypes import Array
from . import tables
from .collector import Collector
from .contents import Found, Request
from .lines import continuing, read_lines
from .names import DEEPEST_FIELD, is_label_name, is_vector_name
from .tables import FRACTION, FRACTIONS, LIST, NULL, OPAQUE, OTHER, TEXT, WHOLE, WHOLES, Field

Record: TypeAlias = MutableMapping[Field, Any]

_LONGEST_VALUE = 1 << 30  # characters. A line or a document is parsed whole.
_ASIDE = re.compile(r"\s*($|#|//|```)")  # no line of JSON starts so
_NUMBER_TYPES = {int, float}  # and not bool


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        raise FormatError("an object has the same name twice")
    return fields


def _values(request: Request) -> Iterator[tuple[str, Any]]:
    """One for each line or, if the first is only the start of one, for the whole file."""
    decode = json.JSONDecoder(object_pairs_hook=_object).decode
    lines = (line for line in read_lines(request, _LONGEST_VALUE) if not _ASIDE.match(line[1]))
    for count, (line, text) in enumerate(lines):
        try:
            try:
                value = decode(text)
            except json.JSONDecodeError as error:
                if count or error.pos < len(text):
                    raise
                value = decode(text := "".join([text, *continuing((line, text), lines, _LONGEST_VALUE)]))
        except json.JSONDecodeError as error:
            cause = "it ends early; is the file truncated?" if error.pos >= len(text.rstrip()) else error.msg
            where = f"line {line + error.lineno - 1} is not JSON at column {error.colno}"
            raise FormatError(where + f", in the value from line {line}" * (error.lineno > 1) + f": {cause}") from None
        except (RecursionError, ValueError) as error:
            raise FormatError(f"line {line} is nested too deeply, or cannot be read: {error}") from None
        yield f"line {line}", value


def _is_rows(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], list | dict)


def _flat(value: Any, field: Field = (), peek: bool = False) -> dict[Field, Any]:
    """peek: lets the first of a list of objects, or of lists, stand for them all, unless they may be offsets."""
    if peek and _is_rows(value) and not (field and _kind(value[0]) == WHOLES and not is_vector_name(field[-1])):
        value = value[0]
    if not isinstance(value, dict) or len(field) >= DEEPEST_FIELD:
        return {field: value}
    if not peek and dict not in map(type, value.values()):  # the same, sooner
        return {(*field, name): inner for name, inner in value.items()}
    return {leaf: it for name, inner in value.items() for leaf, it in _flat(inner, (*field, name), peek).items()}


def _by_id(value: Any) -> Any:
    """An object that maps ids to vectors, as a list of objects."""
    if not isinstance(value, dict) or len(value) < 2 or not all(_kind(inner) in LIST for inner in value.values()):
        return value
    # "vector" is also a word, and in a vocabulary it is one among many of the same length.
    is_record = any(map(is_vector_name, value)) and (len(value) < 3 or len({*map(len, value.values())}) > 1)
    return value if is_record else [{"id": name, "vector": inner} for name, inner in value.items()]


def _records(where: str, record: Record, vector: Field, depth: int = 0) -> Iterator[tuple[str, Record]]:
    """One for each item of the lists on the way to the vector. A list beside a matrix has an item for each row."""
    while depth <= len(vector) and not _is_rows(record.get(field := vector[:depth])):
        depth += 1
    if depth > len(vector):
        yield where, record
        return
    items = record.pop(field)
    beside = (record.maps[0] if isinstance(record, ChainMap) else record) if field == vector else {}
    paired = {name: it for name, it in beside.items() if type(it) is list and len(it) == len(items)}
    for number, item in enumerate(items):
        inner = ChainMap({name: it[number] for name, it in paired.items()} | _flat(item, field), record)
        yield from _records(f"{where}, item {number + 1}" if items[1:2] else where, inner, vector, depth + 1)


def _decoded(value: Any, named: bool) -> Any:
    """Databases export a vector as the text of a list, and services as float32 in base64."""
    if isinstance(value, str) and (named or (value[:1] == "[" and "," in value)):
        with contextlib.suppress(ValueError, RecursionError):
            if value[:1] == "[":
                return json.loads(value)
            return np.frombuffer(base64.b64decode(value, validate=True), "<f4").tolist()
    return value


def _kind(value: Any, named: bool = False) -> str:
    """named: whether it is meant for a vector. One that is null or empty must be reported, and not passed over."""
    if named and value in (None, []):
        return FRACTIONS
    if not isinstance(value := _decoded(value, named), list):
        return {int: WHOLE, float: FRACTION, str: TEXT, type(None): NULL}.get(type(value), OTHER)
    types = set(map(type, value))
    return FRACTIONS if float in types else WHOLES if int in types else OPAQUE if list in types else OTHER


def _kinds(record: Record, request: Request) -> str:
    named = (any(map(is_vector_name, field[-1:])) or ".".join(field) == request.key for field in record)
    return "".join(map(_kind, record.values(), named))


def _vector_fields(where: str, record: Record, request: Request) -> list[Field]:
    if (fields := list(record)) == [()]:
        request.refuse_key()
        return fields
    return [fields[place] for place in tables.pick_vector(fields, _kinds(record, request), f"{where}: ", request)]


def _vector(where: str, record: Record, fields: list[Field], request: Request) -> list[Any]:
    if None in (values := list(map(record.get, fields))):
        raise FormatError(f"{where} has no {'.'.join(fields[values.index(None)]) or 'list of numbers'!r}")
    if len(values) == 1 and isinstance(decoded := _decoded(values[0], True), list):
        # OpenAI's replies say what they are, and their type is known.
        if type(values[0]) is str and values[0][:1] != "[" and record.get((*fields[0][:-1], "object")) != "embedding":
            request.warn(where, "has base64, which is read as little-endian float32; check the dimension")
        values = decoded
    if not set(map(type, values)) <= _NUMBER_TYPES:
        place = next(place for place, value in enumerate(values) if type(value) not in _NUMBER_TYPES)
        raise FormatError(f"{where}: value {place + 1}, {json.dumps(values[place])[:40]}, is not a number")
    return values


def _parse(rows: list[list[Any]], places: list[str]) -> Array:
    try:
        return np.array(rows, np.float64)
    except OverflowError:
        where = next(where for where, row in zip(places, rows, strict=True) if any(abs(value) > 1e308 for value in row))
        raise FormatError(f"{where} has a value that does not fit float32") from None


def _is_stray(field: Field, column: list[Any]) -> bool:
    """Such as a note on a few records, which would leave the others without a label."""
    having = len(column) - column.count(None)
    return having == 1 < len(column) or (2 * having <= len(column) and not is_label_name(field[-1]))


def read(request: Request) -> Found:
    values, collector = _values(request), Collector(request, _parse)
    start = list(itertools.islice(values, 2))
    start = [(where, value if start[1:] or request.key is not None else _by_id(value)) for where, value in start]
    vector = _vector_fields(start[0][0], _flat(start[0][1], peek=True), request) if start else []
    taken, seen, others = set(vector), set(vector), []
    labels: dict[Field, list[Any]] = {}
    wanted: dict[Field, bool] = {}
    for place, value in itertools.chain(start, values):
        for where, record in _records(place, _flat(value), vector[0]):
            if request.labels and not collector.count:
                fields = list(record)
                labels = {fields[p]: [] for p in tables.label_columns(fields, _kinds(record, request), vector).values()}
            collector.add(where, _vector(where, record, vector, request))
            # With a field for each dimension, the first record may lack one.
            is_wide = request.key is None and type(record[vector[0]]) in _NUMBER_TYPES
            if is_wide and (new := {field for field, it in record.items() if it is not None} - seen):
                seen |= new
                if added := set(_vector_fields(where, record, request)) - taken:
                    cause = f"{where} has a number in {min(added)[-1]!r}, but the first line has none"
                    raise FormatError(f"{cause}; mend that, or list the vector's fields with key= (--key)")
            for field, column in labels.items():
                column.append(record.get(field))
            if request.columns:
                wanted |= {it: request.wants(".".join(it)) for it in record if it not in wanted and it not in taken}
                others.append({field: it for field, it in record.items() if wanted.get(field)})
    columns = tables.by_name(
        (".".join(field), [row.get(field) for row in others] if wanted[field] else []) for field in wanted
    )
    candidates = {".".join(field): column for field, column in labels.items() if not _is_stray(field, column)}
    return Found(collector.matrix(), candidates, None, columns, [".".join(field) for field in vector])
