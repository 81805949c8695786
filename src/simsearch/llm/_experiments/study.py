"""Five experiments on what limits serving on one device. Within each series exactly one setting changes."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from .._engines.settings import Engine
from .._engines.table import ADAPTERS
from .._errors import SettingError, check_choice, check_count
from .._files import PathLike
from .._measure.load import Load
from .._measure.run import read_early
from .._report.page import report
from .._results import Result
from .._server import Server
from .._workloads.spec import Workload
from .bench import Bench, Point, Targets, checked
from .sweep import at_rate

_log = logging.getLogger("simsearch.llm")


@dataclass(frozen=True)
class Scale:
    requests: int
    shapes: tuple[tuple[int, int], ...]  # tokens in and out; the first is used wherever one is enough
    rates: tuple[float, ...]
    cap: int
    prefix: int
    groups: int
    batches: tuple[int, ...]


SCALES = {
    "full": Scale(200, ((128, 128), (1024, 256)), (1, 2, 4, 8, 32, math.inf), 32, 500, 10, (1, 32, 160, 768)),
    "small": Scale(12, ((16, 16), (64, 32)), (0.5, 1, 2, 4, math.inf), 2, 96, 4, (1, 2, 4)),
}


class _Plan:
    def __init__(self, target: Engine | Server, scale: Scale, base: Workload, talk: Workload, load: Load) -> None:
        self.target, self.scale, self.base, self.talk, self.load = target, scale, base, talk, load

    def decode_floor(self) -> Iterator[Point]:
        few = replace(self.base, requests=min(self.scale.requests, 16))
        yield Point("Decode floor", {}, self.target, few, replace(self.load, concurrency=1))

    def arrival_rate(self) -> Iterator[Point]:
        for rate in self.scale.rates:
            varied, load = at_rate(self.load, rate)
            yield Point("Arrival rate", varied, self.target, self.talk, load)

    def admission(self) -> Iterator[Point]:
        for cap in (self.scale.cap, None):
            load = replace(self.load, max_in_flight=cap)
            yield Point("Admission control", {"max_in_flight": cap or "no cap"}, self.target, self.talk, load)

    def prefix_cache(self) -> Iterator[Point]:
        scale = self.scale
        shared = replace(self.base, kind="shared-prefix", prefix_tokens=scale.prefix, groups=1)
        load = replace(self.load, concurrency=scale.cap)
        # With a group for each request the lengths are the same, and nothing is shared.
        for groups in sorted({1, min(scale.groups, scale.requests), scale.requests}):
            yield Point("Prefix sharing", {"groups": groups}, self.target, replace(shared, groups=groups), load)
        if isinstance(self.target, Engine) and self.target.name != "ollama":
            for on in (True, False):
                engine = replace(self.target, prefix_cache=on)
                yield Point("Prefix cache", {"prefix_cache": "on" if on else "off"}, engine, shared, load)
        else:
            _log.info("The prefix cache is not switched off: that needs an engine that is started here and can do it")

    def batch(self) -> Iterator[Point]:
        most = self.target.max_running if isinstance(self.target, Engine) else None
        batches = sorted({min(batch, most or batch) for batch in self.scale.batches})
        for tokens_in, tokens_out in self.scale.shapes:
            shape = replace(self.base, input_tokens=tokens_in, output_tokens=tokens_out)
            for batch in batches:
                # Whole waves keep the batch full to the end, and a batch of one need not take all day.
                waves = min(max(self.scale.requests // batch, 2), 8)
                workload, load = replace(shape, requests=batch * waves), replace(self.load, concurrency=batch)
                title = f"Batch and energy, {tokens_in} in and {tokens_out} out"
                yield Point(title, {"concurrency": batch}, self.target, workload, load)
        if isinstance(self.target, Engine) and "memory_fraction" not in ADAPTERS[self.target.name].lacks:
            # On the largest batch of the longest shape, where the cache is fullest.
            for share in (0.7, 0.85):
                engine = replace(self.target, memory_fraction=share)
                yield Point("Memory share", {"memory_fraction": share}, engine, workload, load)


EXPERIMENTS: dict[str, Callable[[_Plan], Iterator[Point]]] = {
    "decode-floor": _Plan.decode_floor,
    "arrival-rate": _Plan.arrival_rate,
    "admission": _Plan.admission,
    "prefix-cache": _Plan.prefix_cache,
    "batch": _Plan.batch,
}


def study(
    targets: Targets,
    *,
    out: PathLike,
    scale: str = "full",
    only: Sequence[str] = (),
    requests: int | None = None,
    dataset: PathLike | None = None,
    tokenizer: PathLike | None = None,
    seed: int = 0,
) -> list[Result]:
    """Runs the experiments on each target and writes `out`/report.html. Points already in `out` are kept."""
    check_choice("scale", scale, SCALES)
    check_count("requests", requests)
    for name in only:
        check_choice("only", name, EXPERIMENTS)
    sizes = replace(SCALES[scale], requests=requests or SCALES[scale].requests)
    common = Workload(requests=sizes.requests, tokenizer=tokenizer, seed=seed)
    base = replace(common, input_tokens=sizes.shapes[0][0], output_tokens=sizes.shapes[0][1])
    talk = base
    if dataset is not None:
        talk = replace(common, kind="sharegpt", dataset=dataset, input_tokens=None, output_tokens=None)
        read_early(talk)
    plans = [_Plan(target, sizes, base, talk, Load(warmup=2)) for target in checked(targets)]
    points = [point for plan in plans for name in only or EXPERIMENTS for point in EXPERIMENTS[name](plan)]
    checked([point.target for point in points])  # with the settings that the experiments change
    for point in points:
        _check_context(point)
    # Starting an engine takes minutes, so each engine's points run together.
    order = [point.target for point in points]
    with Bench(out) as bench:
        measured = {id(point): bench.measure(point) for point in sorted(points, key=lambda p: order.index(p.target))}
    results = [measured[id(point)] for point in points]
    report(results, Path(out, "report.html"))
    return results


def _check_context(point: Point) -> None:
    workload = point.workload
    lengths = (workload.prefix_tokens, workload.input_tokens, workload.output_tokens)
    needed = 2048 if workload.kind == "sharegpt" else sum(int(length or 0) for length in lengths)
    if isinstance(point.target, Engine) and (point.target.context or needed) < needed:
        raise SettingError("context", f"must be at least {needed} for the experiment '{point.experiment}'")
