"""Reaches every device function once on small inputs, and checks the answers. For compute-sanitizer, under which the
suite would take hours."""

import sys
from pathlib import Path

import cupy
import numpy as np

import simsearch
from simsearch import _cuda, each

sys.path.append(str(Path(__file__).parents[1] / "support"))
import bases

random = np.random.default_rng(0)
kernels = [name for name in simsearch.kernels() if name.startswith("cuda")]


def check(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert np.array_equal(cupy.asnumpy(ours), theirs, equal_nan=True)


for dim, dtype, metric in [(36, np.float32, "cosine"), (132, np.float16, "l2"), (5, np.int8, "dot")]:
    x = (3 * random.standard_normal((2300, dim))).astype(dtype)
    x[5], x[100:140] = 0, x[99]
    columns = {"a": np.arange(2300) // 7, "tags": [[i % 3, i % 5] for i in range(2300)]}
    on_cpu, index = (simsearch.Index(x, attributes=columns, metric=metric, device=device) for device in ("cpu", "cuda"))
    for both in (on_cpu, index):
        both.upsert(x[:3], ids=[7, 8, -1])
        both.search(x[0], group_by="a")
        both.upsert(x[3:5], ids=[9, 10])  # into slots that are used again
    for kernel in kernels:
        for queries, k, filters in [(1, 5, {}), (6, 70, {"allow": range(0, 2300, 9)}), (70, 3, {})]:
            q = x[99 : 99 + queries]
            check(index.search(q, k, kernel=kernel, **filters), on_cpu.search(q, k, **filters))
    for kernel, queries, k, group_by in [
        ("cuda-int8", 2, 5, "a"),
        ("cuda-int8", 9, 5, None),
        ("cuda-int8", 70, 600, "a"),
        ("cuda-tiled", 40, 3, None),
        ("cuda-int8-mma", 9, 3, None),
    ]:
        own = np.arange(queries)
        where = {"$or": [{"a": {"$gt": each(5 * own)}}, {"a": [1, 3], "tags": each(own % 5)}]}
        options = {
            "where": where,
            "exclude": each(own),
            "mask": each(own[:, None] != np.arange(2301) % 9),
            "group_by": group_by,
        }
        check(index.search(x[:queries], k, kernel=kernel, **options), on_cpu.search(x[:queries], k, **options))
    check([index.score(x[:3], range(40))], [on_cpu.score(x[:3], range(40))])
    for rows in (x, cupy.asarray(x)):
        found = simsearch.topk(x[4:7], rows, 1100, metric=metric, kernel="cuda-int8")
        check(found, simsearch.topk(x[4:7], x, 1100, metric=metric, device="cpu"))
        for kernel in ("cuda-atomic", "cuda-reduction"):
            assert np.allclose(
                cupy.asnumpy(simsearch.cosine(rows[:9], rows[9:18], kernel=kernel)), simsearch.cosine(x[:9], x[9:18])
            )
    check([simsearch.Index(cupy.asarray(x), metric=metric).get(9)], [x[9]])
    check(index.range_search(x[:2], 0.5), on_cpu.range_search(x[:2], 0.5))
    assert np.allclose(simsearch.similarity(x[:3], x, device="cuda"), simsearch.similarity(x[:3], x), atol=1e-6)

# Enough tiles that each persistent block takes several, and enough slices that its ring wraps.
x = random.standard_normal((110_000, 272), dtype=np.float32)
for q, rows in [(x[:130], x[:40_000]), (x[:6], x)]:
    for kernel in {"cuda-int8", "cuda-tf32"}.intersection(kernels):
        check(simsearch.topk(q, cupy.asarray(rows), 3, kernel=kernel), simsearch.topk(q, rows, 3, device="cpu"))

# The exact scan in each of its shapes, a wave for each of very many queries, a guess, the long sort and zero queries.
for queries, rows, dim, k in [
    (2200, 20, 8, 1),
    (2203, 90, 8, 7),
    (2200, 300, 5, 40),
    (40, 900, 6, 900),
    (3, 300, 260, 9),
    (70, 700, 70, 2),
    (700, 9000, 18, 2300),
    (2, 9000, 8, 1100),
    (2, 9000, 8, 8000),
    (300, 20_000, 8, 3000),
]:
    q, x = (random.integers(-1, 2, (count, dim)).astype(np.float32) for count in (queries, rows))
    q[1] = 0
    for metric, offset in [("dot", 0), ("l2", 0), ("l2", 1e5)]:
        found = simsearch.topk(cupy.asarray(q + offset), cupy.asarray(x + offset), k, metric=metric)
        check(found, simsearch.topk(q + offset, x + offset, k, metric=metric, device="cpu"))

# A head, with enough rows for the samples that give the first thresholds.
q, x = bases.embeddings(70, 24_000, 100)
with bases.forced_heads():
    index = bases.headed_index(x, device="cuda")
    index.upsert(x[:40], ids=range(40))
    for queries, options in [(1, {}), (3, {"mask": np.arange(len(x)) % 3 > 0}), (6, {}), (70, {})]:
        assert "head" in simsearch.explain(q[:queries], index).scan
        check(index.search(q[:queries], 3, **options), simsearch.topk(q[:queries], x, 3, device="cpu", **options))
index.close()

# Streaming, rescoring on the host, and the retry after an overflow.
x = random.standard_normal((2500, 256), dtype=np.float32)
for budget, rows, vectors in [(1, "no room", x), (2, "their sketch", x), (5, "on cuda", np.ones((45_000, 1)))]:
    simsearch.configure(gpu_memory=budget << 20)
    q, retries = vectors[:7], _cuda.counters()["retries"]
    with simsearch.Index(vectors, attributes={"a": np.arange(len(vectors)) % 50}, device="cuda") as index:
        assert rows in simsearch.explain(q, index).rows
        for options in ({}, {"allow": range(0, 2500, 2)}, {"group_by": "a", "exclude": each(range(7))}):
            check(index.search(q, 5, **options), index.search(q, 5, device="cpu", **options))
        check(simsearch.topk(q, vectors, 5, kernel="cuda-int8"), simsearch.topk(q, vectors, 5, device="cpu"))
assert _cuda.counters()["retries"] > retries
print("every kernel ran:", *kernels)
