"""All that differs between operating systems. What one does not tell is empty, None or without limit."""

import math
import os
import threading
from collections.abc import Callable
from pathlib import Path, PurePosixPath

_ROOT = Path("/")


def after_fork(in_child: Callable[[], None]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=in_child)


def hold_during_fork(lock: "threading.RLock") -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


def text_of(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def allowed_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _quota_in(folder: Path) -> float:
    try:
        quota, period = (folder / "cpu.max").read_text().split()
    except (OSError, ValueError):
        try:
            quota, period = ((folder / f"cpu.cfs_{part}_us").read_text().strip() for part in ("quota", "period"))
        except OSError:
            return math.inf
    return int(quota) / int(period) if quota.isdigit() and period.isdigit() and int(period) else math.inf


def cgroup_quota(root: Path = _ROOT) -> float:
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


def free_bytes() -> int:
    try:
        with open("/proc/meminfo") as lines:
            return next(1024 * int(line.split()[1]) for line in lines if line.startswith("MemAvailable"))
    except (OSError, StopIteration):
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2


def cpu_model() -> str:
    return next((line for line in text_of(_ROOT / "proc/cpuinfo").splitlines() if line.startswith("model name")), "")


def card_models() -> list[str]:
    """Without starting any driver."""
    nvidia = sorted(_ROOT.glob("proc/driver/nvidia/gpus/*/information"))
    others = sorted(_ROOT.glob("sys/class/drm/card?/device/device"))
    return [*(text_of(path).partition("\n")[0] for path in nvidia), *map(text_of, others)]


def link_speed(pci_address: str, root: Path = _ROOT) -> float | None:
    """Of a PCIe device, in bytes a nanosecond. An idle link slows down, so this takes its highest rate."""
    folder = root / "sys/bus/pci/devices" / pci_address.lower()
    try:
        transfers = float(text_of(folder / "max_link_speed").partition(" ")[0])
        lanes = int(text_of(folder / "current_link_width"))
    except ValueError:
        return None
    coding = 0.8 if transfers < 8 else 128 / 130
    return transfers * coding * lanes / 8 if 0 < lanes <= 32 else None
