"""The roofline, as inline SVG. It is drawn by hand so that `simsearch bench` needs nothing but NumPy."""

import math
from html import escape
from typing import Any, NamedTuple

from .cases import on_gpu

_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 860, 440, 70, 170, 15, 50
_COLOURS = ("#4e79a7", "#f28e2b", "#59a14f", "#e15759", "#b07aa1", "#76b7b2", "#9c755f", "#bab0ac")


class Point(NamedTuple):
    kernel: str
    intensity: float  # operations for each byte of the corpus that the kernel must read
    rate: float  # operations a second


def points(results: dict[str, Any]) -> list[Point]:
    """Of the largest corpus that each kernel searched, with one query and with the batch."""
    dim, found = results["settings"]["dim"], {}
    for entry in sorted(results["batch"], key=lambda entry: entry["rows"]):
        row_bytes = dim + 16 if "int8" in entry["kernel"] else 4 * dim
        for key, queries in (("one_query_s", 1), ("batch_s", results["settings"]["queries"])):
            if key in entry:
                operations = 2 * queries * dim
                point = Point(entry["kernel"], operations / row_bytes, operations * entry["rows"] / entry[key])
                found[entry["kernel"], key] = point
    return list(found.values())


def svg(measured: list[Point]) -> str:
    low = math.floor(math.log10(min(point.rate for point in measured)))
    high = math.floor(math.log10(max(point.rate for point in measured))) + 1
    right, bottom = _WIDTH - _RIGHT, _HEIGHT - _BOTTOM

    def x(intensity: float) -> float:
        return round(_LEFT + (math.log10(intensity) + 1) / 5 * (right - _LEFT), 1)

    def y(rate: float) -> float:
        return round(bottom - (math.log10(rate) - low) / (high - low) * (bottom - _TOP), 1)

    def text(at_x: float, at_y: float, words: str, anchor: str = "middle", more: str = "") -> str:
        return f'<text x="{at_x}" y="{at_y}" text-anchor="{anchor}" {more}>{escape(words)}</text>'

    def mark(kernel: str, colour: str, at_x: float, at_y: float) -> str:
        corners = 0 if on_gpu(kernel) else 5
        return f'<rect x="{at_x - 5}" y="{at_y - 5}" width="10" height="10" rx="{corners}" fill="{colour}"/>'

    parts = []
    for power in range(-1, 5):
        parts.append(f'<path d="M{x(10**power)} {_TOP}V{bottom}" stroke="#ddd"/>')
        parts.append(text(x(10**power), bottom + 18, f"{10**power:,g}"))
    for power in range(low, high + 1):
        parts.append(f'<path d="M{_LEFT} {y(10**power)}H{right}" stroke="#ddd"/>')
        parts.append(text(_LEFT - 6, y(10**power) + 4, f"{10 ** (power - 9):,.10g}", "end"))
    parts.append(text((_LEFT + right) / 2, _HEIGHT - 8, "operations for each byte read"))
    parts.append(text(-bottom / 2, 12, "billions of operations a second", more='transform="rotate(-90)"'))

    for name, gpu in (("CPU", False), ("GPU", True)):
        if own := [point for point in measured if on_gpu(point.kernel) == gpu]:
            bandwidth, peak = max(p.rate / p.intensity for p in own), max(p.rate for p in own)
            start = max(0.1, 10**low / bandwidth)
            path = f"M{x(start)} {y(start * bandwidth)}L{x(peak / bandwidth)} {y(peak)}H{right}"
            parts.append(f'<path d="{path}" fill="none" stroke="#555" stroke-dasharray="5 3"/>')
            label = f"{name}: {bandwidth / 1e9:,.0f} GB/s"
            parts.append(text(x(peak / bandwidth) - 10, y(peak) + 4, label, "end"))
    names = list(dict.fromkeys(point.kernel for point in measured))
    for i, name in enumerate(names):
        colour = _COLOURS[[other for other in names if on_gpu(other) == on_gpu(name)].index(name) % len(_COLOURS)]
        parts += [mark(name, colour, x(p.intensity), y(p.rate)) for p in measured if p.kernel == name]
        parts += [
            mark(name, colour, right + 24, _TOP + 10 + 20 * i),
            text(right + 36, _TOP + 14 + 20 * i, name, "start"),
        ]
    return f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="Roofline">{"".join(parts)}</svg>'
