"""Documents as attributes of their rows.

An attribute holds one type, and a metadata key may have any. So a key gets a column for each type that it has had.
"""

import datetime
import uuid
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from langchain_core.documents import Document

from .._inputs.values import HIGHEST, LOWEST, Opaque

ID, DOCUMENT = "id", "document"
UNPLACED = "unplaced"  # a document's keys whose values are in no column
MOST_COLUMNS = 256  # since each takes 8 bytes for every document

SEVERAL = (list, tuple, set, frozenset)
# For each kind of value, those that Python compares it with. All these are the kinds that have columns.
COMPARABLE = {
    "int": ("int", "float", "int list"),
    "float": ("int", "float", "int list"),
    "str": ("str", "str list"),
    **{kind: (kind,) for kind in ("date", "datetime", "zoned datetime", "uuid", "none")},
}
KINDS = {kind for kinds in COMPARABLE.values() for kind in kinds}
_INTEGERS = {int, bool, np.int64, np.int32, np.bool_}


def column_name(kind: str, key: str) -> str:
    return f"{kind}:{key}"


def typed(value: Any) -> tuple[str, Any] | None:
    """The kind of a single value, and what its column holds. A subclass has no kind: it may compare in its own way."""
    of = type(value)
    if of is str or of is np.str_:
        return "str", value
    if of in _INTEGERS:
        return ("int", int(value)) if LOWEST <= int(value) <= HIGHEST else None
    if of is float or of is np.float64:
        return "float", value
    if of is datetime.datetime:
        return "datetime" if value.utcoffset() is None else "zoned datetime", value
    if of is datetime.date:
        return "date", value
    if of is uuid.UUID:
        return "uuid", value.hex
    return ("none", True) if value is None else None


def by_kind(values: Collection[Any]) -> dict[str, list[Any]] | None:
    """As `typed`, or None if one has no kind. Long lists are mostly of one type, and then take no loop."""
    types = set(map(type, values))
    if types == {str} or (types == {int} and min(values) >= LOWEST and max(values) <= HIGHEST):
        return {types.pop().__name__: list(values)}
    groups: dict[str, list[Any]] = {}
    for found in map(typed, values):
        if found is None:
            return None
        groups.setdefault(found[0], []).append(found[1])
    return groups


def _cell(value: Any) -> tuple[str, Any] | None:
    if type(value) not in SEVERAL:
        return typed(value)
    groups = by_kind(value) if value else {"str": []}
    if groups is None or list(groups) not in (["str"], ["int"]):
        return None
    kind, items = groups.popitem()
    return f"{kind} list", items


def attributes_of(documents: Sequence[Document], existing: Collection[str]) -> dict[str, list[Any]]:
    """Columns that none of these documents has a value in are left out."""
    columns: dict[str, list[Any]] = {ID: [found.id for found in documents], DOCUMENT: list(map(Opaque, documents))}
    names = {*existing, ID, DOCUMENT, UNPLACED}

    def put(name: str, place: int, value: Any) -> None:
        if name not in columns:
            columns[name] = [None] * len(documents)
            names.add(name)
        columns[name][place] = value

    for place, document in enumerate(documents):
        unplaced = []
        for key, value in document.metadata.items():
            if not isinstance(key, str):
                continue
            cell = _cell(value)
            if cell and ((name := column_name(cell[0], str.__str__(key))) in names or len(names) < MOST_COLUMNS):
                put(name, place, cell[1])
            else:
                unplaced.append(key)
        if unplaced:
            put(UNPLACED, place, unplaced)
    return columns
