"""Draws the README's plot from the figures of scripts/gpu-check: plot.py BENCHMARKS.json CARD OUT.svg"""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt

COLOURS = {"simsearch": "#2b7a3d", "torch fp32": "#7d8796", "torch fp16": "#e0a458", "FlashLib fp16": "#c9664a"}

if __name__ == "__main__":
    source, card, target = sys.argv[1:]
    runs = [run["extra_info"] for run in json.loads(Path(source).read_text())["benchmarks"]]
    runs = [run for run in runs if run.get("label", "").startswith("Index, ")]
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "simsearch", "font.size": 9})
    figure, axes = plt.subplots(figsize=(8, 3.2), layout="constrained")
    for offset, (name, colour) in enumerate(COLOURS.items()):
        times = [{"simsearch": run["seconds"], **run["peers"]}.get(name) for run in runs]
        places = [i + 0.2 * (offset - 1.5) for i, time in enumerate(times) if time]
        gains = [run["peers"]["torch fp32"] / time for run, time in zip(runs, times, strict=True) if time]
        label = f"{name} (inexact)" if "fp16" in name else name
        axes.bar_label(axes.bar(places, gains, 0.19, color=colour, label=label), fmt="%.1f", fontsize=8)
    labels = [
        run["label"].removeprefix("Index, ").replace(", k", "\nk").replace("1 queries", "1 query") for run in runs
    ]
    axes.set_xticks(range(len(runs)), labels)
    axes.set(ylabel="times as fast as torch fp32", title=f"1,000,000 rows of 768 dimensions, {card}")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper left")
    figure.savefig(target, metadata={"Date": None} if target.endswith(".svg") else None)
