"""Works out from its first lines how a table of text is laid out, and refuses one that could be read in two ways."""

import re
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
from .delimiters import DELIMITERS, list_length, split_sample, values_in, without_comments
from .header import find_header, promised_shape
from .lines import Line
from .names import Columns, Kind, is_family, is_vector_name, pick_columns

# Numbers that cannot be read. A column of them must be reported, and not taken for labels.
_SPOILT = re.compile(
    r"""["'\[(]*-?\d+\.\d+(?:e[-+]?\d+)?["'\]);,]*"""  # with punctuation stuck to it
    r"|-?\d{1,3}(?:([,.'\xa0\u202f])\d{3})+(?!\1)[.,]\d+"  # with thousands separators
)
_ENOUGH_ROWS = 8  # for a column of whole numbers to be no accident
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


def _is_vector(cell: str, row: Row) -> bool:
    """Text such as "[1]" or "10 20" is one only where the row has nothing longer."""
    if not starts_list(cell) and _SPOILT.fullmatch(cell.strip(PADDING)):
        return False
    length = list_length(cell, row)
    if starts_list(cell) and sum(map(is_fraction, items_of(cell))) > 1:
        return True
    return length > 0 and length >= values_in(row)


def _kind(place: int, rows: list[Row]) -> Kind:
    """By the majority, so that one bad cell is reported and does not turn its column into text."""
    cells = [(row.cells[place], row) for row in rows if place < len(row.cells) and row.cells[place].strip(PADDING)]
    known = [(cell, row) for cell, row in cells if not is_missing(cell)]
    if not cells:
        return Kind.OTHER
    if known and 2 * sum(_is_vector(cell, row) for cell, row in known) >= len(known):
        return Kind.LIST
    numbers = sum(is_number(cell) or bool(_SPOILT.fullmatch(cell.strip(PADDING))) for cell, _ in known)
    return Kind.NUMBER if 2 * numbers >= len(known) else Kind.TEXT


def _mostly_fractions(cells: list[str]) -> bool:
    return sum(map(is_fraction, cells)) > 0.8 * len(cells)


def _has_id_column(rows: list[Row], kinds: list[Kind]) -> bool:
    """Whether, with no header to say so, the first of the numbers is a row number rather than a dimension."""
    ids = [row.cells[0].strip(PADDING) for row in rows]
    if kinds[0] is not Kind.NUMBER or len(set(ids)) < max(3, len(ids)) or not all(map(is_integer, ids)):
        return False
    others = [cell for row in rows for cell in row.cells[1:] if is_number(cell)]
    if not _mostly_fractions(others):
        return False
    if any(ids == [str(number) for number in range(first, first + len(ids))] for first in (0, 1)):
        return True
    raise FormatError(
        f"line {rows[0].line} starts with {ids[0]!r}, and the whole numbers of that column could be ids or values; "
        "add a header line that names the columns, calling ids 'id'"
    )


def _refuse_hidden_labels(rows: list[Row], vector: list[int], header: Row | None) -> None:
    """Whole numbers at one end of a vector of fractions are more likely ids or classes than a dimension."""
    if len(rows) < _ENOUGH_ROWS or len(vector) < 3 or (header and is_family([header.cells[p] for p in vector])):
        return
    for place in (vector[0], vector[-1]):
        cells = {row.cells[place].strip(PADDING) for row in rows}
        # A column that has a name is taken for values unless, like ids, they all differ.
        if len(cells) < (len(rows) if header else 2) or not all(map(is_integer, cells)):
            continue
        others = [row.cells[other] for row in rows[:100] for other in vector if other != place]
        if not _mostly_fractions(others):
            continue
        if header:
            raise FormatError(
                f"line {header.line}: the whole numbers of column {header.cells[place]!r} could be ids or values; "
                "call it 'id', or list the vector's columns with key= (--key)"
            )
        raise FormatError(
            f"line {rows[0].line}: the whole numbers of column {place + 1} could be labels or values; "
            "add a header line that names the columns, calling labels 'id' or 'label'"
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


def find_layout(sample: list[Line], request: Request) -> Layout:
    delimiter, rows = split_sample(sample)
    promised = promised_shape(rows, request.suffix) if delimiter == SPACES else None
    if promised:
        count, dim, labelled = promised
        request.refuse_key()
        columns = Columns(list(range(labelled, labelled + dim)), 0 if labelled else None)
        values = [(row.line, cell) for row in rows[1:] for cell in row.cells[labelled:]]
        commas = _has_decimal_commas(values, delimiter)
        return Layout(delimiter, rows[0].line + 1, None, labelled + dim, labelled + dim, columns, False, commas, count)

    numeric = without_comments([row for row in rows if values_in(row) or any(map(starts_list, row.cells))])
    if not numeric:
        for mark in DELIMITERS[:-1]:  # a quotation mark may be what hid them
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
        for place, name in enumerate(header.cells):  # a name outweighs a longer list beside it, such as of tokens
            named = is_vector_name(name) or name == request.key
            if named and 2 * sum(list_length(row.cells[place], row) > 0 for row in data) >= len(data):
                kinds[place] = Kind.LIST
        try:
            columns = pick_columns(header.cells, kinds, request.key)
        except FormatError as error:
            raise FormatError(f"line {header.line}: {error}") from None
    else:
        request.refuse_key()
        columns = _unnamed_columns(data, kinds)
    if request.key is None:
        _refuse_hidden_labels(data, columns.vector, header)
    in_one_cell = len(columns.vector) == 1 and kinds[columns.vector[0]] is Kind.LIST
    cells = [(row.line, row.cells[place]) for row in data for place in columns.vector]
    values = [(line, item) for line, cell in cells for item in items_of(cell)] if in_one_cell else cells
    used = max(*columns.vector, *(row.filled - 1 for row in data)) + 1
    commas = _has_decimal_commas(values, delimiter)
    return Layout(delimiter, first_line, header, width, used, columns, in_one_cell, commas, None)
