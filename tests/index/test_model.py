"""An Index against a plain model, through any sequence of changes, searches, saves and loads."""

import pickle

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test
from oracle import METRICS, check_top_k, same_bits

import simsearch

IDS = st.integers(-3, 60) | st.sampled_from([-(2**63), 2**40])
SEEDS = st.integers(0, 2**32)


class Model(RuleBasedStateMachine):
    def __init__(self, device, path):
        super().__init__()
        self.device, self.path = device, path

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
        self.metric, self.dim = metric, dim
        first = self.vectors(count, 0)
        first.flags.writeable = False
        self.rows = dict(enumerate(first))  # in insertion order
        self.next_id = count
        self.index = simsearch.Index(first, dtype=dtype if copy else None, metric=metric, device=self.device, copy=copy)

    def remember(self, ids, vectors):
        self.rows.update(zip(ids, vectors, strict=True))
        self.next_id = max([self.next_id, *(i + 1 for i in ids)])

    @rule(count=st.sampled_from([0, 1, 2, 30]), seed=SEEDS)
    def add(self, count, seed):
        vectors, ids = self.vectors(count, seed), list(range(self.next_id, self.next_id + count))
        assert self.index.add(vectors).tolist() == ids
        self.remember(ids, vectors)

    @rule(ids=st.lists(IDS, max_size=4), seed=SEEDS, upsert=st.booleans(), spoilt=st.sampled_from([False, False, True]))
    def write(self, ids, seed, upsert, spoilt):
        vectors = self.vectors(len(ids), seed)
        if spoilt and ids:
            vectors[-1, -1] = np.nan
        refused = (spoilt and ids) or len(set(ids)) < len(ids) or (not upsert and any(i in self.rows for i in ids))
        try:
            (self.index.upsert if upsert else self.index.add)(vectors, ids=ids)
        except ValueError:
            assert refused
        else:
            assert not refused
            self.remember(ids, vectors)

    @rule(ids=st.lists(IDS, max_size=25))
    def remove(self, ids):
        assert self.index.remove(ids) == sum(self.rows.pop(i, None) is not None for i in ids)

    @rule(how=st.sampled_from(["read", "mmap", "pickle"]))
    def reopen(self, how):
        if how == "pickle":
            self.index = pickle.loads(pickle.dumps(self.index))
        else:
            self.index.save(self.path)
            self.index = simsearch.Index.load(self.path, mmap=how == "mmap", device=self.device)

    def corpus(self):
        return np.array(list(self.rows), np.int64), np.array(list(self.rows.values()), np.float32).reshape(-1, self.dim)

    @rule(
        count=st.sampled_from([1, 6]),
        k=st.integers(1, 12),
        seed=SEEDS,
        masked=st.booleans(),
        allow=st.none() | st.lists(IDS, max_size=30),
        exclude=st.none() | st.lists(IDS, max_size=10),
    )
    def search(self, count, k, seed, masked, allow, exclude):
        (ids, corpus), queries = self.corpus(), self.vectors(count, seed)
        mask = np.random.default_rng(seed).random(len(ids)) < 0.7 if masked else None
        passes = np.array([(allow is None or i in allow) and i not in (exclude or []) for i in ids.tolist()], bool)
        passes &= True if mask is None else mask
        filters = {"mask": mask, "allow": allow, "exclude": exclude}
        found = self.index.search(queries, k, **filters)
        check_top_k(found, queries, corpus, k, self.metric, passes, ids)

        threshold = found.scores[0, -1] if found.ids.size else 0.5
        sign = -1 if self.metric == "l2" else 1
        offsets, scores, within = self.index.range_search(queries, threshold, **filters)
        everything = self.index.search(queries, len(ids) + 1, **filters)
        check_top_k(everything, queries, corpus, len(ids), self.metric, passes, ids)
        reached = sign * everything.scores >= sign * threshold
        assert np.diff(offsets).tolist() == reached.sum(axis=1).tolist()
        same_bits((scores, within), (everything.scores[reached], everything.ids[reached]))

    @rule(k=st.integers(1, 4))
    def neighbors(self, k):
        ids, corpus = self.corpus()
        scores, found = self.index.neighbors(k)
        assert found.shape == (len(ids), max(0, min(k, len(ids) - 1)))
        for row in range(0, len(ids), 7):
            result = simsearch.SearchResult(scores[row], found[row])
            check_top_k(result, corpus[row], corpus, k, self.metric, ids != ids[row], ids)

    @invariant()
    def holds_the_same_rows(self):
        ids, corpus = self.corpus()
        assert len(self.index) == len(ids) and self.index.ids.tolist() == ids.tolist()
        assert np.array_equal(self.index.get(ids).astype(np.float32).reshape(corpus.shape), corpus)
        assert [i in self.index for i in (-1, 0, 7)] == [i in self.rows for i in (-1, 0, 7)]


def test_an_index_agrees_with_the_model(device, tmp_path):
    run_state_machine_as_test(lambda: Model(device, tmp_path / "index"), settings=settings(stateful_step_count=30))
