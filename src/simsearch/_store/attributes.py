"""Attributes: a column of keys for each, and writing values into them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from .. import _cpu
from .._filters.coding import Coding, Dictionary
from .._inputs.dtypes import Array
from .._inputs.values import LOWEST, MOST_ATTRIBUTES, Values
from .column import Column

_PAGE_SHIFT = 14  # set_attributes copies each page that it touches


class Attribute(NamedTuple):
    coding: Coding
    column: Column


Attributes: TypeAlias = Mapping[str, Attribute]


def key_column() -> Column:
    return Column(shift=_PAGE_SHIFT, multiple=_cpu.PREDICATE_ROWS)


def filled(coding: Coding, keys: Array) -> Attribute:
    """With a key for each of the first slots."""
    column = key_column()
    column.put(np.arange(len(keys)), keys)
    return Attribute(coding, column)


def emptied(attributes: Attributes) -> Attributes:
    return {
        name: Attribute(replace(held.coding, dictionary=Dictionary()), key_column())
        for name, held in attributes.items()
    }


def _with_another_missing_key(attribute: Attribute, count: int, also: Array) -> Attribute:
    """For the one integer in 2^64 that stood for a missing value until it came."""
    keys = attribute.column.take(np.arange(count))
    taken = np.concatenate([keys, also])
    free = int(np.setdiff1d(LOWEST + 2**62 + np.arange(len(taken) + 1), taken)[0])
    return filled(replace(attribute.coding, missing=free), np.where(keys == attribute.coding.missing, free, keys))


def encoded(
    attributes: Attributes, given: Mapping[str, Values], count: int, rows: int
) -> tuple[Attributes, dict[str, Array]]:
    """The attributes of an index of `count` slots, ready for these values of so many rows, and the keys of those."""
    ready, keys = dict(attributes), {}
    if len(ready.keys() | given.keys()) > MOST_ATTRIBUTES:
        raise ValueError(f"an index can have {MOST_ATTRIBUTES:,} attributes, and this one has {len(ready):,} already")
    for name, values in given.items():
        held = ready.get(name) or filled(Coding(name, len(ready)), np.full(count, LOWEST))
        held = Attribute(held.coding.taking(values.kind), held.column)
        present = held.coding.encode(values)
        if not held.coding.is_coded and (present == held.coding.missing).any():
            held = _with_another_missing_key(held, count, present)
        if values.present is None and len(present) == rows:
            keys[name] = present
        else:
            keys[name] = np.full(rows, held.coding.missing)
            keys[name][values.present] = present
        ready[name] = held
    return ready, keys


def write(attributes: Attributes, keys: Mapping[str, Array], slots: Array, replaced: Array | None) -> None:
    """Into new slots. An attribute that is not given comes from the slot that a row replaces, where that is not -1."""
    for name, (coding, column) in attributes.items():
        if (own := keys.get(name)) is None:
            own = np.full(len(slots), coding.missing)
            if replaced is not None:
                own[replaced >= 0] = column.take(replaced[replaced >= 0])
        column.put(slots, own)


def overwritten(attributes: Attributes, keys: Mapping[str, Array], slots: Array) -> Attributes:
    """With other values in live slots. Earlier states keep theirs."""
    changed = dict(attributes)
    for name, own in keys.items():
        changed[name] = Attribute(attributes[name].coding, attributes[name].column.forked(slots))
        changed[name].column.put(slots, own)
    return changed


def renumbered(attribute: Attribute, slots: Array) -> tuple[Coding, Array]:
    """The keys of these slots, with a dictionary of just their values."""
    coding, keys = attribute.coding, attribute.column.take(slots)
    if not coding.is_coded:
        return coding, keys
    present = keys != coding.missing
    used = np.zeros(len(coding.dictionary.values), bool)
    used[keys[present]] = True
    keys[present] = (np.cumsum(used) - 1)[keys[present]]
    return replace(
        coding, dictionary=Dictionary(map(coding.dictionary.values.__getitem__, np.flatnonzero(used).tolist()))
    ), keys
