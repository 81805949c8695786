"""What the gateway costs, and what its admission control buys. Needs two free cores."""

import json
import subprocess
import sys
from contextlib import contextmanager

from simsearch.llm import Engine, Load, Server, Workload, run


@contextmanager
def gateway(folder, **settings):
    lines = ["port = 0", "[models.m]", 'engine = "vllm"', *(f"{key} = {json.dumps(v)}" for key, v in settings.items())]
    (folder / "gateway.toml").write_text("\n".join(lines))
    command = [sys.executable, "-m", "simsearch.llm", "gateway", folder / "gateway.toml"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield Server(process.stderr.readline().split()[-1], "m")
        finally:
            process.terminate()


def test_the_gateway_adds_under_3_ms_to_median_ttft(benchmark, note, paced, tmp_path):
    workload, load = Workload(requests=150, output_tokens=8), Load(concurrency=1, warmup=5)
    direct = run(Engine("vllm", **paced(20, 2)), workload, load)
    with gateway(tmp_path, **paced(20, 2)) as server:
        through = benchmark.pedantic(run, (server, workload, load), rounds=1)
    note(direct_ms=direct["ttft_ms"]["p50"], through_ms=through["ttft_ms"]["p50"])
    assert through["failed"] == 0 and through["ttft_ms"]["p50"] - direct["ttft_ms"]["p50"] < 3


def test_at_four_times_capacity_admitted_requests_keep_a_bounded_ttft(benchmark, note, paced, tmp_path):
    """Four slots and 100 ms a request make 40 requests a second. A queue of 8 is two turns, so TTFT is up to 220 ms."""
    engine = paced(20, 10, slots=4)
    workload, load = Workload(requests=640, output_tokens=9), Load(rate=160)
    direct = run(Engine("vllm", **engine), workload, load)
    with gateway(tmp_path, **engine, max_in_flight=4, max_queue=8) as server:
        through = benchmark.pedantic(run, (server, workload, load), rounds=1)
    note(direct_max_ms=direct["ttft_ms"]["max"], admitted_max_ms=through["ttft_ms"]["max"])
    note(admitted_per_s=through["requests_per_s"], refused=through["failed"])
    assert through["failures"].keys() == {"http_429"} and through["requests_per_s"] > 0.9 * 40
    assert through["ttft_ms"]["max"] < 300 < direct["ttft_ms"]["p50"]
