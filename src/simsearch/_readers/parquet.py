"""Parquet: a column of lists, or a column for each dimension."""

from typing import Any

from .._errors import FormatError
from .._extras import needs_extra
from .._inputs.columns import from_arrow, is_arrow_list
from .._inputs.dtypes import Array
from .contents import Contents, Request, parsing
from .names import Kind, is_label_name, pick_columns

with needs_extra("parquet", "Reading Parquet"):
    import pyarrow
    import pyarrow.parquet


def _kind(of: Any) -> Kind:
    types = pyarrow.types
    if is_arrow_list(of):
        return Kind.LIST if _kind(getattr(of, "storage_type", of).value_type) is Kind.NUMBER else Kind.OTHER
    if types.is_dictionary(of):
        return _kind(of.value_type)
    if types.is_floating(of) or types.is_integer(of):
        return Kind.NUMBER
    return Kind.TEXT if str(of) in ("string", "large_string", "string_view") else Kind.OTHER


def _labels(column: Any) -> list[Any] | Array:
    if pyarrow.types.is_integer(column.type) and not column.null_count:
        return from_arrow(column, "labels")
    return ["" if label is None else str(label) for label in column.to_pylist()]


def read(request: Request) -> Contents:
    with parsing("Parquet"), pyarrow.parquet.ParquetFile(request.path, memory_map=True) as file:
        schema = file.schema_arrow
        names, kinds = schema.names, [_kind(of) for of in schema.types]
        # pandas' index is never a dimension, whatever it is called.
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        roles = [
            Kind.TEXT if name in index and kind is Kind.NUMBER and not is_label_name(name) else kind
            for name, kind in zip(names, kinds, strict=True)
        ]
        vector, label = pick_columns(names, roles, request.key)
        for place in vector:
            if kinds[place] is not Kind.NUMBER and not (kinds[place] is Kind.LIST and len(vector) == 1):
                raise FormatError(f"column {names[place]!r} is of type {schema.types[place]}, not numbers")
        columns = [names[place] for place in vector]
        table = file.read(columns).select(columns)
        labels = _labels(file.read([names[label]])[0]) if request.labels and label is not None else None
    try:
        return Contents(from_arrow(table, "its"), labels)
    except ValueError as error:
        raise FormatError(str(error)) from None
