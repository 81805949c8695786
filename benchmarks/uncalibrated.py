"""Judges the default profile by the timings of test_dispatch.py: python benchmarks/uncalibrated.py BENCHMARKS.json

It needs no GPU, so a change to the cost model or to the default rates can be tried on timings that were taken earlier.
"""

import json
import math
import sys
from pathlib import Path
from typing import Any

from simsearch._devices.card import Card
from simsearch._planning import cards, cost, profiles


def default_profile(machine: dict[str, Any]) -> cost.Profile:
    """The present one, with what depends on that machine's CPU kernels and card."""
    theirs, profile = machine["default"], profiles.DEFAULT
    for side in ("cpu", "team"):
        rates = {
            route: own._replace(multiply=cost.Rates(*theirs[side][route]).multiply)
            for route, own in getattr(profile, side).items()
        }
        profile = profile._replace(**{side: rates})
    profile = profile._replace(grouping={route: cost.Grouping(*each) for route, each in theirs["grouping"].items()})
    return cards.carried_over(profile, Card(*machine["card"]), machine["link"]) if machine["card"] else profile


def best_kernels(
    profile: cost.Profile, work: cost.Work, kernels: list[str], threads: int
) -> dict[str, tuple[float, str]]:
    """For each device, the predicted seconds and the kernel that it would take among these."""
    found = {}
    for kernel in kernels:
        on_gpu = kernel.startswith("cuda")
        best = cost.on_gpu(profile, work) if on_gpu else cost.on_cpu(profile, work, threads)
        if best.sketch == ("int8" in kernel):
            found["cuda" if on_gpu else "cpu"] = best.seconds, kernel
    return found


def choice(profile: cost.Profile, cell: dict[str, Any], threads: int) -> str:
    """What "auto" takes once the GPU is ready: a device, if that was timed with the same scan, or else a kernel."""
    work = cost.Work(*cell["work"])
    options = best_kernels(profile, work, cell["kernels"], threads)
    device = min(options, key=options.__getitem__)
    seconds, kernel = options[device]
    any_kernel_does = device == "cpu" and seconds == cost.few_rows_seconds(profile, work, threads)
    return device if any_kernel_does or kernel == cell["named"][device][1] else kernel


def summary(choices: list[tuple[dict[str, Any], str, float]], within: float) -> list[str]:
    """Of each cell, with the name and the seconds of what was chosen there."""
    judged = [(seconds / min(cell["times"].values()), cell["name"], name, cell) for cell, name, seconds in choices]
    misses = sorted((each for each in judged if each[0] > within), reverse=True)
    near, worst = 1 - len(misses) / len(judged), max(judged)[0]
    return [
        f"of {len(judged)} cells, {near:.1%} are within {within}x (target 95%); the worst is {worst:.2f}x",
        *(f"  {ratio:.2f}x {place}: {name} against {in_milliseconds(cell)}" for ratio, place, name, cell in misses),
    ]


def in_milliseconds(cell: dict[str, Any]) -> str:
    return ", ".join(f"{kernel} {seconds * 1e3:.3g}" for kernel, seconds in cell["times"].items())


def report(saved: dict[str, Any]) -> list[str]:
    """A choice that was too slow to be timed counts as a miss."""
    profile, threads = default_profile(saved["machine"]), saved["machine"]["threads"]
    chosen = [(cell, choice(profile, cell, threads)) for cell in saved["cells"]]
    return summary([(cell, name, cell["times"].get(name, math.inf)) for cell, name in chosen], 1.5)


if __name__ == "__main__":
    for benchmark in json.loads(Path(sys.argv[1]).read_text())["benchmarks"]:
        if "cells" in benchmark["extra_info"]:
            print(benchmark["name"], *report(benchmark["extra_info"]), sep="\n")
