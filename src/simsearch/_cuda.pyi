"""A GPU extension module. csrc/bindings/gpu_module.cpp says what each of these does."""

from collections.abc import Callable
from typing import Any, TypeAlias

from ._cpu import Corpus as _Corpus
from ._inputs.dtypes import Array

ARCHITECTURES: str
MAX_ROWS: int

_View: TypeAlias = tuple[int, int, int, int, int, int]
_Operand: TypeAlias = Array | _View
_Place: TypeAlias = tuple[Workspace, int | None, int]
_Resident: TypeAlias = Mirror | _View | None

class Corpus(_Corpus): ...

class Workspace:
    def __init__(self, device: int, scratch: int, /) -> None: ...

class Mirror:
    def update(self, place: _Place, corpus: Corpus, removed: Array, /) -> None: ...

def device_count() -> int: ...
def describe(device: int, /) -> tuple[str, int, int]: ...
def free_memory(device: int, /) -> int: ...
def memory_use() -> tuple[int, int]: ...
def kernels(device: int, may_load: bool, /) -> list[tuple[str, bool, str]]: ...
def mirror_host(place: _Place, corpus: Corpus, capacity: int, with_vectors: bool, /) -> Mirror: ...
def mirror_device(place: _Place, corpus: Corpus, vectors: _View, /) -> Mirror: ...
def download(place: _Place, vectors: _View, out: Array, /) -> None: ...
def top_k(
    place: _Place,
    corpus: Corpus,
    resident: _Resident,
    queries: _Operand,
    mask: Array | None,
    passing: int,
    kernel: int,
    k: int,
    make_results: Callable[[], tuple[tuple[Any, int], ...]],
    /,
) -> tuple[Any, Any]: ...
def range_search(
    place: _Place,
    corpus: Corpus,
    resident: _Resident,
    queries: _Operand,
    mask: Array | None,
    passing: int,
    kernel: int,
    threshold: float,
    limit: int,
    /,
) -> tuple[Array, Array, Array]: ...
def similarity(
    place: _Place, corpus: Corpus, resident: _Resident, queries: _Operand, kernel: int, out: int, /
) -> None: ...
def pair_cosines(place: _Place, a: _Operand, b: _Operand, atomic: bool, out: int, /) -> None: ...
