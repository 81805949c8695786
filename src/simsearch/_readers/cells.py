"""Splitting lines into cells, and telling what a cell holds."""

import importlib.util
import itertools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from .._errors import FormatError
from .lines import Line, continuing
from .tables import FRACTION, FRACTIONS, NUMBER, TEXT, WHOLE, WHOLES

LONGEST_ROW = 1 << 24  # characters
SPACES = " "  # as a delimiter: any run of spaces and tabs
PADDING = " \t\n\xa0\u202f"

# More kinds, for cells. SPOILT is a number that cannot be read, which must be reported and not taken for a label.
EMPTY, MISSING, SPOILT = "e", "m", "s"
_SCALAR = re.compile(
    rf"(?P<{WHOLE}>[-+\u2212]?\d+)"
    rf"|(?P<{FRACTION}>[-+\u2212]?(?:(?:\d+(?:\.\d*|,\d+)?|[.,]\d+)(?:e[-+\u2212]?\d+)?|nan|inf|infinity))"
    rf"|(?P<{EMPTY}>)|(?P<{MISSING}>na|n/a|null|none|<na>|\\n|-|\?|#[a-z/0]+[!?]|#n/a)"
    rf"|(?P<{SPOILT}>[\"'\[({{]*-?\d+\.\d+(?:e[-+]?\d+)?[\"'\])}};,-]*"  # with punctuation stuck to it
    r"|-?\d{1,3}(?:(?P<mark>[,.'\xa0\u202f])\d{3})+(?!(?P=mark))[.,]\d+|-?\d{1,3}(?: \d{3})+,\d+)",  # or thousands
    re.I | re.A,
)
# Every repeat beside another is bounded, so that matching takes linear time.
_OPENING = r"(?:array\(|tensor\()?[\[({]{1,8}(?![\[({])"
_BRACKETED = re.compile(rf"{_OPENING}([^\[\]{{}}]*)[\])}}]{{1,8}}(?:, ?(?:dtype|device|grad_fn)=[^\[\]]{{1,80}}\))?")
_LIST_START = re.compile(rf"[{PADDING}]*{_OPENING}\s*(?:[-+.\d\]]|np\.|nan)")
_NUMPY_SCALAR = re.compile(r"np\.\w{1,12}\(|\)")
_BARE_LIST = re.compile(r"(?:^|(?<=[,;|\t])) *(\[[^\[\]]*\]) *(?=$|[,;|\t])")
_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]$|N/A$)|```|\\\.$")  # also Markdown's fence, and the end of PostgreSQL's COPY

# A vector in one cell passes csv's limit, which the module keeps for all its users. So this is an instance of our own.
_spec: Any = importlib.util.find_spec("_csv")
_csv = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(_csv)
_csv.field_size_limit(LONGEST_ROW)


class QuoteError(FormatError):
    """Unlike the other faults of a line, it may mean only that the delimiter is another."""


class Row(NamedTuple):
    line: int
    cells: list[str]  # trimmed
    kinds: str  # one for each cell
    values: str  # the kinds of all that could be part of a vector


def kind_of(cell: str) -> str:
    match = _SCALAR.fullmatch(cell.strip(PADDING))
    return (match and match.lastgroup) or TEXT


def is_comment(cells: list[str]) -> bool:
    return bool(_COMMENT.match(cells[0]))


def starts_list(cell: str) -> bool:
    return bool(_LIST_START.match(cell))


def items_of(cell: str) -> list[str]:
    """Of a list as JSON, Python, NumPy, torch or PostgreSQL prints one, or of numbers with no brackets."""
    text = cell.strip(PADDING)
    if match := _BRACKETED.fullmatch(text):
        text = (_NUMPY_SCALAR.sub("", match[1]) if "np." in text else match[1]).strip()
    return text.split(next((mark for mark in ";|," if mark in text), None))


def values_in(cell: str) -> str:
    """The kinds of a cell's one number or several, or nothing. Brackets make a list even if some items are bad."""
    kind, bracketed = kind_of(cell), starts_list(cell) and _BRACKETED.fullmatch(cell.strip(PADDING))
    if kind != TEXT and not bracketed:
        return kind if kind in NUMBER else ""
    items = "".join(map(kind_of, items_of(cell)))
    numbers = sum(map(items.count, NUMBER))
    return items if (2 * numbers >= len(items) if bracketed else numbers == len(items) > 1) else ""


def measured(line: int, cells: list[str]) -> Row:
    kinds = list(map(kind_of, cells))
    texts = [place for place, kind in enumerate(kinds) if kind in TEXT + SPOILT]
    bracketed = {place: values_in(cells[place]) for place in texts if starts_list(cells[place])}
    # Bare numbers that fill a line are no list: their separator is the delimiter.
    bare = {place: values_in(cells[place]) for place in texts if place not in bracketed and len(cells) > 1}
    loose = max(["".join(kind for kind in kinds if kind in NUMBER), *bare.values()], key=len)
    longest = max(1, *map(len, [loose, *bracketed.values()]))
    for place, items in (bare | bracketed).items():  # "[1]" or "10 20" is text beside anything longer
        if len(items) == longest or bracketed.get(place, "").count(FRACTION) > 1:
            kinds[place] = FRACTIONS if FRACTION in items else WHOLES
    return Row(line, [cell.strip(PADDING) for cell in cells], "".join(kinds), loose + "".join(bracketed.values()))


def _quoted(line: Line, lines: Iterator[Line], delimiter: str) -> list[str]:
    number, text = line

    def parse(texts: Iterator[str]) -> list[str]:
        return list(next(_csv.reader(texts, delimiter=delimiter, skipinitialspace=True, strict=True)))

    try:
        return parse(iter([text.rstrip(" ")]))
    except _csv.Error:
        # Tab-separated files are often written with no quoting, and a quotation mark is then just a character.
        if delimiter == "\t" and values_in(text.rpartition("\t")[2]):
            return text.split("\t")
    try:
        return parse(itertools.chain([text], continuing(line, lines, LONGEST_ROW)))
    except (_csv.Error, FormatError) as error:
        raise QuoteError(f"line {number} has a quotation mark that is stray or never closed ({error})") from None


def split_rows(lines: Iterator[Line], delimiter: str) -> Iterator[tuple[Line, list[str]]]:
    """Leaves out the rows that are blank."""
    for number, text in lines:
        if delimiter == SPACES:  # not str.split(), since word lists have no-break spaces and the like in their words
            cells = list(filter(None, text.replace("\t", " ").split(" ")))
        elif '"' in text or "[" in text:
            cells = _quoted((number, text if '"' in text else _BARE_LIST.sub(r'"\1"', text)), lines, delimiter)
        else:
            cells = text.split(delimiter)
        if any(cell.strip(PADDING) for cell in cells):
            yield (number, text), cells
