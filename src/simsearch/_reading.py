"""What an Index and its snapshots have in common: everything that only reads."""

import os
from typing import TYPE_CHECKING, Any, SupportsIndex, overload

import numpy as np

from ._atomic import replacing
from ._devices.names import KernelName
from ._devices.settings import settings
from ._filters.filter import Listed, Masked, Where, read_filter
from ._filters.selection import select
from ._inputs.arrays import as_vectors, like, row_count, shape_of
from ._inputs.checks import IdRangeError, check_count, check_ids, check_threshold
from ._inputs.dtypes import BFLOAT16, Array, DType, for_users
from ._inputs.protocols import (
    DeviceLike,
    Floats,
    IdsLike,
    Ints,
    Metric,
    Tensor,
    VectorsLike,
)
from ._options import RangeOptions, RunOptions, SearchOptions
from ._planning.routes import ANYWHERE, check_run
from ._results import RangeResult, SearchResult, copy_neighbors, trimmed
from ._run.executor import execute
from ._run.queue import Queue, Source
from ._run.request import Request, Scores, TopK, Within, top_k
from ._store import file
from ._store.state import State

if TYPE_CHECKING:
    from typing_extensions import Unpack

_NEIGHBOR_VALUES = 1 << 22  # how many values and results `neighbors` has in hand at a time


def _slots_of(state: State, ids: Any) -> Array:
    """In a matrix, the -1 that pads a search's results gets the slot -1. Raises KeyError."""
    try:
        wanted = check_ids(ids, "ids", matrix=True)
    except IdRangeError as error:
        raise KeyError(str(error)) from None
    slots = state.find(wanted.reshape(-1)).reshape(wanted.shape)
    unknown = (slots < 0) & (wanted != -1) if wanted.ndim == 2 else slots < 0
    if unknown.any():
        raise KeyError(int(wanted[unknown][0]))
    return slots


def _is_one_id(ids: Any) -> bool:
    return isinstance(ids, int) or shape_of(ids) == ()


def _top_k(
    state: State,
    queries: Any,
    k: Any,
    group_by: Any,
    where: Any,
    mask: Any,
    allow: Any,
    exclude: Any,
    device: Any,
    kernel: Any,
    threads: Any,
) -> Request:
    if group_by is not None and not isinstance(group_by, str):
        raise TypeError(f"group_by must be an attribute's name, but got {group_by!r}")
    return Request(
        as_vectors(queries, "queries", state.dim, "the index"),
        top_k(k if type(k) is int else check_count(k, "k")),
        None if where is mask is allow is exclude is None else read_filter(where, mask, allow, exclude),
        ANYWHERE if threads is None and device == "auto" == kernel else check_run(device, kernel, threads),
        group_by,
    )


def _like(queries: Any, found: SearchResult) -> SearchResult:
    return SearchResult(like(queries, found.scores), like(queries, found.ids))


class Reading:
    _source: Source | None
    _queue: Queue
    _metric: Metric
    _metadata: bytes

    def _open_source(self) -> Source:
        source = self._source
        if source is None:
            raise ValueError(f"the {'snapshot' if isinstance(self, Snapshot) else 'index'} is closed")
        return source

    def _state(self) -> State:
        return self._open_source().current()

    @overload
    def search(
        self, queries: Tensor, k: SupportsIndex = 10, **options: "Unpack[SearchOptions]"
    ) -> SearchResult[Tensor, Tensor]: ...
    @overload
    def search(
        self, queries: VectorsLike, k: SupportsIndex = 10, **options: "Unpack[SearchOptions]"
    ) -> SearchResult[Floats, Ints]: ...
    def search(
        self,
        queries: VectorsLike,
        k: SupportsIndex = 10,
        *,
        group_by: str | None = None,
        where: Where = None,
        mask: Masked = None,
        allow: Listed = None,
        exclude: Listed = None,
        device: DeviceLike = "auto",
        kernel: KernelName = "auto",
        threads: int | None = None,
    ) -> SearchResult:
        """The exact k best rows for each query: best score first, and among equal scores the lowest id.

        group_by: an attribute. The result is then the best row of each of the k best groups.
        where: a dict of conditions on attributes, or a Filter.
        mask: one bool for each row, in the order of `ids`, so it holds only until the next write.
        allow, exclude: ids. Unknown ones are ignored.

        A row must pass every filter that is given. With `each`, every query has a filter of its own.
        Searches that come while another runs share the next scan.
        """
        source = self._source or self._open_source()
        state = source.current()
        request = _top_k(state, queries, k, group_by, where, mask, allow, exclude, device, kernel, threads)
        found: SearchResult = self._queue.search(source, state, request)
        return found if type(found.ids) is type(queries) else _like(queries, found)

    @overload
    async def asearch(
        self, queries: Tensor, k: SupportsIndex = 10, **options: "Unpack[SearchOptions]"
    ) -> SearchResult[Tensor, Tensor]: ...
    @overload
    async def asearch(
        self, queries: VectorsLike, k: SupportsIndex = 10, **options: "Unpack[SearchOptions]"
    ) -> SearchResult[Floats, Ints]: ...
    async def asearch(
        self,
        queries: VectorsLike,
        k: SupportsIndex = 10,
        *,
        group_by: str | None = None,
        where: Where = None,
        mask: Masked = None,
        allow: Listed = None,
        exclude: Listed = None,
        device: DeviceLike = "auto",
        kernel: KernelName = "auto",
        threads: int | None = None,
    ) -> SearchResult:
        """As `search`, without blocking the event loop. Do not change the arguments until it returns."""
        source = self._source or self._open_source()
        request = _top_k(source.current(), queries, k, group_by, where, mask, allow, exclude, device, kernel, threads)
        found: SearchResult = await self._queue.submit(source, request)
        return found if type(found.ids) is type(queries) else _like(queries, found)

    @overload
    def range_search(
        self, queries: Tensor, threshold: float, **options: "Unpack[RangeOptions]"
    ) -> RangeResult[Tensor, Tensor]: ...
    @overload
    def range_search(
        self, queries: VectorsLike, threshold: float, **options: "Unpack[RangeOptions]"
    ) -> RangeResult[Floats, Ints]: ...
    def range_search(
        self,
        queries: VectorsLike,
        threshold: float,
        *,
        max_results: int | None = 10_000_000,
        where: Where = None,
        mask: Masked = None,
        allow: Listed = None,
        exclude: Listed = None,
        device: DeviceLike = "auto",
        kernel: KernelName = "auto",
        threads: int | None = None,
    ) -> RangeResult:
        """Every row that scores `threshold` or more, or for l2 lies within that distance.

        The threshold is rounded to float32. Raises ValueError as soon as all the queries together have more than
        `max_results` rows; None lifts the limit.
        """
        state = self._state()
        wanted = as_vectors(queries, "queries", state.dim, "the index")
        limit = 2**62 if max_results is None else min(check_count(max_results, "max_results", 0), 2**62)
        within, conditions = Within(check_threshold(threshold), limit), read_filter(where, mask, allow, exclude)
        found = execute(state, Request(wanted, within, conditions, check_run(device, kernel, threads)))
        return RangeResult(*(like(queries, part) for part in found))

    def neighbors(
        self,
        k: SupportsIndex = 10,
        *,
        where: Where = None,
        device: DeviceLike = "auto",
        kernel: KernelName = "auto",
        threads: int | None = None,
    ) -> "SearchResult[Floats, Ints]":
        """For each row, in the order of `ids`, the k best other rows that pass `where`, as NumPy arrays."""
        k, conditions, run = check_count(k, "k"), read_filter(where), check_run(device, kernel, threads)
        state = self._state()
        slots, k = state.ordered_slots(), max(0, min(k, state.size - 1))
        if conditions is not None:
            conditions.check_queries(len(slots))
        scores, ids = np.full((len(slots), k), np.nan, np.float32), np.full((len(slots), k), -1, np.int64)
        step, rows = max(1, _NEIGHBOR_VALUES // ((state.dim or 1) + k)), None
        for first in range(0, max(1, len(slots)), step):
            part = slice(first, min(first + step, len(slots)))
            rows = state.read(slots[part], settings.threads_for(run.threads), rows)
            found = execute(state, Request(rows, TopK(k + 1), conditions and conditions.for_queries(part), run))
            copy_neighbors(found, state.ids_of(slots[part]), SearchResult(scores[part], ids[part]))
        return trimmed(scores, ids)

    @overload
    def score(self, queries: Tensor, ids: IdsLike, **options: "Unpack[RunOptions]") -> Tensor: ...
    @overload
    def score(self, queries: VectorsLike, ids: IdsLike, **options: "Unpack[RunOptions]") -> Floats: ...
    def score(
        self,
        queries: VectorsLike,
        ids: IdsLike,
        *,
        device: DeviceLike = "auto",
        kernel: KernelName = "auto",
        threads: int | None = None,
    ) -> Any:
        """The scores that a search gives these rows: one list for all queries, or a matrix with a row for each.

        Raises KeyError. In a matrix, the -1 that pads a search's results scores NaN.
        """
        state = self._state()
        wanted, slots = as_vectors(queries, "queries", state.dim, "the index"), _slots_of(state, ids)
        if slots.ndim == 2 and (wanted.ndim == 1 or len(slots) != row_count(wanted)):
            raise ValueError(
                f"ids must be flat or have a row for each query, but has shape {slots.shape} for {wanted.shape}"
            )
        scores = like(queries, execute(state, Request(wanted, Scores(slots), None, check_run(device, kernel, threads))))
        return scores[..., 0] if _is_one_id(ids) else scores

    def count(self, where: Where = None) -> int:
        """How many rows pass."""
        state, conditions = self._state(), read_filter(where)
        if conditions is None:
            return state.size
        conditions.refuse_each("count")
        return select(state, conditions, 1, settings.threads_for()).passing

    def get(self, ids: IdsLike) -> Array:
        """The stored values, not normalised: a vector for each id, in the shape of `ids`. Raises KeyError.

        In a matrix, the -1 that pads a search's results gives NaN, or zeros if the index holds integers.
        """
        state = self._state()
        slots = _slots_of(state, ids)
        rows = for_users(state.read(slots[slots >= 0], settings.threads_for()))
        if len(rows) < slots.size:
            rows, found = (
                np.full((slots.size, rows.shape[1]), 0 if rows.dtype.kind in "iu" else np.nan, rows.dtype),
                rows,
            )
            rows[slots.reshape(-1) >= 0] = found
        return rows[0] if _is_one_id(ids) else rows.reshape(*slots.shape, rows.shape[1])

    def get_attributes(self, ids: IdsLike) -> dict[str, list[Any]]:
        """For each attribute, a value or None for each id: a list, or for a matrix a list of those. Raises KeyError."""
        state = self._state()
        slots = _slots_of(state, ids)
        found = {}
        for name, (coding, column) in state.attributes.items():
            keys = np.full(slots.shape, coding.missing)
            keys[slots >= 0] = column.take(slots[slots >= 0])
            found[name] = coding.decode(keys) if keys.ndim == 1 else list(map(coding.decode, keys))
        return found

    def __len__(self) -> int:
        return self._state().size

    def __contains__(self, id: object) -> bool:
        state = self._state()
        try:
            wanted = check_ids(id, "id")
        except (TypeError, ValueError):
            return False
        is_one = not shape_of(id) and np.ndim(id) == 0  # type: ignore[arg-type]
        return is_one and len(wanted) == 1 and bool(state.find(wanted)[0] >= 0)

    @property
    def ids(self) -> Ints:
        """Read-only, in insertion order, and as they are now."""
        return self._state().ids()

    @property
    def dim(self) -> int | None:
        """None until it is given or the first vectors come."""
        return self._state().dim

    @property
    def dtype(self) -> DType | str | None:
        """What the vectors are stored as, or None as for `dim`. bfloat16 is ml_dtypes' type, or without that a name."""
        dtype = self._state().layout.dtype
        if dtype != BFLOAT16:
            return dtype
        shown = for_users(np.empty(0, BFLOAT16)).dtype
        return shown if shown.itemsize == 2 else "bfloat16"

    @property
    def nbytes(self) -> int:
        """Of its vectors (borrowed and mapped ones too), sketch, ids and attributes, with their room to grow."""
        return self._state().nbytes()

    @property
    def metric(self) -> Metric:
        return self._metric

    @property
    def device(self) -> str:
        """The device that it was given or, under "auto", has moved to: "cpu", "cuda", "cuda:1" and so on."""
        return str(self._state().residency.device())

    @property
    def metadata(self) -> bytes:
        """What was saved with the file that it was loaded from."""
        return self._metadata

    def save(self, path: "str | os.PathLike[str]", *, metadata: bytes = b"") -> None:
        """Writes one file. If that fails or the process dies, a file that was there is unchanged."""
        if not isinstance(metadata, bytes | bytearray | memoryview):
            raise TypeError(f"metadata must be bytes, but got {type(metadata).__name__}")
        state = self._state()
        with replacing(path) as out:
            file.write(out, state, bytes(metadata), settings.threads_for())

    def close(self) -> None:
        """Gives back its memory, on the GPU too, once the searches in progress end and no snapshot needs it."""
        self._source = None

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        name = "snapshot of a simsearch.Index" if isinstance(self, Snapshot) else "simsearch.Index"
        if self._source is None:
            return f"<{name}, closed>"
        return f"<{name} of {len(self):,} x {self.dim}, {self.metric}, on {self.device}>"


class Snapshot(Reading):
    """One state of an Index, which no later change touches. It has the index's reading methods, and `save`.

    While it is open, the rows that the index removes or replaces keep their memory.
    """

    def __init__(self, index: Reading) -> None:
        self._source, self._queue = index._state(), index._queue
        self._metric, self._metadata = index._metric, index._metadata

    def __getstate__(self) -> None:
        raise TypeError("a snapshot cannot be pickled or copied; save it, or pickle the index")

    def __enter__(self) -> "Snapshot":
        return self
