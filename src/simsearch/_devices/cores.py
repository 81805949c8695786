"""How many threads this process should use."""

import math
import os
from pathlib import Path, PurePosixPath


def _quota_in(folder: Path) -> float:
    try:
        quota, period = (folder / "cpu.max").read_text().split()
    except (OSError, ValueError):
        try:
            quota, period = ((folder / f"cpu.cfs_{part}_us").read_text().strip() for part in ("quota", "period"))
        except OSError:
            return math.inf
    return int(quota) / int(period) if quota.isdigit() and period.isdigit() and int(period) else math.inf


def cgroup_quota(root: Path = Path("/")) -> float:
    """In cores: the tightest limit on this process's control group or one above it, of version 1 or 2."""
    try:
        lines = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return math.inf
    quota = math.inf
    for _, controllers, path in (line.split(":", 2) for line in lines if line.count(":") >= 2):
        if controllers and "cpu" not in controllers.split(","):
            continue
        group = PurePosixPath(path.lstrip("/"))
        mount = root / "sys/fs/cgroup" / ("cpu" if controllers else "")
        quota = min(quota, *(_quota_in(mount / level) for level in (group, *group.parents)))
    return quota


def available_cores(quota: float) -> int:
    """What the affinity mask and the quota allow."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, math.ceil(min(cores, quota)))


def default_threads(cores: int) -> int:
    """OMP_NUM_THREADS where it is set, but never more than the cores."""
    asked = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return min(cores, int(asked)) if asked.isdecimal() and int(asked) else cores
