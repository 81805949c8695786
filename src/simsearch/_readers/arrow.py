"""Parquet, and Arrow's own files and streams: a column of lists, or a column for each dimension."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .._errors import FormatError
from .._extras import needs_extra
from .._inputs.columns import from_arrow, is_arrow_list, is_spark_vector
from . import tables
from .contents import Column, Found, Request, parsing
from .names import is_label_name
from .packing import check_array_size
from .tables import FRACTION, FRACTIONS, LIST, NUMBER, OPAQUE, OTHER, TEXT, WHOLE, WHOLES, Field

with needs_extra("parquet", "Reading Parquet or Arrow"):
    import pyarrow
    import pyarrow.compute
    import pyarrow.parquet

_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"  # each message starts with its first half


def _kind(of: Any) -> str:
    types, of = pyarrow.types, getattr(of, "storage_type", of)
    if is_spark_vector(of):
        return FRACTIONS
    if is_arrow_list(of):
        others = OPAQUE if of.value_type.num_fields else OTHER
        return {FRACTION: FRACTIONS, WHOLE: WHOLES}.get(_kind(of.value_type), others)
    if types.is_dictionary(of):
        return _kind(of.value_type)
    if types.is_floating(of) or types.is_integer(of):
        return FRACTION if types.is_floating(of) else WHOLE
    return TEXT if "string" in str(of) and not of.num_fields else OPAQUE if "binary" in str(of) else OTHER


def _leaves(
    columns: Any, around: Field = (), way: tuple[int, ...] = ()
) -> Iterator[tuple[Field, Any, tuple[int, ...]]]:
    """Each with its type, and the way to it: which of the columns of that name, then a place in each struct."""
    seen: Counter[str] = Counter()
    for place, column in enumerate(columns):
        further = (*way, place if way else seen[column.name])
        seen[column.name] += 1
        if pyarrow.types.is_struct(column.type) and not is_spark_vector(column.type):
            yield from _leaves(column.type, (*around, column.name), further)
        else:
            yield (*around, column.name), column.type, further


def _open(path: str) -> tuple[Any, Callable[[list[str]], Any]]:
    """The schema, and a function that reads at least the named ones of its columns."""
    source = pyarrow.memory_map(path)
    start = source.read_at(6, 0)
    if (is_stream := start.startswith(_END_OF_STREAM[:4])) or start == b"ARROW1":
        if is_stream and source.read_at(8, max(0, source.size() - 8)) != _END_OF_STREAM:
            raise FormatError("the file is truncated: it lacks the mark that ends an Arrow stream")
        table = (pyarrow.ipc.open_stream if is_stream else pyarrow.ipc.open_file)(source).read_all()
        table.validate(full=True)  # or bad offsets would lead outside the file
        return table.schema, lambda names: table
    file = pyarrow.parquet.ParquetFile(source)
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    check_array_size(4 * sum(group.column(n).num_values for group in groups for n in range(group.num_columns)), path)

    def load(names: list[str]) -> Any:
        table = file.read(names)
        if names and len(table) != file.metadata.num_rows:
            raise FormatError(f"the file is damaged: it has {len(table):,} of its {file.metadata.num_rows:,} rows")
        return table

    return file.schema_arrow, load


def _column(table: Any, name: str, way: tuple[int, ...]) -> Any:
    column = table.column(table.schema.get_all_field_indices(name)[way[0]])
    return pyarrow.compute.struct_field(column, list(way[1:])) if way[1:] else column


def _as_labels(column: Any) -> Column:
    whole = pyarrow.types.is_integer(column.type) and not column.null_count
    return np.asarray(column) if whole else list(column.to_pylist())


def read(request: Request) -> Found:
    with parsing("Parquet or Arrow"):
        schema, load = _open(request.path)
        leaves = list(_leaves(schema))
        fields, kinds = [field for field, *_ in leaves], "".join(_kind(of) for _, of, _ in leaves)
        names = [".".join(field) for field in fields]
        # pandas' index is never a dimension, whatever it is called.
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        roles = "".join(
            TEXT if name in index and kind in NUMBER and not is_label_name(name) else kind
            for name, kind in zip(names, kinds, strict=True)
        )
        vector = tables.pick_vector(fields, roles, "", request)
        for place in vector:
            if kinds[place] not in (NUMBER if vector[1:] else NUMBER + LIST):
                raise FormatError(f"column {names[place]!r} is of type {leaves[place][1]}, not numbers")

        def columns_at(places: list[int]) -> list[tuple[str, Any]]:
            table = load(list(dict.fromkeys(fields[place][0] for place in places)))
            return [(names[place], _column(table, fields[place][0], leaves[place][2])) for place in places]

        parts = columns_at(vector)
        labels: dict[str, Column | None] = {}
        candidates = tables.label_columns(fields, roles, [fields[place] for place in vector]) if request.labels else {}
        for name, place in candidates.items():  # each is read only if those before it are constants
            labels |= tables.by_name((name, _as_labels(it)) for _, it in columns_at(tables.namesakes(names, place)))
            if (column := labels[name]) is None or (len(column) > 1 and tables.tells_rows_apart(name, column)):
                break
        others = sorted({*range(len(fields))} - {*vector}) if request.columns else []
        wanted = columns_at([place for place in others if request.wants(names[place])]) if others else []
        try:
            table = pyarrow.table([column for _, column in parts], [name for name, _ in parts])
            vectors = from_arrow(table, "its", lambda nbytes: check_array_size(nbytes, request.path))
        except ValueError as error:
            raise FormatError(str(error)) from None
        columns = tables.by_name((name, column.to_pylist()) for name, column in wanted)
        columns = {names[place]: columns.get(names[place], []) for place in others}
        return Found(vectors, labels, None, columns, [name for name, _ in parts])
