"""Splitting lines into cells, and telling what a cell holds."""

import csv
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from .._errors import FormatError
from .lines import Line

SPACES = " "  # as a delimiter: any run of spaces and tabs
PADDING = " \t\n\xa0\u202f"

_NUMBER = re.compile(r"[-+\u2212]?(?:(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:e[-+\u2212]?\d+)?|nan|inf|infinity)", re.I | re.A)
_INTEGER = re.compile(r"[-+\u2212]?\d+", re.A)
_MISSING = re.compile(r"|na|n/a|null|none|<na>|\\n|-|\?|#[a-z/0]+[!?]|#n/a", re.I)
_BRACKETED = re.compile(r"(?:array\(|tensor\()?[\[({]+([^\[\]{}]*)[\])}]+(?:, *(?:dtype|device)=[^\[\]]*\))?")
_LIST_START = re.compile(r"(?:array\(|tensor\()?[\[({]+\s*(?:[-+.\d]|np\.|nan)")
_NUMPY_SCALAR = re.compile(r"np\.\w+\(|\)")
_BARE_LIST = re.compile(r"(?:^|(?<=[,;|\t])) *(\[[^\[\]]*\]) *(?=$|[,;|\t])")


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def is_comment(self) -> bool:
        return self.cells[0].startswith("#") and not is_missing(self.cells[0])

    @property
    def filled(self) -> int:
        """The width without the empty cells at the end."""
        return max((place + 1 for place, cell in enumerate(self.cells) if cell.strip(PADDING)), default=0)


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip(PADDING)))


def is_integer(cell: str) -> bool:
    return bool(_INTEGER.fullmatch(cell.strip(PADDING)))


def is_fraction(cell: str) -> bool:
    return is_number(cell) and not is_integer(cell)


def is_missing(cell: str) -> bool:
    return bool(_MISSING.fullmatch(cell.strip(PADDING)))


def starts_list(cell: str) -> bool:
    return bool(_LIST_START.match(cell.strip(PADDING)))


def items_of(cell: str) -> list[str]:
    """Of a list as JSON, Python, NumPy or PostgreSQL prints one, or of numbers with no brackets."""
    text = cell.strip(PADDING)
    if match := _BRACKETED.fullmatch(text):
        text = (_NUMPY_SCALAR.sub("", match[1]) if "np." in text else match[1]).strip()
    if ";" in text:
        return text.split(";")
    return text.split(",") if "," in text else text.split()


def is_whole_list(cell: str) -> bool:
    return starts_list(cell) and bool(_BRACKETED.fullmatch(cell.strip(PADDING)))


def holds_values(cell: str) -> bool:
    """One number or several, with brackets or without."""
    if is_number(cell) or starts_list(cell):
        return True
    items = items_of(cell)
    return bool(items) and all(map(is_number, items))


def _quoted(line: Line, lines: Iterator[Line], delimiter: str) -> list[str]:
    number, text = line

    def parse(texts: Iterator[str]) -> list[str]:
        return next(csv.reader(texts, delimiter=delimiter, skipinitialspace=True, strict=True))

    try:
        return parse(iter([text.rstrip(" ")]))
    except csv.Error:
        # Tab-separated files are often written with no quoting, and a quotation mark is then just a character.
        last = text.rpartition("\t")[2]
        if delimiter == "\t" and (is_whole_list(last) if starts_list(last) else holds_values(last)):
            return text.split("\t")
    try:
        return parse(f"{more}\n" for _, more in itertools.chain([line], lines))
    except csv.Error as error:
        raise FormatError(f"line {number} has a quotation mark that is stray or never closed ({error})") from None


def split_rows(lines: Iterator[Line], delimiter: str) -> Iterator[Row]:
    """Leaves out the rows that are blank."""
    for number, text in lines:
        if delimiter == SPACES:
            # Not str.split(), since word lists have no-break spaces and the like in their words.
            cells = list(filter(None, text.replace("\t", " ").split(" ")))
        elif '"' in text:
            cells = _quoted((number, text), lines, delimiter)
        elif "[" in text:
            cells = _quoted((number, _BARE_LIST.sub(r'"\1"', text)), lines, delimiter)
        else:
            cells = text.split(delimiter)
        if any(cell.strip(PADDING) for cell in cells):
            yield Row(number, cells)
