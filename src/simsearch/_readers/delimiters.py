"""What separates the cells of a table of text: the delimiter under which most values line up in the first rows."""

from collections import defaultdict
from typing import NamedTuple

from .._errors import FormatError
from .cells import LONGEST_ROW, SPACES, QuoteError, Row, is_comment, measured, split_rows
from .contents import Request
from .lines import read_lines
from .tables import FRACTION, WHOLE

_DELIMITERS = ("\t", ";", "|", ",", SPACES)  # the first wins a tie
# Enough to judge columns by their majority, and for the lines that lead up to long vectors.
_FEWEST_ROWS, _MOST_ROWS, _SAMPLE_CHARACTERS = 24, 1000, 100_000


class Sample(NamedTuple):
    delimiter: str
    rows: list[Row]
    usual: list[Row]  # of the rows with values, those of the commonest width
    lined_up: int  # so many of those each have at least these values, and no other choice covers more
    values: str
    has_header: bool  # whether the delimiter splits a line of names above them into as many cells
    error: FormatError | None  # what ended it early

    def merit(self) -> tuple[int, int]:
        """Spaces earn nothing by splitting "Apollo 11". Fractions break a tie, as between "0,5 1,5" and "5 1"."""
        spare = self.delimiter == SPACES and len(self.values) > 1 and WHOLE in self.values[0] + self.values[-1]
        return self.lined_up * (len(self.values) - spare) * (1 + self.has_header), self.values.count(FRACTION)


def _sample(request: Request, delimiter: str) -> Sample:
    rows, headers, count, characters, error = [], set(), 0, 0, None
    by_shape: dict[tuple[bool, int], list[Row]] = defaultdict(list)
    try:
        for (line, text), cells in split_rows(read_lines(request, LONGEST_ROW), delimiter):
            rows.append(row := measured(line, cells))
            shape, characters = (not is_comment(cells), len(cells)), characters + len("\n".join(cells))
            if row.values and (cells[1:] or "," not in text or delimiter == ","):  # "1,2" alone is two values
                by_shape[shape].append(row)
            elif shape not in by_shape and delimiter != SPACES and cells[1:] and cells[1][:1] != " ":  # as prose has
                headers.add(shape)
            count += shape[0]
            if count >= _MOST_ROWS or (len(rows) >= _FEWEST_ROWS and characters > _SAMPLE_CHARACTERS):
                break
    except QuoteError as caught:
        error = caught
    # Lines that start with "#" count only if they have all the values, as when each label is a hashtag or a colour.
    shape = max(by_shape, key=lambda shape: (shape[0], len(by_shape[shape]), shape[1]), default=(False, 0))
    longest_first = sorted((row.values for row in by_shape[shape]), key=lambda v: (-len(v), -v.count(FRACTION)))
    lined_up, values = max(enumerate(longest_first, 1), key=lambda pair: pair[0] * len(pair[1]), default=(0, ""))
    return Sample(delimiter, rows, by_shape[shape], lined_up, values, shape in headers and len(values) > 1, error)


def _is_in_doubt(best: Sample, rival: Sample) -> bool:
    """As "w 1,2,3" is: a word and three values, or "w 1" and two. No other reading puts a fraction in a label."""
    if best.has_header or best.lined_up != rival.lined_up or len(rival.values) < 2:
        return False
    tied = best.merit() == rival.merit() and best.usual[0].cells != rival.usual[0].cells
    fractions, theirs = best.values.count(FRACTION), rival.values.count(FRACTION)
    as_many = theirs == fractions and not (theirs and rival.delimiter == SPACES)  # but "item 1,0.5,1.5" has one reading
    halved = fractions > 1 and not theirs  # as a comma would halve each of "0,5 1,5 2,5"
    plausible = not halved if best.delimiter == SPACES else as_many
    return plausible and (tied or abs(len(best.values) - len(rival.values)) == 1)


def split_sample(request: Request) -> Sample:
    samples = [_sample(request, delimiter) for delimiter in _DELIMITERS]
    best, *rivals = sorted(samples, key=Sample.merit, reverse=True)
    for sample in samples:  # a stray quotation mark must not hand the choice to a delimiter that makes less of a row
        if sample.error and len(best.values) < max(2, len(sample.values)):
            raise sample.error
    if not best.usual:
        cause = f"there are no numbers in lines 1 to {best.rows[-1].line}" if best.rows else "the file has no vectors"
        raise FormatError(cause)
    if rival := next((rival for rival in rivals if _is_in_doubt(best, rival)), None):
        doubt = f"is split at {best.delimiter!r}, but {rival.delimiter!r} would give other vectors"
        request.warn(f"line {best.usual[0].line}", f"{doubt}; a header line, or quoting the labels, settles it")
    return best
