"""Which columns of a table hold the vectors, and which the labels: in text, JSON, Parquet and Arrow alike."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias, TypeVar

import numpy as np

from .._errors import FormatError
from . import names as known
from .contents import Column, Request

Field: TypeAlias = tuple[str, ...]  # a column's name, after those of the objects or structs around it

# What a column holds, as a letter, so that the kinds of a row are a string. OPAQUE is bytes, or lists of lists.
WHOLE, FRACTION, WHOLES, FRACTIONS, TEXT, OPAQUE, NULL, OTHER = "w", "f", "W", "F", "t", "p", "n", "o"
NUMBER, LIST = WHOLE + FRACTION, WHOLES + FRACTIONS

_NUMBERED = re.compile(r"(.*?)[_ .\[-]?(\d{1,9})\]?", re.S)
_FIRST_DIMENSION = re.compile(r"\D*0|[VXvx]1")
_SLICE = re.compile(r"(-?\d{1,9})?:(-?\d{1,9})?")
_RIVAL_COLUMNS = 8  # so many numbered ones are as much a vector as a list is
_MOST_LABEL_COLUMNS = 16
_C = TypeVar("_C", bound=Column)


def by_name(columns: Iterable[tuple[str, _C]]) -> dict[str, _C | None]:
    """None for a name that columns share, unless they are equal, as the key of a join is."""
    named: dict[str, _C | None] = {}
    for name, values in columns:
        if (first := named.setdefault(name, values)) is not values and (first is None or list(first) != list(values)):
            named[name] = None
    return named


def namesakes(names: Sequence[str], place: int) -> list[int]:
    """The place, and any others that have its name."""
    return [other for other, name in enumerate(names) if name == names[place]] if names and names[place] else [place]


def _families(names: Sequence[str]) -> dict[str, list[int]]:
    """Columns such as x0, x1, x2, by their prefix. In the order of their numbers, wherever they stand."""
    families = defaultdict(list)
    for place, name in enumerate(names):
        if match := _NUMBERED.fullmatch(name):
            families[match[1]].append((int(match[2]), place))
    return {prefix: [place for _, place in sorted(members)] for prefix, members in families.items()}


def is_family(names: Sequence[str]) -> bool:
    return any(len(family) == len(names) for family in _families(names).values())


def sliced(key: object, width: int) -> list[int]:
    """The columns that a key such as "1:" gives. None do for any other key."""
    match = _SLICE.fullmatch(key) if isinstance(key, str) else None
    return list(range(width))[int(match[1] or 0) : int(match[2] or width)] if match else []


def _keyed(names: Sequence[str], key: str | tuple[str, ...]) -> list[int]:
    places = {name: place for place, name in reversed(list(enumerate(names)))}
    several = isinstance(key, str) and (sliced(key, len(names)) or _families(names).get(key.rstrip("_ .-")))
    if several and key not in places:
        return several
    wanted = [key] if isinstance(key, str) else key
    if absent := [name for name in wanted if name not in places]:
        raise known.no_such(absent[0], names)
    return [places[name] for name in wanted]


def _unkeyed(fields: Sequence[Field], names: Sequence[str], kinds: str) -> list[int]:
    top = {place for place, field in enumerate(fields) if len(field) == 1}
    dimensions = {place for place in top if not known.is_label_name(names[place])}
    numbers, lists = {p for p in dimensions if kinds[p] in NUMBER}, {p for p, kind in enumerate(kinds) if kind in LIST}
    # Whatever its values: a column of the family that is not numbers must be an error, not a lost dimension.
    family = next((f for f in _families(names).values() if len(f) > 1 and 2 * len(numbers & {*f}) > len(numbers)), [])
    # Whole numbers may be tags or tokens. A list within a field counts only if none at the top is likely a vector.
    named = {place for place in lists if known.is_vector_name(fields[place][-1])}
    likely = named | {place for place in lists if kinds[place] == FRACTIONS}
    lists = lists & top if likely & top else lists & top | likely
    chosen, sure = sorted(lists & named or lists), bool(lists & named or likely & top)
    rivals = len(family) >= _RIVAL_COLUMNS if sure else sum(kinds[place] == FRACTION for place in numbers) > 2
    if chosen[1:] or (chosen and rivals and not lists & named):
        raise known.could_be_any(names[place] for place in [*sorted(lists), *sorted(numbers) * rivals])
    if sure or (family and not chosen):
        return chosen or family
    # Nothing doubtful stands in for vectors that cannot be read. But a first column "vector" may have their names.
    for place, name in enumerate(names):
        promising = known.is_vector_name(re.split("[_.]", name)[-1]) and (place or len(numbers) < 2)
        if kinds[place] not in NUMBER + LIST and (promising or (kinds[place] == OPAQUE and place in dimensions)):
            cause = f"{name!r} should hold the vectors, but its values are not flat lists of numbers"
            raise FormatError(f"{cause}; if other columns do, name them with key= (--key)")
    if not chosen and not numbers:
        raise FormatError(f"no column holds vectors or numbers; the file has {known.listed(names)}")
    return chosen or sorted(dimensions.intersection(range(min(numbers), max(numbers) + 1)))


def pick_vector(fields: Sequence[Field], kinds: str, where: str, request: Request) -> list[int]:
    """One column of lists, or one of numbers for each dimension. where: begins a message."""
    names = [".".join(field) for field in fields]
    try:
        vector = _unkeyed(fields, names, kinds) if request.key is None else _keyed(names, request.key)
    except FormatError as error:
        raise FormatError(f"{where}{error}") from None
    by_names = (
        is_family([names[place] for place in vector]) if request.key is None else not sliced(request.key, len(names))
    )
    if by_names:
        counts = Counter(names)
        if shared := next((names[place] for place in vector if counts[names[place]] > 1), None):
            choice = f"or give the vector's places with key= (--key), as in key='{vector[0]}:{max(vector) + 1}'"
            raise FormatError(f"{where}{known.shared_name(shared)}, {choice}")
    whole, first = [place for place in vector if kinds[place] == WHOLE], names[vector[0]]
    if request.key is None and 0 < 2 * len(whole) < len(vector) and not is_family([names[place] for place in vector]):
        doubt = "has whole numbers beside fractions, read as a dimension; key= (--key) chooses the columns"
        request.warn(f"column {names[whole[0]]!r}", doubt)
    stray = len(vector) == 1 and kinds[vector[0]] in NUMBER and kinds.replace(NULL, "")[1:]
    if request.key is None and stray and not (known.is_vector_name(first) or _FIRST_DIMENSION.fullmatch(first)):
        raise FormatError(f"{where}no column holds vectors; if the number in {first!r} is one, name it in key= (--key)")
    return vector


def label_columns(fields: Sequence[Field], kinds: str, vector: Sequence[Field]) -> dict[str, int]:
    """The places of those that could be the labels, best first. They are beside the vector, or further out."""
    taken, around, ranked = set(vector), {vector[0][:depth] for depth in range(len(vector[0]))}, []
    for place, field in enumerate(fields):
        if field not in taken and field[:-1] in around and kinds[place] in TEXT + NUMBER:
            taken.add(field)
            name, match = field[-1], known.LABEL_NAME.fullmatch(field[-1])
            callers_own = name == "custom_id" and vector[0][1:]  # in OpenAI's batches, "id" is the service's
            tests = callers_own, match and match[1], match, kinds[place] == TEXT, known.ASIDE_NAME.fullmatch(name)
            ranked += [(rank, place) for rank, test in enumerate([*tests, known.is_label_name(name)]) if test][:1]
    return {".".join(fields[place]): place for _, place in sorted(ranked)[:_MOST_LABEL_COLUMNS]}


def tells_rows_apart(name: str, values: Column) -> bool:
    if len(values) == 1:  # which cannot show that these fields of a service's reply never vary
        return name.rpartition(".")[2] not in ("object", "model")
    return any(value != values[0] for value in values)


def pick_labels(candidates: Mapping[str, Column | None]) -> Column | None:
    """A constant is no label, unless its name says so and there is nothing better than row numbers."""
    chosen = None
    for name, values in candidates.items():
        if chosen is not None and known.ROW_NUMBER_NAME.fullmatch(name):
            break
        if values is None:
            raise FormatError(f"the labels are in doubt, since {known.shared_name(name)}")
        if tells_rows_apart(name, values):
            chosen = values
            break
        if chosen is None and known.is_label_name(name):
            chosen = values
    if chosen is None or isinstance(chosen, np.ndarray) or all(type(label) is int for label in chosen):
        return chosen
    return ["" if label is None else str(label) for label in chosen]
