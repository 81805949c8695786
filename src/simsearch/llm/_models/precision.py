"""The precision of a model's weights, in one spelling, so that reports can compare it across engines."""

from typing import Any

from .._errors import HarnessError
from .gguf import is_gguf, read_header
from .hub import model_file, read_model_config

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
    except HarnessError:
        return None
    return config_precision(config) if isinstance(config, dict) else None


def config_precision(config: dict[str, Any]) -> str | None:
    quantised = config.get("quantization_config")
    if isinstance(quantised, dict):
        method = str(quantised.get("quant_method", "quantised"))
        return f"{method}-{quantised['bits']}bit" if "bits" in quantised else method
    dtype = config.get("dtype") or config.get("torch_dtype")
    return spell(dtype) if isinstance(dtype, str) else None
