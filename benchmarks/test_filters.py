"""Filters and groups against the same search with neither: 1M x 768 on a GPU, and 200,000 x 768 on the CPU.

A ratio is the plain search's time over ours, so a target of "at most 1.5 times as long" is 1 / 1.5.
"""

import functools

import numpy as np
import pytest
from machines import DEVICES, DIM, gaussian

from simsearch import Filter, Index, each

pytestmark = pytest.mark.parametrize("device", DEVICES, scope="module")
ROWS, QUERIES = {"cpu": 200_000, "cuda": 1_000_000}, 1024


def zipf(tenants, size, random):
    """The n-th largest tenant has 1 / n of the largest one's rows."""
    shares = 1 / np.arange(1, tenants + 1)
    return random.choice(tenants, size, p=shares / shares.sum())


def settled(x, attributes, device):
    index = Index(x, attributes=attributes, copy=False, device=device)
    index.optimize()  # or it would choose a head's basis in the middle of some row's timing
    return index


@functools.lru_cache(maxsize=1)
def tenants(device):
    random, rows = np.random.default_rng(0), ROWS[device]
    columns = {"2": random.integers(2, size=rows), "100": zipf(100, rows, random), "10,000": zipf(10_000, rows, random)}
    columns["time"] = random.permutation(rows)
    return settled(gaussian(rows), columns, device), columns


@pytest.fixture
def race(compare, device):
    def run(label, index, queries, options, cpu, gpu):
        ours, plain = lambda: index.search(queries, **options()), lambda: index.search(queries)
        target, budget = (cpu, 1) if device == "cpu" else (gpu, 0.2)
        compare(
            f"{device}: {label}", ours, {"plain": plain}, target, budget=budget, turns=5 if len(queries) > 1 else 15
        )

    return run


@pytest.mark.parametrize("asking", ["by size", "evenly"])
@pytest.mark.parametrize(("column", "cpu"), [("2", 1 / 1.25), ("100", 5), ("10,000", 5)])
def test_a_tenant_for_each_query(race, device, column, cpu, asking):
    index, columns = tenants(device)
    asked = np.random.default_rng(1).choice(
        columns[column] if asking == "by size" else np.unique(columns[column]), QUERIES
    )
    race(
        f"{column} tenants, asking {asking}",
        index,
        gaussian(QUERIES, 1),
        lambda: {"where": {column: each(asked)}},
        cpu,
        1 / 1.5,
    )


def test_a_range_for_each_query(race, device):
    index, _ = tenants(device)
    first = np.random.default_rng(1).integers(len(index) // 2, size=QUERIES)
    end = first + len(index) // 2
    race(
        "own range of half",
        index,
        gaussian(QUERIES, 1),
        lambda: {"where": {"time": {"$gte": each(first), "$lt": each(end)}}},
        1 / 1.25,
        1 / 1.5,
    )


def test_ids_that_each_query_excludes(race, device):
    index, q = tenants(device)[0], gaussian(QUERIES, 1)
    seen = index.search(q).ids
    race("own 10 ids excluded", index, q, lambda: {"exclude": each(seen)}, 1 / 1.1, 1 / 1.25)


@pytest.mark.parametrize("share", [0.0001, 0.01, 0.1, 0.5, 0.7, 0.9, 0.999])
@pytest.mark.parametrize("form", ["where", "Filter"])
def test_one_query_with_a_repeated_filter(race, device, form, share):
    index, columns = tenants(device)
    end = int(share * len(index))
    prepared = Filter(allow=np.flatnonzero(columns["time"] < end))
    race(
        f"repeated {form} of {share:.2%}",
        index,
        gaussian(1, 1),
        lambda: {"where": {"time": {"$lt": end}} if form == "where" else prepared},
        1 / 1.15,
        1 / 1.15,
    )


@functools.lru_cache(maxsize=1)
def documents(device, chunks):
    """A chunk is its document's vector plus noise of half its size, so two of one document have a cosine of 0.8."""
    random, rows = np.random.default_rng(0), ROWS[device]
    sizes = random.integers(1, 1001, rows // 400) if chunks == "1 to 1,000" else np.full(rows // chunks, chunks)
    document = np.repeat(np.arange(len(sizes)), sizes)[:rows]
    x = np.empty((rows, DIM), np.float32)
    for first in range(0, rows, 2000):
        part = slice(first, first + 2000)
        x[part] = gaussian(rows)[::-1][document[part]] + 0.5 * gaussian(rows)[part]
    return settled(x, {"document": document}, device)


@pytest.mark.parametrize("queries", [1, QUERIES])
@pytest.mark.parametrize("chunks", [1, 10, 1000, "1 to 1,000"])
def test_groups(race, device, chunks, queries):
    index = documents(device, chunks)
    race(
        f"groups of {chunks}, {queries:,} queries",
        index,
        gaussian(queries, 1),
        lambda: {"group_by": "document"},
        1 / 1.5,
        1 / 2,
    )
