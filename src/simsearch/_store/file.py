"""Saving a state, and loading one. docs/file-format.md is the specification; sections.py has the container."""

import contextlib
import io
import json
import mmap
import os
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import numpy as np

from .. import _cpu
from .._atomic import check_regular
from .._devices.head import Basis
from .._devices.residency import Residency
from .._devices.rewrites import NO_SLOTS
from .._errors import FormatError
from .._filters.coding import Coding, Dictionary, float_keys
from .._inputs.checks import METRICS
from .._inputs.dtypes import STORABLE, Array, type_number
from .._inputs.values import ELEMENTS, HIGHEST, LOWEST, MOST_ATTRIBUTES, Kind
from . import attributes, upkeep
from .column import PIECE_BYTES, Column
from .heads import Chooser
from .ids import refuse_repeats
from .rows import Rows, Sketch
from .sections import NO_DTYPE, Header, Reader, write_sections
from .state import NONE, Layout, State

_DAY = 86_400_000_000
_DATETIMES = (-719_163 * _DAY, 2_932_898 * _DAY)  # years 1 to 9999, and a day for time zones


def _describe(coding: Coding) -> dict[str, Any]:
    return {
        "name": coding.name,
        "holds": coding.kind.value,
        "missing": coding.missing,
        "values": coding.dictionary.values,
    }


def write(file: BinaryIO, state: State, metadata: bytes, threads: int) -> None:
    state.bring_home()
    layout, slots = state.layout, state.ordered_slots()

    def pieces(column: Column) -> Iterator[Array | bytes]:
        step = max(1, PIECE_BYTES // column.row_bytes)
        yield from (column.take(slots[first : first + step]) for first in range(0, len(slots), step))
        yield bytes(column.overrun)

    def vectors() -> Iterator[Array]:
        step = max(1, PIECE_BYTES // (state.item_bytes * (state.dim or 1)))
        return (state.read(slots[first : first + step], threads).view(np.uint8) for first in range(0, len(slots), step))

    codings: list[Coding] = []

    def keys() -> Iterator[Array]:
        for attribute in state.attributes.values():
            coding, renumbered = attributes.renumbered(attribute, slots)
            codings.append(coding)
            yield renumbered

    def described() -> Iterator[bytes]:
        yield json.dumps(list(map(_describe, codings)), ensure_ascii=False).encode(errors="surrogatepass")

    sections: dict[str, Iterable[Any]] = {"metadata": [metadata], "keys": keys(), "attributes": described()}
    if state.size:
        rows, sketch = state.stored()
        sections["ids"] = pieces(rows.ids.column)
        if sketch.centre is not None:
            sections |= {"centre": [sketch.centre], "terms": pieces(sketch.terms), "codes": pieces(sketch.codes)}
        if head := upkeep.complete_host_head(state, threads):
            sections["basis"] = [head.basis.matrix]
            sections |= {name: pieces(column) for name, column in head.columns.items()}
        sections["vectors"] = vectors()
    unreviewed = state.size if state.next_sketch else min(state.size, state.changes - state.reviewed)
    dtype = NO_DTYPE if layout.dtype is None else type_number(layout.dtype)
    header = Header(
        METRICS.index(layout.metric), dtype, layout.rounds, state.dim or 0, state.size, state.next_id, unreviewed
    )
    write_sections(file, header, sections)


def _checked_values(kind: Kind, values: Any) -> list[Any]:
    element = {Kind.STRING: str, Kind.INTEGER: int}.get(ELEMENTS.get(kind, kind))
    if kind in ELEMENTS and set(map(type, values)) <= {list}:
        values = list(map(tuple, values))
        fits = {type(item) for items in values for item in items} <= {element}
    else:
        fits = set(map(type, values)) <= ({str} if kind is Kind.STRING else set())
    if not (fits and type(values) is list and len(set(values)) == len(values)):
        raise ValueError
    return values


def _key_range(coding: Coding) -> tuple[int, int]:
    if coding.is_coded:
        return 0, len(coding.dictionary.values) - 1
    if coding.kind is Kind.FLOAT:
        low, high = float_keys(np.array([-np.inf, np.inf])).tolist()
        return low, high
    limits = {Kind.UNKNOWN: (0, -1), Kind.BOOLEAN: (0, 1), Kind.INTEGER: (LOWEST, HIGHEST)}
    return limits.get(coding.kind, _DATETIMES)


def _read_codings(text: bytes) -> list[Coding]:
    try:
        codings = []
        for number, entry in enumerate(json.loads(text.decode(errors="surrogatepass") or "[]")):
            name, kind, missing = entry["name"], Kind(entry["holds"]), entry["missing"]
            free = type(missing) is int and (
                LOWEST <= missing <= HIGHEST if kind is Kind.INTEGER else missing == LOWEST
            )
            if type(name) is not str or name.startswith("$") or not free or number >= MOST_ATTRIBUTES:
                raise ValueError
            codings.append(Coding(name, number, kind, missing, Dictionary(_checked_values(kind, entry["values"]))))
        if len({coding.name for coding in codings}) < len(codings):
            raise ValueError
        return codings
    except (ValueError, TypeError, LookupError, RecursionError):
        raise FormatError("it is damaged: the description of its attributes makes no sense") from None


def _read_attributes(reader: Reader) -> attributes.Attributes:
    codings, count = _read_codings(reader.read("attributes").tobytes()), reader.header.rows
    keys = reader.read("keys", 8 * count * len(codings)).view(np.int64).reshape(len(codings), count)
    for coding, own in zip(codings, keys, strict=True):
        low, high = _key_range(coding)
        if ((own != coding.missing) & ((own < low) | (own > high))).any():
            raise FormatError(f"it is damaged: attribute {coding.name!r} has an impossible value")
    return {coding.name: attributes.filled(coding, own) for coding, own in zip(codings, keys, strict=True)}


def _read_ids(reader: Reader) -> Array:
    ids = reader.read("ids", 8 * reader.header.rows).view(np.int64)
    try:
        refuse_repeats(ids)
    except ValueError as error:
        raise FormatError(f"it is damaged: {error}") from None
    if len(ids) and int(ids.max()) >= reader.header.next_id:
        raise FormatError("it is damaged: it has an id above the largest that its header allows")
    return ids


def _fill(column: Column, reader: Reader, name: str) -> None:
    count = reader.header.rows
    reader.check_size(name, count * column.row_bytes + column.overrun)
    if reader.mapping is None:
        reader.read_into(name, column.allocate(count))
    else:
        column.borrow(reader.read(name)[: count * column.row_bytes].reshape(count, -1))


def _mapped_without_read_ahead(file: BinaryIO) -> Array | None:
    """Rescoring wants a few rows here and there, and the system would read megabytes around each."""
    with contextlib.suppress(OSError):  # no address space for a second mapping
        mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        mapping.madvise(mmap.MADV_RANDOM)
        return np.frombuffer(mapping, np.uint8)
    return None


def _read_head(reader: Reader, state: State, chooser: Chooser) -> None:
    dim = reader.header.dim
    columns, rest = divmod(reader.size("basis"), 4 * dim)
    if rest or columns % _cpu.HEAD_MULTIPLE or columns >= dim + _cpu.HEAD_MULTIPLE:
        raise FormatError("it is damaged: its basis has an impossible size")
    matrix = reader.read("basis").view(np.float32).reshape(dim, columns).copy()
    basis = Basis(matrix, whole=bool(reader.size("head low")))
    chooser.keep(basis, state)
    head = state.host_head(basis)
    for name, column in head.columns.items():
        _fill(column, reader, name)
    head.refresh()
    head.reached, head.was_whole = (state.count, head.reached[1]), True


def _read(file: BinaryIO, mapped: bool, verify: bool, residency: Residency) -> tuple[State, bytes]:
    reader = Reader(file, mapped)
    header, metadata = reader.header, reader.read("metadata").tobytes()
    dtype = None if header.dtype == NO_DTYPE else list(STORABLE.values())[header.dtype]
    layout = Layout(METRICS[header.metric], header.dim or None, dtype, bool(header.rounds))
    ids, count, dim = _read_ids(reader), header.rows, header.dim
    state = State(layout, residency, next_id=header.next_id, attributes=_read_attributes(reader))
    if not count or dtype is None:
        return state, metadata

    reader.check_size("vectors", count * dim * dtype.itemsize)
    sketch = Sketch(dim, None)
    if dim <= _cpu.MAX_SKETCH_DIM:
        sketch.centre = reader.read("centre", 4 * dim).view(np.float32).copy()
        _fill(sketch.terms, reader, "terms")
        _fill(sketch.codes, reader, "codes")
    if mapped:
        vectors = reader.read("vectors", verify=verify).view(dtype).reshape(count, dim)
        again = _mapped_without_read_ahead(file)
        rows = Rows(layout.metric, dim, dtype, vectors, None if again is None else again[reader.offset("vectors") :])
    else:
        rows = Rows(layout.metric, dim, dtype)
        reader.read_into("vectors", rows.vectors.allocate(count), verify=verify)
    slots = np.arange(count)
    rows.ids.column.put(slots, ids)
    rows.wrote(slots, 1)
    live = NONE.changed(slots, NO_SLOTS)
    state = state.but(rows=rows, sketch=sketch, live=live, next_place=count, changes=header.unreviewed)
    if state.chooser and reader.size("basis"):
        _read_head(reader, state, state.chooser)
    return state, metadata


def loads(data: bytes, residency: Residency) -> tuple[State, bytes]:
    return _read(io.BytesIO(data), False, True, residency)


def load(path: "str | os.PathLike[str]", mapped: bool, verify: bool, residency: Residency) -> tuple[State, bytes]:
    """Returns the state and the metadata."""
    check_regular(path, os.stat(os.fspath(path)).st_mode)  # opening a pipe would wait for a writer
    try:
        with open(path, "rb") as file:
            return _read(file, mapped, verify, residency)
    except FormatError as error:
        raise FormatError(f"cannot load {os.fsdecode(path)}: {error}") from None
