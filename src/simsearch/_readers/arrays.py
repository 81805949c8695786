"""Which of a file's named arrays holds the vectors, and which the labels."""

from collections.abc import Mapping, Sequence

from .._errors import FormatError
from .._inputs.dtypes import Array
from .contents import Column, Request
from .names import LABEL_NAME, VECTOR_NAMES, could_be_any, listed, no_such

_QUERY_NAMES = ("test", "queries", "query")


def usual_array_names(request: Request) -> Sequence[str]:
    return (*(_QUERY_NAMES if request.queries else ("train", "corpus")), *VECTOR_NAMES)


def pick_array(shapes: Mapping[str, tuple[int, ...]], request: Request) -> str:
    if request.key is not None:
        if not isinstance(request.key, str) or request.key not in shapes:
            raise no_such(request.key, shapes)
        return request.key
    # One query may be saved as a flat vector.
    flat = _QUERY_NAMES if request.queries else ()
    matrices = [name for name, shape in shapes.items() if len(shape) == 2 or (shape and name.lower() in flat)]
    if not matrices and len(shapes) != 1:
        raise FormatError(f"the file has no matrix; it has {listed(shapes)}")
    chosen = [name for name in matrices if name.lower() in usual_array_names(request)] or matrices or list(shapes)
    if len(chosen) > 1:
        raise could_be_any(matrices)
    return chosen[0]


def pick_label_array(shapes: Mapping[str, tuple[int, ...]], vectors: str, request: Request) -> str | None:
    # The labels of a corpus are not those of its queries, even when there are as many of each.
    if not request.labels or len(shapes[vectors]) != 2 or vectors.lower() in _QUERY_NAMES:
        return None
    return next(
        (name for name, shape in shapes.items() if shape == shapes[vectors][:1] and LABEL_NAME.fullmatch(name)), None
    )


def as_labels(name: str, values: Array) -> dict[str, Column]:
    """Labels are integers or text."""
    if values.dtype.kind in "iu":
        return {name: values}
    if values.dtype.kind not in "OSUT":
        return {}
    return {name: [value.decode(errors="replace") if isinstance(value, bytes) else value for value in values.tolist()]}
