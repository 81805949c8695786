"""Ids, storage types, failed changes, and what changes cost."""

import itertools
import sys
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from corpora import draw, gaussian
from oracle import METRICS, same_bits

import simsearch
from simsearch import Index
from simsearch._store import changes, upkeep
from simsearch._store.rows import Rows


def test_ids_count_up_from_above_the_largest_ever_used():
    index = Index(gaussian(2, 3), ids=[70, -4])
    assert index.remove([70, 70, 5]) == 1
    assert index.add(gaussian(2, 3)).tolist() == [71, 72]
    index.remove(index.ids)
    assert index.add(gaussian(1, 3)[0]).tolist() == [73]
    index.add(gaussian(1, 3), ids=2**63 - 1)
    with pytest.raises(ValueError, match="no ids are left"):
        index.add(gaussian(1, 3))


def test_ids_come_in_any_container():
    index = Index(gaussian(6, 3), ids=np.arange(6, dtype=np.uint8))
    for allow in ({1, 4, 2**70}, (i for i in (1, 4)), range(1, 5, 3), np.array([1, 4, 2**63], np.uint64), {1: 0, 4: 0}):
        assert sorted(index.search([1, 0, 0], allow=allow).ids) == [1, 4]
    for allow in (
        np.array([1, 2, 4, 3])[::2],
        np.array([1, 4], ">i8"),
        np.frombuffer(np.int64([1, 4]).tobytes(), "i8"),
    ):
        assert sorted(index.search([1, 0, 0], allow=allow).ids) == [1, 4]
    assert index.search([1, 0, 0], allow=[]).ids.shape == (0,)
    assert np.int64(2) in index and all(other not in index for other in ("2", 2.5, None, [2], 2**70))


def test_ids_come_as_an_arrow_column():
    arrow = pytest.importorskip("pyarrow")
    index = Index(gaussian(3, 3), ids=arrow.chunked_array([[7], [8, 2**62 + 1]]))
    assert index.search([1, 0, 0], allow=arrow.array([2**62 + 1])).ids.tolist() == [2**62 + 1]
    with pytest.raises(TypeError, match="ids must hold integer ids"):
        index.remove(arrow.array([7, None]))


def test_the_ids_are_a_snapshot_that_nobody_can_change():
    given = np.array([5, 6, 7])
    index = Index(gaussian(3, 3), ids=given)
    before = index.ids
    given[0] = 9
    index.add(gaussian(1, 3))[0] = 99
    index.upsert(gaussian(2, 3, 1), ids=[1, 6])
    assert before.tolist() == [5, 6, 7] and index.ids.tolist() == [5, 6, 7, 8, 1]
    with pytest.raises(ValueError):
        index.ids.flags.writeable = True


def test_get():
    x = 5 * gaussian(4, 3)
    index = Index(x)
    assert np.array_equal(index.get([3, 3, 0]), x[[3, 3, 0]]) and np.array_equal(index.get(2), x[2])
    assert index.get([]).shape == (0, 3)
    for missing in ([1, 4], -1, 2**70):
        with pytest.raises(KeyError):
            index.get(missing)


def test_an_index_may_start_with_nothing_at_all(device):
    index = Index(device=device)
    assert index.dim is None and len(index) == 0 and index.search([1, 2]).ids.shape == (0,)
    assert index.range_search([[1, 2]], 0).offsets.tolist() == [0, 0] and index.neighbors().ids.shape == (0, 0)
    with pytest.raises(ValueError, match="NaN"):
        index.add([1, np.nan, 3])
    assert index.dim is None
    index.add(np.array([1, 2], np.float16))
    assert index.dim == 2 and index.get(0).dtype == np.float16 and index.search([1, 2]).scores.tolist() == [1]


@pytest.mark.parametrize(
    ("first", "dtype", "value", "stored"),
    [
        (np.float16, None, 0.5, 0.5),
        (np.float16, None, 0.1, "cannot hold"),
        (np.int8, None, 3.0, 3),
        (np.int8, None, 0.5, "cannot hold"),
        (np.int8, "int8", 200, "cannot hold"),
        (np.uint8, None, -1, "cannot hold"),
        (np.float64, None, 0.1, np.float32(0.1)),
        (np.float32, np.float16, 0.1, np.float16(0.1)),
        (np.float32, "bfloat16", 0.1, ml_dtypes.bfloat16(0.1)),
        (np.float32, ml_dtypes.bfloat16, 3.4e38, "cannot hold"),
        (np.float32, "float16", 1e5, "cannot hold"),
    ],
)
def test_an_add_is_never_truncated_unasked(first, dtype, value, stored):
    index = Index(np.ones((1, 2), first), dtype=dtype)
    if isinstance(stored, str):
        with pytest.raises(ValueError, match=f"row 1 .* {stored}"):
            index.add([[1, 1], [1, value]])
        assert len(index) == 1
    else:
        assert index.get(index.add([1, value]))[0, 1] == stored


@pytest.mark.parametrize(
    "step", ["changes.store_vectors", "column.Column._new_page", "rows.Rows.encode", "rows.Rows.wrote"]
)
@pytest.mark.parametrize("error", [MemoryError, KeyboardInterrupt])
def test_a_change_that_fails_leaves_the_index_as_it_was(device, step, error, monkeypatch):
    q, x = draw("gaussian", 3, 100, 8)
    index = Index(x, ids=2 * np.arange(100), device=device)
    index.remove([0])
    before = index.search(q, 100)

    def fail(*arguments):
        raise error

    with monkeypatch.context() as patch:
        patch.setattr(f"simsearch._store.{step}", fail)
        with pytest.raises(error):
            index.upsert(q, ids=[2, 4, 999])
    same_bits(index.search(q, 100), before)
    assert index.remove([6]) == 1 and len(index) == 98 and 2 in index and 999 not in index
    assert index.add(q[0]).tolist() == [199] and len(index.search(q[0], 200).ids) == 99


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize(
    "change",
    [lambda i: i.add(gaussian(9, 4)), lambda i: i.upsert(gaussian(2, 4), ids=[2, 99]), lambda i: i.remove([2, 4, 6])],
    ids=["add", "upsert", "remove"],
)
def test_ctrl_c_at_any_call_of_a_change_leaves_an_index_that_works(change):
    """The exception is kept, as a notebook keeps it, so nothing that its frames hold is cleaned up."""

    def fresh():
        index = Index(gaussian(12, 4, 1), ids=2 * np.arange(12), device="cpu")
        index.remove([0])
        return index

    def after_another_change(index):
        assert index.remove([22]) == 1
        return index.ids.tolist(), index.search(np.ones(4), 99).scores.tolist()

    change(changed := fresh())
    whole = [after_another_change(fresh()), after_another_change(changed)]
    tracer, kept = sys.gettrace(), []
    for moment in itertools.count():
        index, calls = fresh(), itertools.count()

        def interrupt(frame, event, argument, calls=calls, moment=moment):
            if next(calls) == moment:
                raise KeyboardInterrupt

        try:
            sys.settrace(interrupt)
            change(index)
        except KeyboardInterrupt as error:
            kept.append(error)
        finally:
            sys.settrace(tracer)
        assert after_another_change(index) in whole
        if next(calls) <= moment:
            break
    assert len(kept) > 20


def test_a_borrowed_array_is_never_written_to_or_copied(device):
    x = gaussian(4000, 64)
    original = x.copy()
    index = Index(x, copy=False, device=device)
    index.upsert(x[1], ids=[0])
    index.remove(range(1000, 3000))
    index.add(x[:5])
    assert np.array_equal(x, original) and index._state().rows.borrowed is x
    assert np.array_equal(index.get([0, 3500, 4004]), x[[1, 3500, 4]])
    assert index.search(x[3500], 1).ids.tolist() == [3500]


def test_an_index_holds_its_vectors_and_d_plus_24_bytes_a_row():
    x = gaussian(20_000, 256)
    for copy in (True, False):
        tracemalloc.start()
        index = Index(x, ids=3 * np.arange(len(x)), copy=copy, device="cpu")
        held = tracemalloc.get_traced_memory()[0] - copy * x.nbytes
        tracemalloc.stop()
        assert len(index) * 256 < held < len(index) * (256 + 25)


def test_changes_cost_in_proportion_to_the_rows_they_touch(monkeypatch):
    sketched, real = [], Rows.encode
    monkeypatch.setattr(Rows, "encode", lambda *given: (sketched.append(len(given[2])), real(*given)))
    x = gaussian(3000, 16) + np.linspace(0, 9, 3000, dtype=np.float32)[:, None]  # always drifting
    index = Index(dim=16)
    for row in x:
        index.add(row)
    for _ in range(3000):
        index.upsert(x[0], ids=[7])
    assert sum(sketched) < 10 * 6000 and index._state().count < 4001


def margin(index):
    """The median norm of the rows' coding residuals, which the bounds are in proportion to."""
    state = index._state()
    return np.median(state.sketch.terms.take(state.ordered_slots()).view(np.float32)[:, 3])


@pytest.mark.parametrize("metric", METRICS)
def test_a_grown_or_drifted_index_prunes_as_well_as_a_fresh_one(metric):
    old, new = (0.2 * gaussian(3000, 64, seed) + gaussian(1, 64, seed + 9) for seed in (0, 1))
    index = Index(metric=metric)
    index.add(-old[0])
    for part in np.split(old, 100):
        index.add(part)
    assert margin(index) < 1.1 * margin(Index(old, metric=metric))
    for ids in np.split(np.arange(3000), 100):
        index.upsert(new[ids], ids=ids)
    assert margin(index) < 1.1 * margin(Index(new, metric=metric))


def test_range_search_stops_at_its_limit(device):
    x = gaussian(500, 4)
    index = Index(x, device=device)
    assert len(index.range_search(x[:2], -np.inf, max_results=1000).ids) == 1000
    assert len(index.range_search(x[:2], 2, max_results=0).ids) == 0
    with pytest.raises(ValueError, match="max_results=999"):
        index.range_search(x[:2], -1, max_results=999)


def test_the_threshold_is_rounded_to_float32_and_included(device):
    index = Index([[0.1], [0.2]], metric="dot", device=device)
    assert index.range_search([1], 0.1).ids.tolist() == [1, 0]
    assert index.range_search([1], float(np.float32(0.1)) + 1e-12).offsets.tolist() == [0, 2]


def test_neighbors_finds_duplicates_and_leaves_each_row_out(device):
    x = np.repeat(gaussian(2, 8), 4, axis=0)
    found = Index(x, ids=10 + np.arange(8), device=device).neighbors(2)
    assert found.ids[:4].tolist() == [[11, 12], [10, 12], [10, 11], [10, 11]] and (found.scores == 1).all()


def test_a_closed_index_says_so():
    with Index(gaussian(3, 3)) as index:
        assert "3 x 3" in repr(index)
    index.close()
    for use in (
        len,
        lambda i: i.search([1, 2, 3]),
        lambda i: i.add([1, 2, 3]),
        lambda i: simsearch.explain([1, 2, 3], i),
    ):
        with pytest.raises(ValueError, match="closed"):
            use(index)


def test_a_repeated_small_search_sees_changes_and_bad_values(device):
    x = gaussian(50, 4)
    index, query = Index(x, device=device), x[3].copy()
    same_bits(index.search(query, 2), index.search(query, 2))
    assert index.remove([3]) and index.search(query, 2).ids[0] != 3
    query[0] = np.nan
    with pytest.raises(ValueError, match="queries row 0"):
        index.search(query, 2)


def test_a_first_add_that_loses_a_race_is_refused():
    index = Index()
    checked = index._new_rows(gaussian(3, 4))
    index.add(gaussian(3, 16))
    with pytest.raises(ValueError, match="dimension 4, but the index has dimension 16"):
        index._store().apply(changes.added, checked, changes.Entries(None, {}), 1)


def test_a_change_from_inside_a_change_is_refused_and_not_lost(monkeypatch):
    """As a signal handler may try."""
    index, real = Index(gaussian(3, 4)), upkeep.following_drift

    def interrupted(*arguments):
        with pytest.raises(RuntimeError, match="in the middle of a change"):
            index.add(gaussian(1, 4), ids=[-7])
        return real(*arguments)

    monkeypatch.setattr(upkeep, "following_drift", interrupted)
    assert index.remove([1]) == 1 and index.ids.tolist() == [0, 2]


def test_drift_is_followed_across_saves(tmp_path):
    Index(gaussian(2000, 32)).save(tmp_path / "index")
    for seed in range(15):
        index = Index.load(tmp_path / "index")
        index.add(0.1 * gaussian(len(index) // 10, 32, seed) + 1)
        index.save(tmp_path / "index")
    assert margin(index) < 1.1 * margin(Index(index.get(index.ids)))


def test_a_threshold_too_large_for_a_float():
    assert [len(Index([[1.0]]).range_search([1], sign * 10**400).ids) for sign in (1, -1)] == [0, 1]
