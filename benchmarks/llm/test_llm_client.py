"""The client's accuracy and speed, against a server with known timing. Needs two free cores."""

import os
from contextlib import contextmanager, nullcontext
from time import perf_counter

import aiohttp
import pytest

from simsearch.llm import Engine, Load, Workload, launch, run
from simsearch.llm._measure import driver
from simsearch.llm._measure.reply import Reply

pytestmark = pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="pins the client to a core")


@contextmanager
def on_another_core(settings):
    cores = sorted(os.sched_getaffinity(0))
    try:
        os.sched_setaffinity(0, cores[1:] or cores)
        with launch(Engine("vllm", **settings)) as server:
            os.sched_setaffinity(0, cores[:1])
            yield server
    finally:
        os.sched_setaffinity(0, cores)


@pytest.mark.parametrize("load", [Load(concurrency=1), Load(rate=20)], ids=["closed-loop", "poisson"])
@pytest.mark.parametrize(("ttft", "tpot"), [(20, 2), (200, 20)])
def test_ttft_and_tpot_are_within_5_percent_or_2_ms(benchmark, note, paced, ttft, tpot, load):
    workload = Workload(requests=60 if load.rate else 12, output_tokens=16)
    with on_another_core(paced(ttft, tpot)) as server:
        result = benchmark.pedantic(run, (server, workload, load), rounds=1)
    note(ttft_ms=result["ttft_ms"]["p50"], tpot_ms=result["tpot_ms"]["p50"])
    assert result["failed"] == 0
    assert result["ttft_ms"]["p50"] == pytest.approx(ttft, rel=0.05, abs=2)
    assert result["tpot_ms"]["p50"] == pytest.approx(tpot, rel=0.05, abs=2)


def read_streams(benchmark, note, paced, streams):
    """Each has 50 chunks a second. At this pace chunks seldom share a read, which would be cheaper."""
    workload = Workload(requests=streams, input_tokens=8, output_tokens=500)
    with on_another_core(paced(20, 20)) as server:
        result = benchmark.pedantic(run, (server, workload, Load(rate=900, arrival="constant")), rounds=1)
    client = result["client"]
    note(chunks_per_s=result["output_tokens_per_s"], cpu_share=client["cpu_share"], tpot_ms=result["tpot_ms"]["p50"])
    note(itl_p50_ms=result["itl_ms"]["p50"], itl_p99_ms=result["itl_ms"]["p99"], lag_p95_ms=client["lag_ms"]["p95"])
    assert result["failed"] == 0 and result["tpot_ms"]["p50"] == pytest.approx(20, rel=0.05)
    return result


def test_the_client_keeps_up_with_20000_chunks_a_second_on_one_core(benchmark, note, paced):
    result = read_streams(benchmark, note, paced, 450)
    assert result["output_tokens_per_s"] >= 20_000 and result["itl_ms"]["p50"] == pytest.approx(20, abs=2)


class AiohttpClient(nullcontext):
    """The least that a client on aiohttp would do: it has no timeouts and handles no errors."""

    def __init__(self, server, timeout):
        super().__init__(self)
        self.url = server.url

    async def send(self, route, body):
        reply = Reply(perf_counter())
        async with aiohttp.request("POST", self.url + route, data=body) as response:
            while data := await response.content.readany():
                reply.feed(data, perf_counter())
        reply.close(perf_counter())
        return reply


@pytest.mark.parametrize("streams", [225, 450])
def test_aiohttp_in_its_place(benchmark, note, paced, monkeypatch, streams):
    """Our own client is worth keeping for as long as this one fills its core at 450 streams."""
    monkeypatch.setattr(driver, "Client", AiohttpClient)
    read_streams(benchmark, note, paced, streams)
