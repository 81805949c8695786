"""The ShardedIndex."""

import os
from typing import TYPE_CHECKING, Any, SupportsIndex, overload

import numpy as np

from .._devices.names import KernelName, parse_device
from .._filters.filter import Listed, Masked, Where, read_filter
from .._filters.language import each, read_mask
from .._inputs.arrays import as_vectors, like, on_host
from .._inputs.checks import IdRangeError, check_count, check_ids, check_mask, check_metric, check_threshold
from .._inputs.dtypes import Array
from .._inputs.protocols import (
    AttributesLike,
    DeviceLike,
    Floats,
    IdsLike,
    Ints,
    Metric,
    Tensor,
    VectorsLike,
)
from .._options import RangeOptions, SearchOptions
from .._readers import Key
from .._results import RangeResult, SearchResult, copy_neighbors, trimmed
from .._store.ids import refuse_repeats
from . import _cluster
from ._entries import Entries, spans_of
from ._merge import merge_ranges, merge_top
from ._shard import Packed
from ._sources import split_array, split_files
from ._workers import Workers

if TYPE_CHECKING:
    from typing_extensions import Unpack

_NEIGHBOR_VALUES = 1 << 22  # how many values and results `neighbors` has in flight at a time


def _paths_in(source: Any) -> list[str] | None:
    listed = source if isinstance(source, list | tuple) else [source]
    if not listed:
        raise ValueError("vectors_or_files is an empty list")
    if all(isinstance(item, str | os.PathLike) for item in listed):
        return [os.path.abspath(path) for path in listed]  # a worker has another working directory
    return None


class ShardedIndex:
    """A read-only index whose rows are split among Ray actors. It gives the same bits as one Index of all the rows.

    vectors_or_files: a matrix, or one or more files that `read_vectors` reads and every worker can reach.
    shards: the number of actors. The default is one for each GPU or, with none, for each machine.
    ids: int64, one for each row, or the name of the files' column that has them. The default is row numbers, counting
        on through the files in the order given.
    attributes: columns as for an Index, or a list of the names of the files' columns. A name may end in a type, as in
        "zip:string".
    key: as for `read_vectors`.
    device: "auto" for the cluster's GPUs if it has any, "cpu", "cuda" or "hip".
    start_timeout: the seconds to wait for Ray to find a place for a worker. Reading its rows does not count.

    It uses the cluster that Ray is connected to or can find, and otherwise starts one on this machine. A worker that
    dies is replaced at the next search, which gives the whole answer or raises.
    """

    __module__ = "simsearch.ray"

    def __init__(
        self,
        vectors_or_files: Any,
        shards: int | None = None,
        *,
        ids: IdsLike | None = None,
        attributes: AttributesLike | None = None,
        metric: Metric = "cosine",
        key: Key = None,
        device: DeviceLike = "auto",
        start_timeout: float = 300,
    ) -> None:
        self._metric = check_metric(metric)
        shards = None if shards is None else check_count(shards, "shards")
        device, number = parse_device(device)
        if number is not None:
            raise ValueError(f"Ray chooses each shard's GPU, so device must be {device!r} with no number")
        if not start_timeout > 0:
            raise ValueError(f"start_timeout must be above 0, but got {start_timeout!r}")
        paths, entries = _paths_in(vectors_or_files), Entries(key, ids, attributes)
        if not paths:
            vectors = on_host(as_vectors(vectors_or_files, "vectors", single=False))
            entries.check_matrix(len(vectors))

        _cluster.connect()
        gpus = _cluster.gpu_count(device)
        shards = shards or gpus or _cluster.node_count()
        sources = split_files(paths, entries.reading, shards) if paths else split_array(vectors, shards)
        settings = (metric, device if gpus else "cpu", _cluster.threads_each(shards))
        self._workers = Workers(sources, entries.shares, settings, _cluster.actor_options(shards, gpus), start_timeout)
        self._dim, self._spans = self._workers.summaries[0].dim, spans_of(self._workers.summaries)
        self._count, self._ids = self._spans[-1][1], entries.ids
        if entries.reading.ids:
            try:
                self._ids = np.concatenate(self._ask_all("ids"))
                refuse_repeats(self._ids)
            except BaseException:
                self.close()
                raise

    def _ask_all(self, method: str, *arguments: Any) -> list[Any]:
        return self._workers.run(lambda actors: [getattr(actor, method).remote(*arguments) for actor in actors])

    def _masks(self, mask: Any) -> list[Any]:
        """Each shard's part. The other filters name ids and values, so they are the same for all."""
        if mask is None:
            return [None] * self.shards
        whole = read_mask(mask)
        bools = check_mask(whole.bools, self._count, len(whole.bools) if whole.varies else None)
        return [each(bools[:, first:end]) if whole.varies else bools[first:end] for first, end in self._spans]

    def _scan(
        self, method: str, queries: Any, where: Any, mask: Any, allow: Any, exclude: Any, **options: Any
    ) -> list[Any]:
        rows = on_host(as_vectors(queries, "queries", self._dim, "the index"))
        packed, masks = Packed.of(read_filter(where, None, allow, exclude)), self._masks(mask)
        return self._workers.run(
            lambda actors: [
                getattr(actor, method).remote(rows, packed, mask=own, **options)
                for actor, own in zip(actors, masks, strict=True)
            ]
        )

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
        """As Index.search. `device`, `kernel` and `threads` are for each shard."""
        k, run = check_count(k, "k"), {"device": device, "kernel": kernel, "threads": threads}
        found = self._scan("search", queries, where, mask, allow, exclude, k=k, group_by=group_by, **run)
        return SearchResult(*(like(queries, part) for part in merge_top(found, k, self._metric)))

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
        """As Index.range_search. `max_results` is for all the shards together."""
        threshold = check_threshold(threshold)
        run = {"max_results": max_results, "device": device, "kernel": kernel, "threads": threads}
        found = self._scan("range_search", queries, where, mask, allow, exclude, threshold=threshold, **run)
        if max_results is not None and sum(len(part.ids) for part in found) > max_results:
            raise ValueError(f"more than max_results={max_results} rows are within threshold={threshold}")
        return RangeResult(*(like(queries, part) for part in merge_ranges(found, self._metric)))

    def _search_rows(self, shard: int, first: int, end: int, where: Packed, k: int, **run: Any) -> SearchResult:
        def calls(actors: list[Any]) -> list[Any]:
            rows = actors[shard].rows.remote(first, end)  # a reference, so the rows go from worker to worker
            return [actor.search.remote(rows, where, k=k, **run) for actor in actors]

        return merge_top(self._workers.run(calls), k, self._metric)

    def neighbors(
        self,
        k: SupportsIndex = 10,
        *,
        where: Where = None,
        device: DeviceLike = "auto",
        kernel: KernelName = "auto",
        threads: int | None = None,
    ) -> "SearchResult[Floats, Ints]":
        """As Index.neighbors."""
        k, conditions = max(0, min(check_count(k, "k"), self._count - 1)), read_filter(where)
        if conditions is not None:
            conditions.check_queries(self._count)
        run, own = {"device": device, "kernel": kernel, "threads": threads}, self.ids
        scores, ids = np.full((self._count, k), np.nan, np.float32), np.full((self._count, k), -1, np.int64)
        step = max(1, _NEIGHBOR_VALUES // (self._dim + k * self.shards))
        for shard, (start, stop) in enumerate(self._spans):
            for first in range(start, stop, step):
                part = slice(first, min(first + step, stop))
                packed = Packed.of(conditions and conditions.for_queries(part))
                found = self._search_rows(shard, first - start, part.stop - start, packed, k + 1, **run)
                copy_neighbors(found, own[part], SearchResult(scores[part], ids[part]))
        return trimmed(scores, ids)

    def count(self, where: Where = None) -> int:
        """How many rows pass."""
        return sum(self._ask_all("count", Packed.of(read_filter(where))))

    def get_attributes(self, ids: IdsLike) -> dict[str, list[Any]]:
        """As Index.get_attributes."""
        try:
            wanted = check_ids(ids, "ids", matrix=True)
        except IdRangeError as error:
            raise KeyError(str(error)) from None
        unknown = (wanted != -1).reshape(-1) if wanted.ndim == 2 else np.ones(len(wanted), bool)
        found: dict[str, Array] = {}
        for places, columns in self._ask_all("attributes", wanted.reshape(-1)):
            unknown[places] = False
            for name, values in columns.items():
                found.setdefault(name, np.full(wanted.size, None))[places] = np.fromiter(values, object, len(values))
        if unknown.any():
            raise KeyError(int(wanted.reshape(-1)[unknown][0]))
        return {name: values.reshape(wanted.shape).tolist() for name, values in found.items()}

    def __len__(self) -> int:
        return self._count

    @property
    def ids(self) -> Ints:
        """Read-only, in the order of the rows."""
        ids = np.arange(self._count) if self._ids is None else self._ids.view()
        ids.flags.writeable = False
        return ids

    @property
    def dim(self) -> int:
        return self._dim

    @property
    def metric(self) -> Metric:
        return self._metric

    @property
    def shards(self) -> int:
        return len(self._spans)

    def close(self) -> None:
        """Ends the workers. Ray goes on running."""
        self._workers.close()

    def __enter__(self) -> "ShardedIndex":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<simsearch.ray.ShardedIndex of {self._count:,} x {self._dim}, {self._metric}, in {self.shards} shards>"
