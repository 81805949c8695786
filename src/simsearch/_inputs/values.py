"""The values of attributes, and of a filter's operands: what kind they are, from any container."""

import datetime
import enum
import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from .arrays import host_values, shape_of
from .dtypes import Array
from .libraries import library_of

MOST_ATTRIBUTES = 4096
LOWEST, HIGHEST = -(2**63), 2**63 - 1
EPOCH = datetime.datetime(1970, 1, 1)
_MICROSECOND = datetime.timedelta(microseconds=1)


class Kind(enum.Enum):
    """The values are the names in messages, and in the file."""

    UNKNOWN = "no values"
    INTEGER = "integers"
    FLOAT = "floats"
    BOOLEAN = "booleans"
    STRING = "strings"
    DATETIME = "datetimes"
    ZONED = "datetimes with a time zone"
    LIST = "empty lists"
    INTEGER_LIST = "lists of integers"
    STRING_LIST = "lists of strings"
    OPAQUE = "objects"


class Opaque:
    """A value that an adapter keeps with a row, so that the two change together. No file can hold one."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value


NUMBERS = (Kind.INTEGER, Kind.FLOAT)
ELEMENTS = {Kind.LIST: Kind.UNKNOWN, Kind.INTEGER_LIST: Kind.INTEGER, Kind.STRING_LIST: Kind.STRING}
SEVERAL = (list, tuple, set, frozenset, range, np.ndarray)


class Values(NamedTuple):
    kind: Kind
    # Those that are not missing: a list of strings, tuples or Opaques, float64, or int64 (datetimes in microseconds).
    items: Any
    present: Array | None  # where they are; None if none is missing


class Lists(NamedTuple):
    """List i is items[offsets[i]:offsets[i + 1]]."""

    items: Any
    offsets: Array

    @staticmethod
    def joined(lists: Any, name: str) -> "Lists":
        """From a matrix, or a list of lists."""
        if isinstance(lists, np.ndarray) and lists.ndim == 2:
            return Lists(lists.reshape(-1), np.arange(len(lists) + 1) * lists.shape[1])
        rows = [as_sequence(row, name) for row in lists]
        offsets = np.cumsum([0, *map(len, rows)])
        if len({row.dtype if isinstance(row, np.ndarray) else None for row in rows}) == 1 and isinstance(
            rows[0], np.ndarray
        ):
            return Lists(np.concatenate(rows), offsets)
        return Lists(list(itertools.chain.from_iterable(rows)), offsets)


def as_sequence(values: Any, name: str) -> Any:
    """A list or a NumPy array."""
    if isinstance(values, list):
        return values
    if np.ma.isMaskedArray(values):
        return values.tolist()
    if isinstance(values, tuple | set | frozenset | range):
        return list(values)
    if getattr(getattr(values, "dtype", None), "time_unit", None) == "ns" and (values.to_physical() % 1000).max():
        return values.to_numpy()  # to be refused; Polars' own list would cut them off
    # Arrow and Polars turn integers into floats beside a null, and Arrow drops the time zone; so does pandas the first.
    to_list = getattr(values, "to_pylist", None) or getattr(values, "to_list", None)
    if hasattr(values, "isna"):  # pandas' arrays have only this name for it
        to_list = getattr(values, "tolist", None)
    if to_list and not _is_plain(values):
        return to_list()
    if hasattr(values, "__array__") or library_of(values):
        array = np.asarray(values) if to_list else host_values(values)
        if array.ndim:
            return array
    raise TypeError(f"{name} must be a list or an array, but got {type(values).__name__}")


def _is_plain(column: Any) -> bool:
    """Whether NumPy gets it unchanged."""
    if isinstance(getattr(column, "dtype", None), np.dtype):
        return True
    nulls = getattr(column, "null_count", 1)
    kind = str(getattr(column, "type", None) or getattr(column, "dtype", "")).lower()
    return not (nulls() if callable(nulls) else nulls) and kind.startswith(("int", "uint", "float", "double", "bool"))


def kind_of(kind: type) -> Kind | None:
    if issubclass(kind, bool | np.bool_):
        return Kind.BOOLEAN
    if issubclass(kind, int | np.integer) and not issubclass(kind, np.timedelta64):
        return Kind.INTEGER
    if issubclass(kind, float | np.floating):
        return Kind.FLOAT
    if issubclass(kind, str):
        return Kind.STRING
    if issubclass(kind, datetime.date | np.datetime64):
        return Kind.DATETIME
    if kind is Opaque:
        return Kind.OPAQUE
    return Kind.LIST if issubclass(kind, SEVERAL) else None


def _is_missing(value: Any) -> bool:
    if value is None or type(value).__name__ == "NAType":
        return True
    return isinstance(value, float | np.floating | datetime.date | np.datetime64) and bool(value != value)


def _too_fine(name: str, value: Any) -> ValueError:
    return ValueError(f"{name} has {value}, but datetimes are kept to the microsecond, in years 1 to 9999; round it")


def _from_array(array: Array, name: str) -> Values:
    kind, present = array.dtype.kind, None
    if kind in "fM" and (missing := array != array).any():
        array, present = array[~missing], ~missing
    if not len(array):
        return Values(Kind.UNKNOWN, [], present)
    if kind == "M":
        rounded = array.astype("M8[us]")
        wrong = (
            (rounded.astype(array.dtype) != array)
            | (rounded < np.datetime64("0001"))
            | (rounded >= np.datetime64("10000"))
        )
        if wrong.any():
            raise _too_fine(name, array[wrong][0])
        return Values(Kind.DATETIME, rounded.view(np.int64), present)
    if kind == "u" and int(array.max()) > HIGHEST:
        raise ValueError(f"{name} has {array.max()}, which int64 cannot hold")
    if kind == "f":
        return Values(Kind.FLOAT, array.astype(np.float64), present)
    return Values(Kind.BOOLEAN if kind == "b" else Kind.INTEGER, array.astype(np.int64), present)


def microseconds(value: Any, name: str) -> tuple[Kind, int]:
    """From 1970, in UTC if the value has a time zone."""
    if isinstance(value, np.datetime64):
        return Kind.DATETIME, int(_from_array(np.array([value]), name).items[0])
    if getattr(value, "nanosecond", 0):
        raise _too_fine(name, value)
    if not isinstance(value, datetime.datetime):
        value = datetime.datetime(value.year, value.month, value.day)
    offset, count = value.utcoffset(), (value.replace(tzinfo=None) - EPOCH) // _MICROSECOND
    return (Kind.DATETIME, count) if offset is None else (Kind.ZONED, count - offset // _MICROSECOND)


def _mixed(name: str, kinds: set[Kind]) -> TypeError:
    names = sorted("lists" if kind is Kind.LIST else kind.value for kind in kinds)
    return TypeError(f"{name} must hold values of one type, but it has {' and '.join(names)}")


def _from_objects(items: list[Any], kinds: set[Kind], name: str) -> tuple[Kind, Any]:
    if kinds == {Kind.INTEGER, Kind.FLOAT}:
        for item in items:
            if isinstance(item, int | np.integer) and not (LOWEST <= int(item) <= HIGHEST and float(item) == int(item)):
                raise ValueError(f"{name} has floats, and {item}, which a float cannot hold exactly")
        kinds = {Kind.FLOAT}
    if len(kinds) > 1:
        raise _mixed(name, kinds)
    (kind,) = kinds
    if kind is Kind.STRING:
        return kind, list(items) if set(map(type, items)) == {str} else [str.__str__(item) for item in items]
    if kind is Kind.OPAQUE:
        return kind, items
    if kind is Kind.DATETIME:
        found, counts = zip(*(microseconds(item, name) for item in items), strict=True)
        if len(set(found)) > 1:
            raise _mixed(name, set(found))
        return found[0], np.array(counts, np.int64)
    if kind is Kind.LIST:
        return _from_lists(items, name)
    try:
        return kind, np.array(items, np.float64) if kind is Kind.FLOAT else np.array(list(map(int, items)), np.int64)
    except OverflowError:
        raise ValueError(f"{name} has {max(map(int, items), key=abs)}, which int64 cannot hold") from None


def _from_lists(lists: list[Any], name: str) -> tuple[Kind, Any]:
    flat, offsets = Lists.joined(lists, name)
    kinds = set(map(kind_of, set(map(type, flat))))
    if not (kinds <= {Kind.INTEGER} or kinds == {Kind.STRING}):
        found = ", ".join(sorted({type(item).__name__ for item in flat}))
        raise TypeError(f"{name} has lists, which must hold all integers or all strings, but they hold {found}")
    element, items, _ = read_values(flat, name)
    items = items if isinstance(items, list) else items.tolist()
    kind = next(kind for kind, held in ELEMENTS.items() if held is element)
    return kind, [tuple(items[first:end]) for first, end in itertools.pairwise(offsets.tolist())]


def read_values(values: Any, name: str) -> Values:
    """None and NaN are missing."""
    items = as_sequence(values, name)
    if isinstance(items, np.ndarray):
        if items.ndim == 1 and items.dtype.kind in "biufM":
            return _from_array(items, name)
        if items.dtype.kind not in "biuOUT":
            raise TypeError(f"{name} is an array of {items.dtype} with shape {items.shape}, which no attribute holds")
        items = items.tolist()
    types, present = set(map(type, items)), None
    if not types <= {str, int, bool, list, Opaque} and any(missing := list(map(_is_missing, items))):
        present = ~np.array(missing)
        items = list(itertools.compress(items, present))
        types = set(map(type, items))
    kinds = set()
    for held in types:
        if (kind := kind_of(held)) is None:
            raise TypeError(
                f"{name} has a {held.__name__}, but attributes are integers, floats, booleans, strings, datetimes, "
                "and lists of integers or of strings"
            )
        kinds.add(kind)
    return Values(*_from_objects(items, kinds, name), present) if kinds else Values(Kind.UNKNOWN, [], present)


def columns_of(attributes: Any) -> list[tuple[Any, Any]]:
    """Of a dict, a data frame or an Arrow table."""
    if isinstance(attributes, Mapping) or (hasattr(attributes, "columns") and hasattr(attributes, "items")):
        return list(attributes.items())
    if hasattr(attributes, "column_names"):
        return list(zip(attributes.column_names, attributes.columns, strict=True))
    if hasattr(attributes, "get_columns"):
        return [(column.name, column) for column in attributes.get_columns()]
    raise TypeError(
        f"attributes must be a dict of columns, a data frame or an Arrow table, but got {type(attributes).__name__}"
    )


def read_attributes(attributes: Any, rows: int) -> dict[str, Values]:
    columns = [] if attributes is None else columns_of(attributes)
    if len(columns) > MOST_ATTRIBUTES:
        raise ValueError(f"an index can have {MOST_ATTRIBUTES:,} attributes, but {len(columns):,} were given")
    read: dict[str, Values] = {}
    for name, column in columns:
        if not isinstance(name, str) or name.startswith("$"):
            raise TypeError(f"an attribute's name must be a string that does not begin with '$', but got {name!r}")
        if name in read:
            raise ValueError(f"attribute {name!r} was given twice")
        if isinstance(column, set | frozenset):
            raise TypeError(f"attribute {name!r} is a set, which has no order; give a list with a value for each row")
        if isinstance(column, str | bytes | Mapping) or not hasattr(column, "__len__") or shape_of(column) == ():
            column = as_sequence(column, f"attribute {name!r}")  # which has a length, unless it is refused
        if len(column) != rows:
            raise ValueError(f"attribute {name!r} must have a value for each of the {rows} rows, but has {len(column)}")
        read[str.__str__(name)] = read_values(column, f"attribute {name!r}")
    return read
