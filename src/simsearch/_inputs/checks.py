"""Checks of the arguments that are not vectors."""

import math
import numbers
import operator
from collections.abc import Iterable
from typing import Any, get_args

import numpy as np

from .arrays import LARGEST_DIM, has_masked_values, host_values
from .dtypes import Array
from .libraries import library_of
from .protocols import Metric

METRICS: tuple[Metric, ...] = get_args(Metric)
LARGEST_ID = 2**63 - 1


class IdRangeError(ValueError):
    """An id that int64 cannot hold."""


def check_count(value: Any, name: str, least: int = 1) -> int:
    if type(value) is not int:
        if isinstance(value, bool | np.bool_) or not hasattr(value, "__index__"):
            raise TypeError(f"{name} must be an integer, but got {value!r}")
        try:
            value = operator.index(value)
        except TypeError:
            raise TypeError(f"{name} must be an integer, but got {value!r}") from None
    if value < least:
        raise ValueError(f"{name} must be {least} or more, but got {value}")
    return value  # type: ignore[no-any-return]


def check_dim(value: Any) -> int:
    if (dim := check_count(value, "dim")) > LARGEST_DIM:
        raise ValueError(f"dim must be at most {LARGEST_DIM:,}, but got {dim}")
    return dim


def check_metric(metric: Any) -> Metric:
    if not isinstance(metric, str) or metric not in METRICS:
        raise ValueError(f"metric must be one of {', '.join(METRICS)}, but got {metric!r}")
    return metric


def check_threshold(threshold: Any) -> float:
    if getattr(threshold, "ndim", None) == 0:
        threshold = threshold.item()
    if isinstance(threshold, bool) or not isinstance(threshold, numbers.Real):
        raise TypeError(f"threshold must be a number, but got {threshold!r}")
    try:
        value = float(threshold)
    except OverflowError:
        return -math.inf if threshold < 0 else math.inf
    if math.isnan(value):
        raise ValueError("threshold must be a number, but got NaN")
    return value


def _listed(value: Any, name: str) -> Array:
    if has_masked_values(value):
        raise ValueError(f"{name} has masked values; fill them or leave them out")
    try:
        return host_values(value)
    except ValueError as error:
        raise ValueError(f"{name} must be a flat list: {error}") from None


def check_bools(mask: Any) -> Array:
    values = _listed(mask, "mask")
    if values.dtype != bool and values.size:
        raise TypeError(f"mask must hold bools, but its dtype is {values.dtype}")
    return np.asarray(values, bool, "C")


def check_mask(mask: Array, rows: int, queries: int | None = None) -> Array:
    """Of bools, with a row for each of `queries` if that is given."""
    if mask.shape != ((rows,) if queries is None else (queries, rows)):
        raise ValueError(f"mask must have one bool for each of the {rows} rows, but its shape is {mask.shape}")
    return mask


def check_ids(ids: Any, name: str, *, for_lookup: bool = False, matrix: bool = False) -> Array:
    """One id or many, as a flat int64 array or, if `matrix` allows, a 2-D one.

    Ids that are `for_lookup` may be read in place, and those that int64 cannot hold are left out.
    """
    is_plain = isinstance(ids, (list, str, bytes)) or hasattr(ids, "shape") or hasattr(ids, "__array__")
    if not is_plain and isinstance(ids, Iterable) and not library_of(ids):
        ids = list(ids)
    values = _listed(ids, name)
    if values.ndim > 1 + matrix:
        raise ValueError(f"{name} must be a flat list {'or a matrix ' * matrix}of ids, but its shape is {values.shape}")
    shape = values.shape if values.ndim == 2 else (-1,)
    if values.dtype.kind not in "iu" and values.size:
        # NumPy makes floats or objects of a list whose integers do not all fit one type.
        values, dtype = np.array(ids if isinstance(ids, list) else values.tolist(), object), values.dtype
        if not all(type(i) is int or isinstance(i, np.integer) for i in values.flat):
            raise TypeError(f"{name} must hold integer ids, but its dtype is {dtype}")
        values = np.array([int(i) for i in values.flat], object)
    if (
        values.dtype.kind in "uO"
        and values.size
        and not -LARGEST_ID - 1 <= int(values.min()) <= int(values.max()) <= LARGEST_ID
    ):
        if not for_lookup:
            raise IdRangeError(f"{name} must fit int64, but got {max(int(values.min()), int(values.max()), key=abs)}")
        largest = np.uint64(LARGEST_ID) if values.dtype.kind == "u" else LARGEST_ID
        values = values[(values <= largest) & (values >= -LARGEST_ID - 1)]
    checked: Array = (
        np.require(values, np.int64, ["C", "A", "E"]) if for_lookup else np.array(values, np.int64, order="C")
    )
    return checked.reshape(shape)
