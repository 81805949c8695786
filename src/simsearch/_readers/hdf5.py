"""HDF5, with the conventions of ann-benchmarks."""

from typing import Any

import numpy as np

from .._extras import needs_extra
from .._inputs.dtypes import Array
from .contents import Contents, Request, as_labels, mapped, parsing
from .names import pick_array, pick_label_array

with needs_extra("hdf5", "Reading HDF5"):
    import h5py

_METRICS = {
    "angular": "cosine",
    "euclidean": "l2",
    "ip": "dot",
    **{name: name for name in ("cosine", "dot", "l2", "hamming", "jaccard")},
}


def _array(path: str, dataset: Any) -> Array:
    # Only a dataset that is one uncompressed block has an offset, and only a standard type is laid out as NumPy's.
    whole = dataset.file.filename == path and dataset.id.get_storage_size() == dataset.nbytes
    offset = dataset.id.get_offset() if whole and dataset.dtype.kind in "fiu" else None
    if offset is not None and dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype):
        return mapped(path, dataset.dtype, dataset.shape, offset)
    return np.asarray(dataset[()])


def read(request: Request) -> Contents:
    with parsing("HDF5"), h5py.File(request.path, "r") as file:
        names: list[str] = []
        file.visit(names.append)
        shapes = {name: file[name].shape or () for name in names if isinstance(file[name], h5py.Dataset)}
        if isinstance(request.key, str):
            request = request._replace(key=request.key.lstrip("/"))
        name = pick_array(shapes, request)
        label = pick_label_array(shapes, name) if request.labels else None
        distance = file.attrs.get("distance")
        return Contents(
            _array(request.path, file[name]),
            None if label is None else as_labels(file[label][()]),
            _METRICS.get(distance.decode() if isinstance(distance, bytes) else str(distance)),
        )
