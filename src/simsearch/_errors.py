"""Exceptions and warnings. The extension modules raise all but FormatError by name."""

import re
import sys
import warnings


class DeviceError(RuntimeError):
    """A device or kernel that was asked for by name cannot run."""

    __module__ = "simsearch"


class CallDeclinedError(DeviceError):
    """The device cannot take this call, but nothing is wrong with it."""


class FormatError(ValueError):
    """A file is damaged, or is not of a kind that this release reads."""

    __module__ = "simsearch"


class BadRowError(Exception):
    """(0 for the queries or 1 for the corpus, a row). The caller knows the argument's name, and rewords it."""


class TooManyResultsError(Exception):
    """A range search passed its limit."""


warned: set[str] = set()


def warn_caller(message: str, category: type[Warning], *between: str) -> None:
    """At the caller's own line: the first that is neither in this package nor in one of those `between`."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in (__package__, *between):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, category, stacklevel=level)


def warn_once(message: str) -> None:
    """Once for each cause, whatever the sizes in it."""
    cause = re.sub(r"(?<= )\d+", "", message)
    if cause not in warned:
        warned.add(cause)
        warn_caller(message, RuntimeWarning)


def spoilt_index_error() -> ValueError:
    """For a BadRowError among rows that were checked when they were added."""
    return ValueError("the index's vectors hold NaN or infinity: its array or file has changed")
