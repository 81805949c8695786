"""One HTML file with no scripts and nothing to fetch. Every value passes through `_text`."""

import base64
import html
import json
from collections.abc import Iterable, Sequence

from .._errors import HarnessError
from .._files import PathLike, write_text
from .._results import Result
from .columns import (
    COLUMNS,
    by_experiment,
    cell,
    detail_tables,
    footnote,
    interval_table,
    pick,
    series_names,
    show,
    varied_of,
)
from .compare import differences

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>LLM serving report</title>
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #1c1c1c; background: #fff; max-width: 78rem; margin: 2rem auto;
       padding: 0 1rem }
h2 { margin-top: 2.5rem; border-bottom: 1px solid #ccc }
img { width: 100% }
.wide { overflow-x: auto }
table { border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums; margin: .5rem 0 }
th, td { padding: .25rem .55rem; text-align: right; border-bottom: 1px solid #e4e4e4; vertical-align: bottom }
th:first-child, td:first-child, .words th, .words td { text-align: left }
td:first-child { white-space: nowrap }
.flag, .warning { padding: .35rem .7rem; margin: .4rem 0; border-left: 4px solid; overflow-wrap: anywhere }
.flag { border-color: #b3261e; background: #fdeceb }
.warning { border-color: #e69f00; background: #fff7e3; font-size: 13px }
pre { white-space: pre-wrap; overflow-wrap: anywhere; background: #f6f6f6; padding: .6rem; font-size: 12px }
summary { cursor: pointer; color: #0b5a8c }
</style>
<h1>LLM serving report</h1>
<p>TTFT is the time to the first token, from a request's scheduled arrival. TPOT is the time for each later token,
and ITL the gap between chunks. Latency and throughput are of completed requests.</p>
"""


def report(results: Sequence[Result], path: PathLike) -> None:
    """Writes the page. Runs of one experiment are compared, and flagged where they differ in more than was varied."""
    if not results:
        raise HarnessError("there are no results to report")
    setups = dict.fromkeys(
        (
            result["engine"] or pick(result, "settings.server.url"),
            *(pick(result, key) for key in ("versions.engine", "model", "precision", "tool")),
            ", ".join(map(str, pick(result, "gpu.devices") or ["none measured"])),
            f"{pick(result, 'host.cpus')} CPUs",
        )
        for result in results
    )
    parts = [_HEAD, _table(["Engine", "Version", "Model", "Precision", "Tool", "GPU", "Client"], setups, "words")]
    for title, group in by_experiment(results).items():
        parts += [f"<h2>{_text(title)}</h2>", *_experiment(group)]
    write_text(path, "\n".join([*parts, "</html>\n"]))


def _experiment(results: list[Result]) -> Iterable[str]:
    from .plots import plot  # matplotlib takes half a second to import

    names = [
        name + (f", {varied_of(result)[1]}" if result["varied"] else "")
        for name, result in zip(series_names(results), results, strict=True)
    ]
    yield f"<p>{_text(_describe(results[0]))}</p>"
    for note in differences(results):
        yield f'<p class="flag"><b>Not like for like.</b> {_text(note)}</p>'
    if len(results) > 1:
        image = base64.b64encode(plot(results)).decode()
        yield f'<img alt="Plots of the table below" src="data:image/svg+xml;base64,{image}">'

    columns = {title: key for title, key in COLUMNS.items() if any(pick(run, key) is not None for run in results)}
    rows = [[name, *(cell(run, key) for key in columns.values())] for name, run in zip(names, results, strict=True)]
    base = results[0]["output_tokens_per_s"]
    if len(results) > 1 and base:
        columns["Tokens/s against the first row"] = ""
        rows = [[*row, f"{run['output_tokens_per_s'] / base:.2f}"] for row, run in zip(rows, results, strict=True)]
    yield _table([", ".join(filter(None, ("Engine", varied_of(results[0])[0]))), *columns], rows)
    repeated, details = interval_table(results, names, COLUMNS), [detail_tables(result) for result in results]
    yield from (_table(*table) for table in repeated)
    if note := footnote([rows, *(rows for tables in (repeated, *details) for _, rows in tables)]):
        yield f"<p>{_text(note)}</p>"

    for name, result in zip(names, results, strict=True):
        for warning in result["warnings"]:
            yield f'<p class="warning"><b>{_text(name)}:</b> {_text(warning)}</p>'
    yield "<details><summary>Latencies and settings of each run</summary>"
    for name, result, tables in zip(names, results, details, strict=True):
        setup = {key: result[key] for key in ("date", "command", "settings", "versions", "host")}
        yield from (f"<h3>{_text(name)}</h3>", *(_table(*table) for table in tables))
        yield f"<pre>{_text(json.dumps(setup))}</pre>"
    yield "</details>"


def _describe(result: Result) -> str:
    varied = varied_of(result)[0]
    names = ["workload." + name for name in ("requests", "prefix_tokens", "groups", "input_tokens", "output_tokens")]
    names += ["workload." + name for name in ("duration", "turns", "think_time", "speed")]
    names += ["load." + name for name in ("rate", "concurrency", "max_in_flight", "slo.ttft", "slo.tpot", "slo.e2e")]
    values = {name.partition(".")[2]: pick(result, f"settings.{name}") for name in names}
    settings = ", ".join(f"{name} {value}" for name, value in values.items() if value and name != varied)
    return f"First row: the {pick(result, 'settings.workload.kind')} workload; {settings}."


def _table(headings: Sequence[str], rows: Iterable[Iterable[object]], style: str = "") -> str:
    head = "".join(f"<th>{_text(heading)}</th>" for heading in headings)
    body = "\n".join("<tr>" + "".join(f"<td>{_text(show(value))}</td>" for value in row) + "</tr>" for row in rows)
    return f'<div class="wide {style}"><table><tr>{head}</tr>\n{body}</table></div>'


def _text(value: object) -> str:
    return html.escape(str(value))
