"""How many threads this process should use."""

import math
import os

from .._system import allowed_cores


def available_cores(quota: float) -> int:
    """What the affinity mask and the quota allow."""
    return max(1, math.ceil(min(allowed_cores(), quota)))


def default_threads(cores: int) -> int:
    """OMP_NUM_THREADS where it is set, but never more than the cores."""
    asked = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return min(cores, int(asked)) if asked.isdecimal() and int(asked) else cores
