"""A model as memory sees it: for each layer, its weights and what it keeps of a request."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

from .._errors import SettingError, check_count

KV_BYTES = {"f16": 2, "fp8": 1, "q8_0": 34 / 32, "q4_0": 18 / 32}
WINDOW_NOTE = "Its sliding window is counted as full attention, as llama.cpp keeps it. That is an upper bound."
_MOST_LAYERS = 4096
# Beside a window, llama.cpp keeps room for the batch being read, and rounds up.
_BATCH, _ROUNDING = 512, 256


class Unknown(SettingError):
    """A kind of model, or of quantisation, whose sizes have to come from elsewhere."""


@dataclass(frozen=True)
class Cache:
    elements: float = 0  # for each token, keys and values
    heads: int = 1  # the parts that tensor parallelism can cut them into; more cards than that hold copies
    window: int | None = None
    state_bytes: int = 0  # linear attention's, whatever the length

    def bytes(self, tokens: int, kv_dtype: str, cards: int = 1) -> float:
        if self.window:
            tokens = min(tokens, math.ceil((self.window + _BATCH) / _ROUNDING) * _ROUNDING)
        return self.elements * KV_BYTES[kv_dtype] * tokens * max(1, cards // self.heads) + self.state_bytes


def linear_state(keys: int, values: int, key_size: int, kernel: int) -> Cache:
    """A gated delta layer keeps a matrix for each head and its convolution's last inputs, in float32."""
    return Cache(state_bytes=4 * (values * key_size + (kernel - 1) * (2 * keys + values)))


@dataclass(frozen=True)
class Layer:
    dense_bytes: float
    expert_bytes: float = 0
    cache: Cache = Cache()


@dataclass(frozen=True)
class Size:
    architecture: str
    precision: str | None
    layers: list[Layer]
    output_bytes: float = 0  # the table that every token is multiplied with
    idle_bytes: float = 0  # what decoding hardly reads: tables that are only looked up, and encoders
    active_share: float = 1  # of the experts, for one token
    heads: int | None = None
    kv_heads: int = 1
    max_context: int | None = None
    gguf: bool = False
    source: str = "checkpoint"  # of the weights' size; or "config", or "user"
    layered: bool = True  # False: the layers are only equal slices of a model whose shape is unknown
    forms: list["Size"] = field(default_factory=list)  # it as GGUF files, largest first
    notes: list[str] = field(default_factory=list)

    @property
    def weight_bytes(self) -> int:
        layers = sum(layer.dense_bytes + layer.expert_bytes for layer in self.layers)
        return round(layers + self.output_bytes + self.idle_bytes)

    @property
    def decode_bytes(self) -> int:
        layers = sum(layer.dense_bytes + layer.expert_bytes * self.active_share for layer in self.layers)
        return round(layers + self.output_bytes)

    def token_bytes(self, kv_dtype: str) -> int:
        return round(sum(layer.cache.elements for layer in self.layers) * KV_BYTES[kv_dtype])

    def request_bytes(self, tokens: int, kv_dtype: str, cards: int = 1) -> int:
        return max(1, round(sum(layer.cache.bytes(tokens, kv_dtype, cards) for layer in self.layers)))

    def weighing(self, weight_bytes: float) -> "Size":
        """In the same proportions."""
        scale = weight_bytes / max(1, self.weight_bytes)
        layers = [Layer(layer.dense_bytes * scale, layer.expert_bytes * scale, layer.cache) for layer in self.layers]
        sized = replace(self, layers=layers, output_bytes=self.output_bytes * scale, idle_bytes=0)
        return replace(sized, idle_bytes=round(weight_bytes) - sized.weight_bytes)

    def caching(self, token_bytes: int) -> "Size":
        """With full attention of this many bytes a token in 16 bits."""
        cache = Cache(token_bytes / 2 / len(self.layers), self.kv_heads)
        layers = [replace(layer, cache=cache) for layer in self.layers]
        return replace(self, layers=layers, forms=[form.caching(token_bytes) for form in self.forms])


def whole(facts: dict[str, Any], key: str, default: int | None = None) -> int:
    value = facts.get(key)
    if value is None:
        if default is None:
            raise SettingError(key, "is missing")
        return default
    check_count(key, value, 0 if default == 0 else 1)
    if value >> 40:
        raise SettingError(key, "is too large to be a model's")
    return int(value)


def layer_count(facts: dict[str, Any], key: str) -> int:
    if (count := whole(facts, key)) > _MOST_LAYERS:
        raise SettingError(key, f"must be at most {_MOST_LAYERS}, got {count}")
    return count


def per_layer(facts: dict[str, Any], key: str, depth: int) -> list[Any] | None:
    values = facts.get(key)
    if isinstance(values, list) and len(values) < depth:
        raise SettingError(key, f"has {len(values)} entries for {depth} layers")
    return values[:depth] if isinstance(values, list) else None
