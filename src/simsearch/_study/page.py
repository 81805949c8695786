"""The results as one self-contained HTML page."""

import math
from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

from . import cases, roofline

_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; max-width: 76em; margin: 2em auto; padding: 0 1em; color: #222 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; display: block; overflow-x: auto }
th, td { padding: .2em .7em; text-align: right; border-bottom: 1px solid #ddd; white-space: nowrap }
tr > :first-child { text-align: left }
.study { color: #666; font-style: italic }
svg { font-size: 13px; width: 100%; max-width: 62em }
"""


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _cell(text: str, attributes: str = "") -> str:
    return f"<td {attributes}>{escape(text)}</td>"


def _row(title: str, cells: Iterable[str], kind: str = "") -> str:
    return f'<tr class="{kind}"><th>{escape(title)}</th>{"".join(cells)}</tr>'


def _table(corner: str, columns: Sequence[int], rows: Iterable[str]) -> str:
    return f"<table>{_row(corner, (f'<th>{column:,}</th>' for column in columns))}{''.join(rows)}</table>"


def _study_rows(titles: Sequence[str], figures: dict[int, Any], columns: Sequence[int]) -> list[str]:
    return [
        _row(f"study: {title}", (_cell(_number(figures[c][i]) if c in figures else "") for c in columns), "study")
        for i, title in enumerate(titles)
    ]


def _batch_table(entries: list[dict[str, Any]]) -> str:
    sizes = sorted({entry["rows"] for entry in entries})
    by_case = {(entry["kernel"], entry["rows"]): entry for entry in entries}
    names = list(dict.fromkeys(entry["kernel"] for entry in entries))

    def shown(entry: dict[str, Any]) -> str:
        return _cell(_number(entry["batch_s"] * 1e3) if "batch_s" in entry else f"skipped: {entry['skipped']}")

    def ratio(rows: int) -> str:
        gpu = [by_case[name, rows].get("batch_s", math.inf) for name in names if cases.on_gpu(name)]
        cpu = by_case.get(("avx2-omp", rows), {}).get("batch_s")
        return _cell(f"{cpu / min(gpu):.1f}" if cpu and min(gpu, default=math.inf) < math.inf else "")

    study = {rows: (cpu, gpu, cpu / gpu) for rows, (cpu, gpu) in cases.STUDY_BATCH.items()}
    lines = [_row(name, (shown(by_case[name, rows]) for rows in sizes)) for name in names]
    if any(map(cases.on_gpu, names)):
        lines.append(_row("ratio of avx2-omp to the best GPU kernel", map(ratio, sizes)))
    return _table("ms, by rows", sizes, lines + _study_rows(["AVX2 and OpenMP", "CUDA", "ratio"], study, sizes))


def _single_table(entries: list[dict[str, Any]]) -> str:
    dims = sorted({entry["dim"] for entry in entries})
    seconds = {(entry["kernel"], entry["dim"]): entry["seconds"] for entry in entries}
    names = dict.fromkeys(entry["kernel"] for entry in entries)
    lines = [_row(name, (_cell(_number(seconds[name, dim] * 1e6)) for dim in dims)) for name in names]
    study = _study_rows(["CPU", "CUDA, atomic", "CUDA, reduction"], cases.STUDY_SINGLE, dims)
    return _table("\N{MICRO SIGN}s, by dimensions", dims, lines + study)


def _map_table(entries: list[dict[str, Any]]) -> str:
    def shown(entry: dict[str, Any]) -> str:
        if entry["gpu_s"] is None:
            return _cell(f"CPU {_number(entry['cpu_s'] * 1e3)} ms")
        ratio = entry["cpu_s"] / entry["gpu_s"]
        colour = f"hsl({140 if ratio > 1 else 215} 60% {96 - min(36, 12 * abs(math.log2(ratio))):.0f}%)"
        winner = f"GPU {ratio:.1f}" if ratio > 1 else f"CPU {1 / ratio:.1f}"
        return _cell(f"{winner}\N{MULTIPLICATION SIGN}", f'style="background: {colour}"')

    counts = sorted({entry["queries"] for entry in entries})
    lines = [_row(f"{count:,}", (shown(e) for e in entries if e["queries"] == count)) for count in counts]
    return _table("queries, by dimensions", sorted({entry["dim"] for entry in entries}), lines)


def render(results: dict[str, Any]) -> str:
    machine, settings, points = results["machine"], results["settings"], roofline.points(results)
    hardware = f"{machine['cpu']}, {machine['threads']} threads; {machine['gpu'] or 'no GPU'}"
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><title>simsearch bench</title><style>{_STYLE}</style>
<h1>Where does a GPU help?</h1>
<p>simsearch {escape(machine["simsearch"])} on {escape(hardware)}. Times are medians of whole Python calls.
Rows in italics are the reference study's, from its {cases.STUDY_MACHINE}.</p>
<h2>Batch search</h2>
<p>{settings["queries"]:,} queries of {settings["dim"]} dimensions, top {settings["k"]}, against an Index.
The study gives neither its dimension nor its number of queries, so compare ratios and not times.</p>
{_batch_table(results["batch"])}
<h2>One vector at a time</h2>
<p>The cosine of two vectors on the host. {escape(results["single_verdict"])} In the study it first won at 3,072.</p>
{_single_table(results["single"])}
<h2>Crossover map</h2>
<p>The faster device, and by how much, for one-shot search of {settings["map_rows"]:,} rows on the host. The GPU's time
includes the copy.</p>
{_map_table(results["crossover_map"])}
<h2>Roofline</h2>
<p>Each kernel with one query (left) and the batch (right), on the largest corpus it searched. The dashed roofs are the
best bandwidth and rate that any kernel reached on that device.</p>
{roofline.svg(points) if points else ""}
</html>
"""
