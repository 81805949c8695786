"""What every device can do, and what it is given to do it with."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from .. import _cpu
from .._inputs.arrays import DeviceArray, Vectors
from .._inputs.checks import METRICS
from .._inputs.dtypes import FLOAT32, Array, storage_dtype, type_number
from .names import DeviceName, Kernel

# Scale the allowance for error in every bound, its part for rounding, and that for a head's tail. Tests lower them, to
# show that they notice.
TRUST = (1.0, 1.0, 1.0)


def bare_corpus(metric: str, count: int, dim: int, vectors: Array | None) -> _cpu.Corpus:
    """Of an array with no index. Without `vectors`, they are on a GPU or are not read."""
    stored = type_number(FLOAT32 if vectors is None else storage_dtype(vectors.dtype))
    return _cpu.Corpus(
        METRICS.index(metric), count, dim, stored, vectors, None, None, None, None, None, None, None, TRUST
    )


class Keys(Protocol):
    """The column of an attribute."""

    @property
    def pages(self) -> _cpu.Pages: ...


class OwnFilters(NamedTuple):
    programs: _cpu.Programs
    columns: Sequence[Keys | None]  # by the programs' numbers for them; None where no program names it


class Grouping(NamedTuple):
    groups: _cpu.Groups
    column: Keys


class Selection(NamedTuple):
    """The slots that a search is over."""

    mask: Array | None  # packed; None for all of them
    passing: int
    tag: int = 0  # equal tags mean equal masks, so a GPU may keep its copy; 0: it is used once
    own: OwnFilters | None = None  # a further filter for each query
    grouping: Grouping | None = None


class Resident(NamedTuple):
    """A target as a GPU finds it."""

    corpus: _cpu.Corpus
    rows: Any  # the module's Mirror, the caller's DeviceArray, or None if they must be streamed
    has_vectors: bool
    own_keys: Sequence[Any] = ()  # the module's KeyMirror for each of OwnFilters.columns
    group_keys: Any = None
    borrowed: object = None  # what those rows point into


class Place(NamedTuple):
    """Where a GPU call runs."""

    workspace: Any
    stream: int | None  # the caller's, if it has arrays on the device
    threads: int


class Target(Protocol):
    """What is searched: one state of an index, or the array of a one-shot call."""

    @property
    def array(self) -> DeviceArray | None:
        """The caller's, whose stream has to be followed."""

    @property
    def chooser(self) -> Any:
        """None, unless it may have a head. It is then a `Headed`."""

    def on_host(self) -> _cpu.Corpus: ...

    def before_gpu(self, gpu: Any) -> None:
        """Called while none of that GPU's locks is held."""

    def on_gpu(self, gpu: Any, place: Place, selection: Selection) -> Resident: ...


class Headed(Protocol):
    """Each gives the head for this search, or None if it is not ready."""

    def head_on_host(self, route: "Route") -> _cpu.Head | None: ...

    def head_on_gpu(self, route: "Route", place: Place, resident: Resident) -> Any: ...


@dataclass(frozen=True, slots=True)
class Route:
    device: "Device"
    kernel: Kernel
    threads: int
    seconds: float  # as predicted
    reason: str
    named: bool = False  # the caller asked for this device, so no other may answer
    settled: bool = True  # choosing again would give the same, and note or warn of nothing
    any_scan: bool = False  # no kernel was named, so the device may scan more finely instead


class Device(Protocol):
    """Each search raises BadRowError, and on a GPU DeviceError."""

    @property
    def name(self) -> DeviceName: ...

    def best_kernel(self, sketch: bool) -> Kernel: ...

    def kernels(self, *, thorough: bool = False) -> dict[str, Kernel]:
        """With `thorough`, it may load a library or ask for a permission that one of them needs."""

    def top_k(
        self, route: Route, target: Target, selection: Selection, queries: Vectors, k: int
    ) -> tuple[Any, Any, int]:
        """Scores, ids, and the most results that any query has."""

    def within(
        self, route: Route, target: Target, selection: Selection, queries: Vectors, threshold: float, limit: int
    ) -> tuple[Array, Array, Array]:
        """Offsets, scores and ids. Raises TooManyResultsError."""

    def matrix(self, route: Route, target: Target, selection: Selection, queries: Vectors, rows: int) -> Any: ...

    def scores(self, route: Route, target: Target, selection: Selection, queries: Vectors, slots: Array) -> Array: ...

    def pairs(self, route: Route, a: Vectors, b: Vectors, atomic: bool) -> Any: ...
