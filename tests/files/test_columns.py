"""Arrow, pandas and Polars columns as arguments."""

import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import simsearch
from simsearch._inputs.arrays import as_vectors


def need(name):
    return pytest.importorskip(name)


def fixed(vectors):
    return need("pyarrow").FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])


def arrow_series(column):
    return need("pandas").Series(need("pandas").arrays.ArrowExtensionArray(column))


SHARED = {
    "arrow": fixed,
    "arrow slice": lambda x: fixed(x.base)[1:],
    "arrow, one chunk": lambda x: need("pyarrow").chunked_array([fixed(x), fixed(x[:0])]),
    "arrow lists": lambda x: need("pyarrow").LargeListArray.from_arrays(np.arange(0, x.size + 1, 4), x.ravel()),
    "arrow tensors": lambda x: need("pyarrow").FixedShapeTensorArray.from_numpy_ndarray(x),
    "arrow table": lambda x: need("pyarrow").table({"v": fixed(x)}),
    "pandas on arrow": lambda x: arrow_series(fixed(x)),
    "pandas frame": lambda x: need("pandas").DataFrame(x, copy=False),
    "polars array": lambda x: need("polars").from_arrow(fixed(x)),
    "polars list": lambda x: need("polars").from_arrow(SHARED["arrow lists"](x)),
}
COPIED = {
    "arrow chunks": lambda x: need("pyarrow").chunked_array([fixed(x)[:2], fixed(x)[2:]]),
    "arrow wide table": lambda x: need("pyarrow").table({str(i): column for i, column in enumerate(x.T)}),
    "pandas arrays": lambda x: need("pandas").Series(list(x), index=range(9, 9 + len(x))),
    "pandas lists": lambda x: need("pandas").DataFrame({"v": x.tolist()}),
    "pandas nullable": lambda x: need("pandas").DataFrame(x).astype("Float32"),
    "polars chunks": lambda x: need("polars").Series(x[:2]).append(need("polars").Series(x[2:])),
    "polars slice": lambda x: need("polars").Series(x.base.tolist())[1:],
    "polars wide frame": lambda x: need("polars").DataFrame(x),
}
FROM_LISTS = {
    "arrow": lambda rows: need("pyarrow").chunked_array(
        [rows[:1], rows[1:]], need("pyarrow").list_(need("pyarrow").float32())
    ),
    "pandas": lambda rows: need("pandas").Series(rows),
    "pandas on arrow": lambda rows: arrow_series(FROM_LISTS["arrow"](rows)),
    "polars": lambda rows: need("polars").Series(rows),
}


@pytest.mark.parametrize("kind", [*SHARED, *COPIED])
def test_as_the_array(vectors, kind):
    rows = vectors[1:]
    column = (SHARED | COPIED)[kind](rows)
    expected = simsearch.topk(rows, rows, 3)
    for found in (simsearch.topk(column, column, 3), simsearch.Index(column).search(column, 3)):
        assert_array_equal(found.ids, expected.ids, strict=True)
        assert_array_equal(found.scores, expected.scores, strict=True)
    assert np.shares_memory(as_vectors(column, "corpus"), rows) == (kind in SHARED)


@pytest.mark.parametrize("kind", FROM_LISTS)
@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([[1.0, 2.0], [1.0, 2.0], None], "corpus row 2 is null"),
        ([[1.0, 2.0], [1.0, 2.0], [1.0, None]], "corpus row 2 has a null in column 1"),
        ([[1.0, 2.0], [1.0], [1.0, 2.0, 3.0], [1.0, 2.0]], "corpus row 1 has 1 values, but row 0 has 2"),
        ([[1.0], [1.0, 2.0], [1.0, 2.0]], "corpus row 0 has 1 values, but row 1 has 2"),
    ],
)
def test_a_null_or_ragged_row_is_named(kind, rows, message):
    with pytest.raises(ValueError, match=message):
        simsearch.topk([1, 2], FROM_LISTS[kind](rows))


@pytest.mark.parametrize("kind", FROM_LISTS)
def test_one_row_of_a_column_is_a_query(kind):
    column = FROM_LISTS[kind]([[1.0, 0.0], [0.0, 1.0]])
    assert simsearch.topk(column[1], column, 1).ids.tolist() == [1]


def test_a_null_in_a_fixed_size_list():
    arrow = need("pyarrow")
    with pytest.raises(ValueError, match="vectors row 1 is null"):
        simsearch.Index(arrow.array([[1, 2], None], arrow.list_(arrow.float32(), 2)))


def test_no_rows_and_narrow_types(vectors):
    assert simsearch.topk(vectors, fixed(vectors)[:0]).ids.shape == (6, 0)
    assert simsearch.Index(fixed(vectors.astype(np.float16))).get(0).dtype == np.float16


@pytest.mark.parametrize(("library", "maker"), [("pyarrow", "table"), ("pandas", "DataFrame"), ("polars", "DataFrame")])
def test_a_table_with_other_columns(library, maker):
    with pytest.raises(TypeError, match="column 'text' is not plain numbers"):
        simsearch.Index(getattr(need(library), maker)({"text": ["a"], "v": [[1.0, 2.0]]}))


@pytest.mark.parametrize("pandas_loaded", [True, False])
def test_the_array_of_objects_that_a_column_gives(vectors, monkeypatch, pandas_loaded):
    rows = pytest.importorskip("pandas").Series(list(vectors)).to_numpy(copy=True)
    if not pandas_loaded:
        monkeypatch.delitem(sys.modules, "pandas")
    assert simsearch.Index(rows).get(range(6)).tobytes() == vectors.tobytes()
    rows[4] = None
    with pytest.raises(ValueError, match="vectors row 4 is null"):
        simsearch.Index(rows)
