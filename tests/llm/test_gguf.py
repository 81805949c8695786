"""The adviser against llama.cpp itself, on GGUF files that have published models' shapes and holes for weights."""

import json
import math
import re
import runpy
import struct
import subprocess
from pathlib import Path

import pytest

from simsearch.llm import HarnessError, advise

CONFIGS = runpy.run_path(Path(__file__).with_name("families.py"))["CONFIGS"]
ARCHITECTURES = {"qwen2": "qwen2", "deepseek_v3": "deepseek2", "gpt_oss": "gpt-oss", "gemma3": "gemma3"}
ARCHITECTURES |= {"gemma4": "gemma4", "qwen3_next": "qwen3next", "qwen3_5": "qwen35", "qwen3_5_moe": "qwen35moe"}
ARCHITECTURES |= {"qwen3_vl": "qwen3vl", "mistral3": "mistral3"}


def write_gguf(path, architecture, facts, tensors):
    """Matrices are float16, and the rest float32. Returns the length of the header."""

    def string(text):
        return struct.pack("<Q", len(text)) + text.encode()

    def typed(value):
        if isinstance(value, list):
            return 9, struct.pack("<IQ", typed(value[0])[0], len(value)) + b"".join(typed(item)[1] for item in value)
        if isinstance(value, str):
            return 8, string(value)
        kind, layout = {int: (4, "<I"), float: (6, "<f"), bool: (7, "<?")}[type(value)]
        return kind, struct.pack(layout, value)

    facts = {f"{architecture}.{key}": value for key, value in facts.items()}
    facts |= {"general.architecture": architecture, "tokenizer.ggml.model": "none"}
    header, offset = struct.pack("<4sIQQ", b"GGUF", 3, len(tensors), len(facts)), 0
    for key, value in facts.items():
        header += string(key) + struct.pack("<I", typed(value)[0]) + typed(value)[1]
    for name, shape in tensors.items():
        half = len(shape) > 1 and not re.search("bias|conv1d|gate_inp", name)
        header += string(name) + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, half, offset)
        offset += math.ceil(math.prod(shape) * (2 if half else 4) / 32) * 32
    with path.open("wb") as file:
        file.write(header)
        file.truncate(len(header) + -len(header) % 32 + offset)
    return len(header)


def converted(config):
    """The metadata and tensors of the model as GGUF. llama.cpp's loader refuses any that it does not expect."""
    kind, c = ARCHITECTURES[config["model_type"]], config.get("text_config", config)
    width, depth, heads = c["hidden_size"], c["num_hidden_layers"], c["num_attention_heads"]
    vocabulary, size = c.get("vocab_size", 262208), c.get("head_dim", 256 if kind == "gemma3" else width // heads)
    count = c.get("num_experts") or c.get("num_local_experts") or c.get("n_routed_experts", 0)
    facts = {"block_count": depth, "context_length": 131072, "embedding_length": width, "vocab_size": vocabulary}
    facts |= {"attention.head_count": heads, "attention.head_count_kv": [c["num_key_value_heads"]] * depth}
    facts |= {"attention.key_length": size, "attention.value_length": size, "attention.layer_norm_rms_epsilon": 1e-6}
    facts |= {"feed_forward_length": [c.get("intermediate_size", 0)] * depth, "rope.dimension_sections": [8, 8, 8, 0]}
    facts |= {"attention.sliding_window": c["sliding_window"]} if c.get("sliding_window") else {}
    if count:
        facts |= {"expert_count": count, "expert_used_count": c.get("top_k_experts") or c["num_experts_per_tok"]}
        facts["expert_feed_forward_length"] = c.get("moe_intermediate_size") or c["intermediate_size"]
    tensors = {"token_embd": (width, vocabulary), "output_norm": (width,)}
    tensors |= {} if "gemma" in kind else {"output": (width, vocabulary)}
    if kind == "gemma4":
        extra = facts["embedding_length_per_layer_input"] = c["hidden_size_per_layer_input"]
        facts |= {
            f"attention.{part}_length{end}": n for part in ("key", "value") for end, n in (("", 512), ("_swa", 256))
        }
        facts["attention.sliding_window_pattern"] = [name == "sliding_attention" for name in c["layer_types"]]
        facts["attention.shared_kv_layers"], tensors["rope_freqs"] = c.get("num_kv_shared_layers", 0), (256,)
        if extra:
            tensors |= {"per_layer_token_embd": (extra * depth, vocabulary), "per_layer_proj_norm": (extra,)}
            tensors["per_layer_model_proj"] = (width, extra * depth)
    for number in range(depth):
        attend = (
            latent if kind == "deepseek2" else linear if "linear_key_head_dim" in c and number % 4 < 3 else attention
        )
        layer = attend(kind, c, facts, number, size) | feed_forward(kind, c, facts, number)
        norms = {"gemma": "ffn_norm post_attention_norm post_ffw_norm", "gpt-o": "post_attention_norm"}.get(kind[:5])
        norms = norms or ("post_attention_norm" if "linear_key_head_dim" in c else "ffn_norm")
        layer |= dict.fromkeys(["attn_norm", *norms.split()], (width,))
        tensors |= {f"blk.{number}.{name}": shape for name, shape in layer.items()}
    return (
        kind,
        facts,
        {re.sub(r"(?<!bias)(?<!scale)(?<!ssm_a)$", ".weight", name): shape for name, shape in tensors.items()},
    )


def attention(kind, c, facts, number, size):
    width, heads, kv_heads = c["hidden_size"], c["num_attention_heads"], facts["attention.head_count_kv"]
    is_global = kind == "gemma4" and c["layer_types"][number] == "full_attention"
    if is_global:
        size, kv_heads[number] = 512, c.get("num_global_key_value_heads", kv_heads[number])
    outputs = {"q": heads * size * (1 + ("linear_key_head_dim" in c)), "k": kv_heads[number] * size}
    outputs |= {} if is_global and c.get("attention_k_eq_v") else {"v": outputs["k"]}
    layer = {f"attn_{name}": (width, count) for name, count in outputs.items()} | {"attn_output": (heads * size, width)}
    if kind == "gpt-oss":
        return layer | {f"{name}.bias": shape[1:] for name, shape in layer.items()} | {"attn_sinks": (heads,)}
    return layer | dict.fromkeys(() if kind in ("qwen2", "mistral3") else ("attn_q_norm", "attn_k_norm"), (size,))


def latent(kind, c, facts, number, size):
    width, heads = c["hidden_size"], c["num_attention_heads"]
    lengths = {"key_length": 576, "value_length": 512, "key_length_mla": 192, "value_length_mla": 128}
    facts |= {f"attention.{key}": n for key, n in (lengths | {"head_count_kv": 1, "q_lora_rank": 1536}).items()}
    facts |= {"attention.kv_lora_rank": 512, "rope.dimension_count": 64}
    facts |= {"leading_dense_block_count": 3, "expert_shared_count": 1, "expert_weights_scale": 2.5}
    layer = {"q_a": (width, 1536), "q_a_norm": (1536,), "q_b": (1536, heads * 192), "output": (heads * 128, width)}
    layer |= {"kv_a_mqa": (width, 576), "kv_a_norm": (512,), "k_b": (128, 512, heads), "v_b": (512, 128, heads)}
    return {f"attn_{name}": shape for name, shape in layer.items()}


def linear(kind, c, facts, number, size):
    width, heads = c["hidden_size"], c["linear_num_value_heads"]
    values, mixed = 128 * heads, 128 * (32 + heads)
    sizes = {"conv_kernel": 4, "state_size": 128, "group_count": 16, "time_step_rank": heads, "inner_size": values}
    facts |= {f"ssm.{key}": value for key, value in sizes.items()} | {"rope.dimension_count": 64}
    gates = {"ssm_ba": 2 * heads} if kind == "qwen3next" else {"ssm_alpha": heads, "ssm_beta": heads}
    layer = {name: (width, count) for name, count in (gates | {"attn_qkv": mixed, "attn_gate": values}).items()}
    layer |= {"ssm_conv1d": (4, mixed), "ssm_dt.bias": (heads,), "ssm_a": (heads,)}
    return layer | {"ssm_norm": (128,), "ssm_out": (values, width)}


def feed_forward(kind, c, facts, number):
    width, count, layer = c["hidden_size"], facts.get("expert_count"), {}

    def block(end, inner, *stack):
        shapes = {"gate": (width, inner), "up": (width, inner), "down": (inner, width)}
        layer.update({f"ffn_{step}{end}": (*shape, *stack) for step, shape in shapes.items()})

    sparse = count and number >= c.get("first_k_dense_replace", 0)
    if c.get("use_double_wide_mlp") and number >= c["num_hidden_layers"] - c["num_kv_shared_layers"]:
        facts["feed_forward_length"][number] *= 2
    if kind == "gemma4" or not sparse:
        block("", facts["feed_forward_length"][number])
    if extra := c.get("hidden_size_per_layer_input"):
        layer |= {"inp_gate": (width, extra), "proj": (extra, width), "post_norm": (width,)}
    if sparse:
        block("_exps", inner := facts["expert_feed_forward_length"], count)
        layer["ffn_gate_inp"] = (width, count)
        if kind == "gpt-oss":
            layer |= {f"{name}.bias": shape[1:] for name, shape in layer.items()}
        elif kind == "gemma4":
            layer |= dict.fromkeys(
                ["ffn_gate_inp.scale", "pre_ffw_norm_2", "post_ffw_norm_1", "post_ffw_norm_2"], (width,)
            )
        else:
            block("_shexp", inner)
            facts["expert_shared_feed_forward_length"] = inner
            layer |= {} if kind == "deepseek2" else {"ffn_gate_inp_shexp": (width,)}
    return layer


@pytest.fixture
def files(tmp_path, smol_gguf):
    def write(name):
        (tmp_path / "config.json").write_text(json.dumps(CONFIGS[name]))
        write_gguf(tmp_path / "model.gguf", *converted(CONFIGS[name]))
        return tmp_path, tmp_path / "model.gguf"

    yield write
    (tmp_path / "model.gguf").unlink()  # its holes would fill a disk if it were copied


def llama(*args):
    done = subprocess.run(list(map(str, args)), capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stderr[-2000:]
    return done.stdout + done.stderr


@pytest.mark.parametrize("name", CONFIGS)
def test_the_cache_and_the_quantised_weights_are_as_llamacpp_finds_them(files, name):
    folder, gguf = files(name)
    # It prints the MiB of the model, of its cache and of its work space.
    log = llama("llama-fit-params", "-m", gguf, "-c", 2 * 32768, "-np", 2, "-fa", "on", "-fitp", "on")
    cache = int(re.search(r"^Host \d+ (\d+)", log, re.MULTILINE)[1]) * 2**20 / 2
    for source in (folder, gguf):
        assert advise(source, context=32768, gpus=0)["kv_bytes_per_request"] == pytest.approx(cache, abs=2**19)
    for quantization in ("q8_0", "q6_k", "q5_k_m", "q4_k_m", "q3_k_m"):
        log = llama("llama-quantize", "--dry-run", gguf, quantization)
        stored, quantised = (float(size) * 2**20 for size in re.findall(r"(?:model|quant) size += +([\d.]+) MiB", log))
        assert advise(gguf, context=1, gpus=0)["weight_bytes"] == pytest.approx(stored, rel=0.001)
        estimated = advise(folder, context=1, gpus=0, quantization=quantization)["weight_bytes"]
        assert estimated == pytest.approx(quantised, rel=0.04)


def test_a_config_and_its_gguf_file_are_split_alike(files):
    advice = [advise(source, context=8192, gpu_memory=12, weight_gb=41.8) for source in files("gpt-oss-20b")]
    from_config, from_gguf = (found["deployment"]["offload"] for found in advice)
    assert from_gguf["cpu_expert_layers"] == 19 and from_config == pytest.approx(from_gguf, rel=0.01)


def test_a_model_in_parts_and_damaged_ones(tmp_path):
    facts = {"block_count": 2, "embedding_length": 64, "attention.head_count": 4, "attention.head_count_kv": 2}
    facts |= {"expert_count": 4, "expert_used_count": 1}
    first = tmp_path / "m-00001-of-00002.gguf"
    header = write_gguf(first, "llama", facts, {"token_embd.weight": (16,), "output.weight": (32,)})
    with pytest.raises(HarnessError, match=r"cannot read .*00002-of-00002"):
        advise(first, context=1, gpus=0)
    write_gguf(tmp_path / "m-00002-of-00002.gguf", "llama", {}, {"blk.0.ffn_up_exps.weight": (256,)})
    advice = advise(first, context=1, gpus=0)
    assert [advice[key] for key in ("weight_bytes", "decode_bytes_per_token", "kv_bytes_per_token")] == [1216, 384, 256]

    whole = first.read_bytes()
    for cut in range(header + 64):
        first.write_bytes(whole[:cut])
        with pytest.raises(HarnessError, match="cut short"):
            advise(first, context=1, gpus=0)


def test_an_unknown_architecture_needs_only_the_size_of_its_cache(tmp_path):
    path = tmp_path / "m.gguf"
    write_gguf(path, "mamba", {}, {})
    with pytest.raises(HarnessError, match=r"cannot size.*mamba.*Give --kv-bytes-per-token"):
        advise(path, context=1, gpus=0)
    write_gguf(path, "mamba", {"block_count": 2}, {"blk.1.ssm_a": (256,)})
    advice = advise(path, context=10, gpus=0, kv_bytes_per_token=100)
    assert (advice["weight_bytes"], advice["kv_bytes_per_request"]) == (1024, 1000)
