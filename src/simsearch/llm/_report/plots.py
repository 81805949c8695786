"""One figure for an experiment: a panel for each measure, and a line or a bar for each engine."""

import io
import math
import warnings
from collections.abc import Sequence

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from .._results import Result
from .columns import COLUMNS, pick, series_names, varied_of

_AXES = {
    "rate": "Arrivals a second",
    "concurrency": "Concurrent requests",
    "max_in_flight": "Most requests in flight",
    "groups": "Distinct prefixes",
    "prefix_cache": "Prefix cache",
    "max_running": "Most requests running",
    "memory_fraction": "Share of GPU memory",
}
# Okabe and Ito's palette, which colour-blind readers can tell apart.
_COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
_STYLE = {"text.parse_math": False, "font.size": 9, "axes.spines.top": False, "axes.spines.right": False}


def plot(results: Sequence[Result]) -> bytes:
    varied = varied_of(results[0])[0]
    panels = ["Output tokens/s", "TTFT p50 ms", "TTFT p99 ms", "TPOT p50 ms"]
    if varied == "max_in_flight":
        panels[2] = "TTFT after sending p50 ms"
    panels += [name for name in ("Goodput/s", "Tokens/J") if any(pick(result, COLUMNS[name]) for result in results)]
    columns = 4 if len(panels) == 4 else 3
    rows = math.ceil(len(panels) / columns)
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type, unused-ignore]
        warnings.simplefilter("ignore", UserWarning)  # a model's name may have letters that the font lacks
        figure = Figure(figsize=(12, 2.7 * rows + 0.4), layout="constrained")
        for number, panel in enumerate(panels, 1):
            axes = figure.add_subplot(rows, columns, number)
            _draw(axes, results, COLUMNS[panel])
            axes.set_title(panel, loc="left")
            axes.set_xlabel(_AXES.get(varied, varied))
        figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper left", ncols=3, frameon=False)
        image = io.BytesIO()
        figure.savefig(image, format="svg", metadata={"Date": None, "Creator": None})
    return image.getvalue()


def _draw(axes: Axes, results: Sequence[Result], path: str) -> None:
    steps = list(dict.fromkeys(varied_of(result)[1] for result in results))
    lines: dict[str, list[float]] = {}
    for name, result in zip(series_names(results), results, strict=True):
        value = pick(result, path)
        line = lines.setdefault(name, [math.nan] * len(steps))
        line[steps.index(varied_of(result)[1])] = value if isinstance(value, int | float) else math.nan
    width = 0.7 / len(lines)
    for number, (name, line) in enumerate(lines.items()):
        colour = _COLOURS[number % len(_COLOURS)]
        label = "".join(letter for letter in name if letter.isprintable())[:70]  # XML cannot hold control characters
        if len(steps) > 2:
            axes.plot(range(len(steps)), line, marker="o", color=colour, label=label)
        else:
            places = [step + (number - (len(lines) - 1) / 2) * width for step in range(len(steps))]
            axes.bar(places, line, width * 0.9, color=colour, label=label)
    axes.set_xticks(range(len(steps)), [step.replace(" at ", " at\n") for step in steps])
    shown = [value for line in lines.values() for value in line if value > 0]
    if len(steps) > 2 and shown and max(shown) > 30 * min(shown):
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axes.yaxis.set_minor_formatter(NullFormatter())
    else:
        axes.set_ylim(0, 1.08 * max(shown, default=1))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
    axes.grid(axis="y", color="#e4e4e4")
    axes.set_axisbelow(True)
