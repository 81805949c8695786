"""The bits that each of a model's weights takes, scales included."""

import fnmatch
import re
import statistics
from collections.abc import Callable
from typing import Any

from .._errors import SettingError
from .architectures import EXPERTS
from .layers import Unknown, whole
from .precision import config_precision

# From a module's name, such as layers.0.self_attn.q_proj or one of these three, and the length of its rows.
Bits = Callable[[str, int], float]
OUTPUT, EMBEDDINGS, ENCODERS = "output", "embeddings", "encoders"
_NVFP4, _MXFP4 = 4 + 8 / 16, 4 + 8 / 32
# AWQ and GPTQ add a 16-bit scale and a zero to each group of 128.
_LAYER_BITS = {
    "f16": 16,
    "bf16": 16,
    "fp8": 8,
    "awq": 4 + 20 / 128,
    "gptq": 4 + 20 / 128,
    "nvfp4": _NVFP4,
    "mxfp4": _MXFP4,
}
# The bits of llama.cpp's k-quants, and of the types that stand in for them where a row is not of whole blocks of 256.
_K_QUANTS = {3: (3.4375, 4.5), 4: (4.5, 5.5), 5: (5.5, 6), 6: (6.5625, 8.5), 8: (8.5, 8.5)}
# A file mixes them: one for most matrices, and two that take turns in those that matter most.
GGUF_TYPES = {"q8_0": (8, 8, 8), "q6_k": (6, 6, 6), "q5_k_m": (5, 5, 6), "q4_k_m": (4, 4, 6), "q3_k_m": (3, 4, 4)}
QUANTIZATIONS = (*_LAYER_BITS, *GGUF_TYPES)
# ModelOpt's algorithms, by a word in their names.
_MODELOPT = {"NVFP4": _NVFP4, "MXFP4": _MXFP4, "MXFP8": 8 + 8 / 32, "AWQ": 4 + 16 / 128, "FP8": 8, "INT8": 8}
_EXCLUSIONS = ("ignore", "exclude_modules", "modules_to_not_convert", "ignored_layers", "llm_int8_skip_modules")
_ROOTS = ("model.", "model.language_model.", "language_model.model.")


def named_bits(quantization: str, stored: str | None) -> Bits:
    if quantization not in GGUF_TYPES:
        return _in_layers(lambda _: _LAYER_BITS[quantization])
    usual, *finer = GGUF_TYPES[quantization]

    def bits(name: str, row: int) -> float:
        if name == ENCODERS:
            return 0  # they are in another file, which text does not need
        if stored == "mxfp4" and EXPERTS in name:
            return _MXFP4  # llama.cpp takes those as they are
        types = finer if name.endswith(("down_proj", "v_proj")) else [max(6, usual) if name == OUTPUT else usual]
        return statistics.fmean(_K_QUANTS[kind][row % 256 > 0] for kind in types)

    return bits


def stored_bits(config: dict[str, Any]) -> Bits:
    stored = config.get("quantization_config")
    if not isinstance(stored, dict):
        precision = config_precision(config) or "f16"
        if precision not in ("f32", "f16", "bf16"):
            raise Unknown("its data type", f"{precision!r} is not known")
        return lambda name, row: 32 if precision == "f32" else 16
    rules = [(_Modules(stored.get(key) or []), 16.0) for key in _EXCLUSIONS] + _rules(stored)
    return _in_layers(lambda name: next((bits for modules, bits in rules if name in modules), 16))


def _in_layers(bits: Callable[[str], float]) -> Bits:
    """Outside GGUF, tables and encoders are left in 16 bits."""
    return lambda name, row: 16 if name in (OUTPUT, EMBEDDINGS, ENCODERS) else bits(name)


def _rules(stored: dict[str, Any]) -> list[tuple["_Modules", float]]:
    """The first that holds a module gives its bits."""
    method, everything = str(stored.get("quant_method")), _Modules(["*"])
    if method in ("awq", "gptq"):
        bits = whole(stored, "bits")
        return [(everything, bits + _per_group(16 + bits, stored.get("group_size", 128)))]
    if method in ("fp8", "fbgemm_fp8"):
        return [(everything, 8)]
    if method == "bitsandbytes":
        return [(everything, 4.5 if stored.get("load_in_4bit") else 8)]
    if method == "mxfp4":
        return [(_Modules(["experts"]), _MXFP4)]
    if method.startswith("modelopt") and "quant_algo" in stored:
        if stored["quant_algo"] != "MIXED_PRECISION":
            return [(everything, _modelopt(stored))]
        names: dict[float, list[str]] = {}
        for name, recipe in _tables(stored, "quantized_layers").items():
            names.setdefault(_modelopt(recipe), []).append(name)
        return [(_Modules(listed), bits) for bits, listed in names.items()]
    if method == "compressed-tensors" or method.startswith("modelopt"):
        groups = [(group.get("targets") or ["Linear"], group) for group in _tables(stored, "config_groups").values()]
        groups.sort(key=lambda group: group[0] == ["Linear"])  # a module's name counts before its class
        return [(everything if names == ["Linear"] else _Modules(names), _compressed(group)) for names, group in groups]
    raise Unknown("its quantisation", f"{method!r} is not known")


def _tables(stored: dict[str, Any], key: str) -> dict[str, dict[str, Any]]:
    tables = stored.get(key)
    if not (tables and isinstance(tables, dict) and all(isinstance(table, dict) for table in tables.values())):
        raise Unknown("its quantisation", f"has no {key} of a known form")
    return tables


def _modelopt(recipe: dict[str, Any]) -> float:
    algorithm = str(recipe.get("quant_algo")).upper()
    if bits := next((bits for word, bits in _MODELOPT.items() if word in algorithm), None):
        return bits
    raise Unknown("its quantisation", f"{algorithm!r} is not known")


def _compressed(group: dict[str, Any]) -> float:
    weights = group.get("weights")
    if not isinstance(weights, dict):
        return 16  # only the activations are quantised
    bits, size = whole(weights, "num_bits"), weights.get("group_size")
    scale = 8 if weights.get("type") == "float" and size in (16, 32) else 16
    return bits + _per_group(scale + (0 if weights.get("symmetric", True) else bits), size)


def _per_group(bits: int, size: object) -> float:
    return bits / size if isinstance(size, int) and size > 0 else 0


class _Modules:
    """The formats name modules in full, by a part of the name, by a wildcard or, after re:, by a pattern."""

    def __init__(self, names: object) -> None:
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise SettingError("its quantisation", "must name modules in lists of strings")
        self._parts = {name.strip(".") for name in names}
        patterns = [
            name[3:] if name.startswith("re:") else fnmatch.translate(name)
            for name in names
            if re.search(r"^re:|\*", name)
        ]
        try:
            self._patterns = [re.compile(pattern) for pattern in patterns]
        except re.error as error:
            raise SettingError("its quantisation", f"has the pattern {error.pattern!r}: {error}") from None

    def __contains__(self, module: str) -> bool:
        for root in _ROOTS if self._parts else ():
            words = (root + module).split(".")
            # Never the root alone, which would make every module a part of "model".
            for end in range(root.count(".") + 1, len(words) + 1):
                if any(".".join(words[start:end]) in self._parts for start in range(end)):
                    return True
                if any(pattern.match(".".join(words[:end])) for pattern in self._patterns):
                    return True
        return False
