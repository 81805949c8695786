"""The cost model: a pure function of the work and a machine's profile."""

import math
from typing import NamedTuple

ROW_OVERHEAD = 48  # what handling a row costs beyond its elements, in elements
FLOAT_PAIR_OVERHEAD = 8  # what a pair in a CPU's float32 panel costs beyond its multiply-adds, in multiply-adds
WORTH_THREADS = 80e-6  # seconds; a shorter search stays on one thread
# Seconds. A team's short search of an index takes up to twice its fitted time, and varies with the machine's load,
# while a GPU's is steady. This sends the close cases to a GPU that holds the index.
_TEAM_MARGIN = 30e-6
_CENTRE_SAMPLE = 240
_PAIRS_IN_FLIGHT = 2**21
_FIRST_BYTES = 2**25  # two of the pieces in which rows are copied to a GPU
_FEW_ROWS, _FEW_VALUES = 2**16, 2**22


class Work(NamedTuple):
    queries: int
    rows: int
    dim: int
    k: int
    item_bytes: int = 4
    indexed: bool = False  # the rows have a sketch
    on_gpu: bool = False  # the rows are there already
    streamed: bool = False  # an index that is too large to stay there


class Rates(NamedTuple):
    """Nanoseconds for each of the quantities that `cpu_quantities` and `gpu_quantities` count."""

    call: float
    query: float  # element of a query
    hit: float  # element of a row that is rescored
    read: float  # byte of the corpus, or element where it is sketched or only its sketch is read
    multiply: float  # multiply-add
    sample: float = 0  # element of a row that is sampled for a centre
    plain: float = 0  # multiply-add on the CPU, for a query that is in no panel
    row: float = 0  # row on the CPU, beyond ROW_OVERHEAD
    first: float = 0  # byte at the start of a stream, where nothing overlaps its copy yet


class Grouping(NamedTuple):
    """How a CPU kernel takes its queries: one by one up to `few` of them or `few_rows` rows, and then in panels."""

    few: int
    panel: int
    few_rows: int


class Profile(NamedTuple):
    """One machine."""

    name: str
    threads: int
    cpu: dict[str, Rates]  # of one thread, by route: "floats", "sketching", "index"
    team: dict[str, Rates]  # of `threads` together
    grouping: dict[str, Grouping]  # of those routes' kernels
    gpu: dict[str, Rates]  # those routes, and "streamed floats" and "streamed sketching" for rows on the host
    upload: float  # nanoseconds for each byte from the host
    start: float  # nanoseconds to start the GPU
    crossover_dim: int | None = None  # where set, this decides single queries on host data


class Estimate(NamedTuple):
    seconds: float
    sketch: bool


def _quantities(work: Work, route: str, pairs: int) -> Rates:
    width = work.dim + ROW_OVERHEAD
    k = max(1, min(work.k, work.rows))
    hits = k * (1 + math.log(max(1, work.rows) / k)) if work.rows else 0
    return Rates(
        call=1,
        query=work.queries * width,
        hit=work.queries * hits * (width + 200),
        read=work.rows * width * (1 if route == "index" else work.item_bytes),
        multiply=pairs * width,
        sample=min(work.rows, _CENTRE_SAMPLE) * width if route.endswith("sketching") else 0,
    )


def _padded_pairs(work: Work, panel: int) -> int:
    return -(-work.queries // panel) * panel * work.rows


def cpu_quantities(work: Work, route: str, grouping: Grouping) -> Rates:
    if work.queries > grouping.few and work.rows > grouping.few_rows:
        pairs = _padded_pairs(work, grouping.panel)
        width = work.dim + (FLOAT_PAIR_OVERHEAD if route == "floats" else ROW_OVERHEAD)
        return _quantities(work, route, pairs)._replace(multiply=pairs * width, row=work.rows)
    counts = _quantities(work, route, work.queries * work.rows)
    return counts._replace(multiply=0, plain=counts.multiply, row=work.rows)


def gpu_quantities(work: Work, route: str) -> Rates:
    few, tile = (8, 32 if work.queries <= 96 else 128) if route.endswith("floats") else (4, 64)
    # Beyond a few queries, a kernel multiplies whole tiles, and one takes as long on an empty device as on a full one.
    pairs = work.queries * work.rows if work.queries <= few else max(_padded_pairs(work, tile), _PAIRS_IN_FLIGHT)
    counts = _quantities(work, route, pairs)
    return counts._replace(first=min(counts.read, _FIRST_BYTES)) if route.startswith("streamed") else counts


def _seconds(rates: Rates, counts: Rates) -> float:
    return sum(rate * count for rate, count in zip(rates, counts, strict=True)) * 1e-9


def cpu_seconds(profile: Profile, work: Work, route: str, threads: int) -> float:
    grouping = profile.grouping[route]
    # One thread widens a narrow type no sooner than it reads float32. Only a team is bound by memory.
    alone = _seconds(profile.cpu[route], cpu_quantities(work._replace(item_bytes=4), route, grouping))
    if alone < WORTH_THREADS or 1 in (threads, profile.threads):
        return alone
    # Speed is taken to grow evenly from one thread to as many as were measured.
    together = _seconds(profile.team[route], cpu_quantities(work, route, grouping))
    together += _TEAM_MARGIN if work.indexed else 0
    gain = min(max(1, alone / together), profile.threads)
    return alone / (1 + (gain - 1) * min(1, (threads - 1) / (profile.threads - 1)))


def gpu_seconds(profile: Profile, work: Work, route: str) -> float:
    seconds = _seconds(profile.gpu[route], gpu_quantities(work, route))
    if route.startswith("streamed"):  # copying and scanning overlap, so the slower one counts
        resident = route.removeprefix("streamed ")
        return max(seconds, _seconds(profile.gpu[resident]._replace(call=0), gpu_quantities(work, resident)))
    return seconds + (work.rows * work.dim * profile.upload * 1e-9 if work.streamed else 0)


def routes(work: Work, on_gpu: bool) -> dict[str, bool]:
    """The ways to do the work on one side, and whether each scans a sketch."""
    if work.indexed:
        return {"index": True}
    prefix = "streamed " if on_gpu and not work.on_gpu else ""
    return {f"{prefix}floats": False, f"{prefix}sketching": True}


def few_rows_seconds(profile: Profile, work: Work, threads: int) -> float:
    """Of csrc/cpu/few_rows.h, which stands in for any kernel that was not named. The profile's float32 scan sets its
    pace, and threads share only the queries."""
    if work.rows > _FEW_ROWS or work.rows * work.dim > _FEW_VALUES:
        return math.inf
    rates, width = profile.cpu["floats"], work.dim + ROW_OVERHEAD
    products = max(work.rows, 16) * (work.dim + FLOAT_PAIR_OVERHEAD)
    rescored = min(work.k, work.rows) * (width + 200)
    laying_out = work.rows * width * rates.query  # as a batch's queries are
    answering = work.queries * (products * rates.multiply + rescored * rates.hit)
    if (sharers := min(threads, profile.threads, work.queries // 6)) > 1:
        answering = min(answering, profile.team["floats"].call + 2.5 * answering / sharers)
    return (rates.call + laying_out + answering) * 1e-9


def on_cpu(profile: Profile, work: Work, threads: int) -> Estimate:
    best = min(Estimate(cpu_seconds(profile, work, route, threads), s) for route, s in routes(work, False).items())
    return best._replace(seconds=min(best.seconds, few_rows_seconds(profile, work, threads)))


def on_gpu(profile: Profile, work: Work) -> Estimate:
    """Once the GPU has started and, for an index, holds it."""
    return min(Estimate(gpu_seconds(profile, work, route), sketch) for route, sketch in routes(work, True).items())


def setup_seconds(profile: Profile, work: Work, started: bool) -> float:
    """What the GPU costs once: its start, and the copy of an index."""
    copied = work.rows * work.dim * (work.item_bytes + 1) if work.indexed and not work.on_gpu else 0
    return ((0 if started else profile.start) + (500e3 + copied * profile.upload if copied else 0)) * 1e-9
