import json
import re
import shlex
import struct
from dataclasses import replace

import pytest

from simsearch.llm import Engine, HarnessError, Load, Workload, advise, launch, sweep

GIB = 1 << 30


def shape(kind, width, inner, layers, heads, kv_heads, vocabulary, **more):
    keys = ["hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads"]
    sizes = dict(zip(keys, (width, inner, layers, heads, kv_heads), strict=True))
    return {"model_type": kind, **sizes, "vocab_size": vocabulary, "torch_dtype": "bfloat16", **more}


QWEN = shape("qwen2", 3584, 18944, 28, 28, 4, 152064, max_position_embeddings=32768)
MIXTRAL = shape("mixtral", 4096, 14336, 32, 32, 8, 32000, num_local_experts=8, num_experts_per_tok=2)


@pytest.fixture
def folder(tmp_path):
    def write(config=QWEN):
        (tmp_path / "config.json").write_text(json.dumps(config))
        return tmp_path

    return write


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


def test_only_cards_that_divide_the_heads_are_counted(folder):
    """Of 28 heads and 4 KV heads, 3 cards divide neither and 7 only the first. The engines refuse both."""
    for cards, used in ((3, 2), (7, 4)):
        advice, fewer = (advise(folder(), context=4096, concurrent=200, gpu_memory=24, gpus=n) for n in (cards, used))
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
        (QWEN | {"model_type": "deepseek_v3"}, "the architecture 'deepseek_v3'"),
        (QWEN | {"hidden_size": None}, "hidden_size is missing"),
        (QWEN | {"num_hidden_layers": "28"}, "num_hidden_layers must be a whole number"),
        (QWEN | {"quantization_config": {"quant_method": "new"}}, "its quantisation 'new'"),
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


def gguf(facts, tensors):
    def string(text):
        return struct.pack("<Q", len(text)) + text.encode()

    data, offset = struct.pack("<4sIQQ", b"GGUF", 3, len(tensors), len(facts)), 0
    for key, value in facts.items():
        data += string(key) + (
            b"\x08\0\0\0" + string(value) if isinstance(value, str) else struct.pack("<II", 4, value)
        )
    for name, size in tensors.items():
        data += string(name) + struct.pack("<IQIQ", 1, size // 4, 0, offset)
        offset += size
    return data + bytes(-len(data) % 32 + offset)


def test_a_gguf_model_in_parts_and_damaged_ones(tmp_path):
    sizes = {"block_count": 2, "embedding_length": 64, "attention.head_count": 4, "attention.head_count_kv": 2}
    sizes |= {"expert_count": 4, "expert_used_count": 1}
    facts = {"general.architecture": "llama", **{f"llama.{key}": value for key, value in sizes.items()}}
    first = tmp_path / "m-00001-of-00002.gguf"
    first.write_bytes(whole := gguf(facts, {"token_embd.weight": 64, "output.weight": 128}))
    with pytest.raises(HarnessError, match=r"cannot read .*00002-of-00002"):
        advise(first, context=1, gpus=0)
    (tmp_path / "m-00002-of-00002.gguf").write_bytes(gguf({}, {"blk.0.ffn_up_exps.weight": 1024}))
    advice = advise(first, context=1, gpus=0)
    assert [advice[key] for key in ("weight_bytes", "decode_bytes_per_token", "kv_bytes_per_token")] == [1216, 384, 256]

    for cut in range(len(whole) - 128):
        first.write_bytes(whole[:cut])
        with pytest.raises(HarnessError, match="cut short"):
            advise(first, context=1, gpus=0)
    first.write_bytes(gguf({"general.architecture": "mamba"}, {}))
    with pytest.raises(HarnessError, match=r"cannot size.*mamba"):
        advise(first, context=1, gpus=0)
