"""Columns of vectors from Arrow, pandas and Polars, as NumPy arrays. None is imported unless the caller has done so."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from .dtypes import Array


def _null_row(name: str, row: int) -> ValueError:
    return ValueError(f"{name} row {row} is null, but every row must be a vector")


def _null_value(name: str, row: int, column: int) -> ValueError:
    return ValueError(f"{name} row {row} has a null in column {column}, but every value must be a number")


def _common_length(lengths: Array, name: str) -> int:
    if not len(lengths):
        return 0
    if (lengths != lengths[0]).any():
        # The usual length is the right one, so that a bad first row is the one to be named.
        values, firsts, counts = np.unique(lengths, return_index=True, return_counts=True)
        usual = np.lexsort((firsts, -counts))[0]
        row = int((lengths != values[usual]).argmax())
        raise ValueError(f"{name} row {row} has {lengths[row]} values, but row {firsts[usual]} has {values[usual]}")
    return int(lengths[0])


def _side_by_side(columns: list[tuple[Any, Array]], name: str) -> Array:
    """A table is one column of vectors, or a column of numbers for each dimension."""
    if len(columns) == 1 and columns[0][1].ndim == 2:
        return columns[0][1]
    for title, values in columns:
        if values.ndim != 1 or values.dtype.kind not in "fiub":
            raise TypeError(f"{name} is a table whose column {title!r} is not plain numbers; pass the vectors' column")
    return np.stack([values for _, values in columns], axis=1) if columns else np.empty((0, 0), np.float32)


def is_arrow_list(kind: Any) -> bool:
    types = sys.modules["pyarrow"].types
    kind = getattr(kind, "storage_type", kind)
    # By name, since views came with pyarrow 16.
    views = str(kind).startswith(("list_view<", "large_list_view<"))
    return bool(types.is_fixed_size_list(kind) or types.is_list(kind) or types.is_large_list(kind) or views)


def is_spark_vector(kind: Any) -> bool:
    is_struct = sys.modules["pyarrow"].types.is_struct(kind)
    return bool(is_struct) and [field.name for field in kind] == ["type", "size", "indices", "values"]


def _first_null(values: Any) -> int:
    return int(values.is_null().to_numpy(zero_copy_only=False).argmax())


def _lengths(lists: Any) -> Array:
    lengths: Array = lists.sizes.to_numpy() if hasattr(lists, "sizes") else np.diff(lists.offsets.to_numpy())
    return lengths


def _arrow_lists(column: Any, name: str, check_size: Callable[[int], None]) -> Array:
    if column.null_count:
        raise _null_row(name, _first_null(column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()))
    kind = getattr(column.type, "storage_type", column.type)
    chunks = [getattr(chunk, "storage", chunk) for chunk in column.chunks if len(chunk)]
    dim = getattr(kind, "list_size", None)
    if dim is None:
        lengths = [_lengths(chunk) for chunk in chunks]
        dim = _common_length(np.concatenate(lengths) if lengths else np.empty(0), name)
    check_size(4 * len(column) * dim)
    parts: list[Array] = []
    for chunk in chunks:
        values = chunk.flatten()
        if values.null_count:
            row, place = divmod(_first_null(values), dim)
            raise _null_value(name, sum(map(len, parts)) + row, place)
        parts.append(values.to_numpy(zero_copy_only=False).reshape(len(chunk), dim))
    if not parts:
        return np.empty((0, dim), sys.modules["pyarrow"].array([], kind.value_type).to_numpy(False).dtype)
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _spark_vectors(column: Any, name: str, check_size: Callable[[int], None]) -> Array:
    """Spark ML's struct. A row is dense, or has a size and the indices of its values."""
    if column.null_count:
        raise _null_row(name, _first_null(column.combine_chunks()))
    kinds, sizes, indices, values = column.flatten()
    dense = np.asarray(kinds) == 1
    if dense.all():
        return _arrow_lists(values, name, check_size)
    indices, values = indices.combine_chunks(), values.combine_chunks()

    def elements(lists: Any, rows: Array) -> Array:
        return np.asarray(lists.take(np.flatnonzero(rows)).flatten())

    counts, places = _lengths(values), elements(indices, ~dense)
    dim = _common_length(np.where(dense, counts, np.asarray(sizes.fill_null(0))), name)
    if (_lengths(indices) != counts)[~dense].any() or not ((places >= 0) & (places < dim)).all():
        raise ValueError(f"{name} has a sparse row whose indices do not match its values or its size")
    check_size(8 * len(column) * dim)
    matrix = np.zeros((len(column), dim))
    matrix[dense] = elements(values, dense).reshape(dense.sum(), dim)
    matrix[np.repeat(np.flatnonzero(~dense), counts[~dense]), places] = elements(values, ~dense)
    return matrix


def from_arrow(value: Any, name: str, check_size: Callable[[int], None] = lambda nbytes: None) -> Array:
    """check_size: is told about how many bytes the rows will take, since sparse ones and views may take far more."""
    arrow = sys.modules["pyarrow"]
    if isinstance(value, arrow.Table | arrow.RecordBatch):
        titled = zip(value.schema.names, value.columns, strict=True)
        columns = [(title, from_arrow(part, f"{name} column {title!r}", check_size)) for title, part in titled]
        return _side_by_side(columns, name)
    if isinstance(value, arrow.Scalar) and is_arrow_list(value.type):
        vector: Array = from_arrow(arrow.repeat(value, 1), name)[0]
        return vector
    if not isinstance(value, arrow.Array | arrow.ChunkedArray):
        return np.asarray(value)
    column = arrow.chunked_array([value]) if isinstance(value, arrow.Array) else value
    if is_arrow_list(value.type):
        return _arrow_lists(column, name, check_size)
    if is_spark_vector(value.type):
        return _spark_vectors(column, name, check_size)
    if value.null_count:
        raise ValueError(f"{name} has a null in row {_first_null(value)}")
    return np.asarray(value)


def _is_sized(row: Any) -> bool:
    return isinstance(row, list | tuple) or getattr(row, "ndim", 0) > 0


def _nulls(objects: Array) -> Array:
    pandas = sys.modules.get("pandas")
    return np.asarray(pandas.isna(objects) if pandas else [item is None for item in objects], bool)


def _stacked(rows: Array, name: str) -> Array:
    """From an array of objects, each a list or an array."""
    sized, nulls = np.array([_is_sized(row) for row in rows], bool), _nulls(rows)
    if nulls.any():
        raise _null_row(name, int(nulls.argmax()))
    if not sized.any():
        return np.array(rows.tolist())
    if not sized.all():
        odd = int(sized.argmin())
        raise TypeError(f"{name} row {odd} must be a vector, but it is of type {type(rows[odd]).__name__}")
    _common_length(np.array([len(row) for row in rows]), name)
    vectors = [np.asarray(row) for row in rows]
    for number, vector in enumerate(vectors):
        if vector.ndim != 1:
            raise ValueError(f"{name} row {number} must be a flat vector, but its shape is {vector.shape}")
        if vector.dtype == object:
            if (missing := _nulls(vector)).any():
                raise _null_value(name, number, int(missing.argmax()))
            vectors[number] = vector = np.array(vector.tolist())
        if vector.dtype.kind in "OSU":
            raise TypeError(f"{name} row {number} must hold real numbers, but its dtype is {vector.dtype}")
    return np.stack(vectors)


def _from_pandas(value: Any, name: str) -> Array:
    pandas = sys.modules["pandas"]
    if isinstance(value, pandas.DataFrame):
        if all(isinstance(kind, np.dtype) and kind.kind in "fiub" for kind in value.dtypes):
            return np.asarray(value)
        columns = [(title, _from_pandas(part, f"{name} column {title!r}")) for title, part in value.items()]
        return _side_by_side(columns, name)
    if isinstance(getattr(value, "dtype", None), getattr(pandas, "ArrowDtype", ())):
        return from_arrow(getattr(value, "array", value).__arrow_array__(), name)
    values = np.asarray(value)
    return _stacked(values, name) if values.dtype == object and values.ndim == 1 else values


def _from_polars(value: Any, name: str) -> Array:
    polars = sys.modules["polars"]
    if isinstance(value, polars.DataFrame):
        return _side_by_side([(part.name, _from_polars(part, f"{name} column {part.name!r}")) for part in value], name)
    if not isinstance(value, polars.Series):
        raise TypeError(f"{name} must be a Polars Series or DataFrame, but got {type(value).__name__}")
    if value.null_count():
        raise _null_row(name, value.is_null().arg_max())
    if value.dtype == polars.List:
        dim = _common_length(value.list.len().to_numpy(), name)
    elif value.dtype == polars.Array:
        dim = value.dtype.size
    else:
        return np.asarray(value.to_numpy())
    if not dim or value.is_empty():
        return np.empty((len(value), dim), np.float32)
    values = value.explode()
    if values.null_count():
        raise _null_value(name, *divmod(values.is_null().arg_max(), dim))
    flat: Array = values.to_numpy()
    return flat.reshape(len(value), dim, *flat.shape[1:])


_CONVERTERS: dict[str, Callable[..., Array]] = {"pyarrow": from_arrow, "pandas": _from_pandas, "polars": _from_polars}


def from_column(value: Any, name: str) -> Any:
    """An array for a column or a table, sharing its memory where it is one block. Anything else comes back as it is."""
    if isinstance(value, np.ndarray):  # a column's `to_numpy()` is an array of objects
        is_column = value.dtype == object and value.ndim == 1 and any(map(_is_sized, value))
        return _stacked(value, name) if is_column else value
    for kind in type(value).__mro__:
        if convert := _CONVERTERS.get(kind.__module__.partition(".")[0]):
            return convert(value, name)
    return value
