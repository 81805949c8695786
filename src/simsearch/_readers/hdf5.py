"""HDF5, with the conventions of ann-benchmarks."""

from typing import Any

import numpy as np

from .._errors import FormatError
from .._extras import needs_extra
from .._inputs.dtypes import Array
from .arrays import as_labels, pick_array, pick_label_array, usual_array_names
from .contents import Found, Request, mapped, parsing
from .packing import check_array_size

with needs_extra("hdf5", "Reading HDF5"):
    import h5py

_METRICS = {
    "angular": "cosine",
    "euclidean": "l2",
    "ip": "dot",
    **{name: name for name in ("cosine", "dot", "l2", "hamming", "jaccard")},
}


def _array(dataset: Any) -> Array:
    path = dataset.file.filename  # which a link may have changed
    # Only a dataset that is one uncompressed block has an offset, and only a standard type is laid out as NumPy's.
    whole = dataset.id.get_storage_size() == dataset.nbytes
    offset = dataset.id.get_offset() if whole and dataset.dtype.kind in "fiu" else None
    if offset is not None and dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype):
        return mapped(path, dataset.dtype, dataset.shape, offset)
    if not dataset.is_virtual and not dataset.external:
        check_array_size(dataset.nbytes, path)
    return np.asarray(dataset[()])


def _shapes(file: Any, request: Request) -> dict[str, tuple[int, ...]]:
    """By every link, hard, soft or external. A dataset with several is listed once, by a usual name if it can be."""
    links: list[bytes] = []
    file.id.links.visit(links.append)
    usual = usual_array_names(request)
    names: dict[Any, str] = {}
    for name in sorted((link.decode() for link in links), key=lambda name: name.lower() not in usual):
        target = file.get(name)
        if target is None and name.lower() in usual and request.key is None:
            raise FormatError(f"{name!r} is a link to something that is missing")
        if isinstance(target, h5py.Dataset):
            names.setdefault(target, name)
    return {name: dataset.shape or () for dataset, name in names.items()}


def read(request: Request) -> Found:
    with parsing("HDF5"), h5py.File(request.path, "r") as file:
        shapes = _shapes(file, request)
        for key in (request.key, request.key.replace(".", "/")) if isinstance(request.key, str) else ():
            if key and isinstance(file.get(key), h5py.Dataset):
                request = request._replace(key=key.lstrip("/"))
                shapes[key.lstrip("/")] = file[key].shape or ()
                break
        name = pick_array(shapes, request)
        label = pick_label_array(shapes, name, request)
        distance = file.attrs.get("distance")
        return Found(
            _array(file[name]),
            {} if label is None else as_labels(label, np.array(_array(file[label]))),
            _METRICS.get(distance.decode() if isinstance(distance, bytes) else str(distance)),
        )
