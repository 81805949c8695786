"""A model's small files, from a folder or from Hugging Face."""

import re
from pathlib import Path
from typing import Any

from .._errors import HarnessError
from .._files import read_json

_WEIGHTS = (".safetensors", ".bin", ".pt", ".pth", ".onnx")
_LARGEST_CONFIG = 16 << 20


def is_hub_name(model: str) -> bool:
    return bool(re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", model)) and not model.endswith((".gguf", ".json"))


def read_model_config(path: Path) -> Any:
    """A file of weights given by mistake is not read, since it may be larger than memory."""
    if path.suffix in _WEIGHTS or path.stat().st_size > _LARGEST_CONFIG:
        raise HarnessError(f"{path} is neither a GGUF file nor a config.json. Give the model's folder")
    return read_json(path)


def model_file(model: str, name: str, *, download: bool = True) -> Path:
    """The file `name` of a model given as that file, as its folder, or by its Hugging Face name."""
    path = Path(model).expanduser()
    if path.is_file():
        return path
    if path.is_dir():
        if not (path / name).is_file():
            raise HarnessError(f"the folder {model} has no {name}")
        return path / name
    if not is_hub_name(model):
        raise HarnessError(f"{model} does not exist")

    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(model, name, local_files_only=not download))
    except Exception as error:  # the hub's client raises the errors of whichever HTTP library its release uses
        reason = str(error).strip().partition("\n")[0]
        raise HarnessError(f"{model} is not a local path, and Hugging Face did not give its {name}: {reason}") from None
