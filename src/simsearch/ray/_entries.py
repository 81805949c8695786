"""The caller's ids and attributes, and each shard's share of them."""

import itertools
from typing import Any

import ray

from .._inputs.checks import check_ids
from .._inputs.values import as_sequence, columns_of, read_attributes
from .._readers import Key
from .._readers.attributes import Wanted, agreed_kind, wanted_attributes
from .._store.ids import refuse_repeats
from ._shard import Share, Summary, check_dimension
from ._sources import Reading


def spans_of(summaries: list[Summary]) -> list[tuple[int, int]]:
    return list(itertools.pairwise(itertools.accumulate((summary.rows for summary in summaries), initial=0)))


class Entries:
    """Each of the two is either values, as for an Index, or the names of columns of the files."""

    def __init__(self, key: Key, ids: Any, attributes: Any) -> None:
        names = [attributes] if isinstance(attributes, str) else attributes
        by_name = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
        id_column = Wanted.parse(ids) if isinstance(ids, str) else None
        self.reading = Reading(key, id_column, tuple(wanted_attributes(names)) if by_name else ())
        self.ids = None if ids is None or id_column else check_ids(ids, "ids")
        self._attributes = {} if attributes is None or by_name else attributes
        self._checked = False
        if self.ids is not None:
            refuse_repeats(self.ids)

    def check_matrix(self, rows: int) -> None:
        """For vectors that are not in files, before any worker is started."""
        if self.reading.key is not None:
            raise ValueError("key was given, but the vectors are not in files")
        if named := self.reading.ids or next(iter(self.reading.attributes), None):
            raise ValueError(f"the column {named.name!r} was named, but the vectors are not in files; give its values")
        self._check_values(rows)

    def _check_values(self, rows: int) -> None:
        if self._checked:
            return
        if self.ids is not None and len(self.ids) != rows:
            raise ValueError(f"ids must have one id for each of the {rows} vectors, but has {len(self.ids)}")
        read_attributes(self._attributes, rows)
        self._checked = True

    def shares(self, summaries: list[Summary]) -> list[Any]:
        """In Ray's object store, from which a new worker gets its own again. Raises if the shards do not agree."""
        spans, (name, _, dim, *_) = spans_of(summaries), summaries[0]
        for summary in summaries:
            check_dimension(summary.name, summary.dim, name, dim)
        self._check_values(spans[-1][1])
        kinds = {
            name: agreed_kind(name, [fit for summary in summaries for fit in summary.fits[name]])
            for name, _ in self.reading.attributes
        }
        columns = {name: as_sequence(column, f"attribute {name!r}") for name, column in columns_of(self._attributes)}
        shares = []
        for first, end in spans:
            ids = None if self.ids is None else self.ids[first:end]
            shares.append(ray.put(Share(first, ids, {name: own[first:end] for name, own in columns.items()}, kinds)))
        return shares
