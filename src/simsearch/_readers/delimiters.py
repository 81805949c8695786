"""Finds what separates the cells of a table of text, by trying each delimiter on its first lines."""

import statistics

from .._errors import FormatError
from .cells import SPACES, Row, is_fraction, is_number, is_whole_list, items_of, split_rows, starts_list
from .lines import Line

DELIMITERS = ("\t", ";", "|", ",", SPACES)  # the first wins a tie


def list_length(cell: str, row: Row) -> int:
    """0 for a cell that is no list."""
    if is_number(cell) or not (starts_list(cell) or len(row.cells) > 1):
        return 0
    items = items_of(cell)
    numbers = sum(map(is_number, items))
    if starts_list(cell):
        return len(items) if 2 * numbers >= len(items) else 0
    return numbers if numbers == len(items) > 1 else 0


def values_in(row: Row) -> int:
    return max(sum(map(is_number, row.cells)), *(list_length(cell, row) for cell in row.cells))


def without_comments(rows: list[Row]) -> list[Row]:
    """Unless they have all the values, as when each label is a hashtag or a colour."""
    others = [row for row in rows if not row.is_comment]
    return others if any(map(values_in, others)) else rows


def _has_its_vector_apart(row: Row, delimiter: str) -> bool:
    """Whether splitting at spaces as well could add only whole numbers, such as an id or the 11 of "Apollo 11"."""
    lists = [cell for cell in row.cells if list_length(cell, row)]
    if len(lists) > 1 or values_in(row) < 2:
        return False
    words = ",".join(row.cells).split()[1:] if delimiter == "," else []
    if all(map(is_number, words)) and any("," in word for word in words):
        return False  # these may be decimal commas
    rest = [cell for cell in row.cells if (cell not in lists if lists else not is_number(cell))]
    return not any(is_fraction(word) for cell in rest for word in cell.split())


def _merit(rows: list[Row], delimiter: str, failed: bool) -> tuple[bool, bool, float, int]:
    """Best is to keep bracketed lists whole, then to make a regular table, then to make numbers of the most cells,
    and then to leave the fewest others."""
    rows = without_comments(rows)
    # As in a word list, where a comma or a bar is only one of the words.
    unsplit = any(len(row.cells) == 1 and sum(map(is_number, row.cells[0].split()[-2:])) == 2 for row in rows)
    rows = rows[len(rows) // 2 :][-8:]  # clear of titles
    lists = regular = False
    if delimiter != SPACES:
        lists = 2 * sum(any(map(is_whole_list, row.cells)) for row in rows) > len(rows)
        one_width = not (failed or unsplit) and len({len(row.cells) for row in rows}) == 1
        regular = one_width and 2 * sum(_has_its_vector_apart(row, delimiter) for row in rows) > len(rows)
    counts = [*map(values_in, rows), *[0] * failed]
    others = sum(not is_number(cell) for row in rows for cell in row.cells)
    return lists, regular, statistics.fmean(counts or [0]), -others


def split_sample(sample: list[Line]) -> tuple[str, list[Row]]:
    choices = []
    for delimiter in DELIMITERS:
        occurs = delimiter == SPACES or any(delimiter in text for _, text in sample)
        # A CSV whose one column is NumPy's lists has no comma.
        if not occurs and not (delimiter == "," and any(text.endswith(("]", ']"')) for _, text in sample)):
            continue
        rows: list[Row] = []
        failed = False
        try:
            rows.extend(split_rows(iter(sample), delimiter))
        except FormatError:  # which counts against it, but the sample may just end within quotation marks
            failed = True
        choices.append((_merit(rows, delimiter, failed), delimiter, rows))
    return max(choices, key=lambda choice: choice[0])[1:]
