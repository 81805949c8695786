"""Reaches every device function once on small inputs, and checks the answers. For compute-sanitizer, under which the
suite would take hours."""

import cupy
import numpy as np

import simsearch

random = np.random.default_rng(0)
kernels = [name for name in simsearch.kernels() if name.startswith("cuda")]


def check(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert np.array_equal(cupy.asnumpy(ours), theirs)


for dim, dtype, metric in [(36, np.float32, "cosine"), (132, np.float16, "l2"), (5, np.int8, "dot")]:
    x = (3 * random.standard_normal((2300, dim))).astype(dtype)
    x[5], x[100:140] = 0, x[99]
    on_cpu, index = (simsearch.Index(x, metric=metric, device=device) for device in ("cpu", "cuda"))
    for both in (on_cpu, index):
        both.upsert(x[:3], ids=[7, 8, -1])
    for kernel in kernels:
        for queries, k, filters in [(1, 5, {}), (6, 70, {"allow": range(0, 2300, 9)}), (70, 3, {})]:
            q = x[99 : 99 + queries]
            check(index.search(q, k, kernel=kernel, **filters), on_cpu.search(q, k, **filters))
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
    check(simsearch.topk(q, cupy.asarray(rows), 3, kernel="cuda-int8"), simsearch.topk(q, rows, 3, device="cpu"))
print("every kernel ran:", *kernels)
