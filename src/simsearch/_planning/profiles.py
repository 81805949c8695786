"""Machine profiles: the built-in ones, and the cache of this machine's own."""

import hashlib
import json
import math
import os
import platform
import warnings
from pathlib import Path
from typing import Any

from .. import __version__, _cpu
from .._atomic import replacing
from .._devices.card import Card
from .._devices.cpu import cpu
from .._system import card_models, cpu_model, link_speed, text_of
from .cards import carried_over
from .cost import Grouping, Profile, Rates

CPU_ROUTES = {route: cpu.expected_kernel(sketch=route != "floats") for route in ("floats", "sketching", "index")}
_MULTIPLY = {"avx2-int8": 0.010, "avx512-int8": 0.005, "amx-int8": 0.0022}.get(CPU_ROUTES["index"].name, 0.017)
_MULTIPLY_FLOATS = 0.015 if CPU_ROUTES["floats"].name == "avx512" else 0.027
CENTRE_NANOSECONDS = 40e3  # to fetch a sample of a corpus on the device, and send its centre back

# Our own kernels on 16 Xeon cores and an H100. The CPU's rates are about a quarter above what a quiet host calibrates
# to, since most hosts are busier. `plain` and `row` are an EPYC core's, and a tenth of that for a team.
DEFAULT = Profile(
    name="default",
    threads=16,
    cpu={
        "floats": Rates(10e3, 1.2, 0.13, 0.05, _MULTIPLY_FLOATS, plain=0.04),
        "sketching": Rates(14e3, 2, 0.13, 0.16, _MULTIPLY, 0.4, plain=0.02, row=30),
        "index": Rates(6e3, 2, 0.12, 0.03, _MULTIPLY, plain=0.02, row=3),
    },
    team={
        "floats": Rates(40e3, 0.06, 0.01, 0.008, _MULTIPLY_FLOATS / 13, plain=0.004),
        "sketching": Rates(64e3, 0.08, 0.01, 0.014, _MULTIPLY / 10, 0.8, plain=0.002, row=3),
        "index": Rates(26e3, 0.1, 0.012, 0.008, _MULTIPLY / 10, plain=0.002, row=0.3),
    },
    grouping={route: Grouping(*_cpu.grouping(kernel.number)) for route, kernel in CPU_ROUTES.items()},
    gpu={
        "floats": Rates(45e3, 0.015, 0.0015, 0.00033, 1.4e-5),
        "sketching": Rates(85e3, 0.015, 0.0015, 0.0006, 1.7e-6, 0.85),
        "index": Rates(45e3, 0.17, 0.0015, 0.00033, 1.7e-6),
        "streamed floats": Rates(60e3, 0.13, 0.003, 0.018, 1e-6, first=0.07),
        "streamed sketching": Rates(70e3, 0.16, 0.005, 0.018, 3e-7, 0.85, first=0.07),
    },
    upload=0.025,
    start=500e6,
)

# The reference study's laptop: 16 ns an element on the CPU, 32 microseconds a call on the GPU, and batches 22 times
# faster there. It measured a GPU win from 3,072 dimensions on, and a loss up to 1,536.
REFERENCE = Profile(
    name="reference",
    threads=1,
    team={},
    cpu=dict.fromkeys(DEFAULT.cpu, Rates(700, 0, 0, 0, 16)),
    grouping=dict.fromkeys(DEFAULT.cpu, Grouping(0, 1, 0)),
    gpu=dict.fromkeys(DEFAULT.gpu, Rates(32e3, 0, 0, 0, 16 / 22)),
    upload=0,
    start=0,
    crossover_dim=3000,
)


def for_card(profile: Profile, card: Card | None) -> Profile:
    """Until a GPU has started, it is taken to be a fast one, so that any work that might pay for it looks."""
    if card is None or profile.gpu != DEFAULT.gpu:  # or it was calibrated
        return profile
    return carried_over(profile, card, link_speed(card.pci_address))


def _hardware() -> str:
    """Tells machines apart without starting a GPU."""
    model, cards = cpu_model(), card_models()
    visible = [os.environ.get(f"{vendor}_VISIBLE_DEVICES") for vendor in ("CUDA", "HIP")]
    return repr([__version__, platform.machine(), model, os.cpu_count(), _cpu.instruction_sets(), cards, visible])


def cache_path() -> Path:
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder = os.environ.get("SIMSEARCH_CACHE_DIR") or os.path.join(caches, "simsearch")
    return Path(folder, f"profile-{hashlib.sha256(_hardware().encode()).hexdigest()[:16]}.json")


_unsaved: list[Profile] = []


def remember(profile: Profile) -> None:
    path = cache_path()
    _unsaved.clear()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            file.write(json.dumps({"hardware": _hardware(), "profile": profile._asdict()}, indent=1).encode())
    except OSError as error:
        _unsaved.append(profile)
        warnings.warn(f"the profile holds for this process only: {error}", RuntimeWarning, stacklevel=4)


def _amount(value: Any, least: float = 0) -> float:
    if not least <= value < math.inf:
        raise ValueError(value)
    return float(value)


def _rates(values: Any) -> Rates:
    _amount(sum(values), 1e-12)
    return Rates._make(map(_amount, values))  # which refuses a model with other terms


def cached() -> Profile | None:
    """None if there is no cache, or it is damaged, or of other hardware or another version."""
    if _unsaved:
        return _unsaved[0]
    try:
        stored = json.loads(text_of(cache_path()))
        fields = stored["profile"]
        if stored["hardware"] != _hardware():
            return None
        # Earlier releases have no rate for `first`, and 0 leaves that term out.
        first = [0] if len(fields["gpu"]["index"]) == Rates._fields.index("first") else []
        cpu_rates, team, gpu = (
            {route: _rates(fields[side][route] + first) for route in getattr(DEFAULT, side)}
            for side in ("cpu", "team", "gpu")
        )
        return Profile(
            name="calibrated",
            threads=int(_amount(fields["threads"], 1)),
            cpu=cpu_rates,
            gpu=DEFAULT.gpu if fields["upload"] == DEFAULT.upload else gpu,  # if no GPU was measured
            team=team,
            grouping=DEFAULT.grouping,
            upload=_amount(fields["upload"]),
            start=_amount(fields["start"]),
        )
    except (ValueError, TypeError, LookupError, OverflowError, RecursionError):
        return None
