"""A model's size from the header of its GGUF file."""

import re
from pathlib import Path
from typing import Any

from .._errors import SettingError
from .gguf import read_header
from .layers import WINDOW_NOTE, Cache, Layer, Size, Unknown, layer_count, linear_state, per_layer, whole

_HYBRID = ("qwen3next", "qwen35", "qwen35moe")
_WINDOW_PERIODS = {"gemma2": 2, "gemma3": 6, "gemma4": 6, "gpt-oss": 2, "cohere2": 4}  # the last of each is full
_PLAIN = re.compile(
    r"llama|qwen(2|3|3vl)(moe)?|gemma|phi[23]|gpt2|gptneox|granite(moe)?|olmo2?|olmoe|smollm3|mistral3|deepseek2"
    r"|starcoder2|stablelm|internlm2|command-r|falcon|exaone|glm4"
)


def gguf_size(path: Path, *, with_cache: bool) -> Size:
    # A large model comes in numbered files, of which the first holds the metadata.
    split = re.fullmatch(r"(.*)-\d{5}-of-(\d{5})\.gguf", path.name)
    parts = [path]
    if split:
        parts = [path.with_name(f"{split[1]}-{n:05}-of-{split[2]}.gguf") for n in range(1, max(1, int(split[2])) + 1)]
    headers = [read_header(part) for part in parts]
    tensors = {name: count for header in headers for name, count in header.tensor_bytes.items()}
    architecture = str(headers[0].metadata.get("general.architecture"))
    if with_cache and not (_PLAIN.fullmatch(architecture) or architecture in (*_HYBRID, *_WINDOW_PERIODS)):
        raise Unknown("the architecture", f"{architecture!r} is not one whose cache is known")
    facts = {key.removeprefix(f"{architecture}."): value for key, value in headers[0].metadata.items()}
    depth = layer_count(facts, "block_count")
    decoding = depth - whole(facts, "nextn_predict_layers", 0)  # the last blocks may be for speculation only
    caching = decoding - whole(facts, "attention.shared_kv_layers", 0) if with_cache else 0
    caches = [_cache(architecture, facts, number) if number < caching else Cache() for number in range(depth)]

    dense, experts = [0] * depth, [0] * depth
    for name, count in tensors.items():
        if (block := re.match(r"blk\.(\d{1,9})\.", name)) and int(block[1]) < decoding:
            (experts if "_exps." in name else dense)[int(block[1])] += count
    output = tensors.get("output.weight") or tensors.get("token_embd.weight", 0)
    windowless = facts.get("attention.sliding_window") and architecture not in _WINDOW_PERIODS and with_cache
    return Size(
        architecture=architecture,
        precision=headers[0].precision,
        layers=list(map(Layer, dense, experts, caches)),
        output_bytes=output,
        idle_bytes=sum(tensors.values()) - sum(dense) - sum(experts) - output,
        active_share=whole(facts, "expert_used_count") / whole(facts, "expert_count") if any(experts) else 1,
        heads=_of_layer(facts, "attention.head_count", 0, 0) or None,
        kv_heads=max(cache.heads for cache in caches),
        max_context=whole(facts, "context_length", 0) or None,
        gguf=True,
        notes=[WINDOW_NOTE] if windowless else [],
    )


def _cache(architecture: str, facts: dict[str, Any], number: int) -> Cache:
    if architecture in _HYBRID and (number + 1) % whole(facts, "full_attention_interval", 4):
        size, values, kernel = (whole(facts, f"ssm.{key}") for key in ("state_size", "inner_size", "conv_kernel"))
        return linear_state(size * whole(facts, "ssm.group_count"), values, size, kernel)
    if not (heads := _of_layer(facts, "attention.head_count", number, 0)):
        raise SettingError("attention.head_count", "is missing")
    kv_heads = _of_layer(facts, "attention.head_count_kv", number, heads)
    window = whole(facts, "attention.sliding_window", 0) if _slides(architecture, facts, number) else 0
    key, value = (
        whole(facts, f"{name}_swa" if window and f"{name}_swa" in facts else name, 0)
        or whole(facts, "embedding_length") // heads
        for name in ("attention.key_length", "attention.value_length")
    )
    if "attention.key_length_mla" in facts:  # latent attention reads its values out of its keys
        value = 0
    return Cache(kv_heads * (key + value), max(1, kv_heads), window or None)


def _slides(architecture: str, facts: dict[str, Any], number: int) -> bool:
    if architecture not in _WINDOW_PERIODS:
        return False
    if listed := per_layer(facts, "attention.sliding_window_pattern", number + 1):
        return bool(listed[number])
    return bool((number + 1) % whole(facts, "attention.sliding_window_pattern", _WINDOW_PERIODS[architecture]))


def _of_layer(facts: dict[str, Any], key: str, number: int, default: int) -> int:
    """A count that is given for all layers, or for each."""
    listed = per_layer(facts, key, number + 1)
    return whole({key: listed[number]}, key, 0) if listed else whole(facts, key, default)
