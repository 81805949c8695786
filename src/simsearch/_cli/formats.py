"""The results of `simsearch search` as text: a table, JSON Lines or CSV."""

import csv
import datetime
import io
import json
import math
import re
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from .._inputs.dtypes import Array
from .._inputs.values import Kind

Labels = list[Any] | Array | dict[int, Any] | None  # by id

_SURVIVES_A_SPREADSHEET = re.compile(r"0|-?[1-9][0-9]{0,10}")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
# A formula, or what would become a number, a date, a time or a truth value.
_CHANGES_IN_A_SPREADSHEET = re.compile(
    r"[-=+@＝＋－＠].*|[$€£(]?\.?\d[-+\d\s.,:/%)et]*([ap]m)?|true|false"  # noqa: RUF001
    rf"|{_MONTH}[-/ ]?\d[-\d/, ]*|\d+[-/ ]?{_MONTH}[-\d/, ]*",
    re.I | re.S,
)
_TEXTS = ("query_label", "label", "group")
_WIDEST_PADDING = 200  # or one long label would lengthen every line of a table


def label_at(labels: Labels, place: int) -> Any:
    if isinstance(labels, dict):
        return labels.get(place, "")
    if labels is None or not 0 <= place < len(labels):  # rows may have been added to an index since it was built
        return ""
    label = labels[place]
    return label.item() if isinstance(label, np.generic) else label


class Batch(NamedTuple):
    first: int  # the number of its first query
    scores: Array
    ids: Array
    query_labels: Labels
    labels: Labels
    groups: list[list[Any]] | None  # the value that each result was grouped by

    def titles(self) -> list[str]:
        optional = {"query_label": self.query_labels, "group": self.groups, "label": self.labels}
        titles = ["query", "query_label", "rank", "id", "score", "group", "label"]
        return [title for title in titles if optional.get(title, ()) is not None]

    def hits(self) -> Iterator[dict[str, Any]]:
        for query, (scores, ids) in enumerate(zip(self.scores, self.ids.tolist(), strict=True), self.first):
            asked = {"query": query, "query_label": label_at(self.query_labels, query)}
            for rank, (score, id) in enumerate(zip(scores, ids, strict=True), 1):
                group = None if self.groups is None else self.groups[query - self.first][rank - 1]
                texts = {"group": "" if group is None else group, "label": label_at(self.labels, id)}
                yield {**asked, "rank": rank, "id": id, "score": score, **texts}


def _json_number(score: np.float32 | float) -> str:
    # JSON has no infinity, but parsers read this as one. A float32 prints as the fewest digits that identify it.
    return str(score).replace("inf", "1e999") if math.isinf(score) else str(score)


def _json_group(value: Any) -> str:
    return _json_number(value) if isinstance(value, float) else json.dumps(value, default=datetime.datetime.isoformat)


def as_json(batch: Batch) -> str:
    lines = []
    for query, (scores, ids) in enumerate(zip(batch.scores, batch.ids.tolist(), strict=True), batch.first):
        fields = {"query": str(query)}
        if batch.query_labels is not None:
            fields["query_label"] = json.dumps(label_at(batch.query_labels, query))
        fields.update(ids=json.dumps(ids), scores=f"[{', '.join(map(_json_number, scores))}]")
        if batch.groups is not None:
            fields["groups"] = f"[{', '.join(map(_json_group, batch.groups[query - batch.first]))}]"
        if batch.labels is not None:
            fields["labels"] = json.dumps([label_at(batch.labels, id) for id in ids])
        lines.append("{" + ", ".join(f'"{name}": {text}' for name, text in fields.items()) + "}\n")
    return "".join(lines)


def _kept_as_text(label: Any) -> str:
    text = str(label)
    changes = _CHANGES_IN_A_SPREADSHEET.fullmatch(text.strip()) and not _SURVIVES_A_SPREADSHEET.fullmatch(text)
    return f"'{text}" if changes or text.startswith(("\t", "\r", "\n", "'")) else text


def as_csv(batch: Batch) -> str:
    text, titles = io.StringIO(), batch.titles()
    writer = csv.writer(text, lineterminator="\n")
    if not batch.first:
        writer.writerow(titles)
    for hit in batch.hits():
        texts = [title for title in _TEXTS if title != "group" or isinstance(hit[title], str)]
        cells = [_kept_as_text(hit[title]) if title in texts else str(hit[title]) for title in titles]
        # Before Python 3.13 the csv module leaves a lone carriage return unquoted.
        writer.writerow([cell.replace("\r\n", "\n").replace("\r", "\n") for cell in cells])
    return text.getvalue()


def _printable(value: Any) -> str:
    """A label must not break its line, or send commands to the terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in str(value))


def for_stdout(text: str) -> str:
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def column_lines(kinds: dict[str, Kind]) -> list[str]:
    return [for_stdout(f"{_printable(name)}: {kind.value}") for name, kind in kinds.items()]


def as_table(batch: Batch) -> str:
    titles = batch.titles()
    rows = [titles] + [
        [f"{hit[title]:#.7g}" if title == "score" else _printable(hit[title]) for title in titles]
        for hit in batch.hits()
    ]
    widths = [min(max(map(len, column)), _WIDEST_PADDING) for column in zip(*rows, strict=True)]
    specs = [f"{'<' if title in _TEXTS else '>'}{width}" for title, width in zip(titles, widths, strict=True)]
    lines = ("  ".join(map(format, row, specs)) for row in rows)
    return "\n" * bool(batch.first) + "".join(f"{line.rstrip()}\n" for line in lines)


FORMATS = {"table": as_table, "json": as_json, "csv": as_csv}
