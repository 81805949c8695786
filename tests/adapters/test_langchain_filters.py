"""The LangChain store's filters, on metadata of any type."""

import datetime as dt
import decimal
import math
import operator
import uuid

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

pytest.importorskip("langchain_core")

from simsearch.langchain import SimsearchVectorStore
from simsearch.langchain._view import View


def store_of(metadatas):
    ids = list(map(str, range(len(metadatas))))
    return SimsearchVectorStore.from_embeddings([("", [1.0])] * len(ids), None, metadatas, ids)


def passing(store, filter):
    return [int(found.id) for found in store.similarity_search_by_vector([1.0], len(store), filter=filter)]


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("x", [0, 2]),
        ({"$in": ["x"]}, [0, 2]),
        ({"$nin": ["x"]}, [1, 3, 4, 5]),
        ({"$ne": "y"}, [2, 3, 4, 5]),
        ({"$neq": "y"}, [2, 3, 4, 5]),
        ({"$eq": ["x", "y"]}, [0]),
        ([], [3]),
        (None, [4]),
        ({"$exists": False}, [4, 5]),
    ],
)
def test_a_list_passes_by_its_elements(condition, expected):
    store = store_of([{"tags": ["x", "y"]}, {"tags": ["y", 1]}, {"tags": "x"}, {"tags": []}, {"tags": None}, {}])
    assert passing(store, {"tags": condition}) == expected


DAY = dt.datetime(2020, 1, 1)
VALUES = [
    *(0, 1, True, 1.0, 1.5, 2**53 + 1, 2.0**53, -(2**63), 2**70, math.inf),
    *(decimal.Decimal(1), "", "1", "a", "b", None, uuid.UUID(int=1), uuid.UUID(int=2), uuid.UUID(int=1).hex),
    *(DAY, DAY.date(), DAY.replace(tzinfo=dt.timezone.utc), DAY + dt.timedelta(1), {}, {"a": 1}),
    *([], ["a"], ("a", "b"), {"b"}, [1, 0], [1.5], ["a", 1], [None], [["a"]]),
]
KEYS = ["id", "document", 7]
ORDERS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}


def passes(metadata, key, name, operand):
    if name in ("$ne", "$nin"):
        return not passes(metadata, key, "$eq" if name == "$ne" else "$in", operand)
    if name == "$exists":
        return (metadata.get(key) is not None) == operand
    if key not in metadata:
        return False
    value = metadata[key]
    if name in ORDERS:
        try:
            return bool(ORDERS[name](value, operand))
        except TypeError:
            return False
    own = [value, *value] if isinstance(value, list | tuple | set) else [value]
    return any(one in (operand if name == "$in" else [operand]) for one in own)


@pytest.mark.parametrize("name", ["$eq", "$ne", *ORDERS])
def test_every_type_compares_with_every_other_as_in_python(name):
    metadatas = [{}, *({"a": value} for value in VALUES)]
    store = store_of(metadatas)
    for operand in VALUES:
        expected = [place for place, metadata in enumerate(metadatas) if passes(metadata, "a", name, operand)]
        assert passing(store, {"a": {name: operand}}) == expected, operand


def test_numpy_values_and_nan():
    store = store_of([{"a": value} for value in (np.int64(1), np.float32(1), np.str_("1"), np.ones(2), math.nan)])
    filters = [1, np.float64(1), "1", {"$gt": 0}, math.nan, {"$exists": False}]
    assert [passing(store, {"a": one}) for one in filters] == [[0, 1], [0, 1], [2], [0, 1], [], [4]]


values = st.sampled_from(VALUES)
comparisons = st.tuples(st.sampled_from(KEYS), st.sampled_from(["$eq", "$ne", *ORDERS]), values)
comparisons |= st.tuples(st.sampled_from(KEYS), st.sampled_from(["$in", "$nin"]), st.lists(values, max_size=20))
comparisons |= st.tuples(st.sampled_from(KEYS), st.just("$exists"), st.booleans())


@given(
    st.lists(st.dictionaries(st.sampled_from(KEYS), values), min_size=1, max_size=20),
    st.lists(st.lists(comparisons, max_size=2), max_size=3),
)
def test_joined_filters(metadatas, alternatives):
    filter = {"$or": [{"$and": [{key: {name: operand}} for key, name, operand in own]} for own in alternatives]}
    wanted = [any(all(passes(metadata, *one) for one in own) for own in alternatives) for metadata in metadatas]
    store = store_of(metadatas)
    assert passing(store, filter) == np.flatnonzero(wanted).tolist()
    store.delete(filter={"$not": filter})
    assert len(store) == sum(wanted)


def test_more_keys_conditions_and_levels_than_an_index_takes():
    store = store_of([{f"key {place}": place, "a": place} for place in range(4200)])
    assert passing(store, {"$or": [{"key 3": 3}, {"key 4199": {"$gt": 0}}]}) == [3, 4199]
    assert passing(store, {"$or": [{"a": place} for place in range(-4500, 4200, 2)]}) == list(range(0, 4200, 2))
    nested = {"a": {"$lt": 2}}
    for level in range(50):
        nested = {"$not": {"$or": [nested, {"a": -level - 1}]}}
    assert passing(store, nested) == [0, 1]


def test_a_filter_on_common_types_reads_only_the_documents_that_it_returns(monkeypatch):
    tenants = [7, 7.5, "7", None, uuid.UUID(int=7), DAY, ["7", "8"]]
    store, read, documents = store_of([{"tenant": one, "more": {"a": 1}} for one in tenants] * 9), [], View.documents
    monkeypatch.setattr(View, "documents", lambda view, rows: read.extend(rows) or documents(view, rows))
    conditions = [*tenants, {"$gt": 7}, {"$nin": list(range(5000))}]
    found = [store.similarity_search_by_vector([1.0], 2, filter={"tenant": one}) for one in conditions]
    assert len(read) == sum(map(len, found)) == 2 * len(conditions)
