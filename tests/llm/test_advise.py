import functools
import json
import math
import re
import runpy
import shlex
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from simsearch.llm import Engine, HarnessError, Load, Workload, advise, launch, sweep
from simsearch.llm._models.size import size_of

GIB = 1 << 30
FAMILIES = runpy.run_path(Path(__file__).with_name("families.py"))
shape, CONFIGS = FAMILIES["shape"], FAMILIES["CONFIGS"]
QWEN = CONFIGS["Qwen2.5-7B"]
MIXTRAL = shape("mixtral", 4096, 14336, 32, 32, 8, 32000, num_local_experts=8, num_experts_per_tok=2)


@pytest.fixture
def folder(model_folder):
    return lambda config=QWEN: model_folder(config)


def test_qwen_7b_has_its_published_sizes(folder, cli):
    done = cli(
        "advise", "--model", folder(), "--context", 8192, "--concurrent", 8, "--gpu-memory", 24, "--format", "json"
    )
    advice = json.loads(done.stdout)
    assert advice["weight_bytes"] == pytest.approx(15.2e9, rel=0.005)
    assert 6.5 * GIB / advice["kv_bytes_per_token"] == pytest.approx(122_000, rel=0.005)
    assert (advice["fits"], advice["engine"], advice["max_concurrent"]) == (True, "vllm", 15)
    four_bits = advise(folder(), context=8192, gpu_memory=24, quantization="Q4_K_M")
    assert four_bits["weight_bytes"] == pytest.approx(4.7e9, rel=0.03)


@pytest.mark.parametrize(
    ("config", "gigabytes", "kv_bytes"),
    [
        (MIXTRAL, 2 * 46.7, 131072),
        (shape("gemma2", 3584, 14336, 42, 16, 8, 256000, head_dim=256), 2 * 9.24, 344064),
        (QWEN | {"quantization_config": {"quant_method": "awq", "bits": 4, "group_size": 128}}, 5.57, 57344),
        (
            {
                "model_type": "gpt2",
                "n_embd": 768,
                "n_layer": 12,
                "n_head": 12,
                "n_positions": 1024,
                "vocab_size": 50257,
            },
            2 * 0.1244,
            36864,
        ),
    ],
)
def test_other_shapes(folder, config, gigabytes, kv_bytes):
    advice = advise(folder(config), context=1024, gpu_memory=80)
    assert (advice["weight_bytes"], advice["kv_bytes_per_token"]) == (
        pytest.approx(gigabytes * 1e9, rel=0.01),
        kv_bytes,
    )


def test_the_decode_floor_counts_what_a_token_reads(folder):
    dense = advise(folder(), context=1000, concurrent=10, gpu_memory=24, bandwidth=1000)
    assert dense["decode_floor_ms"] == pytest.approx(15.23 - 1.09, rel=0.01)  # less the embedding table
    assert dense["decode_floor_full_ms"] - dense["decode_floor_ms"] == pytest.approx(10_000 * 57344 / 1e9)
    experts = advise(folder(MIXTRAL), context=1000, gpu_memory=141)
    assert (
        experts["decode_bytes_per_token"] == pytest.approx(2 * 12.9e9, rel=0.02) and experts["decode_floor_ms"] is None
    )


@pytest.mark.parametrize(
    ("situation", "engine", "limit", "words"),
    [
        ({"gpu_memory": 24}, "llamacpp", "latency", "llama.cpp or Ollama"),
        ({"gpu_memory": 8}, "llamacpp", "memory", "As Q5_K_M"),
        ({"gpu_memory": 12, "quantization": "q4_k_m"}, "llamacpp", "latency", "12 GB or less"),
        ({"gpu_memory": 17, "concurrent": 16}, "llamacpp", "capacity", "barely fits"),
        ({"gpu_memory": 24, "concurrent": 64}, "vllm", "capacity", "one engine on a card"),
        ({"gpu_memory": 80, "concurrent": 64, "shared_prefix": True}, "sglang", "latency", "vLLM's prefix cache"),
        ({"gpu_memory": 24, "concurrent": 64, "gpus": 2}, "vllm", "latency", "replica on each"),
        ({"gpu_memory": 24, "concurrent": 64, "gpus": 3}, "vllm", "latency", "--tensor-parallel-size 2"),
        ({"gpu_memory": 24, "concurrent": 60, "kv_dtype": "fp8"}, "vllm", "latency", "--kv-cache-dtype fp8"),
    ],
)
def test_starting_points(folder, cli, situation, engine, limit, words):
    advice = advise(folder(), context=4096, **situation)
    assert (advice["engine"], advice["limit"], advice["fits"]) == (engine, limit, limit == "latency")
    assert words in json.dumps(advice)
    dry = cli(*shlex.split(advice["sweep_command"])[2:], "--dry-run")
    assert dry.stdout.splitlines()[0] == advice["launch_command"]


def test_a_paged_cache_is_not_throttled_to_the_longest_request(folder, cli):
    asked = {"context": 32768, "concurrent": 64, "gpu_memory": 24}
    longest, typical = advise(folder(), **asked), advise(folder(), **asked, typical_tokens=1500)
    assert all("--max-num-seqs 64 " in advice["launch_command"] for advice in (longest, typical))
    keys = ("max_concurrent", "fits", "max_concurrent_typical", "fits_typical", "limit")
    assert [longest[key] for key in keys] == [3, False, 3, False, "capacity"]
    assert [typical[key] for key in keys] == [3, False, 86, True, "latency"]
    dry = cli(*shlex.split(longest["sweep_command"])[2:], "--dry-run").stdout
    assert re.findall(r"--max-num-seqs (\d+)", dry) == ["64", "32", "4"]
    assert sum(map(int, re.findall(r"put-tokens (\d+)", typical["sweep_command"]))) == 1500

    args = ["advise", "--model", folder(), "--gpu-memory", 24, "--context", 32768, "--typical-tokens"]
    assert re.search(r"(?s)3 requests of 32,768 tokens.*86 requests of 1,500 tokens", cli(*args, 1500).stdout)
    assert "--typical-tokens must not exceed" in cli(*args, 40000).stderr


def test_the_commands_are_sized_for_the_weights_that_are_advised(folder):
    advice = advise(folder(), context=8192, concurrent=8, gpu_memory=16)
    assert (advice["fits"], advice["deployment"]["precision"], advice["deployment"]["fits"]) == (False, "q8_0", True)
    assert "-c 65536 -np 8 " in advice["launch_command"]


def test_one_more_user_does_not_lose_the_batching_engine(folder):
    for users in (11, 12, 100):
        advice = advise(folder(), context=8192, concurrent=users, gpu_memory=12, quantization="awq")
        assert f"--max-num-seqs {users} " in advice["launch_command"]


def test_sliding_windows_let_gemma_fit(folder):
    advice = advise(folder(CONFIGS["Gemma-3-12B"]), context=32768, gpu_memory=12, quantization="q4_k_m")
    assert advice["fits"] and advice["deployment"]["offload"] is None


def test_a_dense_model_that_does_not_fit_leaves_layers_in_ram(folder, cli):
    """Of 28 layers, each has 233 million weights of 8.5 bits and 16 MiB of cache; the output has 545 million."""
    asked = {"context": 8192, "gpu_memory": 6, "quantization": "q8_0", "bandwidth": 300}
    advice = advise(folder(), **asked, ram_bandwidth=40)
    launched, layer, output = advice["deployment"], 233.05e6 * 8.5 / 8, 545e6 * 8.5 / 8
    on_gpu = (advice["usable_bytes"] - output) // (layer + 2**24)
    assert on_gpu == 17 and advice["launch_command"].endswith("-ngl 18") and advice["decode_floor_ms"] is None
    assert launched["decode_floor_ms"] == pytest.approx((17 * layer + output) / 300e6 + 11 * layer / 40e6, rel=0.001)
    assert launched["offload"]["ram_bytes"] == pytest.approx(11 * (layer + 2**24) + output, rel=0.001)
    assert "As Q4_K_M its weights take about 4.7 GB, and it would fit whole" in advice["reasons"][-1]
    assert advise(folder(), **asked)["deployment"]["decode_floor_ms"] is None
    assert [advise(folder(), **asked, ram=ram)["deployment"]["fits"] for ram in (2, 8)] == [False, True]
    shown = cli("advise", "--model", folder(), "--context", 8192, "--gpu-memory", 4).stdout
    assert re.search(r"(?s)GB of it from RAM.*--ram-bandwidth.*of the 28 layers", shown)


def test_a_mixture_leaves_experts_in_ram_first(folder):
    """A layer's 32 experts have 796 million weights of 4.25 bits, and a token reads 4 of them."""
    model = folder(CONFIGS["gpt-oss-20b"] | {"quantization_config": {"quant_method": "mxfp4"}})
    advice = advise(model, context=16384, concurrent=4, gpu_memory=8)
    offload, experts = advice["deployment"]["offload"], 796.3e6 * 4.25 / 8
    assert advice["launch_command"].endswith("-np 4 --metrics --offline -ngl 25 --n-cpu-moe 15")
    assert offload["gpu_bytes"] <= advice["usable_bytes"] < offload["gpu_bytes"] + experts
    assert offload["ram_bytes_per_token"] == pytest.approx(15 * experts / 8, rel=0.001)
    on_two = advise(model, context=16384, gpu_memory=4, gpus=2)
    assert on_two["deployment"]["offload"] and "--n-cpu-moe" not in on_two["launch_command"]


@pytest.fixture
def folders(model_folder):
    with pytest.MonkeyPatch.context() as patch:  # reading the same configs again would take most of the time
        patch.setattr("simsearch.llm._advice.advise.size_of", functools.cache(size_of))
        yield [model_folder(config) for config in (*CONFIGS.values(), MIXTRAL)]


def spread(low, high):
    """Evenly by their logarithms, so that small cards and short contexts come up as often as large ones."""
    return st.floats(0, 1).map(lambda share: low * (high / low) ** share)


@settings(max_examples=max(300, settings().max_examples))
@given(
    data=st.data(),
    asked=st.fixed_dictionaries(
        {
            "concurrent": spread(1, 256).map(round),
            "context": spread(256, 131072).map(round),
            "gpu_memory": spread(3, 200),
            "gpus": st.sampled_from([1, 1, 1, 2, 3, 8]),
            "shared_prefix": st.booleans(),
            "quantization": st.sampled_from([None, None, "awq", "fp8", "q4_k_m", "q8_0"]),
            "kv_dtype": st.sampled_from(["f16", "q8_0"]),
            "typical_tokens": st.sampled_from([None, 200]),
        }
    ),
    factor=spread(1.01, 4),
)
def test_advice_is_monotonic_in_users_context_and_memory(folders, data, asked, factor):
    model = data.draw(st.sampled_from(folders))
    base = advise(model, **asked)
    busier, longer, larger = (
        advise(model, **asked | {key: math.ceil(asked[key] * factor)})
        for key in ("concurrent", "context", "gpu_memory")
    )
    for less, more in ((base, busier), (longer, base), (base, larger)):
        assert less["deployment"]["max_running"] <= more["deployment"]["max_running"]
        assert (less["engine"] != "llamacpp") <= (more["engine"] != "llamacpp")
    # Over several cards, the two kinds of engine have different room.
    for harder, easier in ((busier, base), (longer, base), (base, larger)):
        if asked["gpus"] == 1 or harder["engine"] == easier["engine"]:
            assert all(harder[key] <= easier[key] for key in ("fits", "fits_typical", "max_concurrent"))
    launched = base["deployment"]
    if base["engine"] == "llamacpp":
        held = launched["weight_bytes"] + launched["max_running"] * base["kv_bytes_per_request"]
        in_ram = launched["offload"]["ram_bytes"] if launched["offload"] else 0
        assert held - in_ram <= base["usable_bytes"] + 1000


def test_only_cards_that_divide_the_heads_are_counted(folder):
    """Of 28 heads and 4 KV heads, 3 cards divide neither and 7 only the first. The engines refuse both."""
    model = folder()
    for cards, used in ((3, 2), (7, 4)):
        advice, fewer = (advise(model, context=4096, concurrent=200, gpu_memory=24, gpus=n) for n in (cards, used))
        assert all(advice[key] == fewer[key] for key in ("gpus", "fits", "max_concurrent", "launch_command"))
        assert any(f"among {cards} cards" in note for note in advice["notes"])
    too_large_for_two = advise(folder(), context=4096, concurrent=8, gpu_memory=8, gpus=3)
    assert [too_large_for_two[key] for key in ("engine", "gpus", "fits")] == ["llamacpp", 3, True]
    assert "memory is short on 2" in too_large_for_two["reasons"][0]


@pytest.mark.parametrize(("name", "size"), [("model.safetensors", 100), ("weights", 1 << 25)])
def test_a_file_of_weights_is_not_read_as_a_config(tmp_path, name, size):
    with (tmp_path / name).open("wb") as file:
        file.truncate(size)
    with pytest.raises(HarnessError, match=r"neither a GGUF file nor a config\.json"):
        advise(tmp_path / name, context=1, gpus=0)


def test_the_text_form(folder, cli):
    shown = cli(
        "advise", "--model", folder() / "config.json", "--context", 65536, "--gpu-memory", 24, "--bandwidth", 936
    )
    assert all(words in shown.stdout for words in ("15.23 GB", "15.1 ms a token", "made for 32,768", "llama-server"))
    shown = cli("advise", "--model", folder(), "--context", 1024, "--gpu-memory", 24)
    assert "14.1 ms at 1,000 GB/s" in shown.stdout


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "mamba"}, "the architecture 'mamba' is not among"),
        (QWEN | {"model_type": "deepseek_v3"}, "kv_lora_rank is missing"),
        (QWEN | {"layer_types": ["mamba"] * 28}, "the layer type 'mamba'"),
        (QWEN | {"layer_types": ["full_attention"]}, "layer_types has 1 entries for 28 layers"),
        (QWEN | {"num_hidden_layers": 10**9}, "num_hidden_layers must be at most"),
        (QWEN | {"quantization_config": {"quant_method": "fp8", "ignore": ["re:("]}}, "has the pattern '('"),
        (QWEN | {"hidden_size": None}, "hidden_size is missing"),
        (QWEN | {"num_hidden_layers": "28"}, "num_hidden_layers must be a whole number"),
        (QWEN | {"quantization_config": {"quant_method": "new"}}, "its quantisation 'new'"),
        (QWEN | {"quantization_config": {"quant_method": "mxfp4"}}, "names none of the modules"),
        ([], "is not a JSON object"),
    ],
)
def test_what_cannot_be_sized_is_said_to_be_so(folder, cli, config, message):
    done = cli("advise", "--model", folder(config), "--context", 1024, "--gpu-memory", 24)
    assert done.returncode == 2 and "cannot size" in done.stderr and message in done.stderr


def test_measurements_overrule_the_rules(stand_ins, folder, cli, tmp_path):
    slow = Engine("vllm", "m", env={"STAND_IN": '{"ttft": 3}'})
    failing = Engine("vllm", "m", env={"STAND_IN": '{"faults": [null, "429"]}'})
    workload = Workload(requests=8, output_tokens=4)
    sweep([slow, failing, Engine("trtllm", "m")], workload, Load(warmup=0), out=tmp_path / "sweep", concurrencies=[8])
    args = ["advise", "--model", folder(), "--context", 1024, "--concurrent", 8, "--gpu-memory", 80, "--format", "json"]
    assert json.loads(cli(*args).stdout)["engine"] == "vllm"
    advice = json.loads(cli(*args, "--results", tmp_path / "sweep").stdout)
    assert (advice["engine"], advice["alternatives"], advice["basis"]) == ("trtllm", ["vllm"], "results")
    assert "trtllm-serve" in advice["launch_command"] and any("same model" in note for note in advice["notes"])


@pytest.fixture
def measured(fake, tmp_path):
    """Makes results that differ from a real one in the figures that the adviser reads."""
    (real,) = sweep(fake.behave(), Workload(requests=1, output_tokens=2), out=tmp_path / "sweep", concurrencies=[1])

    def make(engine, users, speed, failed=0, waiting=0, kind="fixed"):
        run = json.loads(json.dumps(real))
        run |= {"engine": engine, "completed": 100 - failed, "failed": failed, "output_tokens_per_s": speed}
        run["engine_metrics"] = {"waiting": {"mean": waiting}}
        run["client"]["peak_in_flight"] = run["settings"]["load"]["concurrency"] = users
        run["settings"]["workload"]["kind"] = kind
        return run

    return make


def test_a_limit_measured_at_another_load_counts_only_where_it_carries_over(folder, measured):
    def limit(concurrent, run):
        return advise(folder(), context=8192, concurrent=concurrent, gpu_memory=24, results=[run])["limit"]

    idle, queueing = measured("vllm", 8, 1), measured("vllm", 8, 1, waiting=5)
    assert [limit(concurrent, idle) for concurrent in (2, 8, 64)] == ["latency", "latency", "capacity"]
    assert [limit(concurrent, queueing) for concurrent in (2, 8, 12)] == ["latency", "capacity", "capacity"]


def test_failures_at_the_load_asked_about_are_not_passed_over_in_silence(folder, measured):
    results = [measured("vllm", 1, 50), measured("vllm", 8, 400, failed=40), measured("vllm", 999, 1, failed=99)]
    advice = advise(folder(), context=1024, concurrent=8, gpu_memory=80, results=results)
    assert advice["limit"] == "capacity"
    assert [note for note in advice["notes"] if "failed" in note] == [
        "vllm failed 40 of 100 requests with 8 at once, so that run does not count."
    ]


def test_the_cap_that_measured_best_is_advised(folder, measured):
    results = [
        measured("vllm", 64, speed) | {"varied": {"max_running": cap}} for cap, speed in ((64, 5), (32, 9), (4, 1))
    ]
    advice = advise(folder(), context=8192, concurrent=64, gpu_memory=24, results=results)
    assert "--max-num-seqs 32 " in advice["launch_command"]


def test_results_of_the_workload_asked_about_come_first(folder, measured):
    results = [measured("vllm", 8, 2), measured("sglang", 8, 1)]
    results += [measured("vllm", 8, 3, kind="shared-prefix"), measured("sglang", 8, 4, kind="shared-prefix")]
    for shared, engine in ((False, "vllm"), (True, "sglang")):
        for order in (results, results[::-1]):
            advice = advise(folder(), context=1024, concurrent=8, gpu_memory=80, shared_prefix=shared, results=order)
            assert advice["engine"] == engine


@pytest.mark.parametrize("kv_dtype", ["f16", "q8_0"])
def test_the_cache_is_as_large_as_llamacpp_logs(llamacpp, smol, kv_dtype):
    verbose = [*llamacpp.extra_args, "-ctk", kv_dtype, "-ctv", kv_dtype, "-lv", "4"]
    with launch(replace(llamacpp, extra_args=verbose)) as server:
        log = server.process._log.read_text(errors="replace")
    mebibytes, cells, sequences = re.findall(r"size = +([\d.]+) MiB \( *(\d+) cells.* \d+/(\d+) seqs", log)[-1]
    for source in (llamacpp.model, smol):
        token_bytes = advise(source, context=512, gpus=0, kv_dtype=kv_dtype)["kv_bytes_per_token"]
        assert token_bytes * int(cells) * int(sequences) / 2**20 == pytest.approx(float(mebibytes), abs=0.01)


def test_weights_agree_with_the_files(smol, smol_gguf):
    stored = (smol / "model.safetensors").stat().st_size
    assert advise(smol, context=1, gpus=0)["weight_bytes"] == pytest.approx(stored, rel=0.001)
    estimated = advise(smol, context=1, gpus=0, quantization="q8_0")["weight_bytes"]
    assert advise(smol_gguf, context=1, gpus=0)["weight_bytes"] == pytest.approx(estimated, rel=0.002)
