"""The entries of a user's file, each with its place for messages."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from .._errors import HarnessError
from .._files import PathLike

Entries = Iterator[tuple[str, dict[str, Any]]]
_SPACE = re.compile(r"\s*")
_DELIMITERS = ",;\t|"
_TITLE_LINES = 20


@contextmanager
def located(place: str) -> Iterator[None]:
    try:
        yield
    except HarnessError as error:
        raise HarnessError(f"{place}: {error}") from None


def json_entries(path: PathLike, text: str) -> Entries:
    """From JSON Lines, a JSON array, or indented objects in a row."""
    decoder = json.JSONDecoder()
    line, counted, at = 1, 0, 0
    while (space := _SPACE.match(text, at)) and (start := space.end()) < len(text):
        line += text.count("\n", counted, start)
        counted = start
        try:
            value, at = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            where = error.lineno if text[start] == "[" else line  # an unclosed object is noticed a line late
            raise HarnessError(f"{path}, line {where}: not JSON ({error.msg})") from None
        listed = isinstance(value, list)
        for number, entry in enumerate(value if listed else [value], 1):
            place = f"{path}, line {line}, entry {number}" if listed else f"{path}, line {line}"
            if not isinstance(entry, dict):
                raise HarnessError(f"{place}: expected a JSON object, got {json.dumps(entry)[:60]}")
            yield place, entry


def table_entries(path: PathLike, text: str, is_header: Callable[[list[str]], bool], wanted: str) -> Entries:
    """From CSV. The header is the first row that `is_header` under some delimiter; what stands above it is a title."""
    try:
        for above, line in enumerate(text.split("\n", _TITLE_LINES)[:_TITLE_LINES]):
            for delimiter in _DELIMITERS:
                if is_header(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))):
                    yield from _rows(path, text.split("\n", above)[-1], above, delimiter)
                    return
    except csv.Error as error:
        raise HarnessError(f"{path} is not CSV: {error}") from None
    raise HarnessError(f"{path} is neither JSON Lines nor CSV with a header that names {wanted}")


def _rows(path: PathLike, text: str, above: int, delimiter: str) -> Entries:
    rows = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    names = [name.strip() for name in next(rows)]
    if twice := next((name for name, count in Counter(names).items() if name and count > 1), None):
        raise HarnessError(f"{path}, line {above + 1}: two columns are named {twice!r}")
    for row in rows:
        place, cells = f"{path}, line {above + rows.line_num}", [cell.strip() for cell in row]
        if any(cells[len(names) :]):
            raise HarnessError(f"{place}: {len(cells)} cells under a header of {len(names)}")
        if any(cells) and cells != names:
            yield place, {name: cell for name, cell in zip(names, cells, strict=False) if name and cell}
