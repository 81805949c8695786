"""The results of `simsearch search` as text: a table, JSON Lines or CSV."""

import csv
import io
import json
import math
import re
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from .._inputs.dtypes import Array

Labels = list[Any] | Array | None

_SURVIVES_A_SPREADSHEET = re.compile(r"0|-?[1-9][0-9]{0,10}")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
# A formula, or what would become a number, a date, a time or a truth value.
_CHANGES_IN_A_SPREADSHEET = re.compile(
    r"[-=+@＝＋－＠].*|[$€£(]?\.?\d[-+\d\s.,:/%)et]*([ap]m)?|true|false"  # noqa: RUF001
    rf"|{_MONTH}[-/ ]?\d[-\d/, ]*|\d+[-/ ]?{_MONTH}[-\d/, ]*",
    re.I | re.S,
)
_WIDEST_PADDING = 200  # or one long label would lengthen every line of a table


def label_at(labels: Labels, place: int) -> Any:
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

    def titles(self) -> list[str]:
        query_label = [] if self.query_labels is None else ["query_label"]
        return ["query", *query_label, "rank", "id", "score", *([] if self.labels is None else ["label"])]

    def hits(self) -> Iterator[dict[str, Any]]:
        for query, (scores, ids) in enumerate(zip(self.scores, self.ids.tolist(), strict=True), self.first):
            asked = {"query": query, "query_label": label_at(self.query_labels, query)}
            for rank, (score, id) in enumerate(zip(scores, ids, strict=True), 1):
                yield {**asked, "rank": rank, "id": id, "score": score, "label": label_at(self.labels, id)}


def _json_number(score: np.float32) -> str:
    # JSON has no infinity, but parsers read this as one. A float32 prints as the fewest digits that identify it.
    return str(score).replace("inf", "1e999") if math.isinf(score) else str(score)


def as_json(batch: Batch) -> str:
    lines = []
    for query, (scores, ids) in enumerate(zip(batch.scores, batch.ids.tolist(), strict=True), batch.first):
        fields = {"query": str(query)}
        if batch.query_labels is not None:
            fields["query_label"] = json.dumps(label_at(batch.query_labels, query))
        fields.update(ids=json.dumps(ids), scores=f"[{', '.join(map(_json_number, scores))}]")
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
        cells = [_kept_as_text(hit[title]) if "label" in title else str(hit[title]) for title in titles]
        # Before Python 3.13 the csv module leaves a lone carriage return unquoted.
        writer.writerow([cell.replace("\r\n", "\n").replace("\r", "\n") for cell in cells])
    return text.getvalue()


def _printable(value: Any) -> str:
    """A label must not break its line, or send commands to the terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in str(value))


def for_stdout(text: str) -> str:
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def as_table(batch: Batch) -> str:
    titles = batch.titles()
    rows = [titles] + [
        [f"{hit[title]:#.7g}" if title == "score" else _printable(hit[title]) for title in titles]
        for hit in batch.hits()
    ]
    widths = [min(max(map(len, column)), _WIDEST_PADDING) for column in zip(*rows, strict=True)]
    specs = [f"{'<' if 'label' in title else '>'}{width}" for title, width in zip(titles, widths, strict=True)]
    lines = ("  ".join(map(format, row, specs)) for row in rows)
    return "\n" * bool(batch.first) + "".join(f"{line.rstrip()}\n" for line in lines)


FORMATS = {"table": as_table, "json": as_json, "csv": as_csv}
