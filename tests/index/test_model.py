"""An Index against a plain model, through any sequence of changes, transactions, snapshots, searches and loads."""

import contextlib
import copy
import itertools
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import model
import numpy as np
import pytest
from bases import forced_heads
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from oracle import METRICS, check_top_k, same_bits

import simsearch
from simsearch._store import attributes, column

IDS = st.integers(-3, 60) | st.sampled_from([-(2**63), 2**40])
SEEDS = st.integers(0, 2**32)


class Rows:
    """What an index should hold."""

    def __init__(self):
        self.vectors, self.values = {}, {}  # by id, in insertion order
        self.names, self.next_id = set(), 0

    def write(self, ids, vectors, columns):
        for row, row_id in enumerate(ids):
            self.vectors[row_id] = self.vectors[row_id] if vectors is None else vectors[row]
            self.values[row_id] = self.values.get(row_id, {}) | {name: own[row] for name, own in columns.items()}
            self.next_id = max(self.next_id, row_id + 1)
            self.names = self.names | set(columns)

    def remove(self, ids):
        return sum(self.vectors.pop(i, None) is not None and self.values.pop(i) is not None for i in list(ids))

    def copy(self):
        other = copy.copy(self)
        other.vectors, other.values = dict(self.vectors), dict(self.values)
        return other

    def arrays(self, dim):
        return np.array(list(self.vectors), np.int64), np.array(list(self.vectors.values()), np.float32).reshape(
            -1, dim
        )

    def are_in(self, index, dim):
        ids, corpus = self.arrays(dim)
        return (
            len(index) == len(ids)
            and index.ids.tolist() == ids.tolist()
            and np.array_equal(index.get(ids).astype(np.float32).reshape(corpus.shape), corpus)
            and index.get_attributes(ids)
            == {name: [row.get(name) for row in self.values.values()] for name in self.names}
            and all((i in index) == (i in self.vectors) for i in (-1, 0, 7))
        )


@contextlib.contextmanager
def ctrl_c_at(moment):
    """At the start of that call of a Python function of the package's, if there are so many."""
    calls, tracer = itertools.count(), sys.gettrace()

    def interrupt(frame, event, argument):
        if frame.f_globals.get("__name__", "").startswith("simsearch.") and next(calls) == moment:
            raise KeyboardInterrupt

    try:
        sys.settrace(interrupt)
        yield
    finally:
        sys.settrace(tracer)


class Model(RuleBasedStateMachine):
    def __init__(self, device, path):
        super().__init__()
        self.device, self.path = device, path
        self.snapshots, self.transactions, self.errors = [], [], []

    def teardown(self):
        while self.transactions:
            self.end_transaction(True)

    def vectors(self, count, seed):
        """Small integers: every sum is exact, in any order, and ties are common. The mean drifts with the seed."""
        return (np.random.default_rng(seed).integers(-3, 4, (count, self.dim)) + seed % 3 * 9).astype(np.float32)

    @initialize(
        metric=st.sampled_from(METRICS),
        dim=st.sampled_from([1, 5, 40]),
        dtype=st.sampled_from(["float32", "float16", "bfloat16", "int8"]),
        count=st.sampled_from([0, 3, 40]),
        copy=st.booleans(),
    )
    def create(self, metric, dim, dtype, count, copy):
        self.metric, self.dim, self.rows = metric, dim, Rows()
        first = self.vectors(count, 0)
        first.flags.writeable = False
        self.rows.write(range(count), first, {})
        self.index = simsearch.Index(first, dtype=dtype if copy else None, metric=metric, device=self.device, copy=copy)
        self.index.optimize()

    @rule(count=st.sampled_from([0, 1, 2, 30]), seed=SEEDS, data=st.data())
    def add(self, count, seed, data):
        vectors, ids = self.vectors(count, seed), list(range(self.rows.next_id, self.rows.next_id + count))
        columns = data.draw(model.columns(count))
        assert self.index.add(vectors, attributes=columns).tolist() == ids
        self.rows.write(ids, vectors, columns)

    @rule(
        ids=st.lists(IDS, max_size=4),
        seed=SEEDS,
        upsert=st.booleans(),
        spoilt=st.sampled_from([False, False, True]),
        data=st.data(),
    )
    def write(self, ids, seed, upsert, spoilt, data):
        vectors, columns = self.vectors(len(ids), seed), data.draw(model.columns(len(ids)))
        if spoilt and ids:
            vectors[-1, -1] = np.nan
        refused = (
            (spoilt and ids) or len(set(ids)) < len(ids) or (not upsert and any(i in self.rows.vectors for i in ids))
        )
        try:
            (self.index.upsert if upsert else self.index.add)(vectors, ids=ids, attributes=columns)
        except ValueError:
            assert refused
        else:
            assert not refused
            self.rows.write(ids, vectors, columns)

    @rule(step=st.integers(1, 5), data=st.data())
    def set_attributes(self, step, data):
        ids = list(self.rows.vectors)[::-step]
        columns = data.draw(model.columns(len(ids)))
        self.index.set_attributes(ids, columns)
        self.rows.write(ids, None, columns)

    @rule(ids=st.lists(IDS, max_size=25))
    def remove(self, ids):
        assert self.index.remove(ids) == self.rows.remove(ids)

    @rule(ids=st.none() | st.lists(IDS, max_size=25), data=st.data())
    def remove_where(self, ids, data):
        where = data.draw(model.filters(self.rows.names))
        doomed = [i for i, row in self.rows.values.items() if model.passes(where, row) and (ids is None or i in ids)]
        assert self.index.remove(ids, where=where) == self.rows.remove(doomed)

    @rule()
    def optimize(self):
        self.index.optimize()

    @rule()
    def take_snapshot(self):
        self.snapshots = [*self.snapshots[-2:], (self.index.snapshot(), self.rows.copy())]

    @precondition(lambda self: self.snapshots)
    @rule()
    def close_snapshot(self):
        self.snapshots.pop(0)[0].close()

    @precondition(lambda self: len(self.transactions) < 2)
    @rule()
    def begin_transaction(self):
        stack = contextlib.ExitStack()
        stack.enter_context(self.index.transaction())
        self.transactions.append((stack, self.rows.copy()))

    @precondition(lambda self: self.transactions)
    @rule(fails=st.booleans())
    def end_transaction(self, fails):
        stack, before = self.transactions.pop()
        with contextlib.suppress(ZeroDivisionError), stack:
            if fails:
                self.rows = before
                raise ZeroDivisionError

    @rule(ids=st.lists(IDS, min_size=1, max_size=20, unique=True), seed=SEEDS, moment=st.integers(0, 200))
    def interrupted_transaction(self, ids, seed, moment):
        """The exception is kept, as a notebook keeps it, so nothing that its frames hold is cleaned up."""
        vectors, after = self.vectors(len(ids), seed), self.rows.copy()
        after.write(ids, vectors, {"string": [str(seed)] * len(ids)})
        after.remove(range(0, 60, 2))
        try:
            with ctrl_c_at(moment), self.index.transaction():
                self.index.upsert(vectors, ids=ids, attributes={"string": [str(seed)] * len(ids)})
                self.index.remove(range(0, 60, 2))
        except KeyboardInterrupt as error:
            self.errors.append(error)
            if self.index._state().changes == self.changes:
                return
        self.rows = after

    @precondition(lambda self: not self.transactions)
    @rule(how=st.sampled_from(["read", "mmap", "pickle", "snapshot"]))
    def reopen(self, how):
        if how == "pickle":
            self.index = pickle.loads(pickle.dumps(self.index))
            return
        source, self.rows = self.snapshots[0] if how == "snapshot" and self.snapshots else (self.index, self.rows)
        source.save(self.path)
        self.index, self.rows = (
            simsearch.Index.load(self.path, mmap=how == "mmap", device=self.device),
            self.rows.copy(),
        )

    @rule(
        count=st.sampled_from([1, 6]),
        k=st.integers(1, 12),
        seed=SEEDS,
        masked=st.booleans(),
        allow=st.none() | st.lists(IDS, max_size=30),
        exclude=st.none() | st.lists(IDS, max_size=10),
        data=st.data(),
    )
    def search(self, count, k, seed, masked, allow, exclude, data):
        index, rows = data.draw(st.sampled_from([(self.index, self.rows), *self.snapshots]))
        (ids, corpus), queries = rows.arrays(self.dim), self.vectors(count, seed)
        mask = np.random.default_rng(seed).random(len(ids)) < 0.7 if masked else None
        where = data.draw(st.none() | model.filters(rows.names))
        passes = np.array([model.passes(where, row) for row in rows.values.values()], bool)
        assert index.count(where) == passes.sum()
        passes &= np.array([(allow is None or i in allow) and i not in (exclude or []) for i in ids.tolist()], bool)
        passes &= True if mask is None else mask
        filters = {"where": where, "mask": mask, "allow": allow, "exclude": exclude}
        found = index.search(queries, k, **filters)
        check_top_k(found, queries, corpus, k, self.metric, passes, ids)

        threshold = found.scores[0, -1] if found.ids.size else 0.5
        sign = -1 if self.metric == "l2" else 1
        offsets, scores, within = index.range_search(queries, threshold, **filters)
        everything = index.search(queries, len(ids) + 1, **filters)
        check_top_k(everything, queries, corpus, len(ids), self.metric, passes, ids)
        reached = sign * everything.scores >= sign * threshold
        assert np.diff(offsets).tolist() == reached.sum(axis=1).tolist()
        same_bits((scores, within), (everything.scores[reached], everything.ids[reached]))

    @rule(k=st.integers(1, 4))
    def neighbors(self, k):
        ids, corpus = self.rows.arrays(self.dim)
        scores, found = self.index.neighbors(k)
        assert found.shape == (len(ids), max(0, min(k, len(ids) - 1)))
        for row in range(0, len(ids), 7):
            result = simsearch.SearchResult(scores[row], found[row])
            check_top_k(result, corpus[row], corpus, k, self.metric, ids != ids[row], ids)

    @invariant()
    def holds_the_same_rows(self):
        self.changes = self.index._state().changes
        for index, rows in [(self.index, self.rows), *self.snapshots]:
            assert rows.are_in(index, self.dim)
            ids, corpus = rows.arrays(self.dim)
            check_top_k(index.search(np.ones(self.dim), 3), np.ones(self.dim), corpus, 3, self.metric, None, ids)

    @precondition(lambda self: self.transactions)
    @invariant()
    def others_see_nothing_of_a_transaction(self):
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(self.transactions[0][1].are_in, self.index, self.dim).result()


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("pages", ["whole", "tiny", "tiny, with a head"])
def test_an_index_agrees_with_the_model(device, pages, tmp_path, monkeypatch):
    if pages != "whole":  # so that a few rows reach all that millions do
        monkeypatch.setattr(column, "_MOST_SHIFT", 3)
        monkeypatch.setattr(attributes, "_PAGE_SHIFT", 8)
        monkeypatch.setattr("simsearch._store.ids._LEAST_PIECE", 2)
        monkeypatch.setattr("simsearch._store.ids._SLOTS_PER_ID", 0)
        monkeypatch.setattr("simsearch._store.upkeep._LEAST_PIECE", 2)
        monkeypatch.setattr("simsearch._store.upkeep._SKETCHED_PER_CHANGE", 0)
        monkeypatch.setattr("simsearch._store.rows.STEPS", 4)
        monkeypatch.setattr("simsearch._devices.head._LEAST_PIECE", 8)
    with forced_heads() if "head" in pages else contextlib.nullcontext():
        run_state_machine_as_test(lambda: Model(device, tmp_path / "index"), settings=settings(stateful_step_count=30))
