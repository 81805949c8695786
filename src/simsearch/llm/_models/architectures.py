"""Counting a model's weights and cache from its config.json. Norms and biases, under 0.1% of any, are left out."""

from dataclasses import dataclass, field
from typing import Any

from .._errors import SettingError
from .layers import WINDOW_NOTE, Cache, Unknown, layer_count, linear_state, per_layer, whole

Config = dict[str, Any]
Matrices = dict[str, tuple[int, int]]  # inputs and outputs, by the name of their module within a layer
EXPERTS = "experts.0"  # stands for all of a layer's routed experts

_TIED = {"tie_word_embeddings": True}
_GEMMA3 = _TIED | {"vocab_size": 262208, "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256}
_GEMMA3 |= {"sliding_window": 4096, "sliding_window_pattern": 6, "max_position_embeddings": 131072}
_GEMMA4 = _GEMMA3 | {"vocab_size": 262144, "sliding_window": 512, "global_head_dim": 512, "dense_beside_experts": True}
_HYBRID = {"full_attention_interval": 4, "attn_output_gate": True, "head_dim": 256}
_PLAIN = "llama mistral ministral ministral3 mixtral qwen2 qwen2_moe qwen3 qwen3_moe qwen3_vl_text qwen3_vl_moe_text"
# Each architecture, with what its config may leave unsaid. All have gated feed-forward blocks.
_FAMILIES: dict[str, Config] = {
    **{name: {} for name in [*_PLAIN.split(), "phi3", "olmo", "olmo2", "granite"]},
    **dict.fromkeys(("gemma", "smollm3"), _TIED),
    "gemma2": _TIED | {"sliding_window_pattern": 2},
    "gemma3_text": _GEMMA3,
    "gemma4_text": _GEMMA4 | {"hidden_size_per_layer_input": 256},
    "gemma4_unified_text": _GEMMA4 | {"sliding_window": 1024},
    "gpt_oss": {"sliding_window": 128, "sliding_window_pattern": 2, "head_dim": 64},
    **dict.fromkeys(("qwen3_next", "qwen3_5_text", "qwen3_5_moe_text"), _HYBRID),
    **{name: {"latent": True} for name in ("deepseek_v2", "deepseek_v3", "kimi_k2")},
}
_GATED_ENCODERS = ("pixtral", "gemma4_vision", "qwen2_5_vl")


@dataclass
class Counts:
    layers: list[tuple[Matrices, Cache]]
    width: int
    output_table: int
    embeddings: int  # 0 if they are the output table
    heads: int
    kv_heads: int
    max_context: int | None
    active_share: float = 1
    layer_tables: int = 0  # Gemma 4's small models have an embedding for each layer
    encoders: int = 0
    notes: list[str] = field(default_factory=list)


def text_config(config: Config) -> Config:
    """A multimodal config nests its language model's, and may say some of it outside."""
    inner = config.get("text_config")
    if not isinstance(inner, dict):
        return config
    outside = {key: config[key] for key in ("tie_word_embeddings",) if key in config}
    return {"model_type": f"{config.get('model_type')}_text", **outside, **inner}


def count_weights(config: Config) -> Counts:
    given = {key: value for key, value in text_config(config).items() if value is not None}
    kind = str(given.get("model_type"))
    if kind == "gpt2":
        return _gpt2(given)
    if kind not in _FAMILIES:
        raise Unknown("the architecture", f"{kind!r} is not among those known")
    facts = _FAMILIES[kind] | given
    width, depth = whole(facts, "hidden_size"), layer_count(facts, "num_hidden_layers")
    windowed = "sliding_window_pattern" in _FAMILIES[kind]
    layers = [_layer(facts, number, attends, windowed) for number, attends in enumerate(_layer_types(facts, depth))]
    table, heads = whole(facts, "vocab_size") * width, whole(facts, "num_attention_heads")
    counts = Counts(
        layers=layers,
        width=width,
        output_table=table,
        embeddings=0 if facts.get("tie_word_embeddings") else table,
        layer_tables=depth * whole(facts, "hidden_size_per_layer_input", 0) * whole(facts, "vocab_size"),
        heads=heads,
        kv_heads=1 if facts.get("latent") else whole(facts, "num_key_value_heads", heads),
        max_context=whole(facts, "max_position_embeddings", 0) or None,
    )
    if experts := _experts(facts):
        counts.active_share = (whole(facts, "top_k_experts", 0) or whole(facts, "num_experts_per_tok")) / experts
    if not windowed and facts.get("sliding_window") and facts.get("use_sliding_window", True):
        counts.notes.append(WINDOW_NOTE)
    for key, count in (("vision_config", _vision), ("audio_config", _audio)):
        if isinstance(config.get(key), dict):
            try:
                counts.encoders += count(config[key], width)
            except SettingError as error:
                counts.notes.append(f"The encoder in its {key} is not counted: {error}.")
    return counts


def _layer_types(facts: Config, depth: int) -> list[str]:
    if listed := per_layer(facts, "layer_types", depth):
        for kind in listed:
            if kind not in ("full_attention", "sliding_attention", "linear_attention"):
                raise Unknown("the layer type", f"{kind!r} is not among those known")
        return listed
    hybrid = "full_attention_interval" in facts
    period = whole(facts, "full_attention_interval" if hybrid else "sliding_window_pattern", 1)
    other = "linear_attention" if hybrid else "sliding_attention"
    return [other if (number + 1) % period else "full_attention" for number in range(depth)]


def _layer(facts: Config, number: int, attends: str, windowed: bool) -> tuple[Matrices, Cache]:
    borrows = number >= whole(facts, "num_hidden_layers") - whole(facts, "num_kv_shared_layers", 0)
    if attends == "linear_attention":
        matrices, cache = _linear_attention(facts)
    elif facts.get("latent"):
        matrices, cache = _latent_attention(facts)
    else:
        matrices, cache = _attention(facts, number, windowed and attends == "sliding_attention", borrows)
    if extra := whole(facts, "hidden_size_per_layer_input", 0):
        matrices["per_layer_projection"] = (whole(facts, "hidden_size"), 3 * extra)
    return matrices | _feed_forward(facts, number, borrows), cache


def _attention(facts: Config, number: int, sliding: bool, borrows: bool) -> tuple[Matrices, Cache]:
    """A layer that `borrows` reads an earlier one's keys and values."""
    keys_are_values = facts.get("attention_k_eq_v") and not sliding  # one matrix makes both, and both are cached
    if not sliding:
        facts = facts | _global_shape(facts, number)
    width, heads = whole(facts, "hidden_size"), whole(facts, "num_attention_heads")
    size, kv_heads = whole(facts, "head_dim", width // heads), whole(facts, "num_key_value_heads", heads)
    matrices = {"q_proj": (width, heads * size * (2 if facts.get("attn_output_gate") else 1))}
    matrices["o_proj"], cache = (heads * size, width), Cache()
    if not borrows:
        matrices |= dict.fromkeys(["k_proj"] if keys_are_values else ["k_proj", "v_proj"], (width, kv_heads * size))
        cache = Cache(2 * kv_heads * size, kv_heads, whole(facts, "sliding_window", 0) if sliding else None)
    return _under("self_attn", matrices), cache


def _under(block: str, matrices: Matrices) -> Matrices:
    return {f"{block}.{name}": shape for name, shape in matrices.items()}


def _global_shape(facts: Config, number: int) -> Config:
    """Gemma 4's layers of full attention have heads of their own. Saved again, a config lists them layer by layer."""
    if isinstance(listed := facts.get("per_layer_config"), dict):
        own = (shape for key, shape in listed.items() if key.lstrip("0") == str(number).lstrip("0"))
        return next((shape for shape in own if isinstance(shape, dict)), {})
    shape = {"head_dim": facts.get("global_head_dim")}
    if facts.get("attention_k_eq_v"):
        shape["num_key_value_heads"] = facts.get("num_global_key_value_heads")
    return {key: value for key, value in shape.items() if value}


def _latent_attention(facts: Config) -> tuple[Matrices, Cache]:
    """All heads' keys and values are kept as one short vector."""
    width, heads, rank = (whole(facts, key) for key in ("hidden_size", "num_attention_heads", "kv_lora_rank"))
    plain, rotated, value = (whole(facts, f"{part}_head_dim") for part in ("qk_nope", "qk_rope", "v"))
    queries, query_rank = heads * (plain + rotated), whole(facts, "q_lora_rank", 0)
    matrices = {"q_a_proj": (width, query_rank), "q_b_proj": (query_rank, queries)} if query_rank else {}
    matrices = matrices or {"q_proj": (width, queries)}
    matrices |= {"kv_a_proj_with_mqa": (width, rank + rotated), "kv_b_proj": (rank, heads * (plain + value))}
    return _under("self_attn", matrices | {"o_proj": (heads * value, width)}), Cache(rank + rotated)


def _linear_attention(facts: Config) -> tuple[Matrices, Cache]:
    key_size, value_heads = whole(facts, "linear_key_head_dim"), whole(facts, "linear_num_value_heads")
    keys, values = key_size * whole(facts, "linear_num_key_heads"), value_heads * whole(facts, "linear_value_head_dim")
    outputs = {
        "in_proj_qkv": 2 * keys + values,
        "in_proj_z": values,
        "in_proj_a": value_heads,
        "in_proj_b": value_heads,
    }
    if facts["model_type"] == "qwen3_next":
        outputs = {"in_proj_qkvz": 2 * (keys + values), "in_proj_ba": 2 * value_heads}
    width = whole(facts, "hidden_size")
    matrices = {name: (width, count) for name, count in outputs.items()} | {"out_proj": (values, width)}
    return _under("linear_attn", matrices), linear_state(keys, values, key_size, whole(facts, "linear_conv_kernel_dim"))


def _feed_forward(facts: Config, number: int, borrows: bool) -> Matrices:
    width, experts, dense_layers = whole(facts, "hidden_size"), _experts(facts), facts.get("mlp_only_layers")
    sparse = experts and number >= whole(facts, "first_k_dense_replace", 0)
    sparse = sparse and not (isinstance(dense_layers, list) and number in dense_layers)
    sparse = sparse and not ((number + 1) % whole(facts, "decoder_sparse_step", 1))

    def block(name: str, inner: int, copies: int = 1) -> Matrices:
        widening = dict.fromkeys(("gate_proj", "up_proj"), (width, inner * copies))
        return _under(name, widening | {"down_proj": (inner, width * copies)}) if inner else {}

    matrices = {}
    if not sparse or facts.get("dense_beside_experts"):
        doubled = borrows and facts.get("use_double_wide_mlp")
        matrices = block("mlp", whole(facts, "intermediate_size") * (2 if doubled else 1))
    if sparse:
        inner = whole(facts, "moe_intermediate_size", 0) or whole(facts, "intermediate_size")
        matrices |= block(EXPERTS if matrices else f"mlp.{EXPERTS}", inner, experts) | {"mlp.gate": (width, experts)}
        matrices |= block("mlp.shared_experts", whole(facts, "n_shared_experts", 0) * inner)
        matrices |= block("mlp.shared_expert", whole(facts, "shared_expert_intermediate_size", 0))
    return matrices


def _experts(facts: Config) -> int:
    counts = (whole(facts, key, 0) for key in ("num_local_experts", "num_experts", "n_routed_experts"))
    return max(counts) if facts.get("enable_moe_block", True) else 0


def _vision(config: Config, text_width: int) -> int:
    width, depth = whole(config, "hidden_size"), whole(config, "depth", 0) or whole(config, "num_hidden_layers")
    steps = 3 if config.get("model_type") in _GATED_ENCODERS else 2
    # Qwen's encoders merge neighbouring patches at their end, and at some layers before it.
    merged, taps = width * whole(config, "spatial_merge_size", 0) ** 2, config.get("deepstack_visual_indexes")
    mergers = (1 + (len(taps) if isinstance(taps, list) else 0)) * merged * (merged + text_width)
    return depth * width * (4 * width + steps * whole(config, "intermediate_size")) + (mergers or width * text_width)


def _audio(config: Config, text_width: int) -> int:
    """A conformer, whose layer has two feed-forward blocks, attention and a convolution."""
    width = whole(config, "hidden_size")
    return whole(config, "num_hidden_layers") * 24 * width * width + width * text_width


def _gpt2(config: Config) -> Counts:
    width, heads, context = (whole(config, key) for key in ("n_embd", "n_head", "n_positions"))
    matrices = {"attn": (width, 4 * width), "mlp": (width, 2 * whole(config, "n_inner", 4 * width))}
    layers = [(matrices, Cache(2 * width, heads))] * layer_count(config, "n_layer")
    return Counts(layers, width, whole(config, "vocab_size") * width, context * width, heads, heads, context)
