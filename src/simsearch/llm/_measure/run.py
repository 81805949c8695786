"""Measuring one workload on one server."""

import secrets
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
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
from .._workloads.build import Source
from .._workloads.datasets import first_turns, read_jsonl
from .._workloads.spec import Workload, request_for
from .._workloads.tokens import find_counter, load_counter
from .driver import Driver, complete
from .gauges import Gauges
from .gpu import GpuMeter, visible_gpus
from .load import Load
from .summary import distribution, record_of, summarise
from .warnings import warnings_for


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during a run. It carries the result of the requests that had ended."""

    def __init__(self, result: Result) -> None:
        super().__init__()
        self.result = result


def run(target: Engine | Server, workload: Workload | None = None, load: Load | None = None) -> Result:
    """Measures a running server, or starts an engine, measures it and stops it. Failed requests are counted."""
    workload, load = workload or Workload(), load or Load()
    settings = settings_of(target, workload, load)
    source = read_early(workload)
    with serving(target) as server:
        identity = identify(server)
        source = source or read_late(workload, server, identity)
        result = new_result(server, identity, settings, "simsearch")
        result["warnings"] += source.warnings + warm_up(server, identity, source, load)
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
    if workload.kind == "jsonl" and workload.dataset is not None:
        read_jsonl(workload.dataset, [])
    elif workload.dataset is not None:
        first_turns(workload.dataset)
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
    prompts = source.prompts(load.warmup, secrets.token_hex(8))
    requests = [request_for(prompt, source.workload, identity.served_name) for prompt in prompts]
    driver = Driver(server, requests, replace(load, rate=None))
    complete(driver.drive())
    errors = [hide(str(outcome.reply.error), server.api_key) for outcome in driver.outcomes if outcome.reply.cause]
    return [f"{len(errors)} of {load.warmup} warm-up requests failed, such as: {errors[0][:500]}"] if errors else []


def _measure(server: Server, identity: Identity, source: Source, load: Load, result: Result) -> None:
    prompts = source.prompts(source.requests, new_salt(load))
    requests = [request_for(prompt, source.workload, identity.served_name) for prompt in prompts]
    driver = Driver(server, requests, load, source.workload.seed)
    gauges = Gauges(server, ADAPTERS[identity.engine]) if identity.engine else None
    with _gpus_of(server) as gpus:
        meter = GpuMeter(gpus)
        try:
            with _progress(driver, len(requests)), meter:
                complete(driver.drive(gauges))
        except KeyboardInterrupt:
            result["interrupted"] = True
        records = [
            record_of(outcome, prompts[outcome.number], driver.start, source.counter, server.api_key)
            for outcome in sorted(driver.outcomes, key=lambda outcome: outcome.number)
        ]
        result |= summarise(records, load.slo)
        result["gpu"] = meter.summary(result["output_tokens"])
    result["requests"] = records
    result["engine_metrics"] = gauges and gauges.summary()
    result["client"] = {
        "tokenizer": source.counter.source,
        "peak_in_flight": driver.peak_in_flight,
        "cpu_share": driver.cpu_share,
        "lag_ms": distribution(driver.lags_ms),
    }
    result["warnings"] += warnings_for(result, load)
    if result["interrupted"]:
        result["warnings"].append(f"Interrupted after {len(records)} of {len(requests)} requests.")
        raise Interrupted(result)
    note_death(server, result, suspected="connection" in result["failures"])


def _gpus_of(server: Server) -> AbstractContextManager[list[Any]]:
    if not is_loopback(urlsplit(server.url).hostname):
        return nullcontext([])  # this machine's GPUs say nothing of another's
    return visible_gpus(server.engine.env.get("CUDA_VISIBLE_DEVICES") if isinstance(server, Launched) else None)


@contextmanager
def _progress(driver: Driver, total: int) -> Iterator[None]:
    console = Console(stderr=True)
    if not console.is_terminal:
        yield
        return
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    # Drawing competes with the clock's thread for the interpreter, so it is rare.
    with Progress(*columns, console=console, transient=True, refresh_per_second=1) as bar:
        task = bar.add_task("Requests", total=total)
        driver.on_progress = lambda: bar.advance(task)
        yield
