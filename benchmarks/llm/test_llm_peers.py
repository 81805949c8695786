"""Agreement with other load tools on one llama.cpp server. Needs `source .ci/llm-setup`, and the tool's path."""

import json
import os
import statistics
import subprocess
from pathlib import Path

import pytest

from simsearch.llm import Engine, Load, Workload, launch, native, run

LOAD = Load(concurrency=1, warmup=2)
REQUESTS, TOKENS_IN, TOKENS_OUT = 16, 64, 32


def figures(result):
    return {
        "ttft_ms": result["ttft_ms"]["p50"],
        "tpot_ms": result["tpot_ms"]["p50"],
        "tokens_per_s": result["output_tokens_per_s"],
    }


def vllm(program, server, workload, folder):
    return figures(native(server, workload, LOAD, tool="vllm", executable=program))


def aiperf(program, server, workload, folder):
    options = f"--endpoint-type completions --streaming --isl {TOKENS_IN} --osl {TOKENS_OUT} --concurrency 1"
    options += f" --request-count {REQUESTS} --warmup-request-count 2 --extra-inputs ignore_eos:true temperature:0"
    options += " --ui-type none --no-gpu-telemetry --no-server-metrics"
    places = ["--url", server.url, "--model", server.model, "--tokenizer", workload.tokenizer, "--artifact-dir", folder]
    # Offline, AIPerf takes a tokenizer's folder for a hub name.
    env = {name: value for name, value in os.environ.items() if name != "HF_HUB_OFFLINE"}
    subprocess.run([program, "profile", *options.split(), *places], env=env, check=True, stdout=subprocess.DEVNULL)
    report = json.loads((folder / "profile_export_aiperf.json").read_text())
    return {
        "ttft_ms": report["time_to_first_token"]["p50"],
        "tpot_ms": report["inter_token_latency"]["p50"],  # its name for TPOT
        "tokens_per_s": report["output_token_throughput"]["avg"],
    }


@pytest.mark.parametrize("peer", [vllm, aiperf])
def test_results_agree_within_10_percent(benchmark, note, tmp_path, peer):
    variable = f"SIMSEARCH_TEST_{peer.__name__.upper()}"
    if variable not in os.environ or "SIMSEARCH_TEST_MODELS" not in os.environ:
        pytest.skip(f"opt-in: source .ci/llm-setup, and set {variable} to the tool's program")
    models = Path(os.environ["SIMSEARCH_TEST_MODELS"])
    workload = Workload(requests=REQUESTS, input_tokens=TOKENS_IN, output_tokens=TOKENS_OUT, tokenizer=models / "smol")
    engine = Engine("llamacpp", models / "smol-Q8_0.gguf", context=256, max_running=1, extra_args=["-t", "1"])
    with launch(engine) as server:
        # Before and after, so that a drift in the machine's speed cancels.
        before = figures(benchmark.pedantic(run, (server, workload, LOAD), rounds=1))
        theirs = peer(os.environ[variable], server, workload, tmp_path)
        after = figures(run(server, workload, LOAD))
    ours = {name: statistics.fmean([before[name], after[name]]) for name in before}
    for who, seen in {"before": before, peer.__name__: theirs, "after": after}.items():
        note(**{f"{who}_{name}": value for name, value in seen.items()})
    assert ours == pytest.approx(theirs, rel=0.1)
