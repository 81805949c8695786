"""CSV, TSV, word2vec and GloVe: a vector on each line."""

import contextlib
import functools
import operator
import re

import numpy as np

from .._errors import FormatError
from .._inputs.dtypes import Array
from .cells import LONGEST_ROW, PADDING, SPACES, is_comment, items_of, kind_of, split_rows, values_in
from .collector import Collector
from .contents import Found, Request
from .layout import Layout, find_layout
from .lines import Line, read_lines
from .tables import NUMBER, by_name, namesakes

_TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.I)


def _parse(rows: list[list[str]], places: list[str], decimal_comma: bool) -> Array:
    def plain(text: str) -> str:
        if decimal_comma:  # a point would then mark thousands, or be a mistake
            text = text.replace(".", "?").replace(",", ".")
        return text.replace("\n", " ").replace("\u2212", "-")

    with contextlib.suppress(ValueError):
        texts = [plain("\0".join(row)).strip() or "?" for row in rows]
        return np.loadtxt(texts, np.float64, comments=None, delimiter="\0", ndmin=2)
    for where, row in zip(places, rows, strict=True):
        for place, cell in enumerate(row, 1):
            value = cell.strip(PADDING)
            if not value:
                raise FormatError(f"{where}: value {place} is missing")
            if value == "...":
                raise FormatError(f"{where}: the vector was printed with '...' in place of most of its values")
            if kind_of(value) not in NUMBER:
                raise FormatError(f"{where}: value {place}, {value[:40]!r}, is not a number")
            if ("." if decimal_comma else ",") in value:
                mark = "comma" if decimal_comma else "point"
                raise FormatError(f"{where}: value {place} is {value[:40]!r}, but the file has a decimal {mark}")
    raise FormatError(f"a value from {places[0]} to {places[-1]} is not a number")


def _fitted(line: Line, cells: list[str], layout: Layout) -> list[str]:
    """The cells of a row that is not as wide as the table."""
    (number, text), extra = line, len(cells) - layout.width
    if layout.delimiter == SPACES and 0 in layout.labels.values():
        if extra > 0 and kind_of(cells[extra]) not in NUMBER:  # the word is several
            return [" ".join(cells[: extra + 1]), *cells[extra + 1 :]]
        if extra == -1 and layout.promised_rows and (blank := re.match(r"([ \t]*)[ \t]", text)):  # or is blank
            return [blank[1], *cells]
    elif len(cells) > max(layout.vector) and not "".join(cells[layout.width :]).strip(PADDING):
        return cells + [""] * -extra
    if not any(map(values_in, cells)):
        raise FormatError(f"line {number}, {text[:40]!r}, is no vector; delete it, or start it with '#'")
    cause = "; is the file truncated?" if extra < 0 else ""
    raise FormatError(f"line {number} ends at column {len(cells)}, but the table has {layout.width}{cause}")


def _is_aside(cells: list[str], layout: Layout) -> bool:
    """A comment, or the header again where files were joined."""
    first, header = layout.vector[0], layout.above.cells if layout.above and layout.names else [None]
    if is_comment(cells):  # unless it is the word "#", or a hashtag
        return first == 0 or not any(map(values_in, cells[first : first + 2]))
    return cells[0].strip(PADDING) == header[0] and [cell.strip(PADDING) for cell in cells] == header


def read(request: Request) -> Found:
    layout = find_layout(request)
    vector, start = layout.vector, layout.above.line if layout.above else 0
    adjacent = isinstance(vector, range) or vector == list(range(vector[0], vector[-1] + 1))
    values_of = operator.itemgetter(slice(vector[0], vector[-1] + 1)) if adjacent else operator.itemgetter(*vector)
    candidates = layout.labels if request.labels else {}
    labels = [(name, place) for name, first in candidates.items() for place in namesakes(layout.names, first)]
    others = sorted({*range(len(layout.names))} - {*vector}) if request.columns and layout.names else []
    wanted = {place for place in others if request.wants(layout.names[place])}
    last = max(wanted, default=-1)
    kept: dict[int, list[str]] = {place: [] for place in [*(place for _, place in labels), *wanted]}
    collector = Collector(request, functools.partial(_parse, decimal_comma=layout.decimal_comma))
    for line, cells in split_rows(read_lines(request, LONGEST_ROW), layout.delimiter):
        if line[0] > start and not _is_aside(cells, layout):
            where, row = f"line {line[0]}", cells if len(cells) == layout.width else _fitted(line, cells, layout)
            if len(cells) <= last and layout.delimiter != SPACES:
                lost = f"ends before column {layout.names[last]!r}, which is read as empty; is the file truncated?"
                request.warn(where, lost)
            collector.add(where, items_of(row[vector[0]]) if layout.in_one_cell else values_of(row))
            for place, column in kept.items():
                column.append(row[place] if layout.delimiter == SPACES else row[place].strip(" "))
    if (promised := layout.promised_rows) not in (None, collector.count):
        cause = "the file is truncated: " if collector.count < (promised or 0) else ""
        raise FormatError(f"{cause}line {start} promises {promised:,} vectors, but there are {collector.count:,}")
    vectors = collector.matrix()
    # The last row may be a spreadsheet's sums. "total" is also a word, so the values have to agree.
    if len(vectors) > 2 and (total := next(filter(_TOTAL.fullmatch, map(str.strip, row)), None)):
        sums = vectors[:-1].sum(axis=0, dtype=np.float64)
        if np.allclose(vectors[-1], sums, rtol=1e-3, atol=1e-3 * np.abs(sums).mean()):
            raise FormatError(f"{where}, {total!r}, is the sum of the lines above and not a vector; delete it")
    columns = by_name((layout.names[place], kept[place] if place in wanted else []) for place in others)
    sources = [layout.names[place] for place in vector] if layout.names else []
    return Found(vectors, by_name((name, kept[place]) for name, place in labels), None, columns, sources)
