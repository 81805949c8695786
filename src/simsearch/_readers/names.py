"""What the names of a file's arrays and columns say, and messages that list them."""

import re
from collections.abc import Iterable

from .._errors import FormatError

DEEPEST_FIELD = 16  # names within names are looked into this far
VECTOR_NAMES = ("embedding", "embeddings", "vector", "vectors", "emb", "vec")
LABEL_NAME = re.compile(r"(ids?|labels?|words?|tokens?|names?|keys?|uu?id)|.*[_ .-]id|(?-i:.*[a-z]I[dD])", re.I)
ROW_NUMBER_NAME = re.compile(r"|#|index|idx|row|unnamed: \d+|__index_level_\d+__", re.I)
# Never a dimension, but labels only where there is nothing better.
ASIDE_NAME = re.compile(r"text|title|class|target|category|cluster|(user|item|doc|movie|product|query|row)id", re.I)


def listed(names: Iterable[str]) -> str:
    shown = [repr(name[:40]) for name in names]
    return ", ".join(shown if len(shown) <= 12 else [*shown[:11], f"and {len(shown) - 11} more"]) or "nothing"


def no_such(key: object, names: Iterable[str]) -> FormatError:
    return FormatError(f"there is no {key!r} in the file; it has {listed(names)}")


def could_be_any(names: Iterable[str]) -> FormatError:
    return FormatError(f"the vectors could be any of {listed(names)}; choose one with key= (--key)")


def shared_name(name: str) -> str:
    return f"several columns are named {name[:40]!r}; rename all but one"


def is_vector_name(name: str) -> bool:
    return name.lower() in VECTOR_NAMES


def is_label_name(name: str) -> bool:
    return any(pattern.fullmatch(name) for pattern in (LABEL_NAME, ASIDE_NAME, ROW_NUMBER_NAME))
