"""What filters and groups mean, in plain Python, and random columns and filters to try them on."""

import datetime
import operator

import numpy as np
from hypothesis import strategies as st
from oracle import same_bits

import simsearch

_ORDERS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}
_INTEGERS = st.integers(-3, 3) | st.sampled_from([-(2**63), -(2**63) + 1, 2**53 + 1, 2**63 - 1])
_FLOATS = st.sampled_from([-np.inf, -1e30, -(2.0**63), -1.5, -0.0, 0.0, 5e-324, 1.0, 2.5, 2.0**53, 2.0**63, np.inf])
_STRINGS = st.sampled_from(["", "a", "a\0", "b", "B", "é", "\ud800"])
_TIMES = st.sampled_from([(1, 1, 1), (1969, 12, 31, 23, 59, 59, 999_999), (2024, 2, 29), (9999, 12, 31)]).map(
    lambda parts: datetime.datetime(*parts)
)

# For each column, its values, and the operands that it can be compared with.
COLUMNS = {
    "integer": (_INTEGERS, [_INTEGERS, _FLOATS]),
    "float": (_FLOATS, [_FLOATS, _INTEGERS]),
    "boolean": (st.booleans(), [st.booleans()]),
    "string": (_STRINGS, [_STRINGS | st.just("never")]),
    "time": (_TIMES, [_TIMES]),
    "numbers": (st.lists(_INTEGERS, max_size=2), [_INTEGERS]),
    "tags": (st.lists(_STRINGS, max_size=3), [_STRINGS]),
}
UNORDERED = ("boolean", "numbers", "tags")
GROUPABLE = ("integer", "float", "boolean", "string", "time")


@st.composite
def columns(draw, rows, names=None):
    """A few drawn values, spread at random over the rows."""
    random, drawn = np.random.default_rng(draw(st.integers(0, 99))), {}
    for name in draw(st.sets(st.sampled_from(sorted(COLUMNS)), max_size=3).map(sorted)) if names is None else names:
        pool = draw(st.lists(COLUMNS[name][0] | st.none(), min_size=1, max_size=5))
        drawn[name] = [pool[i] for i in random.integers(len(pool), size=rows)]
    return drawn


@st.composite
def _condition(draw, names, queries):
    name = draw(st.sampled_from(names))
    value, tests = draw(st.sampled_from(COLUMNS[name][1])), {}
    operators = ["$eq", "$ne", "$in", "$nin", "$exists", *([] if name in UNORDERED else _ORDERS)]
    for key in draw(st.lists(st.sampled_from(operators), min_size=1, max_size=2)):
        one = st.booleans() if key == "$exists" else st.lists(value, max_size=3) if key in ("$in", "$nin") else value
        varies = queries and draw(st.booleans())
        tests[key] = simsearch.each(draw(st.lists(one, min_size=queries, max_size=queries))) if varies else draw(one)
    bare = list(tests) in (["$eq"], ["$in"]) and draw(st.booleans())
    return {name: next(iter(tests.values())) if bare else tests}


def filters(names, queries=0):
    """With `queries`, some operands are each() of so many."""
    if not names:
        return st.just({})
    return st.recursive(
        _condition(sorted(names), queries),
        lambda inner: st.one_of(
            inner.map(lambda part: {"$not": part}),
            st.builds(lambda key, parts: {key: parts}, st.sampled_from(["$and", "$or"]), st.lists(inner, max_size=3)),
            st.builds(operator.or_, inner, inner),
        ),
        max_leaves=4,
    )


def for_query(given, query):
    """The filter or operand that this query has."""
    if isinstance(given, type(simsearch.each([]))):
        return given.values[query]
    if isinstance(given, dict):
        return {key: for_query(value, query) for key, value in given.items()}
    return [for_query(part, query) for part in given] if isinstance(given, list) else given


def _holds(value, key, operand):
    if key == "$exists":
        return (value is not None) == operand
    if key in _ORDERS:
        return value is not None and _ORDERS[key](value, operand)
    held = [] if value is None else value if isinstance(value, list) else [value]
    named = any(item == wanted for item in held for wanted in (operand if key in ("$in", "$nin") else [operand]))
    return named == (key in ("$eq", "$in"))


def passes(where, row):
    def clause(key, operand):
        if key == "$not":
            return not passes(operand, row)
        if key in ("$and", "$or"):
            return (all if key == "$and" else any)(passes(part, row) for part in operand)
        tests = operand if isinstance(operand, dict) else {"$in" if isinstance(operand, list) else "$eq": operand}
        return all(_holds(row.get(key), *test) for test in tests.items())

    return all(clause(*item) for item in (where or {}).items())


def best(ranking, k, wanted, group_of=None):
    """From one query's scores and ids of all rows, in order: the first k that are wanted, one for each group."""
    kept, seen = [], set()
    for place, row_id in enumerate(ranking[1].tolist()):
        group = group_of and group_of(row_id)
        if wanted(row_id) and (group is None or group not in seen):
            kept.append(place)
            seen.add(group)
    return ranking[0][kept[:k]], ranking[1][kept[:k]]


def check_rows(found, expected):
    """Each row is one of the expected, and then padding, up to the width of the longest."""
    assert found.counts.tolist() == [len(ids) for _, ids in expected]
    assert found.ids.shape == (len(expected), max(len(ids) for _, ids in expected))
    for scores, ids, row in zip(*found, expected, strict=True):
        count = len(row[1])
        same_bits((scores[:count], ids[:count]), row)
        assert np.isnan(scores[count:]).all() and (ids[count:] == -1).all()
