"""The public API as a type checker sees it. mypy reads this, and nothing runs it.

Under --strict, an `ignore` fails where there is no such error to ignore.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import assert_type

import simsearch
from simsearch import RangeResult, SearchResult
from simsearch.ray import ShardedIndex

Floats = NDArray[np.float32]
Ints = NDArray[np.int64]


class Tensor:
    is_cuda: bool

    def __array__(self) -> Any: ...

    def __dlpack_device__(self) -> Any: ...


async def results(index: simsearch.Index, sharded: ShardedIndex, x: NDArray[np.float16], tensor: Tensor) -> None:
    assert_type(simsearch.topk(x, tensor, 3, metric="l2"), SearchResult[Floats, Ints])
    assert_type(simsearch.topk(tensor, x), SearchResult[Tensor, Tensor])
    assert_type(simsearch.similarity([[1, 2.5]], x), Floats)
    assert_type(simsearch.cosine(tensor, x, kernel="cuda-atomic"), Tensor)
    scores, ids = index.search([0.5, 1], where={"year": {"$gte": 2020}}, allow={1, 2}, exclude=range(9))
    assert_type(scores, Floats)
    assert_type(ids, Ints)
    assert_type(index.search(tensor, mask=simsearch.each(x > 0)).counts, Tensor)
    assert_type(await index.asearch(x, np.int64(3), group_by="document"), SearchResult[Floats, Ints])
    assert_type(index.range_search(x, 0.5, where=simsearch.Filter({"a": 1})), RangeResult[Floats, Ints])
    assert_type(index.snapshot().neighbors(kernel=simsearch.kernels()[0]).ids, Ints)
    assert_type(index.score(x, [[1, 2], [3, 4]]), Floats)
    assert_type(index.add([x[0], x[1]], ids=ids, attributes={"tags": [["a"], None], "size": x[:, 0]}), Ints)
    assert_type(sharded.search(x).scores, Floats)
    assert_type(simsearch.Index(x, dtype=np.float16, metric=index.metric, device="cuda:1").ids, Ints)


def of_either_kind(index: simsearch.Index, x: Floats, tensor: Tensor) -> list[SearchResult]:
    return [index.search(x), index.search(tensor)]


def mistakes(index: simsearch.Index, x: Floats) -> None:
    simsearch.Index(x, metric="cosin")  # type: ignore[arg-type]
    simsearch.topk(x, x, metric="cosin")  # type: ignore[call-overload]
    simsearch.topk(x, x, kernel="cuda-atomic")  # type: ignore[call-overload]
    simsearch.configure(profile="fast")  # type: ignore[arg-type]
    index.search("hello")  # type: ignore[arg-type]
    index.search(["hello"])  # type: ignore[list-item]
    index.search(x, where="year > 2020")  # type: ignore[call-overload]
    index.search(x, filter={"year": 2020})  # type: ignore[call-overload]
    index.remove("seven")  # type: ignore[arg-type]
    index.search(x).ids.cpu()  # type: ignore[attr-defined]
