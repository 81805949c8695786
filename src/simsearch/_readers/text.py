"""CSV, TSV, word2vec and GloVe: a vector on each line."""

import contextlib
import csv
import functools
import itertools
import operator
import re
from collections.abc import Iterator

import numpy as np

from .._errors import FormatError
from .._inputs.dtypes import Array
from . import json_lines
from .cells import PADDING, SPACES, Row, holds_values, is_number, items_of, split_rows
from .collector import Collector
from .contents import Contents, Request
from .layout import Layout, find_layout
from .lines import Line, open_lines

# Enough to judge columns by their majority, and for the lines that lead up to long vectors.
_SAMPLE_CHARACTERS = 100_000
_FEWEST_LINES = 24
_MOST_SAMPLE_CHARACTERS = 2_000_000
_OPENS_A_CELL = re.compile(r'(?:^|[,;|\t])"(?!\s+[-\d])')  # and is not the word '"' before its values
_LONGEST_CELL = 1 << 26
_TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.I)
_JSON_OBJECT = re.compile(r'\s*(\[\s*)?\{\s*"')


def _parse(rows: list[list[str]], lines: list[int], decimal_comma: bool) -> Array:
    def plain(text: str) -> str:
        if decimal_comma:  # a point would then mark thousands, or be a mistake
            text = text.replace(".", "?").replace(",", ".")
        return text.replace("\n", " ").replace("\u2212", "-")

    with contextlib.suppress(ValueError):
        texts = [plain("\0".join(row)).strip() or "?" for row in rows]
        return np.loadtxt(texts, np.float64, comments=None, delimiter="\0", ndmin=2)
    for line, row in zip(lines, rows, strict=True):
        for place, cell in enumerate(row, 1):
            value = cell.strip(PADDING)
            if not value:
                raise FormatError(f"line {line}: value {place} is missing")
            if value == "...":
                raise FormatError(f"line {line}: the vector was printed with '...' in place of most of its values")
            if not is_number(value):
                raise FormatError(f"line {line}: value {place}, {value[:40]!r}, is not a number")
            if ("." if decimal_comma else ",") in value:
                mark = "comma" if decimal_comma else "point"
                raise FormatError(f"line {line}: value {place} is {value!r}, but the file has a decimal {mark}")
    raise FormatError(f"one of lines {lines[0]} to {lines[-1]} has a value that is not a number")


def _fitted(row: Row, layout: Layout) -> list[str]:
    """The cells of a row that is not as wide as the others."""
    cells, extra = row.cells, len(row.cells) - layout.width
    spaced_label = layout.delimiter == SPACES and layout.columns.label == 0 and extra > 0
    if spaced_label and not is_number(cells[extra]):
        return [" ".join(cells[: extra + 1]), *cells[extra + 1 :]]
    if len(cells) >= layout.used and row.filled <= layout.width:
        return cells + [""] * -extra
    cause = "; is the file truncated?" if extra < 0 else ""
    raise FormatError(f"line {row.line} ends at column {len(cells)}, but the table has {layout.width}{cause}")


def _is_aside(row: Row, layout: Layout) -> bool:
    """A comment, or the header again where files were joined."""
    if row.is_comment:  # unless it is the word "#", or a hashtag
        first = layout.columns.vector[0]
        return first == 0 or not any(map(holds_values, row.cells[first : first + 2]))
    return layout.header is not None and row.cells == layout.header.cells


def _refuse_totals(vectors: Array, line: int, label: str) -> None:
    """The last row may be a spreadsheet's sums. "total" is also a word, so the values have to agree."""
    if len(vectors) > 2 and _TOTAL.fullmatch(label):
        sums = vectors[:-1].sum(axis=0, dtype=np.float64)
        if np.allclose(vectors[-1], sums, rtol=1e-3, atol=1e-3 * np.abs(sums).mean()):
            raise FormatError(f"line {line}, {label!r}, is the sum of the lines above and not a vector; delete it")


def _read_table(lines: Iterator[Line], layout: Layout, request: Request) -> Contents:
    vector, label = layout.columns
    collector = Collector(request, functools.partial(_parse, decimal_comma=layout.decimal_comma))
    adjacent = vector == list(range(vector[0], vector[-1] + 1))
    values_of = operator.itemgetter(slice(vector[0], vector[-1] + 1)) if adjacent else operator.itemgetter(*vector)
    labels: list[str] | None = [] if request.labels and label is not None else None
    last = 0, ""
    for row in split_rows(itertools.dropwhile(lambda line: line[0] < layout.first_line, lines), layout.delimiter):
        if _is_aside(row, layout):
            continue
        cells = row.cells if len(row.cells) == layout.width else _fitted(row, layout)
        collector.add(row.line, items_of(cells[vector[0]]) if layout.in_one_cell else values_of(cells))
        last = row.line, "" if label is None else cells[label].strip(" ")
        if labels is not None:
            labels.append(last[1])
    if layout.promised_rows not in (None, collector.count):
        cause = "the file is truncated: " if collector.count < (layout.promised_rows or 0) else ""
        promise = f"line {layout.first_line - 1} promises {layout.promised_rows:,} vectors"
        raise FormatError(f"{cause}{promise}, but there are {collector.count:,}")
    vectors = collector.matrix()
    _refuse_totals(vectors, *last)
    return Contents(vectors, labels)


def _sample(lines: Iterator[Line]) -> list[Line]:
    """A cell in quotation marks may be a whole document, so its lines count as one."""
    sample, filled, characters, quoted = [], 0, 0, False
    for number, text in lines:
        sample.append((number, text))
        characters += len(text)
        if text.count('"') % 2:
            quoted = not quoted and bool(_OPENS_A_CELL.search(text))
        within = quoted and characters < _MOST_SAMPLE_CHARACTERS
        filled += bool(text.strip()) and not within
        if filled >= _FEWEST_LINES and characters > _SAMPLE_CHARACTERS and not within:
            break
    return sample


def read(request: Request) -> Contents:
    # A long vector in one cell passes the csv module's limit, which it keeps for the whole process.
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    with open_lines(request.path) as lines:
        sample = _sample(lines)
        if _JSON_OBJECT.match("".join(text[:80] for _, text in sample[:_FEWEST_LINES])):
            return json_lines.read(request)
        return _read_table(itertools.chain(sample, lines), find_layout(sample, request), request)
