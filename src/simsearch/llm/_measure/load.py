"""When requests arrive, and what the client does with them."""

import itertools
import random
from collections.abc import Mapping
from dataclasses import dataclass, field

from .._errors import SettingError, check_choice, check_count, check_positive

ARRIVALS = ("poisson", "constant")
TARGETS = ("ttft", "tpot", "e2e")


@dataclass(frozen=True, kw_only=True)
class Load:
    """Requests arrive at `rate` a second, or from `concurrency` users in a closed loop, or else all at once."""

    rate: float | None = None
    arrival: str = "poisson"
    concurrency: int | None = None
    max_in_flight: int | None = None
    warmup: int = 1
    timeout: float = 600
    slo: Mapping[str, float] = field(default_factory=dict)
    keep_cache: bool = False
    repeats: int = 1

    def __post_init__(self) -> None:
        check_positive("rate", self.rate)
        check_choice("arrival", self.arrival, ARRIVALS)
        check_count("concurrency", self.concurrency)
        check_count("max_in_flight", self.max_in_flight)
        check_count("warmup", self.warmup, 0, optional=False)
        check_count("repeats", self.repeats, optional=False)
        check_positive("timeout", self.timeout, optional=False)
        if self.rate and self.concurrency:
            raise SettingError(
                "concurrency", "is a closed loop, which has no rate; to cap a rate, set the most in flight"
            )
        if not isinstance(self.slo, Mapping):
            raise SettingError("slo", f"must map {', '.join(TARGETS)} to milliseconds, got {self.slo!r}")
        for measure, limit in self.slo.items():
            check_choice("slo", measure, TARGETS)
            check_positive("slo", limit, optional=False)
        # So that 2 and 2.0 name the same point of a sweep.
        object.__setattr__(self, "rate", self.rate and float(self.rate))
        object.__setattr__(self, "timeout", float(self.timeout))
        object.__setattr__(self, "slo", {measure: float(limit) for measure, limit in self.slo.items()})


def arrival_times(load: Load, count: int, seed: int) -> list[float]:
    """Seconds from the start of an open-loop run."""
    if load.rate is None or count < 2:
        return [0.0] * count
    if load.arrival == "constant":
        return [number / load.rate for number in range(count)]
    rng = random.Random(f"arrivals/{seed}")
    times = [0.0, *itertools.accumulate(rng.expovariate(1) for _ in range(count - 1))]
    # Unscaled, 100 arrivals miss the rate by 10% on average, which would blur a sweep.
    scale = (count - 1) / load.rate / times[-1]
    return [time * scale for time in times]
