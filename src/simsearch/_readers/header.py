"""What comes before the vectors in a table of text. A line is passed over only if it could not be one of them."""

import itertools
import re

from .._errors import FormatError
from .cells import EMPTY, MISSING, SPACES, SPOILT, Row, is_comment, kind_of, starts_list
from .contents import Request
from .names import is_label_name
from .tables import FRACTION, LIST, NUMBER, OTHER, TEXT, WHOLE, sliced

# In columns. People type a vector such as 1, 2, 3, but not a long one.
_PERHAPS_A_HEADER, _SURELY_A_HEADER = 5, 16
_PIECE = re.compile(r"[^\s,;|\[\](){}]+")
_CHOICE = "name the columns, or pass key='' (--key) if it is a header and key=':' if it is a vector"


def _is_title(row: Row, places: list[int], width: int) -> bool:
    """places: the vector's. A title may have a year or a version in it, and "#" may be a word."""
    there = "".join(row.kinds[place : place + 1] for place in places)
    if is_comment(row.cells) and (not places[0] or (row.cells[0] == "#" and len(row.cells) != width)):
        return True
    # Within its cells too, or a list with one bad value would pass for a name. A line of two counts is a title.
    most = 1 if len(row.cells) == width else 2
    for cells in (row.cells, row.cells[places[0] : places[-1] + 1]):
        pieces = "".join(map(kind_of, _PIECE.findall(" ".join(cells))))
        if any(map(starts_list, cells)) or sum(map(pieces.count, NUMBER)) > max(most, pieces.count(TEXT)):
            return False
    if len(there) == len(places) and not there.strip(EMPTY + MISSING):
        return MISSING not in there
    words, numbers = sum(map(row.kinds.count, TEXT + SPOILT)), sum(map(there.count, NUMBER))
    prose = FRACTION not in there or (words > 2 and len(row.cells) != width)
    return prose and words > numbers and 2 * numbers < max(2, len(places))


def _numbers_the_columns(row: Row, below: list[Row], places: list[int], kinds: str, request: Request) -> bool:
    """Whether this is a header such as pandas' 0, 1, 2, or 400, 410, 420."""
    numbers = [cell for cell, kind in zip(row.cells, row.kinds, strict=True) if kind in NUMBER + LIST]
    if not numbers or not all(re.fullmatch("0|-?[1-9][0-9]{0,8}", cell) for cell in numbers):
        return False
    count, steps = len(numbers), {int(after) - int(before) for before, after in itertools.pairwise(numbers)}
    values = "".join(later.kinds[place] for later in below for place in places if place < len(later.cells))
    from_zero, above_fractions = numbers[0] == "0" and steps <= {1}, 2 * values.count(FRACTION) > len(values)
    if not from_zero and not (count > 2 and len(steps) == 1 and min(steps) > 0 and above_fractions):
        return False
    if kinds[places[0]] in LIST:  # what pandas calls a Series with no name
        return row.kinds[places[0] :].startswith(WHOLE)
    if any(map(is_label_name, row.cells[: len(row.kinds.rstrip(EMPTY))])):
        return True
    by_name = request.key is not None and not sliced(request.key, len(kinds))
    if by_name or request.key == ":" or (above_fractions and count >= _SURELY_A_HEADER):
        return request.key != ":"
    if not values:
        return False
    is_header = from_zero and ((above_fractions and count > 2) or any(row.kinds[p : p + 1] == TEXT for p in places))
    odd = (count > 3 and str(count) not in below[0].cells[:2]) or not values.strip(FRACTION)  # for a first vector
    if not is_header and (odd if from_zero else count >= _PERHAPS_A_HEADER):
        raise FormatError(f"line {row.line} counts from {numbers[0]}, so it could be a header or a vector; {_CHOICE}")
    request.warn(f"line {row.line}", f"counts up, and is read as a {'header' if is_header else 'vector'}; {_CHOICE}")
    return is_header


def _names(row: Row, kinds: str, delimiter: str, row_names: bool) -> list[str]:
    """One for each column, if the row has as many. row_names: whether the first column could be R's."""
    names, used = row.cells[: len(row.kinds.rstrip(EMPTY))], len(kinds.rstrip(OTHER))
    if is_comment(names) and (names[0] != "#" or delimiter == SPACES):  # as np.savetxt writes it
        names = [names[0].lstrip("# "), *names[1:]] if names[0] != "#" else names[1:]
    elif row_names and len(names) == used - 1 > 1 and all(names) and not is_label_name(names[0]):
        names = [""] * (kinds[0] == TEXT or " " not in "".join(names)) + names  # R has no name for the row names
    return names if used <= len(names) <= len(kinds) and 2 * sum(map(bool, names)) >= used else []


def find_header(rows: list[Row], kinds: str, delimiter: str, request: Request) -> tuple[list[str], Row | None]:
    """The names of the columns, if there are any, and the last row before the vectors."""
    sought = LIST if {*kinds} & {*LIST} else NUMBER
    places = [place for place, kind in enumerate(kinds) if kind in sought] or [len(kinds) - 1]
    titles = list(itertools.takewhile(lambda row: _is_title(row, places, len(kinds)), rows))
    rest = [row for row in rows[len(titles) :] if row.values]
    numbered = kinds[0] == WHOLE and len({row.cells[0] for row in rest[1:]}) == len(rest[1:])
    row_names = delimiter != SPACES and (kinds[0] == TEXT or numbered)
    # Between spaces, the words of a title cannot be told from names, unless nothing follows them but vectors.
    loose = delimiter == SPACES or len(kinds) == 1
    candidates = titles[-1:] if loose else sorted(titles, key=lambda title: is_comment(title.cells))
    named = ((names, row) for row in candidates if (names := _names(row, kinds, delimiter, row_names)))
    names, last = next(named, ([], titles[-1] if titles else None))
    plain = last and not loose and not is_comment(last.cells) and " " not in "".join(last.cells)  # so it is no title
    if rest and not (plain and names) and _numbers_the_columns(rest[0], rest[1:], places, kinds, request):
        names, last, plain = _names(rest[0], kinds, delimiter, row_names), rest[0], True
    if last and plain and not names and (count := len(last.kinds.rstrip(EMPTY))) > 1:
        raise FormatError(f"line {last.line} names {count} columns, but the lines below have {len(kinds)}")
    return names, last
