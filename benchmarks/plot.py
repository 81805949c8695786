"""Draws the README's plot from the JSON of test_embeddings.py and test_gpu.py: plot.py RUN.json... CARD OUT.svg

Where several files have the same row, the last one counts.
"""

import json
import sys
from pathlib import Path
from typing import NamedTuple

import matplotlib.pyplot as plt
from matplotlib.patches import Patch

BATCH, K = 1024, 10
OURS, EXACT, APPROXIMATE = "simsearch, exact", "other exact search", "approximate or half precision"
COLOURS = {OURS: "#2b7a3d", EXACT: "#7d8796", APPROXIMATE: "#e0a458"}


class Bar(NamedTuple):
    name: str
    kind: str
    rate: float
    one: float | None
    recall: float | None = None

    def text(self):
        one = "" if self.one is None else f" ({self.one * 1e3:.3g} ms)"
        # Rounded down, so that only a perfect recall reads as 1.
        recall = "" if self.recall is None else f", recall {int(self.recall * 1000) / 1000:.3f}"
        return f"{float(f'{self.rate:.3g}'):,.0f}{one}{recall}"


def compared(batch, single):
    """simsearch and the peers of two rows of `compare`: a batch's, and one query's if that was run."""
    ones = single.get("peers", {})
    yield Bar("simsearch", OURS, BATCH / batch["seconds"], single.get("seconds"))
    for name, seconds in batch["peers"].items():
        lone = name if name in ones else min(ones, key=ones.get, default=name)
        shown = name if lone == name else f"{name} ({lone})"
        yield Bar(shown, APPROXIMATE if "fp16" in name else EXACT, BATCH / seconds, ones.get(lone))


def rivals(runs):
    """Without the settings that another of the same index beats in both speed and recall."""
    for name in dict.fromkeys(run["name"] for run in runs):
        bars = [
            Bar(
                f"{name}, {found['setting']}",
                EXACT if run["exact"] else APPROXIMATE,
                found["queries_a_second"],
                found["one_query_seconds"],
                None if run["exact"] else found["recall"],
            )
            for run in runs
            if run["name"] == name
            for found in run["settings"]
        ]
        yield from (a for a in bars if not any(b.rate > a.rate and (b.recall or 1) >= (a.recall or 1) for b in bars))


def real_panel(runs, card):
    exact = {run["queries"]: run for run in runs if run["work"] == "exact" and run["k"] == K}
    if BATCH not in exact:
        return None
    batch = exact[BATCH]
    machine = card if batch["device"] == "cuda" else f"{batch['threads']} CPU cores"
    bars = [*compared(batch, exact.get(1, {})), *rivals([run for run in runs if run["work"] == "rival"])]
    return f"{batch['set']}, {batch['rows']:,} × {batch['dim']}: {machine}", bars  # noqa: RUF001


def panels(runs, card):
    """A line for each set, with the GPU and then the CPU. The last has Gaussian rows, and room for the legend."""
    lines = [
        [
            real_panel([run for run in runs if run.get("set") == name and run["device"] == device], card)
            for device in ("cuda", "cpu")
        ]
        for name in dict.fromkeys(run["set"] for run in runs if "set" in run)
    ]
    labelled = {run.get("label"): run for run in runs}
    batch, single = (labelled.get(f"Index, {queries:,} queries, k = {K}", {}) for queries in (BATCH, 1))
    title = f"Gaussian, 1,000,000 × 768: {card}"  # noqa: RUF001
    return [*filter(any, lines), [(title, list(compared(batch, single))) if batch else None, None]]


def draw(axes, title, bars):
    bars = sorted(bars, key=lambda bar: (list(COLOURS).index(bar.kind), -bar.rate))
    drawn = axes.barh(
        [bar.name for bar in bars], [bar.rate for bar in bars], 0.7, color=[COLOURS[b.kind] for b in bars]
    )
    axes.bar_label(drawn, [bar.text() for bar in bars], padding=3, fontsize=8)
    axes.set(xticks=[], xlim=(0, 2.6 * max(bar.rate for bar in bars)))
    axes.set_title(title, loc="left", fontsize=9, fontweight="bold")
    axes.tick_params(left=False, labelsize=8)
    axes.spines[["top", "right", "bottom"]].set_visible(False)


if __name__ == "__main__":
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    *sources, card, target = sys.argv[1:]
    runs = [run for source in sources for run in json.loads(Path(source).read_text())["benchmarks"]]
    lines = panels(list({run["fullname"]: run["extra_info"] for run in runs}.values()), card)
    if not any(map(any, lines)):
        sys.exit(f"no row of test_exact or test_index with {BATCH:,} queries is in {', '.join(sources)}")
    heights = [max([4, *(len(panel[1]) for panel in line if panel)]) for line in lines]
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "simsearch", "font.size": 9})
    size = (10, 0.4 + sum(0.4 + 0.2 * height for height in heights))
    figure, grid = plt.subplots(len(lines), 2, figsize=size, height_ratios=heights, squeeze=False, layout="constrained")
    for line, height, row in zip(lines, heights, grid, strict=True):
        for panel, axes in zip(line, row, strict=True):
            if panel:
                draw(axes, *panel)
                axes.set_ylim(height - 0.5, -0.5)
            else:
                axes.set_axis_off()
    keys = [Patch(color=colour, label=kind) for kind, colour in COLOURS.items()]
    grid[-1, -1].legend(handles=keys, frameon=False, loc="center left", title="Each panel has its own scale")
    figure.suptitle(f"Queries a second in a batch, top {K} by cosine (in brackets: one query's time)", fontsize=10)
    figure.savefig(target, metadata={"Date": None} if target.endswith(".svg") else None)
