"""What torch.save writes. It is a pickle, so only torch's loader for weights opens it, which runs none of its code."""

import math
import pickle
import zipfile
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._errors import FormatError
from .._extras import needs_extra
from .._inputs.libraries import Torch
from .arrays import as_labels, pick_array, pick_label_array
from .contents import Found, Request, parsing
from .names import DEEPEST_FIELD, is_label_name, is_vector_name
from .packing import check_array_size

with needs_extra("torch", "Reading a file of torch.save"):
    import torch


def _is_rows(values: Any) -> bool:
    return bool(values) and all(isinstance(row, torch.Tensor) and row.shape == values[0].shape for row in values)


def _entries(saved: Any, field: tuple[str, ...], seen: set[int]) -> Iterator[tuple[str, Any]]:
    """Tensors and lists by their dotted names. A pickle may refer to one dict any number of times."""
    if isinstance(saved, dict) and len(field) < DEEPEST_FIELD and id(saved) not in seen:
        seen.add(id(saved))
        for name, inner in saved.items():
            yield from _entries(inner, (*field, str(name)), seen)
    elif isinstance(saved, torch.Tensor | list | tuple):
        yield ".".join(field), saved


def _shape(value: Any) -> tuple[int, ...]:
    if isinstance(value, torch.Tensor):
        return tuple(value.shape)
    return (len(value), *value[0].shape) if _is_rows(value) else (len(value),)


def _load(path: str) -> Any:
    if torch.__version__ < "2.6":
        raise ImportError(f"torch {torch.__version__} can be made to run a file's code even with weights_only; use 2.6")
    with parsing("a file of torch.save"), open(path, "rb") as file:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                check_array_size(sum(member.file_size for member in archive.infolist()), path)
        try:
            return torch.load(file, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError:  # whose message advises turning the guard off
            raise FormatError(
                "the file is damaged, or holds objects other than tensors and plain containers, which are unsafe to "
                "load; save the tensors alone"
            ) from None


def read(request: Request) -> Found:
    saved = _load(request.path)
    with parsing("a file of dense tensors"):
        by_id = saved if isinstance(saved, dict) and request.key is None else {}
        rows = list(by_id.values())
        is_record = len(rows) < 3 and any(is_vector_name(str(name)) or is_label_name(str(name)) for name in by_id)
        if rows[1:] and _is_rows(rows) and rows[0].ndim == 1 and not is_record:  # ids, and a vector for each
            saved = {"vectors": rows, "ids": list(by_id)}
        entries = dict(_entries(saved, (), set()))
        shapes = {name: _shape(value) for name, value in entries.items()}

        def array(name: str) -> Any:
            value = entries[name]
            if isinstance(value, torch.Tensor) or _is_rows(value):
                # A tensor may be a view that repeats a few stored values.
                check_array_size(4 * math.prod(shapes[name]), request.path)
                return Torch().to_host(value if isinstance(value, torch.Tensor) else torch.stack(list(value)))
            if not all(isinstance(item, str | int | float) for item in value):
                raise FormatError(f"{name or 'the list'!r} is neither a tensor nor a list of tensors of one shape")
            return np.array(value, object if any(isinstance(item, str) for item in value) else None)

        name = pick_array(shapes, request)
        label = pick_label_array(shapes, name, request)
        return Found(array(name), {} if label is None else as_labels(label, array(label)))
