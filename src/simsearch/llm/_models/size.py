"""How much memory a model's weights and KV cache take, from its config.json or its GGUF header."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .._errors import HarnessError, SettingError
from .gguf import is_gguf, read_header
from .hub import model_file, read_model_config
from .parameters import count_parameters, whole
from .precision import config_precision

# Bits a weight over a whole GGUF file, scales included. The k-quants mix several types, so theirs are typical values.
GGUF_BITS = {"q8_0": 8.5, "q6_k": 6.57, "q5_k_m": 5.71, "q4_k_m": 4.9, "q3_k_m": 4.0}
# The others leave the embeddings in 16 bits. AWQ and GPTQ add a 16-bit scale and a zero to each group of 128.
_LAYER_BITS = {"f16": 16, "bf16": 16, "fp8": 8, "awq": 4 + 20 / 128, "gptq": 4 + 20 / 128}
QUANTIZATIONS = (*_LAYER_BITS, *GGUF_BITS)
KV_BYTES = {"f16": 2, "fp8": 1, "q8_0": 34 / 32, "q4_0": 18 / 32}

# Architectures whose cache is a key and a value for each head, layer and token.
_PLAIN_ATTENTION = re.compile(
    r"llama|qwen[23](moe)?|gemma[23]?|phi[23]|gpt2|gpt-oss|gptneox|granite(moe)?|olmo2?|olmoe|smollm3|mistral3"
    r"|starcoder2|stablelm|internlm2|command-r|cohere2|falcon|exaone|glm4"
)
_WINDOW_NOTE = "Some layers attend to a sliding window only. Their cache is counted whole, which is an upper bound."


@dataclass
class Size:
    architecture: str
    precision: str | None
    weight_bytes: int
    decode_bytes: int  # the weights read for one token: the experts in use, and no embedding table
    kv_elements: int  # for each token, keys and values
    heads: int
    kv_heads: int
    max_context: int | None
    gguf: bool
    parameters: int | None = None
    notes: list[str] = field(default_factory=list)


def size_of(model: str, quantization: str | None = None) -> Size:
    path = model_file(model, "config.json")
    gguf = is_gguf(path) or path.suffix == ".gguf"
    if gguf and quantization:
        raise SettingError("quantization", "does not apply to a GGUF file, which has its own")
    try:
        return _from_gguf(path) if gguf else _from_config(read_model_config(path), quantization)
    except SettingError as error:
        raise HarnessError(f"cannot size {model}: {error}") from None


def _from_config(config: Any, quantization: str | None) -> Size:
    if not isinstance(config, dict):
        raise SettingError("its config", "is not a JSON object")
    counted = count_parameters(config)
    layer_bits, table_bits = _bits(config, quantization)
    size = Size(
        architecture=counted.architecture,
        precision=quantization or config_precision(config),
        weight_bytes=round((counted.layers * layer_bits + counted.tables * table_bits) / 8),
        decode_bytes=round((counted.active * layer_bits + counted.output_table * table_bits) / 8),
        kv_elements=counted.kv_elements,
        heads=counted.heads,
        kv_heads=counted.kv_heads,
        max_context=counted.max_context,
        gguf=quantization in GGUF_BITS,
        parameters=counted.layers + counted.tables,
    )
    if config.get("sliding_window") and config.get("use_sliding_window", True):
        size.notes.append(_WINDOW_NOTE)
    if size.precision == "f32":
        size.notes.append("The weights are float32. Most engines narrow them to 16 bits on a GPU: try that precision.")
    return size


def _bits(config: dict[str, Any], quantization: str | None) -> tuple[float, float]:
    """Bits a weight in the layers, and in the embedding tables."""
    if quantization:
        return (GGUF_BITS[quantization],) * 2 if quantization in GGUF_BITS else (_LAYER_BITS[quantization], 16)
    stored = config.get("quantization_config")
    if not isinstance(stored, dict):
        precision = config_precision(config) or "f16"
        if precision not in ("f32", "f16", "bf16"):
            raise SettingError("its data type", f"{precision!r} is not known; name a quantization")
        return (32, 32) if precision == "f32" else (16, 16)
    method = stored.get("quant_method")
    if method in ("awq", "gptq"):
        bits, group = whole(stored, "bits"), stored.get("group_size", 128)
        return bits + ((16 + bits) / group if isinstance(group, int) and group > 0 else 0), 16
    if method in ("fp8", "fbgemm_fp8"):
        return 8, 16
    if method == "bitsandbytes":
        return (4.5 if stored.get("load_in_4bit") else 8), 16
    raise SettingError("its quantisation", f"{method!r} is not known; name the nearest quantization")


def _from_gguf(path: Path) -> Size:
    # A large model comes in numbered files, of which the first holds the metadata.
    split = re.fullmatch(r"(.*)-\d{5}-of-(\d{5})\.gguf", path.name)
    parts = [path]
    if split:
        parts = [path.with_name(f"{split[1]}-{n:05}-of-{split[2]}.gguf") for n in range(1, max(1, int(split[2])) + 1)]
    headers = [read_header(part) for part in parts]
    tensors = {name: count for header in headers for name, count in header.tensor_bytes.items()}
    architecture = str(headers[0].metadata.get("general.architecture"))
    if not _PLAIN_ATTENTION.fullmatch(architecture):
        raise SettingError("the architecture", f"{architecture!r} is not one whose cache is known")
    facts = {key.removeprefix(f"{architecture}."): value for key, value in headers[0].metadata.items()}
    heads = whole(facts, "attention.head_count")
    kv_heads = whole(facts, "attention.head_count_kv", heads)
    width = whole(facts, "embedding_length") // heads
    per_head = whole(facts, "attention.key_length", width) + whole(facts, "attention.value_length", width)

    experts = sum(count for name, count in tensors.items() if "_exps." in name)
    unused = experts * (1 - whole(facts, "expert_used_count") / whole(facts, "expert_count")) if experts else 0
    looked_up = tensors.get("token_embd.weight", 0) if "output.weight" in tensors else 0
    return Size(
        architecture=architecture,
        precision=headers[0].precision,
        weight_bytes=sum(tensors.values()),
        decode_bytes=round(sum(tensors.values()) - unused - looked_up),
        kv_elements=whole(facts, "block_count") * kv_heads * per_head,
        heads=heads,
        kv_heads=kv_heads,
        max_context=whole(facts, "context_length", 0) or None,
        gguf=True,
        notes=[_WINDOW_NOTE] if facts.get("attention.sliding_window") else [],
    )
