"""The ShardedIndex."""

import itertools
import os
from typing import Any

import numpy as np

from .._devices.names import parse_device
from .._inputs.arrays import as_vectors, like, on_host
from .._inputs.checks import check_bools, check_count, check_ids, check_mask, check_metric, check_threshold
from .._inputs.dtypes import Array
from .._readers import Key
from .._results import RangeResult, SearchResult
from . import _cluster
from ._merge import merge_ranges, merge_top
from ._shard import split_array, split_files
from ._workers import Workers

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
        Ids are row numbers, counting on through the files in the order given.
    shards: the number of actors. The default is one for each GPU or, with none, for each machine.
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
        metric: str = "cosine",
        key: Key = None,
        device: str = "auto",
        start_timeout: float = 300,
    ) -> None:
        self._metric = check_metric(metric)
        shards = None if shards is None else check_count(shards, "shards")
        device, number = parse_device(device)
        if number is not None:
            raise ValueError(f"Ray chooses each shard's GPU, so device must be {device!r} with no number")
        if not start_timeout > 0:
            raise ValueError(f"start_timeout must be above 0, but got {start_timeout!r}")
        paths = _paths_in(vectors_or_files)
        if not paths:
            if key is not None:
                raise ValueError("key was given, but the vectors are not in files")
            vectors = on_host(as_vectors(vectors_or_files, "vectors", single=False))

        _cluster.connect()
        gpus = _cluster.gpu_count(device)
        shards = shards or gpus or _cluster.node_count()
        sources = split_files(paths, key, shards) if paths else split_array(vectors, shards)
        settings = (metric, device if gpus else "cpu", _cluster.threads_each(shards))
        self._workers = Workers(sources, settings, _cluster.actor_options(shards, gpus), start_timeout)
        summaries = self._workers.summaries
        self._dim = summaries[0].dim
        *self._firsts, self._count = itertools.accumulate((summary.rows for summary in summaries), initial=0)
        self._spans = list(itertools.pairwise([*self._firsts, self._count]))
        for source, summary in zip(sources, summaries, strict=True):
            if paths and summary.dim != self._dim:
                self.close()
                raise ValueError(
                    f"{source[0][0]} has dimension {summary.dim}, but {paths[0]} has dimension {self._dim}"
                )

    def _ask(
        self, method: str, queries: Any, argument: Any, mask: Any, allow: Any, exclude: Any, **run: Any
    ) -> list[Any]:
        rows = on_host(as_vectors(queries, "queries", self._dim, "the index"))
        mask = None if mask is None else check_mask(check_bools(mask), self._count)
        given = {"allow": allow, "exclude": exclude}
        lists = {name: check_ids(ids, name, for_lookup=True) for name, ids in given.items() if ids is not None}
        options = [
            {name: ids[(ids >= first) & (ids < end)] - first for name, ids in lists.items()}
            | {"mask": None if mask is None else mask[first:end], **run}
            for first, end in self._spans
        ]
        return self._workers.run(
            lambda actors: [
                actor.ask.remote(method, rows, argument, own) for actor, own in zip(actors, options, strict=True)
            ]
        )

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
        """As Index.search. `device`, `kernel` and `threads` are for each shard."""
        k = check_count(k, "k")
        found = self._ask("search", queries, k, mask, allow, exclude, device=device, kernel=kernel, threads=threads)
        return SearchResult(*(like(queries, part) for part in merge_top(found, self._firsts, k, self._metric)))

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
        """As Index.range_search. `max_results` is for all the shards together."""
        threshold = check_threshold(threshold)
        run = {"max_results": max_results, "device": device, "kernel": kernel, "threads": threads}
        found = self._ask("range_search", queries, threshold, mask, allow, exclude, **run)
        if max_results is not None and sum(len(ids) for _, _, ids in found) > max_results:
            raise ValueError(f"more than max_results={max_results} rows are within threshold={threshold}")
        return RangeResult(*(like(queries, part) for part in merge_ranges(found, self._firsts, self._metric)))

    def _search_rows(self, shard: int, first: int, end: int, k: int, run: dict[str, Any]) -> tuple[Array, Array]:
        def calls(actors: list[Any]) -> list[Any]:
            rows = actors[shard].rows.remote(first, end)  # a reference, so the rows go from worker to worker
            return [actor.ask.remote("search", rows, k, run) for actor in actors]

        return merge_top(self._workers.run(calls), self._firsts, k, self._metric)

    def neighbors(
        self, k: int = 10, *, device: str = "auto", kernel: str = "auto", threads: int | None = None
    ) -> SearchResult:
        """As Index.neighbors."""
        k = max(0, min(check_count(k, "k"), self._count - 1))
        run = {"device": device, "kernel": kernel, "threads": threads}
        scores, ids = np.empty((self._count, k), np.float32), np.empty((self._count, k), np.int64)
        step = max(1, _NEIGHBOR_VALUES // (self._dim + k * self.shards))
        for shard, (start, stop) in enumerate(self._spans):
            for first in range(start, stop, step):
                end = min(first + step, stop)
                found = self._search_rows(shard, first - start, end - start, k + 1, run)
                # A stable sort moves the row itself to the end. Among many equal rows, it may not be there at all.
                others = np.argsort(found[1] == np.arange(first, end)[:, None], axis=1, kind="stable")[:, :k]
                scores[first:end], ids[first:end] = (np.take_along_axis(part, others, 1) for part in found)
        return SearchResult(scores, ids)

    def __len__(self) -> int:
        return self._count

    @property
    def dim(self) -> int:
        return self._dim

    @property
    def metric(self) -> str:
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
