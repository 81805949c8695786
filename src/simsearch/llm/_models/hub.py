"""A model's small files, from a folder or from Hugging Face."""

import contextlib
import json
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


def checkpoint_bytes(model: str) -> int | None:
    """The size of the weights by the checkpoint's index, or by the header of its only file, if it has either."""
    total = None
    # A clone without its large files holds pointers in their place, and no header.
    with contextlib.suppress(KeyError, TypeError, ValueError, AttributeError, ArithmeticError, OSError, RecursionError):
        if index := beside_config(model, "model.safetensors.index.json"):
            total = int(read_json(index)["metadata"]["total_size"])
        elif single := beside_config(model, "model.safetensors", download=False):
            with single.open("rb") as file:
                header = json.loads(file.read(min(int.from_bytes(file.read(8), "little"), _LARGEST_CONFIG)))
            total = int(max(tensor["data_offsets"][1] for name, tensor in header.items() if name != "__metadata__"))
    return total if total and 0 < total < 1 << 60 else None


def beside_config(model: str, name: str, *, download: bool = True) -> Path | None:
    """A file that the model may lack. Beside a config of another name may lie any model's."""
    path = Path(model).expanduser()
    if path.is_file() and path.name != "config.json":
        return None
    try:
        return model_file(str(path.parent) if path.is_file() else model, name, download=download)
    except HarnessError:
        return None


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
