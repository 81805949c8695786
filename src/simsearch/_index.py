"""The Index."""

import contextlib
import io
import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from ._devices.names import AUTO, parse_device
from ._devices.residency import Residency
from ._devices.settings import settings
from ._errors import BadRowError, DeviceError
from ._filters.filter import Where, read_filter
from ._inputs.arrays import DeviceArray, Vectors, as_vectors, bad_row_error, is_empty_list, on_host, row_count
from ._inputs.checks import check_dim, check_ids, check_metric
from ._inputs.dtypes import Array, name_of, parse_dtype, storage_dtype
from ._inputs.protocols import (
    AttributesLike,
    DeviceLike,
    IdsLike,
    Ints,
    Metric,
    StorageType,
    VectorsLike,
)
from ._inputs.values import read_attributes
from ._reading import Reading, Snapshot
from ._run.queue import Queue
from ._store import changes, file
from ._store.changes import Entries
from ._store.state import Layout, State
from ._store.store import Store


def _entries(count: int, ids: Any, attributes: Any) -> Entries:
    checked = None if ids is None else check_ids(ids, "ids")
    if checked is not None and len(checked) != count:
        raise ValueError(f"ids must have one id for each of the {count} vectors, but has {len(checked)}")
    return Entries(checked, {} if attributes is None else read_attributes(attributes, count))


class Index(Reading):
    """Vectors with ids and attributes, and a sketch that lets an exact search read a quarter of their bytes.

    vectors: a matrix to start with. Without one, `dim` and `dtype` may be given now or follow from the first add.
    dtype: what the vectors are stored as: float32, float16, bfloat16, int8 or uint8. Only a float type given here
        allows values to be rounded to it.
    ids: int64, one for each row. The default counts from 0.
    attributes: columns by name, for `where` and `group_by`: a dict of sequences, a data frame or an Arrow table.
    metric: "cosine", "dot" or "l2".
    device: "auto" moves to a GPU once the work pays for the copy. Any other is kept to.
    copy: False borrows the array, which the caller then must not change.

    Any number of threads may search while others write. Each search sees one whole state.
    """

    __module__ = "simsearch"
    _source: Store | None

    def __init__(
        self,
        vectors: VectorsLike | None = None,
        *,
        dim: int | None = None,
        dtype: StorageType | None = None,
        ids: IdsLike | None = None,
        attributes: AttributesLike | None = None,
        metric: Metric = "cosine",
        device: DeviceLike = "auto",
        copy: bool = True,
    ) -> None:
        if isinstance(vectors, int | np.integer):
            raise ValueError(f"vectors must be a matrix, but got {vectors}; for an empty index, give dim={vectors}")
        dim = None if dim is None else check_dim(dim)
        stored = None if dtype is None else parse_dtype(dtype)
        rounds = stored is not None and stored.kind not in "iu"
        rows = None if vectors is None else as_vectors(vectors, "vectors", dim, "dim=", single=False)
        if rows is None and (ids is not None or attributes is not None):
            raise ValueError(f"{'attributes' if ids is None else 'ids'} were given without vectors")
        if rows is not None:
            if not copy and stored not in (None, storage_dtype(rows.dtype)):
                raise ValueError(f"copy=False cannot store {name_of(rows.dtype)} vectors as dtype={dtype!r}")
            dim, stored = rows.shape[1], stored or storage_dtype(rows.dtype)
        layout = Layout(check_metric(metric), dim, stored, rounds)
        self._open(lambda residency: (State(layout, residency), b""), device)
        if rows is not None:
            self._start_with(rows, _entries(row_count(rows), ids, attributes), copy)
        self._state().settle()

    def _open(self, first: Callable[[Residency], tuple[State, bytes]], device: Any) -> None:
        residency = Residency(parse_device(device))
        residency.home_gpu()
        state, self._metadata = first(residency)
        self._source, self._queue, self._metric = Store(state), Queue(), check_metric(state.layout.metric)

    def _start_with(self, rows: Vectors, entries: Entries, copy: bool) -> None:
        store, threads = self._store(), settings.threads_for()
        try:
            if isinstance(rows, DeviceArray) and store.apply(changes.adopted, rows, entries, copy, threads):
                return
        except BadRowError as error:
            raise bad_row_error(rows, "vectors", error.args[1]) from None
        except DeviceError:
            pass  # the way through the host may still work, and otherwise says why not
        store.apply(changes.added, on_host(rows), entries, threads, borrow=not copy)

    def _store(self) -> Store:
        store = self._source
        if store is None:
            raise ValueError("the index is closed")
        return store

    def _new_rows(self, vectors: Any) -> Array:
        if is_empty_list(vectors):
            return np.empty((0, 0), np.float32)
        rows = on_host(as_vectors(vectors, "vectors", self.dim, "the index"))
        return rows if rows.ndim == 2 else rows[None]

    def add(
        self, vectors: VectorsLike, *, ids: IdsLike | None = None, attributes: AttributesLike | None = None
    ) -> Ints:
        """Appends one vector or a matrix, and returns the ids. By default they count up from above the largest ever
        used. If anything is wrong, such as an id that is taken, nothing is added."""
        rows = self._new_rows(vectors)
        return self._store().apply(changes.added, rows, _entries(len(rows), ids, attributes), settings.threads_for())

    def upsert(self, vectors: VectorsLike, *, ids: IdsLike, attributes: AttributesLike | None = None) -> None:
        """Replaces the rows that have these ids, in their places, and appends the rest. A row that is replaced keeps
        the attributes that are not given."""
        rows = self._new_rows(vectors)
        entries = _entries(len(rows), check_ids(ids, "ids") if ids is None else ids, attributes)
        self._store().apply(changes.upserted, rows, entries, settings.threads_for())

    def set_attributes(self, ids: IdsLike, attributes: AttributesLike) -> None:
        """Sets these columns of these rows, and leaves the others. None or NaN unsets a value. Raises KeyError."""
        checked = check_ids(ids, "ids")
        self._store().apply(changes.with_attributes, Entries(checked, read_attributes(attributes, len(checked))))

    def remove(self, ids: IdsLike | None = None, *, where: Where = None) -> int:
        """Removes the rows that have these ids, or that pass `where`, or that do both. Returns how many they were."""
        if ids is None and where is None:
            raise TypeError("remove needs ids, or where=")
        wanted, conditions = None if ids is None else check_ids(ids, "ids", for_lookup=True), read_filter(where)
        if conditions is not None:
            conditions.refuse_each("remove")
        return self._store().apply(changes.removed, wanted, conditions, settings.threads_for())

    def snapshot(self) -> Snapshot:
        """The index as it is now, for several reads that must agree. It copies no rows. Close it, or use `with`."""
        return Snapshot(self)

    def transaction(self) -> AbstractContextManager[None]:
        """For a `with` block, whose changes this thread sees at once, and others all together at its end.

        If the block raises, none of them is made. Other writers wait for it; searches do not.
        """
        return self._store().transaction()

    def optimize(self) -> None:
        """Does now the upkeep that would otherwise wait until it pays. No result changes."""
        self._store().optimize()

    def __enter__(self) -> "Index":
        return self

    @classmethod
    def load(
        cls,
        path: "str | os.PathLike[str]",
        *,
        mmap: bool = False,
        verify: bool | None = None,
        device: DeviceLike = "auto",
    ) -> "Index":
        """Opens a saved index, on any device. Raises FormatError for a damaged file.

        mmap: maps the file, so that only the sketch and the rows that searches rescore are ever read.
        verify: whether to check the vectors' checksum, which reads them all. By default it does unless they are
            mapped. Everything else is always checked.
        """
        index = cls.__new__(cls)
        index._open(lambda residency: file.load(path, mmap, not mmap if verify is None else verify, residency), device)
        index._state().settle()
        return index

    def __getstate__(self) -> dict[str, Any]:
        state, data = self._state(), io.BytesIO()
        file.write(data, state, self._metadata, settings.threads_for())
        return {"file": data.getvalue(), "device": "auto" if state.residency.whereabouts.home == AUTO else self.device}

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        def first(residency: Residency) -> tuple[State, bytes]:
            return file.loads(pickled["file"], residency)

        with contextlib.suppress(DeviceError):
            self._open(first, pickled["device"])
            self._state().settle()
            return
        self._open(first, "auto")  # this machine lacks the device
