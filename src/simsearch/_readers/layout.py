"""The one reading of a table of text that accounts for its first rows. The rest of the file is held to it."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from .._errors import FormatError
from . import tables
from .cells import EMPTY, MISSING, SPACES, SPOILT, Row, items_of, values_in
from .contents import Request
from .delimiters import split_sample
from .header import find_header
from .names import is_vector_name
from .tables import FRACTION, FRACTIONS, LIST, NUMBER, OTHER, TEXT, WHOLE, WHOLES

_COUNTS = re.compile(r"([0-9]{1,15}) ([1-9][0-9]{0,7})")  # word2vec's: of rows, and of dimensions
_THOUSANDS = re.compile(r"\s*-?[1-9]\d{0,2},\d{3}\s*")
# Text that ends, or starts, with a value that some other separator sets apart. "arXiv:2101.00001" has none.
_ENDS_IN_A_VALUE = re.compile(r"[:=,;|\[({]-?\d{1,3}[.,]\d+(e[-+]?\d+)?[,;]?$")
_STARTS_WITH_ONE = re.compile(r"^-?\d+[.,]\d+(e[-+]?\d+)?[,;|\])}]")
_ENOUGH_ROWS = 8  # for a column of whole numbers to be no accident


class Layout(NamedTuple):
    delimiter: str
    above: Row | None  # the last row before the vectors
    width: int  # without the columns at the end that have neither a name nor values
    vector: Sequence[int]
    labels: dict[str, int]
    decimal_comma: bool
    names: Sequence[str] = ()
    in_one_cell: bool = False
    promised_rows: int | None = None


def _column_kind(cells: str) -> str:
    """By the majority, so that one bad cell is reported and does not turn its column into text."""
    known = len(cells) - cells.count(EMPTY) - cells.count(MISSING)
    if known and 2 * sum(map(cells.count, LIST)) >= known:
        return FRACTIONS if FRACTIONS in cells else WHOLES
    if 2 * sum(map(cells.count, NUMBER + SPOILT)) < known:
        return TEXT
    return OTHER if not cells.strip(EMPTY) else WHOLE if cells.count(WHOLE) == known else FRACTION


def _kinds(rows: list[Row]) -> str:
    return "".join(_column_kind("".join(column)) for column in zip(*(row.kinds for row in rows), strict=True))


def _has_decimal_commas(values: list[tuple[int, str]], delimiter: str) -> bool:
    commas = [(line, value) for line, value in values if "," in value]
    most = len(commas) > sum("." in value for _, value in values)
    if most and delimiter != ";" and all(_THOUSANDS.fullmatch(value) for _, value in commas):
        line, value = commas[0]
        raise FormatError(f"line {line}: the comma in {value!r} could mark decimals or thousands; save plain numbers")
    return most


def _word2vec(rows: list[Row], request: Request) -> Layout | None:
    counts = _COUNTS.fullmatch(" ".join(rows[0].cells))
    if not counts or not (rows[1:] or request.suffix in (".vec", ".w2v", ".bin")):
        return None
    count, dim = map(int, counts.groups())
    labelled = not rows[1:] or any(row.kinds[0] not in NUMBER or len(row.cells) == dim + 1 > 2 for row in rows[1:3])
    if not labelled and not len(rows[1].cells) == dim > 2:
        return None
    request.refuse_key()
    commas = _has_decimal_commas([(row.line, cell) for row in rows[1:] for cell in row.cells[labelled:]], SPACES)
    width, labels = labelled + dim, {"word": 0} if labelled else {}
    return Layout(SPACES, rows[0], width, range(labelled, width), labels, commas, promised_rows=count)


def _without_ids(rows: list[Row], vector: list[int], names: list[str], kinds: str, request: Request) -> list[int]:
    """Whole numbers at one end of a vector of fractions are more likely ids or classes than a dimension."""
    for end, rest in ((vector[0], vector[1:]), (vector[-1], vector[:-1])):
        others, cells = "".join(row.kinds[place] for row in rows for place in rest), [row.cells[end] for row in rows]
        if kinds[end] != WHOLE or others.count(FRACTION) <= 0.8 * len(others) or len(set(cells)) < 2:
            continue
        choice = f"key='{rest[0]}:{rest[-1] + 1}' (--key) drops them, key='{vector[0]}:{vector[-1] + 1}' keeps them"
        column, ids = repr(names[end]) if names else end + 1, not (names or end) and len(set(cells)) == len(cells) > 2
        if ids and any(cells == list(map(str, range(first, first + len(cells)))) for first in (0, 1)):
            request.warn("column 1", f"has the rows' numbers, which are read as labels: {choice}")
            return _without_ids(rows, rest, names, kinds, request)
        # A column that has a name is taken for values unless, like ids, they all differ.
        if ids or (len(rows) >= _ENOUGH_ROWS and rest[1:] and (not names or len(set(cells)) == len(cells))):
            where = f"line {rows[0].line} starts with {cells[0]}, and" if ids else f"line {rows[0].line - bool(names)}:"
            what = "ids" if ids or names else "labels"
            raise FormatError(f"{where} the whole numbers of column {column} could be {what} or values: {choice}")
        if not names:
            request.warn(f"column {column}", f"has whole numbers beside fractions, read as a dimension: {choice}")
    return vector


def _unnamed_vector(rows: list[Row], kinds: str, request: Request) -> list[int]:
    """With no names to go by, no value may be left over beside it."""
    if vector := tables.sliced(request.key, len(kinds)):
        return vector
    request.refuse_key()
    lists, numbers = ([place for place, kind in enumerate(kinds) if kind in sought] for sought in (LIST, NUMBER))
    choice = "add a header line, or give the vector's columns with key= (--key), as in key='1:'"
    if lists[1:] or not (lists or numbers[1:] or (numbers and len(kinds) < 3)):
        raise FormatError(f"line {rows[0].line} has {'several lists' if lists else 'no vector'}; {choice}")
    if lists and FRACTION in kinds:
        request.warn(f"column {kinds.index(FRACTION) + 1}", f"is not read as part of the list beside it; {choice}")
    if lists:
        return lists
    for place, joined in ((numbers[0] - 1, _ENDS_IN_A_VALUE), (numbers[-1] + 1, _STARTS_WITH_ONE)):
        texts = [row.cells[place] for row in rows if 0 <= place < len(kinds) and joined.search(row.cells[place])]
        if 2 * len(texts) > len(rows):
            raise FormatError(f"line {rows[0].line} has a value joined to text, {texts[0][-40:]!r}; {choice}")
    return _without_ids(rows, list(range(numbers[0], numbers[-1] + 1)), [], kinds, request)


def find_layout(request: Request) -> Layout:
    delimiter, sample, usual, *_ = split_sample(request)
    if delimiter == SPACES and (layout := _word2vec(sample, request)):
        return layout
    names, above = find_header(sample, _kinds(usual[len(usual) > 2 :]), delimiter, request)
    rows = [row for row in usual if not above or row.line > above.line] or usual
    kinds = _kinds(rows)
    kinds = kinds[: max(len(names), len(kinds.rstrip(OTHER)))]
    if above and names:
        names += [""] * (len(kinds) - len(names))
        # A name outweighs a longer list beside it, such as of tokens.
        named = {p for p, name in enumerate(names) if is_vector_name(name) and values_in(rows[0].cells[p])[1:]}
        kinds = "".join(WHOLES if kind == TEXT and place in named else kind for place, kind in enumerate(kinds))
        fields = [(name,) for name in names]
        vector = tables.pick_vector(fields, kinds, f"line {above.line}: ", request)
        labels = tables.label_columns(fields, kinds, [fields[place] for place in vector])
        if request.key is None and not tables.is_family([names[place] for place in vector]):
            _without_ids(rows, vector, names, kinds, request)
    else:
        vector = _unnamed_vector(rows, kinds, request)
        texts = [place for place in sorted({*range(len(kinds))} - {*vector}) if kinds[place] == TEXT]
        labels = {"label": min(texts, default=0)} if texts or (vector[0] and kinds[0] in NUMBER) else {}
    in_one_cell = len(vector) == 1 and kinds[vector[0]] not in NUMBER
    cells = [(row.line, row.cells[place]) for row in rows for place in vector]
    values = [(line, item) for line, cell in cells for item in items_of(cell)] if in_one_cell else cells
    commas = _has_decimal_commas(values, delimiter)
    if commas and not in_one_cell and not any("," in row.cells[place] for row in rows for place in vector[1:]):
        doubt = "alone has commas, which are read as decimal; if they separate, put the vector in brackets"
        request.warn(f"column {vector[0] + 1}", doubt)
    return Layout(delimiter, above, len(kinds), vector, labels, commas, names, in_one_cell)
