"""Searches beside a writer."""

import itertools
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from corpora import gaussian

from simsearch import Filter, Index, each
from simsearch._store import upkeep

pytestmark = pytest.mark.large
SECONDS = float(os.environ.get("SIMSEARCH_TEST_SOAK", "4"))
GROUP = 8


def test_each_search_sees_one_whole_state(device):
    """Step s upserts ids 0 to 7 to score s, adds eight rows that score s - 0.5, and removes the last such eight."""
    background = gaussian(4000, 32)
    background[:, 0] = -1
    index = Index(background, ids=1000 + np.arange(4000), metric="dot", device=device)
    query = np.eye(32, dtype=np.float32)[0]

    def rows(score):
        return np.concatenate([np.full((GROUP, 1), score), gaussian(GROUP, 31)], axis=1)

    def extras(step):
        return 10_000 + GROUP * step + np.arange(GROUP)

    def state(writes):
        """The rows that score above 0 after this many writes."""
        step, phase = divmod(writes + 2, 3)
        groups = [(step, np.arange(GROUP))]
        groups += [(step - 0.5, extras(step))] * (phase >= 1) + [(step - 1.5, extras(step - 1))] * (
            phase < 2 and step > 1
        )
        return [(score, i) for score, ids in groups for i in ids.tolist()]

    index.upsert(rows(1), ids=range(GROUP))
    done, deadline = 1, time.monotonic() + SECONDS

    def write():
        nonlocal done
        while time.monotonic() < deadline:
            step, phase = divmod(done + 3, 3)
            if phase == 0:
                index.upsert(rows(step), ids=range(GROUP))
            elif phase == 1:
                index.add(rows(step - 0.5), ids=extras(step))
            else:
                index.remove(extras(step - 1))
            done += 1

    def read(number):
        searches = 0
        while time.monotonic() < deadline:
            first = done
            if number % 2:
                scores, ids = index.search(query, 3 * GROUP, exclude=[1000] if number == 1 else None)
            else:
                _, scores, ids = index.range_search(query, 0)
            found = [(score, i) for score, i in zip(scores.tolist(), ids.tolist(), strict=True) if score > 0]
            assert any(found == state(writes) for writes in range(first, done + 2)), (first, found)
            searches += 1
        return searches

    with ThreadPoolExecutor(9) as pool:
        writer, readers = pool.submit(write), [pool.submit(read, number) for number in range(8)]
        writer.result()
        assert min(reader.result() for reader in readers) > 3 and done > 10


def test_a_search_does_not_wait_for_a_writer(monkeypatch):
    x = gaussian(100, 8)
    index, writing, searched = Index(x, ids=2 * np.arange(100)), threading.Event(), threading.Event()
    real = upkeep.following_drift
    monkeypatch.setattr(upkeep, "following_drift", lambda *a: (writing.set(), searched.wait(60), real(*a))[2])
    with ThreadPoolExecutor(1) as pool:
        removal = pool.submit(index.remove, [0])
        writing.wait(60)
        assert index.search(x[0], 1).ids.tolist() == index.search(x[0], allow=[0]).ids.tolist() == [0]
        searched.set()
        assert removal.result() == 1 and 0 not in index


def test_a_writer_does_not_wait_for_a_search_and_the_gil_is_free():
    x = gaussian(30_000, 256)
    index = Index(x, device="cpu")
    with ThreadPoolExecutor(1) as pool:
        search = pool.submit(index.search, x[:600], 1, kernel="scalar")
        writes = 0
        while not search.done():
            index.add(-x[0])
            writes += 1
        assert search.result().ids[:, 0].tolist() == list(range(600)) and writes > 500


def test_writers_never_hand_out_one_id_twice():
    index = Index(dim=4)
    with ThreadPoolExecutor(4) as pool:
        ids = list(pool.map(lambda i: index.add([i, 1, 2, 3])[0], range(800)))
    assert sorted(ids) == list(range(800)) and index.get(ids)[:, 0].tolist() == list(range(800))


def test_no_answer_holds_a_row_of_another_tenant(device):
    """A row's first value is its tenant, so a score tells whose the row was in the state that was searched."""
    random, tenants = np.random.default_rng(0), np.arange(6000) % 6 + 1

    def rows(owners):
        return np.column_stack([owners, random.standard_normal((len(owners), 255))]).astype(np.float32)

    index = Index(
        rows(tenants), attributes={"tenant": tenants, "name": tenants.astype(str)}, metric="dot", device=device
    )
    query, deadline = np.eye(256, dtype=np.float32)[0], time.monotonic() + SECONDS
    prepared = {tenant: Filter({"name": str(tenant)}) for tenant in range(1, 7)}

    def write():
        for turn in itertools.count():
            ids, owners = random.choice(200, 8, replace=False), random.integers(1, 7, 8)
            with index.transaction():
                index.upsert(rows(owners), ids=ids)
                index.set_attributes(ids, {"tenant": owners, "name": owners.astype(str)})
            if turn % 50 == 0:
                index.optimize()
            if time.monotonic() > deadline:
                return turn

    def read(number):
        for turn in itertools.count():
            own = 1 + (number + turn) % 6
            if number % 4 == 0:
                wanted = np.arange(1, 7)
                assert (index.search([query] * 6, where={"tenant": each(wanted)}).scores == wanted[:, None]).all()
            elif number % 4 == 1:
                with index.snapshot() as snapshot:
                    mask = np.array(snapshot.get_attributes(snapshot.ids)["tenant"]) == own
                    assert (snapshot.get(snapshot.search(query, mask=mask).ids)[:, 0] == own).all()
            else:
                assert (index.search(query, where=prepared[own] if number % 2 else {"tenant": own}).scores == own).all()
            if time.monotonic() > deadline:
                return turn

    with ThreadPoolExecutor(9) as pool:
        writer, readers = pool.submit(write), [pool.submit(read, number) for number in range(8)]
        assert min(reader.result() for reader in readers) > 3 and writer.result() > 10


@pytest.mark.parametrize("value", [str, lambda name: [name]], ids=["strings", "lists"])
def test_a_filter_compiled_while_its_value_is_being_added_is_not_kept(value):
    index = Index(np.ones((1, 2)), attributes={"label": [value("public")]})
    public, before = Filter({"label": {"$ne": "secret"}}), index.snapshot()

    def read_meanwhile(frame, event, argument):
        if frame.f_code.co_name == "_append":
            before.search([[1, 1]], where=each([public]))

    sys.setprofile(read_meanwhile)
    try:
        index.add([1, 1], attributes={"label": [value("secret")]})
    finally:
        sys.setprofile(None)
    assert index.search([1, 1], where=public).ids.tolist() == [0]
