"""vLLM's own server, with known delays in place of its forward pass. scripts/vllm-without-gpu sets it up."""

from dataclasses import replace
from pathlib import Path

import pytest

from simsearch.llm import Engine, Load, Server, Workload, launch, native, run

pytestmark = pytest.mark.optin
# vLLM's own handling adds 10 to 20 ms to TTFT, and skipping the special tokens would add 100. The 5% lies between.
PREFILL_MS, DECODE_MS = 800, 20
IN_TURN = Load(concurrency=1, warmup=2)


@pytest.fixture(scope="module")
def settings(vllm_folder):
    env = {"VLLM_TARGET_DEVICE": "cpu", "VLLM_CPU_KVCACHE_SPACE": "1", "VLLM_CPU_OMP_THREADS_BIND": "nobind"}
    env |= {"VLLM_ENABLE_V1_MULTIPROCESSING": "0", "GLOO_SOCKET_IFNAME": "lo", "HF_HUB_OFFLINE": "1"}
    env |= {"PYTHONPATH": str(Path(__file__).parent), "PREFILL_MS": str(PREFILL_MS), "DECODE_MS": str(DECODE_MS)}
    args = ["--enforce-eager", "--load-format", "dummy", "--worker-cls", "vllm_worker.Worker"]
    paths = {"model": str(vllm_folder / "smol"), "executable": str(vllm_folder / "bin" / "vllm")}
    return {**paths, "context": 1024, "max_running": 4, "env": env, "extra_args": args}


@pytest.fixture(scope="module")
def server(settings):
    with launch(Engine("vllm", **settings, api_key="hush-hush")) as launched:
        yield launched


@pytest.fixture
def workload(settings):
    return Workload(requests=10, input_tokens=64, output_tokens=26, tokenizer=settings["model"])


def figures(label, result):
    found = {key: result[key]["p50"] for key in ("ttft_ms", "tpot_ms", "itl_ms")}
    print(f"\n{label}: {found}, {result['output_tokens_per_s']:.1f} tokens a second")
    return found


def check_delays(label, result):
    """Half of the tokens are special, the first five among them."""
    assert (result["completed"], result["failed"], result["output_tokens"]) == (10, 0, 260)
    known = {"ttft_ms": PREFILL_MS, "tpot_ms": DECODE_MS, "itl_ms": DECODE_MS}
    assert figures(label, result) == pytest.approx(known, rel=0.05, abs=2)


@pytest.mark.parametrize("api", ["completions", "chat"])
def test_known_delays_are_measured_with_special_tokens_in_the_stream(server, workload, api):
    result = run(server, replace(workload, api=api), IN_TURN)
    check_delays(api, result)
    assert (result["engine"], result["versions"]["engine"]) == ("vllm", "0.35.0")


def test_a_reply_of_one_special_token_succeeds(server, workload):
    result = run(server, replace(workload, output_tokens=1))
    assert (result["completed"], result["output_tokens"]) == (10, 10)


def test_its_cap_and_its_prefix_cache_show(server, workload):
    result = run(server, replace(workload, input_tokens=256, turns=2, requests=12), Load(warmup=0))
    gauges = result["engine_metrics"]
    assert (result["completed"], gauges["running"]["max"]) == (12, 4) and gauges["waiting"]["max"] > 0
    assert result["turns"][0]["cached_tokens"] == 0 and result["turns"][1]["cached_tokens"] >= 6 * 256


def test_its_own_tool_agrees(server, settings, workload):
    ours = run(server, workload, IN_TURN)
    theirs = native(server, workload, IN_TURN, tool="vllm", executable=settings["executable"])
    assert figures("the harness", ours) == pytest.approx(figures("vllm bench serve", theirs), rel=0.05)
    for key in ("completed", "input_tokens", "output_tokens", "output_tokens_per_s"):
        assert ours[key] == pytest.approx(theirs[key], rel=0.05 if key.endswith("_s") else 0)


def test_the_gateway_starts_it_and_streams_from_it(settings, workload, gateway, check_other_apis):
    process = gateway({"m": {"engine": "vllm", **settings}})
    check_delays("through the gateway", run(Server(process.url, "m"), workload, IN_TURN))
    check_other_apis(process, "m")
