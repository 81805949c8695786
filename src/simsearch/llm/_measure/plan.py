"""What a run sends and when, worked out before its clock starts."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from .._errors import SettingError
from .._workloads.build import Source
from .._workloads.spec import Prompt, Workload, request_for
from .load import Load, arrival_times

Request = tuple[str, bytes]


@dataclass
class Conversation:
    session: int
    number: int  # of its first request among all of the run's
    first: Prompt
    request: Request


@dataclass
class Plan:
    workload: Workload
    model: str
    conversations: Iterator[Conversation]
    arrivals: list[float]  # of the conversations, in an open loop
    requests: int | None  # None: as many as the duration allows


def check_plan(workload: Workload, load: Load) -> None:
    if workload.kind == "trace":
        if load.rate or load.concurrency:
            setting = "rate" if load.rate else "concurrency"
            raise SettingError(setting, "does not apply to a trace, which has its own times; set its speed instead")
    elif workload.duration and not (load.rate or load.concurrency):
        raise SettingError("duration", "needs a rate or a concurrency, since all at once takes no time to send")


def plan_run(source: Source, load: Load, model: str, salt: str | None) -> Plan:
    workload, count = source.workload, source.requests
    if workload.duration and load.concurrency:
        return Plan(workload, model, _numbered(source.endless(salt), workload, model), [], None)
    if workload.duration and load.rate:
        count = math.ceil(round(load.rate * workload.duration, 9))
        count = min(count, workload.requests or count)
    prompts = source.prompts(count, salt)
    if workload.kind == "trace":
        arrivals = [prompt.arrival_s for prompt in prompts]
    else:  # the rate is of requests, of which a conversation has several
        starts = replace(load, rate=load.rate and load.rate * (len(prompts) / count))
        arrivals = arrival_times(starts, len(prompts), workload.seed)
    return Plan(workload, model, iter(list(_numbered(prompts, workload, model))), arrivals, count)


def plan_warm_up(source: Source, count: int, model: str, salt: str) -> Plan:
    prompts, workload = source.prompts(count, salt), replace(source.workload, duration=None, think_time=None)
    return Plan(workload, model, _numbered(prompts, workload, model), [0.0] * len(prompts), count)


def _numbered(prompts: Iterable[Prompt], workload: Workload, model: str) -> Iterator[Conversation]:
    number = 0
    for session, first in enumerate(prompts):
        yield Conversation(session, number, first, request_for(first, workload, model))
        number += 1 + len(first.later)
