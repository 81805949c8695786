"""Results in the terminal. Everything is printed as plain text, never as markup."""

import textwrap
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from .._report import columns
from .._report.columns import COLUMNS, by_experiment, cell, pick, series_names, show, varied_of
from .._report.compare import differences
from .._results import Result
from . import printable

_BRIEF = (
    "Failed",
    "Requests/s",
    "Output tokens/s",
    "Goodput/s",
    "TTFT p50 ms",
    "TTFT p99 ms",
    "TPOT p50 ms",
    "Tokens/J",
)


def say(text: str) -> None:
    print(printable(text))


def warn(text: str) -> None:
    Console(stderr=True, soft_wrap=True).print(Text.assemble(("warning: ", "yellow"), printable(text)))


def show_table(headings: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for number, heading in enumerate(headings):
        stacked = "\n".join(textwrap.wrap(printable(heading), 9, break_long_words=False)) if number else heading
        table.add_column(Text(stacked), justify="right" if number else "left")
    for row in rows:
        table.add_row(*(Text(printable(show(value))) for value in row))
    Console(width=1000).print(table)  # fitted to a narrow terminal, figures would lose digits


def show_result(result: Result) -> None:
    precision = f" ({result['precision']})" if result["precision"] else ""
    where = result["engine"] or pick(result, "settings.server.url")
    say(f"{result['model']}{precision} on {where}, {show(result['duration_s'])} s\n")
    for title, path in COLUMNS.items():
        if not title.endswith(" ms") and (value := pick(result, path)) is not None:
            say(f"  {title:<18}{show(value):>10}")
    _show_tables(columns.detail_tables(result))


def _show_tables(tables: list[columns.Table]) -> None:
    for headings, rows in tables:
        show_table(headings, rows)
    if note := columns.footnote(rows for _, rows in tables):
        say(note)


def show_results(results: Sequence[Result]) -> None:
    for title, group in by_experiment(results).items():
        shown = [name for name in _BRIEF if any(pick(result, COLUMNS[name]) is not None for result in group)]
        names = [
            f"{name} {varied_of(result)[1]}".strip() for name, result in zip(series_names(group), group, strict=True)
        ]
        say(title)
        rows = [[name, *(cell(run, COLUMNS[key]) for key in shown)] for name, run in zip(names, group, strict=True)]
        brief = ([printable(varied_of(group[0])[0]), *shown], rows)
        _show_tables([brief, *columns.interval_table(group, names, shown)])
        for name, result in zip(names, group, strict=True):
            for warning in result["warnings"]:
                warn(f"{name}: {warning}")
    show_differences(results)


def show_differences(results: Sequence[Result]) -> None:
    for title, group in by_experiment(results).items():
        for note in differences(group):
            warn(f"{title}: {note}")
