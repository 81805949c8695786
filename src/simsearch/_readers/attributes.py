"""A table's other columns, as ids and attributes.

Delimited text has no types. A column of it is integers, floats or booleans only if every cell is plainly one, and
otherwise strings, as they are written. "name:type" overrules that, in any format. The rule is for all of a column, so
where that is in pieces, each says what it could be and `agreed_kind` decides.
"""

import contextlib
import datetime
import decimal
import json
import math
import re
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._errors import FormatError
from .._inputs.dtypes import Array
from .._inputs.values import ELEMENTS, HIGHEST, LOWEST, Kind, read_values
from . import Contents
from .formats import FORMATS
from .names import listed, shared_name

_GAPS = {"", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n"}  # in lower case, and not among strings
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(?P<fraction>(\.[0-9]+)?(e[-+]?[0-9]+)?)", re.I)
_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}")
_LIKE_A_NUMBER = re.compile(r"[-+\u2212$€£]?[\d.,'\s]+(e[-+]?\d+)?[%$€£]?", re.I)
_TOO_FINE = re.compile(r"[.,][0-9]{6}0*[1-9]")
_TRUTHS = {"true": True, "false": False}
_SAMPLE = 1000  # distinct cells, which show whether a column was meant to be numbers


def _is_integer(cell: str) -> bool:
    return bool(_INTEGER.fullmatch(cell)) and LOWEST <= int(cell) <= HIGHEST


def _is_float(cell: str) -> bool:
    match = _NUMBER.fullmatch(cell)
    return match is not None and abs(float(cell)) < (math.inf if match["fraction"] else 2**53)


def _as_integer(cell: str) -> int:
    number = decimal.Decimal(cell)
    if not LOWEST <= number <= HIGHEST or number != int(number):
        raise ValueError
    return int(number)


def _as_float(cell: str) -> float:
    return float(cell if _THOUSANDS.fullmatch(cell) else cell.replace(",", "."))


def as_datetime(text: str) -> datetime.datetime:
    """From ISO 8601. Raises ValueError."""
    if _TOO_FINE.search(text):
        raise ValueError
    return datetime.datetime.fromisoformat(re.sub("Z$", "+00:00", text))  # which Python 3.10 does not know


def _as_list(cell: str) -> list[Any]:
    if not isinstance(items := json.loads(cell), list):
        raise ValueError
    return items


# For each type that can be stated: what reads a cell, and what that expects.
TYPES: dict[str, tuple[Callable[[str], Any], str]] = {
    "int": (_as_integer, "a whole number that fits int64"),
    "float": (_as_float, "a number with no mark for thousands"),
    "bool": (lambda cell: (_TRUTHS | {"1": True, "0": False})[cell.lower()], "true, false, 1 or 0"),
    "string": (str, "text"),
    "datetime": (as_datetime, "an ISO 8601 date or time, to the microsecond"),
    "list": (_as_list, "a JSON list"),
}
# What text may be without being told, best first: the test of a cell, and the type that reads it.
_PLAIN: dict[Kind, tuple[Callable[[str], bool], str]] = {
    Kind.INTEGER: (_is_integer, "int"),
    Kind.FLOAT: (_is_float, "float"),
    Kind.BOOLEAN: (lambda cell: cell.lower() in _TRUTHS, "bool"),
    Kind.STRING: (lambda cell: True, "string"),
}
_ALSO = {Kind.INTEGER: (Kind.INTEGER, Kind.FLOAT), Kind.LIST: tuple(ELEMENTS), Kind.UNKNOWN: ()}


class Wanted(NamedTuple):
    name: str
    type: str | None = None

    @classmethod
    def parse(cls, text: str) -> "Wanted":
        name, colon, type = text.rpartition(":")
        return cls(name, type) if colon and type in TYPES else cls(text)


def wanted_attributes(texts: Sequence[str]) -> list[Wanted]:
    wanted: dict[str, Wanted] = {}
    for column in map(Wanted.parse, texts):
        if column.name in wanted:
            raise ValueError(f"attribute {column.name!r} was given twice")
        wanted[column.name] = column
    return list(wanted.values())


class Fit(NamedTuple):
    """What a piece of a column could be."""

    path: str
    kinds: tuple[Kind, ...] = ()  # best first; none if it has no values
    absence: str | None = None  # the message, if the file has no such column
    like_numbers: bool = False
    odd_cell: str | None = None  # which keeps it from being numbers


class Piece(NamedTuple):
    """One column of a file, from row `first` on."""

    path: str
    name: str
    first: int
    values: list[Any]
    is_text: bool  # with its type still to be decided
    absence: str | None = None

    @classmethod
    def of(cls, path: str, contents: Contents, wanted: Wanted, rows: slice = slice(0, None)) -> "Piece":
        name, columns = wanted.name, contents.columns
        if name not in columns:
            absence = f"{path} has no column {name!r}; beside the vectors it has {listed(columns)}"
            absence += f"; the types are {', '.join(TYPES)}" * (":" in name)
            return cls(path, name, rows.start, [None] * len(contents.vectors[rows]), False, absence)
        if (column := columns[name]) is None:
            raise FormatError(f"{path}: {shared_name(name)}")
        values = column[rows]
        # A glob may join text to other formats.
        is_text = contents.format == FORMATS["text"][0] and all(isinstance(value, str | None) for value in values)
        piece = cls(path, name, rows.start, values, is_text)
        return piece._replace(values=piece._read_as(wanted.type), is_text=False) if wanted.type else piece

    def _error(self, place: int, cause: str) -> FormatError:
        shown = "no value" if self.values[place] in (None, "") else repr(self.values[place])[:40]
        return FormatError(f"{self.path} row {self.first + place} has {shown} in column {self.name!r}, {cause}")

    def _read_as(self, type: str) -> list[Any]:
        (read, expected), values = TYPES[type], [None] * len(self.values)
        for place, value in enumerate(self.values):
            if value is None or value != value or (self.is_text and not value):
                continue
            cell = json.dumps(value, default=str) if isinstance(value, list) else str(value)
            if type == "string" or (cell := cell.strip()).lower() not in _GAPS:
                try:
                    values[place] = read(cell)
                except (ValueError, ArithmeticError, KeyError, RecursionError):
                    raise self._error(place, f"which is not {expected}") from None
        return values

    def fit(self) -> Fit:
        if not self.is_text:
            try:
                kind = read_values(self.values, f"{self.path}: column {self.name!r}").kind
            except (TypeError, ValueError) as error:
                raise FormatError(f"{error}; or state a type, as in '{self.name}:string'") from None
            return Fit(self.path, _ALSO.get(kind, (kind,)), self.absence)
        cells = [cell for text in dict.fromkeys(self.values) if (cell := (text or "").strip()).lower() not in _GAPS]
        kinds = tuple(kind for kind, (test, _) in _PLAIN.items() if cells and all(map(test, cells)))
        like_numbers = 2 * sum(bool(_LIKE_A_NUMBER.fullmatch(cell)) for cell in cells[:_SAMPLE]) >= len(cells[:_SAMPLE])
        odd = (cell for cell in cells if not _is_integer(cell) and not _is_float(cell))
        return Fit(self.path, kinds, None, bool(cells) and like_numbers, next(odd, None))

    def typed(self, kind: Kind) -> list[Any]:
        """As the kind that was agreed."""
        # Text agrees with a kind that is not plain only where it has nothing but gaps, which every type reads alike.
        return self._read_as(_PLAIN.get(kind, _PLAIN[Kind.INTEGER])[1]) if self.is_text else self.values

    def alone(self) -> list[Any]:
        """Where it is all of its column."""
        return self.typed(agreed_kind(self.name, [self.fit()]))

    def ids(self) -> Array:
        if self.absence and self.values:
            raise FormatError(self.absence)
        ids = np.empty(len(self.values), np.int64)
        for place, value in enumerate(self.values):
            if not (_is_integer(str(value).strip()) and (self.is_text or type(value) is int)):
                advice = "; keep such a column as an attribute"
                with contextlib.suppress(ValueError, ArithmeticError):
                    advice = f"; '{self.name}:int' reads it as {_as_integer(str(value))}"
                raise self._error(place, "but an id is a plain integer that fits int64" + advice * bool(value))
            ids[place] = int(value)
        return ids


def agreed_kind(name: str, fits: Sequence[Fit]) -> Kind:
    """For all the pieces of a column. Warns where cells that look like numbers stay strings."""
    if all(fit.absence for fit in fits):
        raise FormatError(fits[0].absence)
    known = [fit for fit in fits if fit.kinds]
    kinds = known[0].kinds if known else (Kind.STRING,)
    for fit in known:
        if not (shared := tuple(kind for kind in kinds if kind in fit.kinds)):
            other = next((other for other in known if not {*other.kinds} & {*fit.kinds}), known[0])
            raise FormatError(
                f"column {name!r} holds {other.kinds[0].value} in {other.path}, but {fit.kinds[0].value} in "
                f"{fit.path}; state one type for both, as in '{name}:string'"
            )
        kinds = shared
    if kinds[0] is Kind.STRING and (doubted := next((fit for fit in fits if fit.like_numbers), None)):
        path, odd = next(((fit.path, fit.odd_cell) for fit in fits if fit.odd_cell), (doubted.path, None))
        cause = f"{odd[:40]!r} is not a plain number that fits" if odd else "no type of number holds all of it"
        choice = f"'{name}:string', '{name}:int' or '{name}:float' states its type"
        warnings.warn(f"{path}: column {name!r} is read as strings, since {cause}; {choice}", stacklevel=2)
    return kinds[0]
