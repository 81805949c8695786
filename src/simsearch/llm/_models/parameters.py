"""Counting a transformer's weights from its config.json. Norms and biases, under 0.1% of any, are left out."""

from dataclasses import dataclass
from typing import Any

from .._errors import SettingError, check_count

# Each layer of these has attention and a gated feed-forward block. True: the embeddings are tied by default.
_GATED = dict.fromkeys(
    ("llama", "mistral", "mixtral", "qwen2", "qwen2_moe", "qwen3", "qwen3_moe", "phi3", "olmo", "olmo2", "granite"),
    False,
) | dict.fromkeys(("gemma", "gemma2", "gemma3_text", "smollm3"), True)


@dataclass
class Parameters:
    architecture: str
    layers: int  # weights in all layers
    active: int  # those of them that one token passes through
    tables: int  # weights in the embedding and output tables
    output_table: int
    kv_elements: int
    heads: int
    kv_heads: int
    max_context: int | None


def whole(facts: dict[str, Any], key: str, default: int | None = None) -> int:
    value = facts.get(key)
    if value is None:
        if default is None:
            raise SettingError(key, "is missing")
        return default
    check_count(key, value, 0 if default == 0 else 1)
    return int(value)


def count_parameters(config: dict[str, Any]) -> Parameters:
    kind = str(config.get("model_type"))
    if kind == "gpt2":
        return _gpt2(config)
    if kind not in _GATED:
        raise SettingError("the architecture", f"{kind!r} is not among those known: {', '.join(_GATED)}, gpt2")
    if config.get("mlp_only_layers") or config.get("decoder_sparse_step", 1) != 1:
        raise SettingError("the architecture", "mixes dense layers with layers of experts")
    width, depth = whole(config, "hidden_size"), whole(config, "num_hidden_layers")
    heads = whole(config, "num_attention_heads")
    kv_heads = whole(config, "num_key_value_heads", heads)
    head = whole(config, "head_dim", width // heads)
    attention = 2 * width * head * (heads + kv_heads)

    experts = whole(config, "num_local_experts", 0) or whole(config, "num_experts", 0)
    inner = whole(config, "moe_intermediate_size", 0) or whole(config, "intermediate_size")
    always = attention + width * experts + 3 * width * whole(config, "shared_expert_intermediate_size", 0)
    used = whole(config, "num_experts_per_tok") if experts else 1

    table = whole(config, "vocab_size") * width
    return Parameters(
        architecture=kind,
        layers=depth * (always + 3 * width * inner * max(experts, 1)),
        active=depth * (always + 3 * width * inner * used),
        tables=table if config.get("tie_word_embeddings", _GATED[kind]) else 2 * table,
        output_table=table,
        kv_elements=2 * depth * kv_heads * head,
        heads=heads,
        kv_heads=kv_heads,
        max_context=whole(config, "max_position_embeddings", 0) or None,
    )


def _gpt2(config: dict[str, Any]) -> Parameters:
    width, depth, heads, context = (whole(config, key) for key in ("n_embd", "n_layer", "n_head", "n_positions"))
    layers = depth * (4 * width * width + 2 * width * whole(config, "n_inner", 4 * width))
    table = whole(config, "vocab_size") * width
    return Parameters("gpt2", layers, layers, table + context * width, table, 2 * depth * width, heads, heads, context)
