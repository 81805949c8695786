"""Measuring one workload on one server."""

import secrets
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any
from urllib.parse import urlsplit

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from .._engines.identify import Identity, identify
from .._engines.launch import Launched, launch
from .._engines.settings import Engine
from .._engines.table import ADAPTERS
from .._errors import EngineError, HarnessError
from .._results import Result, new_result, settings_of
from .._server import Server, hide, is_loopback
from .._workloads.build import Source, check_file
from .._workloads.spec import Workload
from .._workloads.tokens import find_counter, load_counter
from .confidence import intervals, rough_percentiles
from .driver import Driver, complete
from .gauges import Gauges
from .gpu import GpuMeter, visible_gpus
from .load import Load
from .plan import check_plan, plan_run, plan_warm_up
from .summary import Record, by_turn, distribution, record_of, summarise
from .warnings import warnings_for


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during a run. It carries the result of the requests that had ended."""

    def __init__(self, result: Result) -> None:
        super().__init__()
        self.result = result


def run(target: Engine | Server, workload: Workload | None = None, load: Load | None = None) -> Result:
    """Measures a running server, or starts an engine, measures it and stops it. Failed requests are counted."""
    workload, load = workload or Workload(), load or Load()
    check_plan(workload, load)
    settings = settings_of(target, workload, load)
    source = read_early(workload)
    with serving(target) as server:
        identity = identify(server)
        source = source or read_late(workload, server, identity)
        result = new_result(server, identity, settings, "simsearch")
        result["warnings"] += warm_up(server, identity, source, load)
        _measure(server, identity, source, load, result)
        return result


@contextmanager
def serving(target: Engine | Server) -> Iterator[Server]:
    """If our engine has died, that is the error to report, and not whichever later step missed it."""
    with launch(target) if isinstance(target, Engine) else nullcontext(target) as server:
        try:
            yield server
        except HarnessError as error:
            if obituary := _obituary(server, suspected=True):
                raise EngineError(obituary) from error
            raise


def note_death(server: Server, result: Result, *, suspected: bool) -> None:
    if obituary := _obituary(server, suspected=suspected):
        result["interrupted"] = True
        result["warnings"].append(obituary)


def _obituary(server: Server, *, suspected: bool) -> str | None:
    if not isinstance(server, Launched):
        return None
    if suspected:
        time.sleep(0.2)  # a dying process closes its sockets before it can be seen to have exited
    return None if server.alive else server.obituary()


def read_early(workload: Workload) -> Source | None:
    """Finds mistakes in the user's files before an engine spends minutes on starting."""
    if workload.tokenizer is not None:
        return Source(workload, load_counter(str(workload.tokenizer)))
    check_file(workload)
    return None


def read_late(workload: Workload, server: Server, identity: Identity) -> Source:
    named = Server(server.url, identity.served_name, api_key=server.api_key)
    return Source(workload, find_counter(identity.model, named, identity.engine))


def new_salt(load: Load) -> str | None:
    return None if load.keep_cache else secrets.token_hex(8)


def warm_up(server: Server, identity: Identity, source: Source, load: Load) -> list[str]:
    """Its prompts have a salt of their own, so they leave nothing in the cache that the run could use."""
    if not load.warmup:
        return []
    driver = Driver(server, plan_warm_up(source, load.warmup, identity.served_name, secrets.token_hex(8)), load)
    complete(driver.drive())
    errors = [hide(str(outcome.reply.error), server.api_key) for outcome, _ in driver.outcomes if outcome.reply.cause]
    return [f"{len(errors)} of {load.warmup} warm-up requests failed, such as: {errors[0][:500]}"] if errors else []


def _measure(server: Server, identity: Identity, source: Source, load: Load, result: Result) -> None:
    # All are planned first, so that the GPU's energy is not also of the time that takes.
    plans = [plan_run(source, load, identity.served_name, new_salt(load)) for _ in range(load.repeats)]
    drivers = [Driver(server, plan, load) for plan in plans]
    total, finished = plans[0].requests and plans[0].requests * load.repeats, 0
    gauges = Gauges(server, ADAPTERS[identity.engine]) if identity.engine else None
    with _gpus_of(server) as gpus:
        meter = GpuMeter(gpus)
        try:
            with _progress(drivers, total), meter:
                for driver in drivers:
                    complete(driver.drive(gauges))
                    if _obituary(server, suspected=False):
                        break
                    finished += 1
        except KeyboardInterrupt:
            result["interrupted"] = True
        runs = [_records(driver, repeat, source, server) for repeat, driver in enumerate(drivers, 1)]
        records = [record for run in runs for record in run]
        result |= summarise(records, load.slo)
        result["gpu"] = meter.summary(result["output_tokens"])
    result["requests"] = records
    result["repeats"] = intervals([summarise(run, load.slo) for run in runs[:finished]])
    result["turns"] = by_turn(records) if source.workload.turns else None
    result["rough_percentiles"] = rough_percentiles(result)
    result["engine_metrics"] = gauges and gauges.summary()
    result["client"] = {
        "tokenizer": source.counter.source,
        "peak_in_flight": max(driver.peak_in_flight for driver in drivers),
        "cpu_share": max(driver.cpu_share for driver in drivers),
        "lag_ms": distribution(lag for driver in drivers for lag in driver.lags_ms),
    }
    result["warnings"] += source.warnings_after(len(runs[0])) + warnings_for(result, load)
    if abandoned := sum(driver.abandoned for driver in drivers):
        result["warnings"].append(f"{abandoned} turns were not sent, because an earlier turn had failed.")
    if result["interrupted"]:
        result["warnings"].append(f"Interrupted after {len(records)}{f' of {total}' if total else ''} requests.")
        raise Interrupted(result)
    note_death(server, result, suspected="connection" in result["failures"])


def _records(driver: Driver, repeat: int, source: Source, server: Server) -> list[Record]:
    return [
        {"repeat": repeat, **record_of(outcome, prompt, driver.start, source.counter, server.api_key)}
        for outcome, prompt in sorted(driver.outcomes, key=lambda ended: ended[0].number)
    ]


def _gpus_of(server: Server) -> AbstractContextManager[list[Any]]:
    if not is_loopback(urlsplit(server.url).hostname):
        return nullcontext([])  # this machine's GPUs say nothing of another's
    return visible_gpus(server.engine.env.get("CUDA_VISIBLE_DEVICES") if isinstance(server, Launched) else None)


@contextmanager
def _progress(drivers: list[Driver], total: int | None) -> Iterator[None]:
    console = Console(stderr=True)
    if not console.is_terminal:
        yield
        return
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    # Drawing competes with the clock's thread for the interpreter, so it is rare.
    with Progress(*columns, console=console, transient=True, refresh_per_second=1) as bar:
        task = bar.add_task("Requests", total=total)
        for driver in drivers:
            driver.on_progress = lambda: bar.advance(task)
        yield
