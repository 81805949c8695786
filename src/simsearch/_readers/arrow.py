"""Parquet, and Arrow's own files and streams: a column of lists, or a column for each dimension."""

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


def _leaves(columns: Any, around: Field = ()) -> Iterator[tuple[Field, Any]]:
    for column in columns:
        if pyarrow.types.is_struct(column.type) and not is_spark_vector(column.type):
            yield from _leaves(column.type, (*around, column.name))
        else:
            yield (*around, column.name), column.type


def _open(path: str) -> tuple[Any, Callable[[list[str]], Any]]:
    """The schema, and a function that reads some of its columns."""
    source = pyarrow.memory_map(path)
    start = source.read_at(6, 0)
    if (is_stream := start.startswith(_END_OF_STREAM[:4])) or start == b"ARROW1":
        if is_stream and source.read_at(8, max(0, source.size() - 8)) != _END_OF_STREAM:
            raise FormatError("the file is truncated: it lacks the mark that ends an Arrow stream")
        table = (pyarrow.ipc.open_stream if is_stream else pyarrow.ipc.open_file)(source).read_all()
        table.validate(full=True)  # or bad offsets would lead outside the file
        return table.schema, table.select
    file = pyarrow.parquet.ParquetFile(source)
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    check_array_size(4 * sum(group.column(n).num_values for group in groups for n in range(group.num_columns)), path)

    def load(names: list[str]) -> Any:
        table = file.read(names)
        if names and len(table) != file.metadata.num_rows:
            raise FormatError(f"the file is damaged: it has {len(table):,} of its {file.metadata.num_rows:,} rows")
        return table

    return file.schema_arrow, load


def _column(table: Any, field: Field) -> Any:
    return pyarrow.compute.struct_field(table[field[0]], list(field[1:])) if field[1:] else table[field[0]]


def read(request: Request) -> Found:
    with parsing("Parquet or Arrow"):
        schema, load = _open(request.path)
        leaves = list(_leaves(schema))
        fields, kinds = [field for field, _ in leaves], "".join(_kind(of) for _, of in leaves)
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

        def columns_at(places: list[int]) -> dict[str, Any]:
            table = load(list(dict.fromkeys(fields[place][0] for place in places)))
            return {names[place]: _column(table, fields[place]) for place in places}

        parts = columns_at(vector)
        labels: dict[str, Column] = {}
        candidates = tables.label_columns(fields, roles, [fields[place] for place in vector]) if request.labels else {}
        for name, place in candidates.items():  # each is read only if those before it are constants
            column = columns_at([place])[name]
            whole = pyarrow.types.is_integer(column.type) and not column.null_count
            labels[name] = np.asarray(column) if whole else column.to_pylist()
            if len(column) > 1 and tables.tells_rows_apart(name, labels[name]):
                break
        others = columns_at(sorted({*range(len(fields))} - {*vector})) if request.columns else {}
        try:
            table = pyarrow.table([parts[names[place]] for place in vector], [names[place] for place in vector])
            vectors = from_arrow(table, "its", lambda nbytes: check_array_size(nbytes, request.path))
        except ValueError as error:
            raise FormatError(str(error)) from None
        return Found(vectors, labels, None, {name: column.to_pylist() for name, column in others.items()})
