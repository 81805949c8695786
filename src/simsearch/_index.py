"""The Index."""

import contextlib
import io
import os
from typing import Any

import numpy as np

from . import _file_format
from ._atomic import replacing
from ._backends import parse_device
from ._errors import BadRowError, DeviceError
from ._inputs.arrays import DeviceArray, Vectors, as_vectors, bad_row_error, like, on_host, row_count
from ._inputs.checks import IdRangeError, check_count, check_ids, check_metric, check_threshold
from ._inputs.dtypes import Array, for_users, name_of, parse_dtype, storage_dtype
from ._jobs import TopK, WithinRange
from ._placement import Placement
from ._results import RangeResult, SearchResult
from ._settings import settings
from ._state import State
from ._store import Filter, Store

_NEIGHBOR_VALUES = 1 << 22  # how many values and results `neighbors` has in hand at a time


class Index:
    """Vectors with ids, and an int8 sketch that lets a search read a quarter of their bytes and stay exact.

    vectors: a matrix to start with. Without one, `dim` and `dtype` may be given now or follow from the first add.
    dtype: what the vectors are stored as: float32, float16, bfloat16, int8 or uint8. Only a float type given here
        allows values to be rounded to it.
    ids: int64, one for each row. The default counts from 0.
    metric: "cosine", "dot" or "l2".
    device: "auto" moves to a GPU once the work pays for the copy. Any other is kept to.
    copy: False borrows the array, which the caller then must not change.

    Any number of threads may search while others write. Each search sees one whole state.
    """

    __module__ = "simsearch"

    def __init__(
        self,
        vectors: Any = None,
        *,
        dim: int | None = None,
        dtype: Any = None,
        ids: Any = None,
        metric: str = "cosine",
        device: str = "auto",
        copy: bool = True,
    ) -> None:
        dim = None if dim is None else check_count(dim, "dim")
        stored = None if dtype is None else parse_dtype(dtype)
        rounds = stored is not None and stored.kind not in "iu"
        rows = None if vectors is None else as_vectors(vectors, "vectors", dim, "dim=", single=False)
        if rows is None and ids is not None:
            raise ValueError("ids were given without vectors")
        if rows is not None:
            if not copy and stored not in (None, storage_dtype(rows.dtype)):
                raise ValueError(f"copy=False cannot store {name_of(rows.dtype)} vectors as dtype={dtype!r}")
            dim, stored = rows.shape[1], stored or storage_dtype(rows.dtype)
        self._open(State(check_metric(metric), dim, stored, rounds), device, b"")
        if rows is not None:
            self._start_with(rows, None if ids is None else _ids_for(rows, ids), copy)
        self._placed().settle()

    def _open(self, state: State, device: Any, metadata: bytes) -> None:
        self._placement: Placement | None = Placement(Store(state), parse_device(device))
        self._placement.gpu()
        self._metric = state.metric
        self._metadata = metadata

    def _start_with(self, rows: Vectors, ids: Array | None, copy: bool) -> None:
        placement = self._placed()
        try:
            if isinstance(rows, DeviceArray) and placement.adopt(rows, ids, copy):
                return
        except BadRowError as error:
            raise bad_row_error(rows, "vectors", error.args[1]) from None
        except DeviceError:
            placement.mirror = None  # the way through the host may still work, and otherwise says why not
        placement.store.add(on_host(rows), ids, settings.threads_for(), borrow=not copy)

    def _placed(self) -> Placement:
        placement = self._placement
        if placement is None:
            raise ValueError("the index is closed")
        return placement

    def _state(self) -> State:
        return self._placed().store.state

    def search(
        self,
        queries: Any,
        k: int = 10,
        *,
        mask: Any = None,
        allow: Any = None,
        exclude: Any = None,
        device: str = "auto",
        kernel: str = "auto",
        threads: int | None = None,
    ) -> SearchResult:
        """The exact k best rows for each query: best score first, and among equal scores the lowest id.

        mask: one bool for each row, in the order of `ids`, so it holds only until the next write.
        allow, exclude: ids. Unknown ones are ignored. A row must pass every filter that is given.
        """
        placement = self._placement or self._placed()
        state = placement.store.state
        wanted = as_vectors(queries, "queries", state.dim, "the index")
        plain = mask is allow is exclude is threads is None and type(k) is int and device == "auto" == kernel
        found = placement.repeat(wanted, k) if plain else None
        if found is None:
            job, filters = TopK(check_count(k, "k")), Filter.of(mask, allow, exclude)
            found = placement.search(job, wanted, filters, device, kernel, settings.threads_for(threads))
            if plain:
                placement.offer_shortcut(state, wanted, k)
        if wanted is not queries and type(found[0]) is np.ndarray:
            found = (like(queries, found[0]), like(queries, found[1]))
        return tuple.__new__(SearchResult, found)

    def range_search(
        self,
        queries: Any,
        threshold: float,
        *,
        max_results: int | None = 10_000_000,
        mask: Any = None,
        allow: Any = None,
        exclude: Any = None,
        device: str = "auto",
        kernel: str = "auto",
        threads: int | None = None,
    ) -> RangeResult:
        """Every row that scores `threshold` or more, or for l2 lies within that distance.

        The threshold is rounded to float32. Raises ValueError as soon as all the queries together have more than
        `max_results` rows; None lifts the limit.
        """
        placement = self._placed()
        wanted = as_vectors(queries, "queries", placement.store.state.dim, "the index")
        limit = 2**62 if max_results is None else check_count(max_results, "max_results", 0)
        job, filters = WithinRange(check_threshold(threshold), limit), Filter.of(mask, allow, exclude)
        found = placement.search(job, wanted, filters, device, kernel, settings.threads_for(threads))
        return RangeResult(*(like(queries, part) for part in found))

    def neighbors(
        self, k: int = 10, *, device: str = "auto", kernel: str = "auto", threads: int | None = None
    ) -> SearchResult:
        """The k best other rows for each row, in the order of `ids`, as NumPy arrays."""
        k, threads = check_count(k, "k"), settings.threads_for(threads)
        placement = self._placed()
        state = placement.on_host().state
        slots = state.ordered_slots()
        k = max(0, min(k, state.live - 1))
        scores, ids = np.empty((len(slots), k), np.float32), np.empty((len(slots), k), np.int64)
        step = max(1, _NEIGHBOR_VALUES // ((state.dim or 1) + k))
        for first in range(0, max(1, len(slots)), step):
            part = slots[first : first + step]
            rows = state.read(part, threads)
            found, found_ids = placement.search(TopK(k + 1), rows, None, device, kernel, threads, state)
            # Among many equal rows, a row may be missing from its own results. Then the last goes instead.
            others = found_ids != state.ids_of(part)[:, None]
            others[others.all(axis=1), k:] = False
            scores[first : first + step] = found[others].reshape(len(part), k)
            ids[first : first + step] = found_ids[others].reshape(len(part), k)
        return SearchResult(scores, ids)

    def _new_rows(self, vectors: Any) -> Array:
        return np.atleast_2d(on_host(as_vectors(vectors, "vectors", self.dim, "the index")))

    def add(self, vectors: Any, *, ids: Any = None) -> Array:
        """Appends one vector or a matrix, and returns the ids. By default they count up from above the largest ever
        used. If anything is wrong, such as an id that is taken, nothing is added."""
        rows = self._new_rows(vectors)
        return self._placed().on_host().add(rows, None if ids is None else _ids_for(rows, ids), settings.threads_for())

    def upsert(self, vectors: Any, *, ids: Any) -> None:
        """Replaces the rows that have these ids, in their places, and appends the rest."""
        rows = self._new_rows(vectors)
        self._placed().on_host().upsert(rows, _ids_for(rows, ids), settings.threads_for())

    def remove(self, ids: Any) -> int:
        """Returns how many of the ids it found. No other id changes."""
        wanted = check_ids(ids, "ids", drop_impossible=True)
        return self._placed().on_host().remove(wanted, settings.threads_for())

    def get(self, ids: Any) -> Array:
        """The stored values, not normalised: a row for each id, or one vector for one id. Raises KeyError."""
        try:
            wanted = check_ids(ids, "ids")
        except IdRangeError as error:
            raise KeyError(str(error)) from None
        state, (slots,) = self._placed().on_host().find(wanted)
        if (slots < 0).any():
            raise KeyError(int(wanted[slots < 0][0]))
        rows = for_users(state.read(slots, settings.threads_for()))
        return rows[0] if isinstance(ids, int) or getattr(ids, "ndim", 1) == 0 else rows

    def __len__(self) -> int:
        return self._state().live

    def __contains__(self, id: object) -> bool:
        store = self._placed().store
        try:
            wanted = check_ids(id, "id")
        except (TypeError, ValueError):
            return False
        return np.ndim(id) == 0 and len(wanted) == 1 and bool(store.find(wanted)[1][0][0] >= 0)  # type: ignore[arg-type]

    @property
    def ids(self) -> Array:
        """A read-only snapshot, in insertion order."""
        return self._state().live_ids

    @property
    def dim(self) -> int | None:
        """None until it is given or the first vectors come."""
        return self._state().dim

    @property
    def metric(self) -> str:
        return self._metric

    @property
    def device(self) -> str:
        """The device that it was given or, under "auto", has moved to: "cpu", "cuda", "cuda:1" and so on."""
        return self._placed().device_name()

    @property
    def metadata(self) -> bytes:
        """What was saved with the file that it was loaded from."""
        return self._metadata

    def close(self) -> None:
        """Gives back its memory, on the GPU too, as soon as the searches in progress end."""
        self._placement = None

    def __enter__(self) -> "Index":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        if self._placement is None:
            return "<simsearch.Index, closed>"
        return f"<simsearch.Index of {len(self):,} x {self.dim}, {self.metric}, on {self.device}>"

    def save(self, path: "str | os.PathLike[str]", *, metadata: bytes = b"") -> None:
        """Writes one file. If that fails or the process dies, a file that was there is unchanged."""
        if not isinstance(metadata, bytes | bytearray | memoryview):
            raise TypeError(f"metadata must be bytes, but got {type(metadata).__name__}")
        state = self._placed().on_host().state
        with replacing(path) as file:
            _file_format.write(file, state, bytes(metadata), settings.threads_for())

    @classmethod
    def load(
        cls, path: "str | os.PathLike[str]", *, mmap: bool = False, verify: bool | None = None, device: str = "auto"
    ) -> "Index":
        """Opens a saved index, on any device. Raises FormatError for a damaged file.

        mmap: maps the file, so that only the sketch and the rows that searches rescore are ever read.
        verify: whether to check the vectors' checksum, which reads them all. By default it does unless they are
            mapped. Everything else is always checked.
        """
        parse_device(device)
        state, metadata = _file_format.load(path, mmap, not mmap if verify is None else verify)
        index = cls.__new__(cls)
        index._open(state, device, metadata)
        index._placed().settle()
        return index

    def __getstate__(self) -> dict[str, Any]:
        placement, file = self._placed(), io.BytesIO()
        _file_format.write(file, placement.on_host().state, self._metadata, settings.threads_for())
        return {"file": file.getvalue(), "device": "auto" if placement.home[0] == "auto" else self.device}

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        state, metadata = _file_format.loads(pickled["file"])
        with contextlib.suppress(DeviceError):
            self._open(state, pickled["device"], metadata)
            self._placed().settle()
            return
        self._open(state, "auto", metadata)  # this machine lacks the device


def _ids_for(rows: Vectors, ids: Any) -> Array:
    checked = check_ids(ids, "ids")
    if len(checked) != row_count(rows):
        raise ValueError(f"ids must have one id for each of the {row_count(rows)} vectors, but has {len(checked)}")
    return checked
