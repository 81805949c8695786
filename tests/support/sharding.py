"""Rows with ids and attributes, and the calls on which a ShardedIndex must agree with one Index."""

import datetime

import numpy as np

from simsearch import Filter, each

ROWS = 200


def assert_same(found, expected):
    assert type(found) is type(expected)
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.dtype, ours.shape, ours.tobytes()) == (theirs.dtype, theirs.shape, theirs.tobytes())


def entries():
    """Ids in no order, with the -1 that also pads results. Groups span the shards, and some columns fill only one."""
    random, rows = np.random.default_rng(1), range(ROWS)
    ids = random.permutation([*range(-1, ROWS - 3), -(2**63), 2**63 - 1])
    return ids, {
        "tenant": random.integers(0, 4, ROWS),
        "document": [None if row % 11 == 0 else f"d{random.integers(25)}" for row in rows],
        "price": [row % 5 if row < 150 else row % 10 / 2 for row in rows],
        "day": [datetime.datetime(2024, 1, 1 + row % 28) for row in rows],
        "tags": [[] if row < 70 else ["a", "b", "c"][row % 3 :] for row in rows],
        "late": [row % 2 == 0 if row > 180 else None for row in rows],
        "extreme": [[-(2**63), None, 7][row % 3] if row < 60 else [None, 7][row % 2] for row in rows],
    }


def assert_filters_agree(sharded, whole, queries):
    count, ids = len(queries), whole.ids
    tenants, masks = np.arange(count) % 5, np.random.default_rng(2).random((count, ROWS)) < 0.05
    wheres = [{"late": True}, None, {"tenant": 9}, Filter({"tags": "a"}, exclude=ids[:100])]
    for filters in (
        {},
        {"where": {"tenant": [1, 2], "price": {"$gte": 1.5}}},
        {"where": {"$or": [{"tags": {"$nin": ["b"]}}, {"day": {"$gt": datetime.date(2024, 1, 20)}}]}},
        {"where": {"late": {"$ne": True}}, "mask": masks[0]},
        {"where": {"tenant": 9}},
        {"where": Filter({"document": {"$lt": "d2"}}, allow=ids[::2]), "exclude": ids[:50]},
        {"where": {"tenant": each(tenants)}, "allow": ids[::4]},
        {"where": each((wheres * count)[:count])},
        {"allow": each([ids[:: 10 * (query + 1)] for query in range(count)]), "exclude": each(ids[:count, None])},
        {"mask": each(masks)},
    ):
        for k, group_by in ((7, None), (1000, None), (7, "document"), (1000, "document")):
            assert_same(*(index.search(queries, k, group_by=group_by, **filters) for index in (sharded, whole)))
        assert_same(*(index.range_search(queries, 0.1, **filters) for index in (sharded, whole)))
    for group_by in ("tenant", "price", "day", "late", "extreme"):
        for asked in (queries, queries[0], queries[:0]):
            assert_same(*(index.search(asked, 30, group_by=group_by) for index in (sharded, whole)))
    own_tenant = {"tenant": each(whole.get_attributes(ids)["tenant"]), "late": {"$exists": True}}
    for where in (None, {"late": True}, own_tenant):
        assert_same(*(index.neighbors(12, where=where) for index in (sharded, whole)))
