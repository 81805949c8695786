"""The precision of a model's weights, in one spelling, so that reports can compare it across engines."""

from typing import Any

from .._errors import HarnessError
from .._files import read_json
from .gguf import is_gguf, read_header
from .hub import beside_config, model_file, read_model_config

_SPELLINGS = {"bfloat16": "bf16", "float16": "f16", "fp16": "f16", "half": "f16", "float32": "f32", "fp32": "f32"}


def spell(precision: str) -> str:
    return _SPELLINGS.get(precision.lower(), precision.lower())


def precision_of(model: str) -> str | None:
    """From files already on this machine; None if there are none."""
    try:
        path = model_file(model, "config.json", download=False)
        if is_gguf(path):
            return read_header(path).precision
        config = read_model_config(path)
        return config_precision(with_precision(config, model, download=False)) if isinstance(config, dict) else None
    except HarnessError:
        return None


def with_precision(config: dict[str, Any], model: str, *, download: bool = True) -> dict[str, Any]:
    """The config with its precision at the top. It may be in the text config, or in a file of ModelOpt's own."""
    inner = config["text_config"] if isinstance(config.get("text_config"), dict) else {}
    found = {key: config.get(key) or inner.get(key) for key in ("quantization_config", "dtype", "torch_dtype")}
    if not found["quantization_config"] and (path := beside_config(model, "hf_quant_config.json", download=download)):
        found["quantization_config"] = read_json(path)
    stored = found["quantization_config"]
    if isinstance(stored, dict) and isinstance(stored.get("quantization"), dict):
        found["quantization_config"] = {"quant_method": "modelopt", **stored["quantization"]}
    return config | found


def config_precision(config: dict[str, Any]) -> str | None:
    quantised = config.get("quantization_config")
    if isinstance(quantised, dict):
        method = str(quantised.get("quant_method", "quantised"))
        return f"{method}-{quantised['bits']}bit" if "bits" in quantised else method
    dtype = config.get("dtype") or config.get("torch_dtype")
    return spell(dtype) if isinstance(dtype, str) else None
