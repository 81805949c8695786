"""Attribute columns from any container, and what is refused."""

import datetime as dt
import pickle
import sys
import time
import tracemalloc

import numpy as np
import pytest
from corpora import gaussian
from machine import configured
from oracle import same_bits

from simsearch import Filter, Index, each

X = gaussian(4, 3)
ZONE = dt.timezone(dt.timedelta(hours=2))
TABLE = {
    "count": [2**62 + 1, None, -3, 0],
    "price": [0.5, None, -np.inf, 2.0],
    "new": [True, False, None, True],
    "name": ["a", None, "ü", ""],
    "made": [dt.datetime(2024, 2, 29, 1, 2, 3, 4), None, dt.datetime(1960, 1, 1), dt.datetime(2200, 1, 1)],
    "sent": [dt.datetime(2024, 1, 1, tzinfo=ZONE), None, None, dt.datetime(2025, 1, 1, tzinfo=ZONE)],
    "tags": [["x", "y"], [], None, ["y"]],
    "codes": [[1], None, [2, 2], []],
}


def example():
    return Index(X, attributes=TABLE)


def passing(index, where):
    return sorted(index.search(X[0], 99, where=where).ids.tolist())


@pytest.mark.parametrize("container", ["dict", "pyarrow", "polars", "pandas", "pandas on arrow"])
def test_every_type_comes_back_from_every_container(container):
    table = TABLE
    if container != "dict":
        table = pytest.importorskip("pyarrow").table(TABLE)
    if container == "polars":
        table = pytest.importorskip("polars").from_arrow(table)
    elif container == "pandas":
        table = pytest.importorskip("pandas").DataFrame(TABLE, index=[9, 8, 7, 6])
        table["count"] = pytest.importorskip("pandas").array(TABLE["count"], "Int64")
    elif container == "pandas on arrow":
        table = table.to_pandas(types_mapper=pytest.importorskip("pandas").ArrowDtype)
    index = Index(X, attributes=table)
    assert index.get_attributes(range(4)) == pickle.loads(pickle.dumps(index)).get_attributes(range(4)) == TABLE
    assert passing(index, {"sent": {"$lt": dt.datetime(2023, 12, 31, 22, 1, tzinfo=dt.timezone.utc)}}) == [0]


def test_numpy_columns():
    columns = {
        "small": np.arange(4, dtype=np.uint8),
        "half": np.array([0.5, np.nan, 1, 2], np.float16),
        "text": np.array(["a", "bb", "a", "c"]),
        "day": np.array(["2024-01-01", "NaT", "2024-01-03", "2024-01-04"], "M8[D]"),
        "pairs": np.arange(8).reshape(4, 2),
        "masked": np.ma.masked_equal([1, 2, 3, 4], 2),
    }
    index = Index(X, attributes=columns)
    expected = {"small": 1, "half": None, "text": "bb", "day": None, "pairs": [2, 3], "masked": None}
    assert index.get_attributes(1) == {name: [value] for name, value in expected.items()}
    assert passing(index, {"day": {"$gt": dt.date(2024, 1, 1), "$lte": np.datetime64("2024-01-03")}}) == [2]
    assert passing(index, {"text": np.array(["a", "c"]), "small": {"$gt": np.float32(0.5)}, "pairs": np.int8(7)}) == [3]


def test_a_pandas_array_keeps_its_integers_beside_a_gap():
    tenants = [2**60 + 1, None, 2**60, 2**60 + 2]
    index = Index(X, attributes={"tenant": pytest.importorskip("pandas").array(tenants, "Int64")})
    assert index.get_attributes(range(4)) == {"tenant": tenants} and passing(index, {"tenant": 2**60}) == [2]


@pytest.mark.parametrize("zone", [None, "UTC"])
def test_polars_nanoseconds_are_refused_and_not_cut_off(zone):
    polars = pytest.importorskip("polars")
    whole, finer = (polars.Series([1000, None, 2000, last]).cast(polars.Datetime("ns", zone)) for last in (3000, 3001))
    assert Index(X, attributes={"made": whole}).get_attributes(3)["made"][0].microsecond == 3
    with pytest.raises(ValueError, match=r"'made' has 1970-01-01T00:00:00.000003001, but datetimes are kept to"):
        Index(X, attributes={"made": finer})


def test_whole_floats_go_into_a_column_of_integers_as_pandas_gives_them():
    index = example()
    index.set_attributes([0, 1], {"count": np.array([np.nan, 7.0]), "price": [1, 2]})
    found = index.get_attributes([0, 1])
    assert repr((found["count"], found["price"])) == "([None, 7], [1.0, 2.0])"


@pytest.mark.parametrize(
    ("attributes", "error", "message"),
    [
        ([1, 2], TypeError, "attributes must be a dict of columns"),
        ({"name": "ab"}, TypeError, "attribute 'name' must be a list or an array, but got str"),
        ({"name": ["a"]}, ValueError, "'name' must have a value for each of the 2 rows, but has 1"),
        ({"name": {"a", "b"}}, TypeError, "'name' is a set"),
        ({"name": range(10**15)}, ValueError, "'name' must have a value for each"),
        ({"name": [1, 2]}, TypeError, "'name' holds strings, but was given integers"),
        ({"other": [1, "a"]}, TypeError, "'other' must hold values of one type, but it has integers and strings"),
        ({"other": [1, True]}, TypeError, "booleans and integers"),
        ({"other": [b"a", b"b"]}, TypeError, "'other' has a bytes"),
        ({"other": [{}, {}]}, TypeError, "'other' has a dict"),
        ({"other": [2**63, 1]}, ValueError, "'other' has 9223372036854775808, which int64 cannot hold"),
        ({"other": np.array([2**63, 1], np.uint64)}, ValueError, "int64 cannot hold"),
        ({"other": [2**53 + 1, 0.5]}, ValueError, "a float cannot hold exactly"),
        ({"other": [[1.5], []]}, TypeError, "must hold all integers or all strings, but they hold float"),
        ({"other": [[[1]], [None]]}, TypeError, "must hold all integers or all strings"),
        ({"other": np.array([1, 2], "M8[ns]")}, ValueError, "to the microsecond"),
        ({"other": np.ones(2, complex)}, TypeError, "an array of complex128"),
        ({"count": [1, 0.5]}, TypeError, "'count' holds integers, and so cannot hold 0.5"),
        ({"price": [2**53 + 1, 1]}, TypeError, "'price' holds floats, and so cannot hold 9007199254740993"),
        ({"tags": [[1], []]}, TypeError, "holds lists of strings, but was given lists of integers"),
        ({"made": TABLE["sent"][:2]}, TypeError, "holds datetimes, but was given datetimes with a time zone"),
        ({"sent": [None, dt.datetime.min.replace(tzinfo=ZONE)]}, ValueError, "'sent' has .* years 1 to 9999 in UTC"),
        ({"$and": [1, 2]}, TypeError, r"does not begin with '\$'"),
        ({7: [1, 2]}, TypeError, "name must be a string"),
        ({str(name): [1, 2] for name in range(4090)}, ValueError, "can have 4,096 attributes"),
    ],
)
def test_a_bad_column_is_named_and_changes_nothing(attributes, error, message):
    index = example()
    attributes = {"fine": [1, 2], **attributes} if isinstance(attributes, dict) else attributes
    for change in (
        lambda: index.add(X[:2], attributes=attributes),
        lambda: index.upsert(X[:2], ids=[1, 9], attributes=attributes),
        lambda: index.set_attributes([0, 1], attributes),
    ):
        with pytest.raises(error, match=message):
            change()
    assert index.get_attributes(index.ids) == TABLE and np.array_equal(index.get(index.ids), X)


def nested(depth, width=1):
    where = {"count": 0}
    for _ in range(depth):
        where = {"$or": [where] * width}
    return where


def in_itself():
    where = {}
    where["$not"] = where
    return where


@pytest.mark.parametrize(
    ("where", "error", "message"),
    [
        ("count = 1", TypeError, "where must be made of dicts"),
        (lambda row: True, TypeError, "it has a function"),
        ({"cuont": 1}, ValueError, "'cuont', which the index has never had; its attributes are 'count'"),
        ({"$or": [{"count": 0}, {"$not": {"other": {"$exists": True}}}]}, ValueError, "'other'"),
        ({"count": {"$near": 1}}, ValueError, r"'\$near' for 'count', but the operators are"),
        ({"count": {"gt": 1}}, ValueError, "'gt' for 'count'"),
        ({"count": {}}, ValueError, "no operator for 'count'"),
        ({"$nor": []}, ValueError, r"'\$nor' where it needs"),
        ({"$and": {"count": 1}}, TypeError, r"\$and needs a list of filters"),
        ({"$and": [None]}, TypeError, "it has None"),
        ({1: 1}, TypeError, "has 1 where it needs an attribute's name"),
        ({"count": None}, TypeError, "for 'count' has None or NaN"),
        ({"price": {"$ne": float("nan")}}, TypeError, "for 'price' has None or NaN"),
        ({"name": {"$nin": ["a", None]}}, TypeError, "for 'name' has None or NaN"),
        ({"count": "1"}, TypeError, "compares 'count', which holds integers, with strings"),
        ({"count": {"$ne": True}}, TypeError, "with booleans"),
        ({"new": 1}, TypeError, "which holds booleans, with integers"),
        ({"tags": {"$nin": [1]}}, TypeError, "which holds lists of strings, with integers"),
        ({"made": {"$gt": "2024-01-01"}}, TypeError, "which holds datetimes, with strings"),
        ({"sent": {"$gt": dt.datetime(2024, 1, 1)}}, TypeError, "with a time zone, with datetimes"),
        ({"count": 2**63}, ValueError, "int64 cannot hold"),
        ({"tags": {"$gt": "a"}}, TypeError, "lists have no order"),
        ({"name": {"$in": "abc"}}, TypeError, r"\$in for 'name' must be a list"),
        ({"name": {"$eq": ["a"]}}, TypeError, "needs single values"),
        ({"name": {"$exists": 1}}, TypeError, "needs True or False"),
        ({"count": [each([1])]}, TypeError, r"each\(\) inside a list"),
        (nested(32), ValueError, "nested more than 32 deep"),
        (in_itself(), ValueError, "nested more than 32 deep"),
        (nested(30, 10), ValueError, "more than 4,096 conditions"),
        ({"count": range(10**15)}, ValueError, "more than 10,000,000 values"),
        ({"count": range(2**64)}, ValueError, "more than 10,000,000 values"),
        ({"count": each([range(10**15)])}, ValueError, "more than 10,000,000 values"),
        ({"count": np.array(1)}, TypeError, "for 'count' must be a list or an array"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_filter_is_a_quick_error_and_changes_nothing(where, error, message):
    index, began = example(), time.process_time()
    for use in (
        lambda: index.search(X, where=where),
        lambda: index.count(Filter(where)),
        lambda: index.remove(where=where),
    ):
        with pytest.raises(error, match=message):
            use()
    assert len(index) == 4 and time.process_time() - began < 10


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda i: i.search(X, where={"count": each([1, 2])}),
            ValueError,
            "'count' has 2 values, but there are 4 queries",
        ),
        (lambda i: i.search(X[0], allow=each([[1], [2]])), ValueError, "has 2 values, but there are 1 queries"),
        (lambda i: i.search(X, allow=each([[1], None, [], []])), TypeError, "needs ids for every query"),
        (lambda i: i.search(X, mask=each(np.ones((4, 3), bool))), ValueError, "one bool for each of the 4 rows"),
        (lambda i: i.search(X[0], where=each([{"count": each([1])}])), TypeError, r"another each\(\) inside"),
        (lambda i: each(7), TypeError, "must be a list or an array, but got int"),
        (lambda i: i.count({"count": each([1])}), TypeError, "count has no queries"),
        (lambda i: i.remove(where=each([None])), TypeError, "remove has no queries"),
        (lambda i: i.remove(), TypeError, "remove needs ids, or where="),
        (lambda i: i.search(X, group_by="tags"), TypeError, "'tags' holds lists"),
        (lambda i: i.search(X, group_by="other"), ValueError, "group_by names the attribute 'other'"),
        (lambda i: i.search(X, group_by=["name"]), TypeError, "group_by must be an attribute's name"),
        (lambda i: i.set_attributes([0, 9], {"a": [1, 2]}), KeyError, "9"),
        (lambda i: i.set_attributes([0, 0], {"a": [1, 2]}), ValueError, "more than once"),
        (lambda i: i.score(X, [-1]), KeyError, "-1"),
        (lambda i: i.score(X, [[0], [1]]), ValueError, "a row for each query"),
        (lambda i: Index(attributes={}), ValueError, "attributes were given without vectors"),
    ],
)
def test_other_mistakes(call, error, message):
    with pytest.raises(error, match=message):
        call(example())


def test_the_deepest_and_largest_filters_that_are_allowed(device):
    index = Index(gaussian(300, 2), attributes={"count": range(300)}, device=device)

    def tree(first, size):
        halves = [{"count": first}] if size == 1 else [tree(first, size // 2), tree(first + size // 2, size // 2)]
        return halves[0] if size == 1 else {"$or": halves}

    assert index.count(nested(31)) == 1 and index.count(tree(100, 2048)) == 200
    assert index.search(np.ones((2, 2)), 300, where=each([tree(290, 2048), nested(31)])).counts.tolist() == [10, 1]


def test_an_empty_index_takes_any_column_and_keeps_those_it_had():
    index = Index()
    assert index.search([1], where={"a": 1}, group_by="b").ids.shape == (0,) and index.count({"a": {"$ne": "x"}}) == 0
    index.add([1], attributes={"a": [1]})
    index.remove(where={})
    index.add([2])
    assert index.count({"a": {"$exists": False}}) == 1 and index.get_attributes(1) == {"a": [None]}


def test_a_filter_never_changes_and_follows_any_index():
    names, ids = ["new"], np.array([0, 1, 4])
    wanted, index = Filter({"name": {"$in": names}}, allow=ids), example()
    names[0], ids[2] = "a", 2
    assert passing(index, wanted) == []
    with pytest.raises(ZeroDivisionError), index.transaction():
        index.add(X[0], attributes={"name": ["new"]})
        assert passing(index, wanted) == [4]
        raise ZeroDivisionError
    assert passing(index, {"name": "new"}) == passing(index, wanted) == []
    index.add(X[0], attributes={"name": ["new"]})
    assert passing(index, {"name": "new"}) == passing(index, pickle.loads(pickle.dumps(wanted))) == [4]
    assert passing(Index(X, attributes={"other": range(4), "name": ["new"] * 4}), wanted) == [0, 1]


def test_get_takes_the_ids_that_a_search_returns():
    index = example()
    found = index.search(X[:2], 2, allow=each([[0, 2], [1]]))
    same_bits([index.get(found.ids)], [np.array([[X[0], X[2]], [X[1], [np.nan] * 3]], np.float32)])
    assert index.get_attributes(found.ids)["new"] == [[True, None], [False, None]]
    scores, ids = found
    assert found.counts.tolist() == [2, 1] and index.search(X[0], 3).counts == 3 and ids.shape == scores.shape


@pytest.mark.parametrize(
    "values", [np.arange(50_000), [f"tenant {i % 100}" for i in range(50_000)]], ids=["integers", "strings"]
)
def test_a_column_costs_at_most_16_bytes_a_row(values):
    x = gaussian(50_000, 4)
    index, bare = Index(x, attributes={"a": values}, device="cpu"), Index(x, device="cpu")
    index.search(x[:50], where={"a": each(values[:50])})
    assert 8 * len(x) <= index.nbytes - bare.nbytes <= 16 * len(x)


def test_nbytes_counts_the_elements_of_lists():
    index = Index(gaussian(5000, 3))
    before = index.nbytes
    tracemalloc.start()
    index.set_attributes(index.ids, {"readers": [[f"user {row}", f"team {row}", "all"] for row in range(5000)]})
    taken = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert 0.7 < (index.nbytes - before) / taken < 1.4


def test_strings_that_no_row_has_any_more_are_forgotten():
    index = Index(X, attributes={"a": list("abcd")})
    for turn in range(3000):
        index.set_attributes([0], {"a": [f"{turn:1000}"]})
    assert index.nbytes < 1200 * 1200 and index.count({"a": ["b", f"{2999:1000}"]}) == 2


def test_each_does_no_python_work_for_each_query():
    x = gaussian(2000, 4)
    index = Index(
        x, attributes={"a": np.arange(2000) % 9, "b": np.arange(2000).astype(str), "c": x[:, 0]}, device="cpu"
    )

    def python_calls(count):
        values, calls = np.arange(count), []
        where = {"a": each(values % 9), "b": {"$ne": each(values.astype(str))}, "c": {"$gt": each(values / 9)}}
        options = {
            "where": where,
            "exclude": each(values[:, None] + np.arange(3)),
            "mask": each(np.ones((count, 2000), bool)),
        }
        index.search(x[:count], **options)
        sys.setprofile(lambda *event: calls.append(event[1]))
        index.search(x[:count], **options)
        sys.setprofile(None)
        return len(calls)

    # With no setting, the cores are counted once a second. A collection may run finalisers in any one search.
    with configured(threads=2):
        assert min(python_calls(1000) for _ in range(3)) < python_calls(10) + 100


def test_a_filter_that_is_first_used_while_its_value_is_being_added_sees_it_afterwards(monkeypatch):
    index, others = Index(X, attributes={"a": ["old"] * 4}), Filter({"a": {"$ne": "new"}})
    snapshot, getsizeof = index.snapshot(), sys.getsizeof

    def meanwhile(item):  # when the column's dictionary is half way through taking the value
        assert snapshot.count(others) == 4
        return getsizeof(item)

    with monkeypatch.context() as patch:
        patch.setattr(sys, "getsizeof", meanwhile)
        index.add(X[0], attributes={"a": ["new"]})
    assert (len(index), index.count(others)) == (5, 4)


def test_an_order_on_strings_holds_as_they_grow_in_number():
    index, names = Index(dim=1), []
    for count in (3, 900, 20, 400):  # none sorted, all, all but the newest, and all again
        earlier, earlier_names = index.snapshot(), list(names)
        new = [str(value) for value in np.random.default_rng(count).integers(5000, size=count)]
        index.add(np.ones((count, 1)), attributes={"name": new})
        names += new
        for name, compare in {"$lt": str.__lt__, "$lte": str.__le__, "$gt": str.__gt__, "$gte": str.__ge__}.items():
            for bound in ("", "25", names[0], names[-1], "a"):
                for rows, values in ((index, names), (earlier, earlier_names)):
                    assert rows.count({"name": {name: bound}}) == sum(compare(value, bound) for value in values)
