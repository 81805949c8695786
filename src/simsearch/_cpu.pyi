"""The CPU extension module. csrc/bindings says what each of these does."""

from typing import Any, TypeAlias

from ._inputs.dtypes import Array

MAX_SKETCH_DIM: int
CODE_OVERRUN: int

_Optional: TypeAlias = Array | None

class Corpus:
    def __init__(
        self,
        metric: int,
        count: int,
        dim: int,
        base: _Optional,
        tail: _Optional,
        locations: _Optional,
        ids: _Optional,
        removed: _Optional,
        version: int,
        codes: _Optional,
        terms: _Optional,
        centre: _Optional,
        trust: float,
        /,
    ) -> None: ...

def instruction_sets() -> list[str]: ...
def kernels() -> list[tuple[str, bool, str]]: ...
def grouping(kernel: int, /) -> tuple[int, int, int]: ...
def top_k(
    corpus: Corpus, queries: Array, mask: _Optional, passing: int, kernel: int, threads: int, k: int, /
) -> tuple[Array, Array]: ...
def range_search(
    corpus: Corpus,
    queries: Array,
    mask: _Optional,
    passing: int,
    kernel: int,
    threads: int,
    threshold: float,
    limit: int,
    /,
) -> tuple[Array, Array, Array]: ...
def similarity(corpus: Corpus, queries: Array, kernel: int, threads: int, out: int, /) -> None: ...
def pair_cosines(a: Array, b: Array, kernel: int, threads: int, out: Array, /) -> None: ...
def code_pitch(dim: int, /) -> int: ...
def sketch(corpus: Corpus, first: int, codes: Array, terms: Array, threads: int, /) -> None: ...
def review_centre(corpus: Corpus, live: int, /) -> tuple[Array, float, float]: ...
def read(corpus: Corpus, slots: _Optional, out: Array, threads: int, /) -> None: ...
def mark(mask: Array, slots: Array, value: bool, /) -> None: ...
def pack_mask(mask: Array, /) -> tuple[Array, int]: ...
def insert_ids(table: Array, ids: Array, first: int, end: int, /) -> None: ...
def find_ids(table: Array, ids: Array, wanted: Array, /) -> Array: ...
def describe_dlpack(capsule: Any, /) -> tuple[tuple[int, int, int, int, int, int], int, int]: ...
