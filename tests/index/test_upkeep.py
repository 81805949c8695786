"""What snapshots, transactions and upkeep cost, and how they behave at the edges."""

import asyncio
import os
import pickle
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from corpora import gaussian
from machine import run_python
from oracle import same_bits

import simsearch
from simsearch import Index


@pytest.fixture
def traced():
    tracemalloc.start()
    yield tracemalloc.get_traced_memory
    tracemalloc.stop()


@pytest.mark.large
def test_steady_upserts_and_removals_stay_near_the_size_at_rest(traced):
    x = gaussian(40_000, 384)
    before = traced()[0]
    index = Index(x, device="cpu")
    rest = traced()[0] - before
    assert rest == pytest.approx(index.nbytes, rel=0.01)
    for ids in np.split(np.random.default_rng(0).permutation(len(x)), 400):
        index.upsert(x[ids] + 1, ids=ids)  # the data drifts too
    index.remove(range(0, len(x), 2))
    assert traced()[1] - before < 1.5 * rest and traced()[0] - before < 0.7 * rest
    same_bits([index.get(index.ids)], [x[1::2] + 1])


def test_a_snapshot_copies_nothing_and_keeps_only_the_rows_that_it_has(traced):
    x = gaussian(3000, 64)
    index = Index(x, device="cpu")
    before = traced()[0]
    with index.snapshot() as snapshot:
        assert traced()[0] - before < 2000
        for turn in range(1000):
            index.upsert(x[turn], ids=[turn % 5])
        assert index._state().count < 3020 and np.array_equal(snapshot.get(range(5)), x[:5])
        assert "snapshot" in repr(snapshot) and not hasattr(snapshot, "add")
        index.close()
        assert simsearch.explain(x[0], snapshot).device == snapshot.device == "cpu"
        assert snapshot.search(x[3], 1).ids.tolist() == [3]
    with pytest.raises(ValueError, match="the snapshot is closed"):
        len(snapshot)


def test_optimize_fills_the_gaps_and_changes_no_result():
    x = gaussian(2000, 16)
    index = Index(x, attributes={"a": list(map(str, range(2000)))}, device="cpu")
    index.remove(range(100))
    before, size = index.search(x[:50], where={"a": {"$gt": "5"}}), index.nbytes
    index.optimize()
    same_bits(index.search(x[:50], where={"a": {"$gt": "5"}}), before)
    assert index._state().count == 1900 and index.ids.tolist() == list(range(100, 2000))
    assert len(index._state().attributes["a"].coding.dictionary.values) == 1900 and index.nbytes < 1.2 * size


def test_upkeep_that_lacks_memory_waits(monkeypatch):
    x = gaussian(1000, 8)
    index = Index(x, device="cpu")

    def fail(*arguments):
        raise MemoryError

    with monkeypatch.context() as patch:
        patch.setattr("simsearch._store.column.Column.copy_rows", fail)
        patch.setattr("simsearch._store.column.Column.allocate", fail)
        assert index.remove(range(500)) == 500 and index.add(np.ones((200, 8)) + x[:200] / 9).size == 200
        sketch = index._state().sketch
        assert index._state().count == 1000 and index.search(x[777], 1).ids.tolist() == [777]
    index.remove(range(500, 600))
    assert index._state().count == len(index) == 600 and index._state().sketch is not sketch


@pytest.mark.large
def test_removing_under_a_cap_on_address_space():
    run_python("""
        import resource
        x = np.random.default_rng(0).standard_normal((400_000, 128), dtype=np.float32)
        index = simsearch.Index(x, device="cpu")
        size = 1024 * int(open("/proc/self/status").read().split("VmSize:")[1].split()[0])
        resource.setrlimit(resource.RLIMIT_AS, (size + 100 * 10**6, -1))
        assert index.remove(np.arange(100_000)) == 100_000 and index.remove([100_000]) == 1
        assert index.search(x[-1], 1).ids.tolist() == [399_999]
    """)


@pytest.mark.large
def test_the_first_lookup_among_millions_of_ids_leaves_the_gil_free():
    ids = np.random.default_rng(0).permutation(3_000_000) * 7
    index = Index(np.ones((len(ids), 1), np.int8), ids=ids, device="cpu")
    allow, turns = ids[::2].copy(), 0
    search = threading.Thread(target=lambda: index.search([1], allow=allow))
    search.start()
    while index._state().rows.ids._table is None:
        pass
    while not index._state().rows.ids._table.listed:
        turns += 1
    search.join()
    assert turns > 5000 and ids[-1] in index


def cached_bytes(path):
    return int(run_python(f"""
        import ctypes, mmap
        with open({str(path)!r}, "rb") as file:
            data = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
        pages = np.zeros(-(-len(data) // mmap.PAGESIZE), np.uint8)
        ctypes.CDLL(None).mincore(*map(ctypes.c_void_p, (data.ctypes.data, len(data), pages.ctypes.data)))
        print(np.count_nonzero(pages & 1) * mmap.PAGESIZE)
    """))  # fmt: skip


@pytest.mark.large
def test_a_cold_mapped_index_reads_only_what_it_needs(tmp_path):
    x, path = gaussian(60_000, 512), tmp_path / "index"
    Index(x).save(path)
    index = Index.load(path, mmap=True, device="cpu")
    descriptor = os.open(path, os.O_RDONLY)
    os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
    os.close(descriptor)
    before = cached_bytes(path)  # all of it, on a file system that lives in memory
    assert index.search(x[31_000], 3).ids[0] == 31_000 and np.array_equal(index.get([5, 50_000]), x[[5, 50_000]])
    index.add(x[0])
    index.remove([7])
    assert cached_bytes(path) - before < 4 * 2**20


def test_dtype():
    assert Index().dtype is None and Index().nbytes == 0 and Index(np.ones((1, 2))).dtype == np.float32
    assert (
        Index(dtype="bfloat16").dtype == ml_dtypes.bfloat16 and Index(dtype=Index(dtype="int8").dtype).dtype == "int8"
    )


def test_nothing_to_add_does_nothing():
    for index in (Index(), Index(gaussian(2, 3))):
        before = len(index), index.dim
        assert index.add([]).shape == (0,) and index.upsert([], ids=[]) is None and (len(index), index.dim) == before


def test_a_failed_change_inside_a_transaction_spoils_nothing():
    index = Index(gaussian(2, 3))
    with index.transaction():
        index.remove([0])
        with pytest.raises(ValueError, match="NaN"):
            index.add([np.nan, 0, 0])
        index.add([1, 2, 3])
        assert asyncio.run(index.asearch([1, 2, 3])).ids.tolist() == [2, 1]
    assert index.ids.tolist() == [1, 2]


def test_another_task_cannot_write_into_a_transaction():
    index = Index(gaussian(2, 3))

    async def other():
        index.remove([1])

    async def owner():
        with index.transaction():
            index.remove([0])
            with pytest.raises(RuntimeError, match="another task of this thread has a transaction open"):
                await asyncio.create_task(other())

    asyncio.run(owner())
    assert index.ids.tolist() == [1]


def test_a_child_forked_during_another_threads_transaction_has_none_of_it():
    run_python("""
        import os, signal, threading
        index, opened, forked = simsearch.Index(np.eye(3), device="cpu"), threading.Event(), threading.Event()
        def write():
            with index.transaction():
                index.remove([0])
                opened.set(), forked.wait()
        threading.Thread(target=write, daemon=True).start()
        opened.wait()
        if (child := os.fork()) == 0:
            signal.alarm(20)
            os._exit(int(index.remove([1]) != 1 or index.ids.tolist() != [0, 2]))
        forked.set()
        assert os.waitpid(child, 0)[1] == 0
    """)


def test_a_transaction_cannot_be_ended_by_another_thread():
    index = Index(np.ones((1, 2)))
    with ThreadPoolExecutor(1) as pool:
        with (transaction := index.transaction()):
            index.add([1, 2])
            with pytest.raises(RuntimeError, match="still open"):
                pool.submit(transaction.__exit__, None, None, None).result()
            assert pool.submit(len, index).result() == 1
        assert pool.submit(index.remove, [1]).result() == 1


def test_a_snapshot_says_that_it_cannot_be_pickled():
    with pytest.raises(TypeError, match="save it"):
        pickle.dumps(Index(np.ones((1, 2))).snapshot())
