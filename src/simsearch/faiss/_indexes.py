"""The flat index, and the maps that give its rows ids."""

import abc
import copy
import operator
from typing import Any

import numpy as np

from .. import Index as ExactIndex
from .. import SearchResult
from .._inputs.dtypes import Array
from . import _metrics
from ._arrays import Int64Vector, ShapeError, as_ids, as_k, as_matrix, into
from ._metrics import METRIC_INNER_PRODUCT, METRIC_L2
from ._selectors import IDSelector, IDSelectorBatch, SearchParameters


class Index(abc.ABC):
    """The calls that all share. They work on places, which count the rows from 0, and a subclass gives those ids."""

    is_trained = True
    verbose = False
    d: int
    metric_type: int

    @property
    @abc.abstractmethod
    def _flat(self) -> "IndexFlat": ...

    @abc.abstractmethod
    def _ids_at(self, places: Array) -> Array: ...

    @abc.abstractmethod
    def _places_of(self, ids: Array) -> Array: ...

    @abc.abstractmethod
    def _remove(self, mask: Array) -> None: ...

    @abc.abstractmethod
    def add(self, x: Any) -> None: ...

    @abc.abstractmethod
    def add_with_ids(self, x: Any, ids: Any) -> None: ...

    @abc.abstractmethod
    def reset(self) -> None: ...

    @abc.abstractmethod
    def merge_from(self, other: "Index", add_id: int = 0) -> None:
        """Moves the rows of `other`, which is left empty."""

    @property
    def ntotal(self) -> int:
        return len(self._flat._rows)

    def __copy__(self) -> "Index":
        return copy.deepcopy(self)  # as in FAISS, a copy never shares rows

    def train(self, x: Any) -> None:
        as_matrix(x, "x", self.d)

    def _mask(self, selector: IDSelector | None) -> Array | None:
        return None if selector is None else selector._members(self._ids_at(np.arange(self.ntotal)))

    def _nearest(self, x: Any, k: int, params: SearchParameters | None) -> SearchResult:
        flat, mask = self._flat, self._mask(params.sel if params else None)
        scores, keys = flat._rows.search(as_matrix(x, "x", self.d), k, mask=mask)
        return SearchResult(scores, flat._places_of_keys(keys))

    def _finish(self, nearest: SearchResult, k: int, D: Array | None, I: Array | None) -> tuple[Array, Array]:
        distances, ids = _metrics.padded(SearchResult(nearest.scores, self._ids_at(nearest.ids)), k, self.metric_type)
        return into(D, distances), into(I, ids)

    def search(
        self, x: Any, k: int, *, params: SearchParameters | None = None, D: Array | None = None, I: Array | None = None
    ) -> tuple[Array, Array]:
        """Squared distances or inner products, and ids. Past the rows that there are, the id is -1."""
        return self._finish(self._nearest(x, k := as_k(k), params), k, D, I)

    def search_and_reconstruct(
        self,
        x: Any,
        k: int,
        *,
        params: SearchParameters | None = None,
        D: Array | None = None,
        I: Array | None = None,
        R: Array | None = None,
    ) -> tuple[Array, Array, Array]:
        nearest = self._nearest(x, k := as_k(k), params)
        count, found = nearest.ids.shape
        rows = np.full((count, k, self.d), np.nan, np.float32)
        rows[:, :found] = self._flat._vectors_at(nearest.ids.ravel()).reshape(count, found, self.d)
        return *self._finish(nearest, k, D, I), into(R, rows)

    def assign(self, x: Any, k: int, labels: Array | None = None) -> Array:
        return self.search(x, k, I=labels)[1]

    def range_search(
        self, x: Any, thresh: float, *, params: SearchParameters | None = None
    ) -> tuple[Array, Array, Array]:
        """Squared distances below `thresh`, or inner products above it. Query i has lims[i]:lims[i + 1]."""
        flat, mask = self._flat, self._mask(params.sel if params else None)
        threshold = _metrics.threshold(float(thresh), self.metric_type)
        lims, scores, keys = flat._rows.range_search(as_matrix(x, "x", self.d), threshold, max_results=None, mask=mask)
        order = np.lexsort((keys, np.repeat(np.arange(len(lims) - 1), np.diff(lims))))
        ids = self._ids_at(flat._places_of_keys(keys[order]))
        return lims.astype(np.uint64), _metrics.distances(scores[order], self.metric_type), ids

    def remove_ids(self, x: Any) -> int:
        """Takes ids or a selector, and returns how many rows went."""
        mask = (x if isinstance(x, IDSelector) else IDSelectorBatch(x))._members(self._ids_at(np.arange(self.ntotal)))
        self._remove(mask)
        return int(mask.sum())

    def reconstruct_batch(self, key: Any, x: Array | None = None) -> Array:
        return into(x, self._flat._vectors_at(self._places_of(as_ids(key, "key"))))

    def reconstruct(self, key: int, x: Array | None = None) -> Array:
        return into(x, self.reconstruct_batch([operator.index(key)])[0])

    def reconstruct_n(self, n0: int = 0, ni: int = -1, x: Array | None = None) -> Array:
        return self.reconstruct_batch(np.arange(n0, self.ntotal if ni == -1 else n0 + ni), x)

    def check_compatible_for_merge(self, other: "Index") -> None:
        kinds = [(isinstance(index, IndexIDMap), index.d, index.metric_type) for index in (self, other)]
        if kinds[0] != kinds[1] or other._flat is self._flat:
            raise RuntimeError("only another index of the same kind, dimension and metric can be merged")


class IndexFlat(Index):
    """A row's id is its place, so removing a row shifts the ids of those after it."""

    def __init__(self, d: int, metric: int = METRIC_L2) -> None:
        self.metric_type = metric
        self._start(d, "cpu")

    def _start(self, d: int, device: str) -> None:
        self._rows = ExactIndex(dim=d, dtype="float32", metric=_metrics.name_of(self.metric_type), device=device)
        self.d, self.code_size = int(d), 4 * int(d)
        # The keys of `_rows` count up and never shift, so a place is a key's rank. Until a removal, they are the same.
        self._has_gaps = False

    @property
    def _flat(self) -> "IndexFlat":
        return self

    def _places_of_keys(self, keys: Array) -> Array:
        return np.searchsorted(self._rows.ids, keys) if self._has_gaps else keys

    def _vectors_at(self, places: Array) -> Array:
        return self._rows.get(self._rows.ids[places] if self._has_gaps else places)

    def _ids_at(self, places: Array) -> Array:
        return places

    def _places_of(self, ids: Array) -> Array:
        if len(absent := ids[(ids < 0) | (ids >= self.ntotal)]):
            raise RuntimeError(f"key {absent[0]} not found: the index has {self.ntotal} rows")
        return ids

    def _remove(self, mask: Array) -> None:
        self._has_gaps |= bool(mask.any())
        self._rows.remove(self._rows.ids[mask])

    def add(self, x: Any) -> None:
        self._rows.add(as_matrix(x, "x", self.d))

    def add_with_ids(self, x: Any, ids: Any) -> None:
        raise RuntimeError("add_with_ids not implemented for a flat index, whose ids are row numbers; use IndexIDMap")

    def reset(self) -> None:
        self._start(self.d, self._rows.device)

    def merge_from(self, other: Index, add_id: int = 0) -> None:
        self.check_compatible_for_merge(other)
        if add_id:
            raise RuntimeError("a flat index has no ids to add `add_id` to; use IndexIDMap")
        self.add(other.reconstruct_n())
        other.reset()


class IndexFlatL2(IndexFlat):
    def __init__(self, d: int) -> None:
        super().__init__(d, METRIC_L2)


class IndexFlatIP(IndexFlat):
    def __init__(self, d: int) -> None:
        super().__init__(d, METRIC_INNER_PRODUCT)


class IndexIDMap(Index):
    """Gives the rows of an empty flat index the caller's ids, which may repeat."""

    def __init__(self, index: IndexFlat) -> None:
        if not isinstance(index, IndexFlat):
            raise TypeError(f"index must be an IndexFlat, but got {type(index).__name__}")
        if index.ntotal:
            raise RuntimeError(f"index must be empty on input, but it has {index.ntotal} rows")
        self.index, self.d, self.metric_type = index, index.d, index.metric_type
        self._set_ids(np.empty(0, np.int64))

    def _set_ids(self, ids: Array) -> None:
        self.id_map = Int64Vector(ids)
        self._order = np.empty(0, np.int64)  # the places by id, of the rows that there were at the last lookup

    @property
    def _flat(self) -> IndexFlat:
        if len(self.index._rows) != self.id_map.size():
            raise RuntimeError("the flat index was changed directly, so its rows no longer match the map's ids")
        return self.index

    def _ids_at(self, places: Array) -> Array:
        return self.id_map._values()[places]

    def _places_of(self, ids: Array) -> Array:
        """The last row, of an id that several have."""
        known, order = self.id_map._values(), self._order
        if (old := len(order)) < len(known):
            new = old + np.argsort(known[old:], kind="stable")
            order = self._order = np.insert(order, np.searchsorted(known[:old], known[new], "right", order), new)
        first, end = (np.searchsorted(known, ids, side, order) for side in ("left", "right"))
        if len(absent := ids[first == end]):
            raise RuntimeError(f"key {absent[0]} not found")
        return order[end - 1]

    def _remove(self, mask: Array) -> None:
        flat, kept = self._flat, self.id_map._values()[~mask]
        try:
            flat._remove(mask)
        finally:  # Ctrl-C may come when the rows have already changed
            if flat.ntotal == len(kept):
                self._set_ids(kept)

    def add(self, x: Any) -> None:
        raise RuntimeError("add does not make sense with IndexIDMap; use add_with_ids")

    def add_with_ids(self, x: Any, ids: Any) -> None:
        x, ids = as_matrix(x, "x", self.d), as_ids(ids, "ids")
        if len(ids) != len(x):
            raise ShapeError(f"ids must have one id for each of the {len(x)} vectors, but has {len(ids)}")
        flat = self._flat
        try:
            flat.add(x)
        finally:  # as in `_remove`
            if flat.ntotal > self.id_map.size():
                self.id_map._extend(ids)

    def reset(self) -> None:
        self.index.reset()
        self._set_ids(np.empty(0, np.int64))

    def merge_from(self, other: Index, add_id: int = 0) -> None:
        self.check_compatible_for_merge(other)
        self.add_with_ids(other._flat.reconstruct_n(), other._ids_at(np.arange(other.ntotal)) + add_id)
        other.reset()


class IndexIDMap2(IndexIDMap):
    """In FAISS only this map can reconstruct. Here both can."""
