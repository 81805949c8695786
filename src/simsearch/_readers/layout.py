"""Works out from its first lines how a table of text is laid out, and refuses one that could be read in two ways."""

import re
import statistics
from collections import Counter
from typing import NamedTuple

from .._errors import FormatError
from .cells import (
    PADDING,
    SPACES,
    Row,
    is_fraction,
    is_integer,
    is_missing,
    is_number,
    items_of,
    split_rows,
    starts_list,
)
from .contents import Request
from .header import find_header, promised_shape
from .lines import Line
from .names import Columns, Kind, pick_columns

_DELIMITERS = ("\t", ";", "|", ",", SPACES)  # the first wins a tie
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2},\d{3}")


class Layout(NamedTuple):
    delimiter: str
    first_line: int  # of the vectors
    header: Row | None
    width: int
    used: int  # the width without the empty columns at the end
    columns: Columns
    in_one_cell: bool
    decimal_comma: bool
    promised_rows: int | None


def _list_length(cell: str, row: Row) -> int:
    """0 for a cell that is no list."""
    if is_number(cell) or not (starts_list(cell) or len(row.cells) > 1):
        return 0
    items = items_of(cell)
    numbers = sum(map(is_number, items))
    if starts_list(cell):
        return len(items) if 2 * numbers >= len(items) else 0
    return numbers if numbers == len(items) > 1 else 0


def _values_in(row: Row) -> int:
    return max(sum(map(is_number, row.cells)), *(_list_length(cell, row) for cell in row.cells))


def _split(sample: list[Line]) -> tuple[str, list[Row]]:
    """By the delimiter that makes numbers of the most cells, and then leaves the fewest others."""
    choices = []
    for delimiter in _DELIMITERS:
        if delimiter != SPACES and not any(delimiter in text for _, text in sample):
            continue
        rows: list[Row] = []
        counts = []
        try:
            rows.extend(split_rows(iter(sample), delimiter))
        except FormatError:  # which counts against it, but the sample may just end within quotation marks
            counts.append(0)
        judged = _without_comments(rows)
        judged = judged[len(judged) // 2 :][-8:]  # clear of titles
        counts += map(_values_in, judged)
        others = sum(not is_number(cell) for row in judged for cell in row.cells)
        choices.append(((statistics.fmean(counts or [0]), -others), delimiter, rows))
    return max(choices, key=lambda choice: choice[0])[1:]


def _is_vector(cell: str, row: Row) -> bool:
    """Text such as "[1]" or "10 20" is one only where the row has nothing longer."""
    length = _list_length(cell, row)
    if starts_list(cell) and sum(map(is_fraction, items_of(cell))) > 1:
        return True
    return length > 0 and length >= _values_in(row)


def _kind(place: int, rows: list[Row]) -> Kind:
    """By the majority, so that one bad cell is reported and does not turn its column into text."""
    cells = [(row.cells[place], row) for row in rows if place < len(row.cells) and row.cells[place].strip(PADDING)]
    known = [(cell, row) for cell, row in cells if not is_missing(cell)]
    if not cells:
        return Kind.OTHER
    if known and 2 * sum(_is_vector(cell, row) for cell, row in known) >= len(known):
        return Kind.LIST
    return Kind.NUMBER if 2 * sum(is_number(cell) for cell, _ in known) >= len(known) else Kind.TEXT


def _has_id_column(rows: list[Row], kinds: list[Kind]) -> bool:
    """Whether, with no header to say so, the first of the numbers is a row number rather than a dimension."""
    ids = [row.cells[0].strip(PADDING) for row in rows]
    if kinds[0] is not Kind.NUMBER or len(set(ids)) < max(3, len(ids)) or not all(map(is_integer, ids)):
        return False
    others = [cell for row in rows for cell in row.cells[1:] if is_number(cell)]
    if sum(map(is_fraction, others)) <= 0.8 * len(others):
        return False
    if any(ids == [str(number) for number in range(first, first + len(ids))] for first in (0, 1)):
        return True
    raise FormatError(
        f"line {rows[0].line} starts with {ids[0]!r}, and the whole numbers of that column could be ids or values; "
        "add a header line that names the columns, calling ids 'id'"
    )


def _unnamed_columns(rows: list[Row], kinds: list[Kind]) -> Columns:
    texts = [place for place, kind in enumerate(kinds) if kind is Kind.TEXT]
    if lists := [place for place, kind in enumerate(kinds) if kind is Kind.LIST]:
        if len(lists) > 1:
            raise FormatError(f"line {rows[0].line} has several lists; add a header line, and choose one with key=")
        return Columns(lists, next(iter(texts), 0 if lists[0] and kinds[0] is Kind.NUMBER else None))
    first = int(_has_id_column(rows, kinds))
    numbers = [place for place, kind in enumerate(kinds) if kind is Kind.NUMBER and place >= first]
    if not numbers:
        raise FormatError(f"line {rows[0].line} has no numbers")
    vector = list(range(numbers[0], numbers[-1] + 1))
    return Columns(vector, next((place for place in texts if place not in vector), 0 if first else None))


def _has_decimal_commas(values: list[tuple[int, str]], delimiter: str) -> bool:
    commas = [(line, value) for line, value in values if "," in value]
    if len(commas) <= sum("." in value for _, value in values):
        return False
    if delimiter != ";" and all(_THOUSANDS.fullmatch(value.strip(PADDING)) for _, value in commas):
        line, value = commas[0]
        raise FormatError(f"line {line}: the comma in {value!r} could mark decimals or thousands; save plain numbers")
    return True


def _without_comments(rows: list[Row]) -> list[Row]:
    return [row for row in rows if not row.is_comment] or rows


def find_layout(sample: list[Line], request: Request) -> Layout:
    delimiter, rows = _split(sample)
    promised = promised_shape(rows, request.suffix) if delimiter == SPACES else None
    if promised:
        count, dim, labelled = promised
        request.refuse_key()
        columns = Columns(list(range(labelled, labelled + dim)), 0 if labelled else None)
        values = [(row.line, cell) for row in rows[1:] for cell in row.cells[labelled:]]
        commas = _has_decimal_commas(values, delimiter)
        return Layout(delimiter, rows[0].line + 1, None, labelled + dim, labelled + dim, columns, False, commas, count)

    numeric = _without_comments([row for row in rows if _values_in(row) or any(map(starts_list, row.cells))])
    if not numeric:
        for mark in _DELIMITERS[:-1]:  # a quotation mark may be what hid them
            if any(mark in text for _, text in sample):
                list(split_rows(iter(sample), mark))
        raise FormatError(f"there are no numbers in lines 1 to {sample[-1][0]}" if rows else "the file has no vectors")
    widths = Counter(len(row.cells) for row in numeric)
    width = max(widths, key=lambda width: (widths[width], width))
    usual = [row for row in numeric if len(row.cells) == width]
    kinds = [_kind(place, usual[len(usual) > 2 :]) for place in range(width)]
    header, first_line = find_header(rows, kinds, delimiter)
    data = [row for row in usual if row.line >= first_line] or usual
    kinds = [_kind(place, data) for place in range(width)]
    if header:
        columns = pick_columns(header.cells, kinds, request.key)
    else:
        request.refuse_key()
        columns = _unnamed_columns(data, kinds)
    in_one_cell = len(columns.vector) == 1 and kinds[columns.vector[0]] is Kind.LIST
    cells = [(row.line, row.cells[place]) for row in data for place in columns.vector]
    values = [(line, item) for line, cell in cells for item in items_of(cell)] if in_one_cell else cells
    used = max(*columns.vector, *(row.filled - 1 for row in data)) + 1
    commas = _has_decimal_commas(values, delimiter)
    return Layout(delimiter, first_line, header, width, used, columns, in_one_cell, commas, None)
