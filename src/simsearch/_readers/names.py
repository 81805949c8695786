"""Which of a file's arrays or columns are the vectors, and which the labels."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from .._errors import FormatError
from .contents import Request

_VECTOR_NAMES = ("embedding", "embeddings", "vector", "vectors", "emb", "vec")
_CORPUS_NAMES = ("train", "corpus")
_QUERY_NAMES = ("test", "queries", "query")
_LABEL_NAME = re.compile(r"(ids?|labels?|words?|tokens?|names?|keys?|uu?id)|.*[_ .-]id|(?-i:.*[a-z]I[dD])", re.I)
_ROW_NUMBER_NAME = re.compile(r"|#|index|idx|row|unnamed: \d+|__index_level_\d+__", re.I)
# Never a dimension, but labels only where there is nothing better.
_ASIDE_NAME = re.compile(r"text|title|class|target|category|cluster|(user|item|doc|movie|product|query|row)id", re.I)
_NUMBERED = re.compile(r"(.*?)[_ .\[-]?(\d{1,9})\]?", re.S)


class Kind(Enum):
    NUMBER = auto()
    LIST = auto()
    TEXT = auto()
    OTHER = auto()


class Columns(NamedTuple):
    vector: list[int]  # one of lists, or one of numbers for each dimension
    label: int | None


def _listed(names: Iterable[str]) -> str:
    shown = [repr(name[:40]) for name in names]
    return ", ".join(shown if len(shown) <= 12 else [*shown[:11], f"and {len(shown) - 11} more"]) or "nothing"


def _missing(key: object, names: Iterable[str]) -> FormatError:
    return FormatError(f"there is no {key!r} in the file; it has {_listed(names)}")


def _one_of(candidates: Collection[str], usual: Sequence[str]) -> str:
    known = [name for name in candidates if name.lower() in usual] or list(candidates)
    if len(known) > 1:
        raise FormatError(f"the vectors could be any of {_listed(candidates)}; choose one with key= (--key)")
    return known[0]


def is_vector_name(name: str) -> bool:
    return name.lower() in _VECTOR_NAMES


def is_label_name(name: str) -> bool:
    return any(pattern.fullmatch(name) for pattern in (_LABEL_NAME, _ASIDE_NAME, _ROW_NUMBER_NAME))


def pick_array(shapes: Mapping[str, tuple[int, ...]], request: Request) -> str:
    if request.key is not None:
        if not isinstance(request.key, str) or request.key not in shapes:
            raise _missing(request.key, shapes)
        return request.key
    # One query may be saved as a flat vector.
    flat = _QUERY_NAMES if request.queries else ()
    candidates = [name for name, shape in shapes.items() if len(shape) == 2 or (shape and name.lower() in flat)]
    if not candidates and len(shapes) != 1:
        raise FormatError(f"the file has no matrix; it has {_listed(shapes)}")
    return _one_of(candidates or shapes, (*(_QUERY_NAMES if request.queries else _CORPUS_NAMES), *_VECTOR_NAMES))


def pick_label_array(shapes: Mapping[str, tuple[int, ...]], vectors: str) -> str | None:
    rows = shapes[vectors][:1]
    # The labels of a corpus are not those of its queries, even when there are as many of each.
    if len(shapes[vectors]) != 2 or vectors.lower() in _QUERY_NAMES:
        return None
    return next((name for name, shape in shapes.items() if shape == rows and _LABEL_NAME.fullmatch(name)), None)


def _families(names: Sequence[str]) -> dict[str, list[int]]:
    """Columns such as x0, x1, x2, by their prefix. In the order of their numbers, wherever they stand."""
    families = defaultdict(list)
    for place, name in enumerate(names):
        if match := _NUMBERED.fullmatch(name):
            families[match[1]].append((int(match[2]), place))
    return {prefix: [place for _, place in sorted(members)] for prefix, members in families.items()}


def is_family(names: Sequence[str]) -> bool:
    return any(len(family) == len(names) for family in _families(names).values())


def _keyed(names: Sequence[str], key: str | tuple[str, ...]) -> list[int]:
    if isinstance(key, str) and key not in names and (family := _families(names).get(key.rstrip("_ .-"))):
        return family
    wanted = [key] if isinstance(key, str) else key
    for name in wanted:
        if name not in names:
            raise _missing(name, names)
    return [names.index(name) for name in wanted]


def _unkeyed(names: Sequence[str], kinds: Sequence[Kind]) -> list[int]:
    lists = {names[place]: place for place, kind in enumerate(kinds) if kind is Kind.LIST}
    numbers = [place for place, kind in enumerate(kinds) if kind is Kind.NUMBER and not is_label_name(names[place])]
    if lists:
        return [lists[_one_of(lists, _VECTOR_NAMES)]]
    # Whatever its values: a column of the family that is not numbers must be an error, not a lost dimension.
    for family in _families(names).values():
        if len(family) > 1 and 2 * len(set(family) & set(numbers)) > len(numbers):
            return family
    # Or else some count or year beside it would be taken for the vector. A first column may be the vectors' names.
    for place, name in enumerate(names):
        if is_vector_name(name) and kinds[place] is not Kind.NUMBER and (place or len(numbers) < 2):
            raise FormatError(f"{name!r} should hold the vectors, but its values are not flat lists of numbers")
    if not numbers:
        raise FormatError(f"no column holds vectors or numbers; the file has {_listed(names)}")
    return [place for place in range(numbers[0], numbers[-1] + 1) if not is_label_name(names[place])]


def pick_columns(names: Sequence[str], kinds: Sequence[Kind], key: str | tuple[str, ...] | None) -> Columns:
    vector = _unkeyed(names, kinds) if key is None else _keyed(names, key)
    others = sorted(place for place in set(range(len(names))) - set(vector) if kinds[place] in (Kind.TEXT, Kind.NUMBER))
    named = {place: match for place in others if (match := _LABEL_NAME.fullmatch(names[place]))}
    best_first = [
        *(place for place, match in named.items() if match[1]),
        *named,
        *(place for place in others if kinds[place] is Kind.TEXT),
        *(place for place in others if _ASIDE_NAME.fullmatch(names[place])),
        *(place for place in others if _ROW_NUMBER_NAME.fullmatch(names[place])),
    ]
    return Columns(vector, best_first[0] if best_first else None)
