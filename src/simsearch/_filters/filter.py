"""The Filter: everything that a row must pass, checked once."""

import itertools
import pickle
from collections.abc import Mapping
from typing import Any, TypeAlias

from .._inputs.protocols import BoolsLike, IdsLike
from .language import Each, Ids, Node, Not, for_queries, lengths_in, read_ids, read_mask, read_where

Listed: TypeAlias = IdsLike | Each | None
Masked: TypeAlias = BoolsLike | Each | None

_serials = itertools.count(1)


class Conditions:
    """A filter as the rest of the package sees it. A row must pass all the parts."""

    __slots__ = ("alternatives", "base", "bound", "lengths", "own", "serial", "shared")

    def __init__(
        self,
        nodes: list[Node],
        *,
        base: "Conditions | None" = None,
        alternatives: "tuple[Conditions | None, ...] | None" = None,
        lasting: bool = False,
    ) -> None:
        self.base = base  # a lasting one that is the same for all queries, whose rows may be known already
        self.shared: list[Node] = []
        self.own: list[Node] = []  # with a value for each query
        self.alternatives = alternatives  # a whole filter for each query
        self.lengths = [] if alternatives is None else [("where", len(alternatives))]
        for node in nodes:
            lengths = list(lengths_in(node))
            (self.own if lengths else self.shared).append(node)
            self.lengths += lengths
        self.serial = next(_serials) if lasting else 0  # by which its rows are remembered
        self.bound: Any = None  # its last program; see programs.py

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (self.nodes(), self.alternatives, bool(self.serial))

    def nodes(self) -> list[Node]:
        return [*(self.base.nodes() if self.base else ()), *self.shared, *self.own]

    def check_queries(self, queries: int) -> None:
        for name, length in self.lengths:
            if length != queries:
                raise ValueError(f"each() for {name} has {length} values, but there are {queries} queries")

    def for_queries(self, queries: slice) -> "Conditions":
        if not self.lengths:
            return self
        nodes = [*self.shared, *(for_queries(node, queries) for node in self.own)]
        return Conditions(nodes, base=self.base, alternatives=self.alternatives and self.alternatives[queries])

    def refuse_each(self, asker: str) -> None:
        if self.lengths:
            raise TypeError(f"{asker} has no queries, so its filter cannot have each()")

    def most_rows(self, rows: int) -> int:
        """Of so many that can pass, as far as a list says."""
        return min([rows, *(len(node.ids) for node in self.nodes() if isinstance(node, Ids) and not node.ids.varies)])


def _restored(nodes: list[Node], alternatives: Any, lasting: bool) -> Conditions:
    return Conditions(nodes, alternatives=alternatives, lasting=lasting)


class Filter:
    """A filter that is checked and prepared once. Pass it as `where=`, to any index.

    It never changes, and it stays right as an index does. While neither changes, the rows that pass are remembered,
    on a GPU too.
    """

    __module__ = "simsearch"
    __slots__ = ("_conditions",)

    def __init__(self, where: "Where" = None, *, allow: Listed = None, exclude: Listed = None) -> None:
        given = _read(where)
        nodes = [*(given.nodes() if given else ()), *_id_lists(allow, exclude, keep=True)]
        self._conditions = Conditions(nodes, alternatives=given.alternatives if given else None, lasting=True)

    def __repr__(self) -> str:
        return f"<simsearch.Filter of {len(self._conditions.nodes())} conditions>"


Where: TypeAlias = Mapping[str, object] | Filter | Each | None


def _id_lists(allow: Any, exclude: Any, keep: bool) -> list[Node]:
    nodes: list[Node] = [] if allow is None else [read_ids(allow, "allow", keep)]
    return nodes if exclude is None else [*nodes, Not(read_ids(exclude, "exclude", keep))]


class _Recent:
    """The dicts that were read lately, by their pickles, which tell 1 from True and are quick to make."""

    MOST_BYTES, LONGEST, OVERHEAD = 16 << 20, 1 << 17, 1024

    def __init__(self) -> None:
        self._read: dict[bytes, Conditions] = {}
        self._bytes = 0

    def read(self, where: Any) -> Conditions:
        try:
            key = pickle.dumps(where) if type(where) is dict else b""
        except Exception:  # the parser says what is wrong with it
            key = b""
        if (known := self._read.get(key)) is not None:
            return known
        conditions = Conditions(read_where(where), lasting=True)
        if 0 < len(key) <= self.LONGEST and not conditions.lengths:
            self._bytes += 4 * len(key) + self.OVERHEAD
            if self._bytes > self.MOST_BYTES:
                self._read, self._bytes = {}, 0
            self._read[key] = conditions
        return conditions


_recent = _Recent()


def _read(where: Any) -> Conditions | None:
    if where is None or isinstance(where, Conditions):  # a shard gets what its driver has read
        return where
    if isinstance(where, Filter):
        return where._conditions
    if not isinstance(where, Each):
        return _recent.read(where)
    if any(isinstance(own, Each) for own in where.values):
        raise TypeError("where=each([...]) has another each() inside it")
    alternatives = tuple(map(_read, where.values))
    if any(own and own.lengths for own in alternatives):
        raise TypeError("where=each([...]) has another each() inside it")
    return Conditions([], alternatives=alternatives)


def read_filter(where: Any, mask: Any = None, allow: Any = None, exclude: Any = None) -> Conditions | None:
    """The filter arguments of one call."""
    given = _read(where)
    if mask is None and allow is None and exclude is None:
        return given
    nodes = _id_lists(allow, exclude, keep=False) + ([] if mask is None else [read_mask(mask)])
    if given is None or not given.lengths:
        return Conditions(nodes, base=given)
    return Conditions([*given.nodes(), *nodes], alternatives=given.alternatives)
