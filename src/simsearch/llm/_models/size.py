"""A model's size from the best source there is: the user, its checkpoint, or its config.json."""

import functools
from dataclasses import replace
from pathlib import Path

from .._errors import HarnessError, SettingError
from .architectures import EXPERTS, Counts, count_weights
from .gguf import is_gguf
from .gguf_size import gguf_size
from .hub import checkpoint_bytes, is_hub_name, model_file, read_model_config
from .layers import Layer, Size, Unknown
from .precision import config_precision, with_precision
from .quantization import EMBEDDINGS, ENCODERS, GGUF_TYPES, OUTPUT, Bits, named_bits, stored_bits

_SLICES = 100


def size_of(model: str, quantization: str | None, weight_bytes: float | None, token_bytes: int | None) -> Size:
    """`weight_bytes` and `token_bytes` are the user's own figures, which replace ours."""
    try:
        path = model_file(model, "config.json")
    except HarnessError as error:
        if not (weight_bytes and token_bytes and (is_hub_name(model) or Path(model).expanduser().is_dir())):
            raise
        size = _shapeless("unknown", None)
        size.notes.append(f"Only your sizes are used: {error}.")
    else:
        gguf = is_gguf(path) or path.suffix == ".gguf"
        if gguf and quantization:
            raise SettingError("quantization", "does not apply to a GGUF file, which has its own")
        try:
            if gguf:
                size = gguf_size(path, with_cache=not token_bytes)
            else:
                size = _from_config(model, path, quantization, weight_bytes, token_bytes)
        except SettingError as error:
            remedy = ". Give --kv-bytes-per-token" if gguf and isinstance(error, Unknown) else ""
            raise HarnessError(f"cannot size {model}: {error}{remedy}") from None
    if weight_bytes:
        size = replace(size.weighing(weight_bytes), forms=[], source="user")
    return size.caching(token_bytes) if token_bytes else size


def _from_config(
    model: str, path: Path, quantization: str | None, weight_bytes: float | None, token_bytes: int | None
) -> Size:
    config = read_model_config(path)
    if not isinstance(config, dict):
        raise SettingError("its config", "is not a JSON object")
    config = with_precision(config, model)
    architecture, precision = str(config.get("model_type")), config_precision(config)
    indexed = None if quantization or weight_bytes else checkpoint_bytes(model)
    try:
        counts = count_weights(config)
    except SettingError as error:
        flags = {"--weight-gb": weight_bytes or indexed, "--kv-bytes-per-token": token_bytes}
        if needed := [flag for flag, known in flags.items() if not known]:
            raise SettingError(error.setting, f"{error.problem}. Give {' and '.join(needed)}") from None
        return _shapeless(architecture, quantization or precision).weighing(indexed or 1)

    sized = functools.partial(_sized, architecture, counts)
    plain = sized(precision, named_bits("f16", None))
    if quantization:
        size = replace(sized(quantization, named_bits(quantization, precision)), gguf=quantization in GGUF_TYPES)
    else:
        try:
            size = sized(precision, stored_bits(config))
            if isinstance(config["quantization_config"], dict) and size.layers == plain.layers:
                raise Unknown("its quantisation", "names none of the modules that are known")
        except Unknown as error:
            if not (indexed or weight_bytes):
                remedy = "Give --weight-gb, or the nearest --quantization"
                raise SettingError(error.setting, f"{error.problem}. {remedy}") from None
            size = plain.weighing(indexed or 1)
    if size.precision == "f32":
        size.notes.append("The weights are float32. Most engines narrow them to 16 bits on a GPU: try that precision.")

    forms = [sized("bf16" if precision == "bf16" else "f16", lambda name, row: 0 if name == ENCODERS else 16)]
    forms += [sized(name, named_bits(name, precision)) for name in GGUF_TYPES]
    if precision == "mxfp4":  # nearly all of it is experts, which every GGUF file of it leaves as they are
        forms = [replace(forms[1], precision="mxfp4")]
    return replace(_by_checkpoint(size, indexed, plain.weight_bytes) if indexed else size, forms=forms)


def _by_checkpoint(size: Size, indexed: int, plain_bytes: int) -> Size:
    figures = f"Its index gives {indexed / 1e9:,.1f} GB of weights, and its config {size.weight_bytes / 1e9:,.1f} GB."
    # DeepSeek's own index counts two bytes for each weight of one.
    if size.weight_bytes < 0.7 * plain_bytes and indexed > 0.98 * plain_bytes:
        return replace(size, notes=[*size.notes, f"{figures} The index is of the unquantised model, and is not used."])
    odd = [f"{figures} The index is used."] if abs(indexed / size.weight_bytes - 1) > 0.1 else []
    return replace(size.weighing(indexed), source="checkpoint", notes=[*size.notes, *odd])


def _sized(architecture: str, counts: Counts, precision: str | None, bits: Bits) -> Size:
    def stored(name: str, count: int, row: int = counts.width) -> float:
        return count * bits(name, row) / 8

    layers = []
    for number, (matrices, cache) in enumerate(counts.layers):
        sizes = {name: stored(f"layers.{number}.{name}", row * rows, row) for name, (row, rows) in matrices.items()}
        experts = sum(size for name, size in sizes.items() if EXPERTS in name)
        layers.append(Layer(sum(sizes.values()) - experts, experts, cache))
    # llama.cpp gives the layers' own embeddings the type of the output table.
    idle = {EMBEDDINGS: counts.embeddings, OUTPUT: counts.layer_tables, ENCODERS: counts.encoders}
    return Size(
        architecture=architecture,
        precision=precision,
        layers=layers,
        output_bytes=stored(OUTPUT, counts.output_table),
        idle_bytes=sum(stored(name, count) for name, count in idle.items()),
        active_share=counts.active_share,
        heads=counts.heads,
        kv_heads=counts.kv_heads,
        max_context=counts.max_context,
        source="config",
        notes=list(counts.notes),
    )


def _shapeless(architecture: str, precision: str | None) -> Size:
    note = "Its shape is unknown: it is taken for a dense model with full attention, which any number of cards divide."
    return Size(architecture, precision, [Layer(1)] * _SLICES, kv_heads=1 << 20, layered=False, notes=[note])
