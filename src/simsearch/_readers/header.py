"""What comes before the vectors in a table of text: titles, the names of the columns, or word2vec's counts."""

import itertools

from .._errors import FormatError
from .cells import PADDING, SPACES, Row, holds_values, is_fraction, is_integer, is_missing, is_number, starts_list
from .names import Kind, is_label_name

# In columns. People type a vector such as 1, 2, 3, but not a long one.
_PERHAPS_A_HEADER, _SURELY_A_HEADER = 5, 16


def promised_shape(rows: list[Row], suffix: str) -> tuple[int, int, bool] | None:
    """From a first line `n d`: the number of rows, the dimension, and whether each row starts with a label."""
    if (
        not rows
        or len(rows[0].cells) != 2
        or not all(c.isascii() and c.isdigit() and len(c) < 16 for c in rows[0].cells)
    ):
        return None
    count, dim = map(int, rows[0].cells)
    if not 0 < dim < 2**24:
        return None
    if len(rows) == 1:
        return (count, dim, True) if suffix in (".vec", ".w2v") else None
    first = rows[1].cells
    if not is_number(first[0]) or (len(first) == dim + 1 and dim > 1):
        return count, dim, True
    return (count, dim, False) if len(first) == dim > 2 else None


def _is_title(row: Row, places: list[int]) -> bool:
    """A title may have a year in it. Anything more like a vector is taken for one, so that it is never dropped."""
    if row.is_comment and not row.cells[0].strip("# "):
        return len(row.cells) != places[-1] + 1 or not places[0] or not is_number(row.cells[-1])
    if any(starts_list(cell) or cell.strip(PADDING) == "[]" for cell in row.cells):
        return False
    words = sum(not is_number(cell) and not is_missing(cell) for cell in row.cells)
    cells = [row.cells[place] for place in places if place < len(row.cells)]
    if row.is_comment and not places[0]:
        return True
    if len(cells) == len(places) and all(is_missing(cell) for cell in cells):
        return not any(cell.strip(PADDING) for cell in cells)
    numbers = sum(map(is_number, cells))
    return words > numbers and (words > 2 or not any(map(is_fraction, cells))) and 2 * numbers < max(2, len(places))


def _numbers_columns(row: Row, below: list[Row], places: list[int]) -> bool:
    """Whether this is the header that pandas writes for columns with no names: 0, 1, 2 and so on."""
    cells = [cell.strip(PADDING) for cell in row.cells[: row.filled]]
    if "0" not in cells:
        return False
    start = cells.index("0")
    count = next((i for i, cell in enumerate(cells[start:]) if cell != str(i)), len(cells) - start)
    others = cells[:start] + cells[start + count :]
    if any(map(is_number, others)):
        return False
    if any(is_label_name(cell) for cell in others) or any(
        not is_missing(cells[p]) and not is_number(cells[p]) for p in places if p < len(cells)
    ):
        return True
    values = [cell for later in below for cell in later.cells[start : start + count]]
    fractions = sum(map(is_fraction, values))
    if count > 2 and 2 * fractions > len(values):
        return True
    if not values or (count <= 3 and fractions < len(values)) or values[0].strip(PADDING) == str(count):
        return False
    raise FormatError(
        f"line {row.line} counts from 0, so it could be a header or a vector; "
        "name the columns, or if it is a vector write its 0 as 0.0"
    )


def _steps_evenly(row: Row, below: list[Row], places: list[int]) -> bool:
    """Whether this is a header of other whole numbers, such as 1, 2, 3 or 400, 410, 420, above fractions."""
    if len(places) < 3 or len(row.cells) <= places[-1]:
        return False
    # A column of row numbers has a name, or none.
    places = [place for place in places if place or not is_label_name(row.cells[0].strip(PADDING))]
    cells = [row.cells[place].strip(PADDING) for place in places]
    if not all(is_integer(cell) and cell.isascii() and len(cell) < 10 for cell in cells):
        return False
    steps = {int(after) - int(before) for before, after in itertools.pairwise(cells)}
    values = [later.cells[place] for later in below for place in places if place < len(later.cells)]
    if len(steps) > 1 or min(steps) < 1 or 2 * sum(map(is_fraction, values)) <= len(values):
        return False
    labelled = any(is_label_name(cell.strip(PADDING)) for cell in row.cells[: row.filled])
    if labelled or len(cells) >= _SURELY_A_HEADER:
        return True
    if len(cells) < _PERHAPS_A_HEADER:
        return False
    raise FormatError(
        f"line {row.line} counts from {cells[0]}, so it could be a header or a vector; "
        f"name the columns, or if it is a vector write its {cells[0]} as {cells[0]}.0"
    )


def _names(row: Row, kinds: list[Kind], delimiter: str, row_names: bool = False) -> list[str] | None:
    """A name for each column, if the row has as many. row_names: whether the first column could be R's."""
    names = [cell.strip(PADDING) for cell in row.cells[: row.filled]]
    if row.is_comment and (names[0] != "#" or delimiter == SPACES):  # as np.savetxt writes it
        names = [names[0].lstrip("# "), *names[1:]] if names[0] != "#" else names[1:]
    used = max(place for place, kind in enumerate(kinds) if kind is not Kind.OTHER) + 1
    if row_names and len(names) == used - 1 > 1 and all(names) and not is_label_name(names[0]):
        names.insert(0, "")  # R has no name for the row names
    if not used <= len(names) <= len(kinds) or 2 * sum(map(bool, names)) < used:
        return None
    return names + [""] * (len(kinds) - len(names))


def _is_plain_header(row: Row, kinds: list[Kind], delimiter: str) -> bool:
    """One word for each column, which a title would not have."""
    words = delimiter != SPACES and len(kinds) > 1 and not any(" " in cell.strip(PADDING) for cell in row.cells)
    return words and not row.is_comment and _names(row, kinds, delimiter) is not None


def find_header(rows: list[Row], kinds: list[Kind], delimiter: str) -> tuple[Row | None, int]:
    """The names of the columns, if there are any, and the line at which the vectors start."""
    lists = [place for place, kind in enumerate(kinds) if kind is Kind.LIST]
    places = lists or [place for place, kind in enumerate(kinds) if kind is Kind.NUMBER] or [len(kinds) - 1]
    titles: list[Row] = []
    for number, row in enumerate(rows):
        below = rows[number + 1 :]
        if lists:
            cells = [row.cells[place].strip(PADDING) for place in lists if place < len(row.cells)]
            if not titles and cells == ["0"]:  # what pandas calls a Series with no name
                titles = [row]
                break
            if any(map(holds_values, cells)):
                break
        elif not any(_is_plain_header(title, kinds, delimiter) for title in titles) and (
            _numbers_columns(row, below, places) or _steps_evenly(row, below, places)
        ):
            titles = [row]
            break
        if not _is_title(row, places):
            break
        titles.append(row)
    # Between spaces, the words of a title cannot be told from names, unless nothing follows them but vectors.
    candidates = titles[-1:] if delimiter == SPACES or len(kinds) == 1 else sorted(titles, key=lambda t: t.is_comment)
    firsts = [row.cells[0].strip(PADDING) for row in rows[len(titles) :]]
    row_names = kinds[0] is Kind.TEXT or (len(set(firsts)) == len(firsts) and not any(map(is_fraction, firsts)))
    for title in candidates:
        if names := _names(title, kinds, delimiter, row_names and delimiter != SPACES and not title.is_comment):
            return Row(title.line, names), title.line + 1
    if not titles:
        return None, 1
    last = titles[-1]
    if delimiter != SPACES and not last.is_comment and last.filled > 1 and not any(" " in cell for cell in last.cells):
        raise FormatError(f"line {last.line} names {last.filled} columns, but the lines below have {len(kinds)}")
    return None, last.line + 1
