"""Many callers with one query each: that they share scans, and that none of them can tell."""

import asyncio
import contextlib
import gc
import itertools
import os
import sys
import threading
import time
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from corpora import draw, gaussian
from machine import configured, run_python
from oracle import same_bits

import simsearch
from simsearch import Filter, Index, each
from simsearch._run import queue, request

SECONDS = float(os.environ.get("SIMSEARCH_TEST_SOAK", "4"))


@pytest.fixture(autouse=True)
def _every_search_is_worth_sharing(monkeypatch):
    monkeypatch.setattr(queue, "_WORTH_SHARING", 0)
    monkeypatch.setattr("simsearch._devices.settings.settings.cores", lambda: 1)


class Scans:
    """Notes the queries of each scan, and can hold the next one up."""

    def __init__(self, monkeypatch):
        self.sizes, self._gates, real = [], [], request.TopK.collect

        def collect(collector, route, target, selection, queries):
            self.sizes.append(len(np.atleast_2d(queries)))
            if self._gates:
                entered, go_on = self._gates.pop()
                entered.set()
                assert go_on.wait(60)
            return real(collector, route, target, selection, queries)

        monkeypatch.setattr(request.TopK, "collect", collect)

    @contextlib.contextmanager
    def held(self, search):
        self._gates.append(gate := (threading.Event(), threading.Event()))
        with ThreadPoolExecutor(1) as pool:
            first = pool.submit(search)
            assert gate[0].wait(60)
            self.sizes.clear()
            try:
                yield
            finally:
                gate[1].set()
            first.result()


@pytest.fixture
def scans(monkeypatch):
    return Scans(monkeypatch)


def until_waiting(index, count):
    line, deadline = index._queue._small, time.monotonic() + 60
    while line._arrivals.qsize() + len(line._waiting) < count:
        assert time.monotonic() < deadline
        time.sleep(0.001)


def tenants(device, rows=900):
    q, x = draw("gaussian", 40, rows, 12)
    return q, Index(x, attributes={"tenant": np.arange(rows) ** 2 % 31}, device=device)


def outcome(future):
    try:
        return future.result()
    except Exception as error:
        return error


def test_searches_that_wait_share_one_scan(device, scans):
    torch = pytest.importorskip("torch")
    q, index = tenants(device)
    calls = [
        (q[0], {}),
        (q[1:4], {"k": 3, "where": {"tenant": 4}}),
        (q[4].astype(np.float64), {"k": 100, "where": Filter({"tenant": 0}, exclude=[0])}),
        (q[5].astype(np.float16), {"k": 1, "allow": [5, 6]}),
        (q[6].tolist(), {"where": {"tenant": 99}}),
        (q[7:8], {"mask": np.arange(900) < 4}),
        (torch.tensor(q[8]).bfloat16(), {"exclude": range(0, 900, 2)}),
        (np.zeros(12, np.int8), {"where": {"tenant": {"$gt": 9}}}),
    ]
    alone = [index.search(queries, **options) for queries, options in calls]
    with ThreadPoolExecutor(len(calls)) as pool, index.snapshot() as snapshot:
        with scans.held(lambda: index.search(q[0])):
            sources = itertools.cycle([index, snapshot])
            futures = [pool.submit(next(sources).search, queries, **options) for queries, options in calls]
            until_waiting(index, len(calls))
        for future, expected in zip(futures, alone, strict=True):
            assert type(future.result().ids) is type(expected.ids)
            same_bits([np.asarray(part) for part in future.result()], [np.asarray(part) for part in expected])
    assert scans.sizes == [10]


def test_one_callers_fault_is_its_own(device, scans):
    q, index = tenants(device)
    calls = [
        {},
        {"queries": q[1] * np.nan},
        {"where": {"other": 1}},
        {},
        {"mask": [True]},
        {"where": {"tenant": "a"}},
        {},
    ]
    with ThreadPoolExecutor(len(calls)) as pool:
        with scans.held(lambda: index.search(q[0])):
            futures = [pool.submit(index.search, **{"queries": q[0], **options}) for options in calls]
            until_waiting(index, len(calls))
        outcomes = list(map(outcome, futures))
    assert max(scans.sizes) == 3
    for options, found in zip(calls, outcomes, strict=True):
        if options:
            with pytest.raises(type(found)) as alone:
                index.search(**{"queries": q[0], **options})
            assert str(alone.value) == str(found)
        else:
            same_bits(found, index.search(q[0]))


@pytest.mark.parametrize("how", ["thread", "task"])
@pytest.mark.parametrize("bad", [{"where": {"other": 1}}, {"queries": np.full(12, np.nan)}], ids=["filter", "NaN"])
def test_a_refused_request_keeps_no_rows_until_the_next_collection(how, bad):
    q, index = tenants("cpu")
    rows, arguments = weakref.ref(index._state().rows), {"queries": q[0], **bad}

    async def search():
        with contextlib.suppress(ValueError):
            return await index.asearch(**arguments) if how == "task" else index.search(**arguments)

    gc.disable()
    try:
        index._queue._small.busy = True
        assert asyncio.run(search()) is None
        index.close()
        deadline = time.monotonic() + 3
        while rows() and time.monotonic() < deadline:
            time.sleep(0.001)
        assert rows() is None
    finally:
        gc.enable()


def test_tasks_are_served_in_order_and_see_the_writes_before_them(device, scans):
    q, index = tenants(device)
    served = []

    async def search(name, queries, **options):
        found = await index.asearch(queries, **options)
        served.append(name)
        return found

    async def main():
        with scans.held(lambda: index.search(q[0])):
            early = [
                asyncio.create_task(search("groups", q[0], group_by="tenant")),
                asyncio.create_task(search("cancelled", q[0])),
                asyncio.create_task(search("large k", q[0], k=500)),
                asyncio.create_task(search("own", q[:2], where={"tenant": each([1, 4])})),
            ]
            await asyncio.sleep(0)
            early.pop(1).cancel()
            index.add(q[9], ids=[-1])
            late = asyncio.create_task(search("late", q[9]))
            await asyncio.sleep(0)
            index.close()
        return await asyncio.gather(*early, late)

    *_, own, late = asyncio.run(main())
    assert served == ["groups", "large k", "own", "late"] and scans.sizes == [1, 1, 2, 1]
    assert late.ids[0] == -1 and own.ids.shape == (2, 10)


@pytest.mark.parametrize(
    "huge", [{"queries": gaussian(200, 12)}, {"queries": np.ones(12), "k": 2000}], ids=["batch", "k"]
)
@pytest.mark.parametrize("how", ["thread", "task"])
def test_a_huge_request_holds_up_no_small_one(scans, huge, how):
    q, index = tenants("cpu")
    with scans.held(lambda: index.search(**huge) if how == "thread" else asyncio.run(index.asearch(**huge))):
        same_bits(asyncio.run(index.asearch(q[0])), index.search(q[0]))


def test_a_short_call_runs_beside_a_long_one_on_a_gpu(gpu):
    (q, index), (_, other) = tenants(gpu), tenants(gpu)
    expected, entered, go_on = index.search(q[0]), threading.Event(), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        long = pool.submit(other._state().residency.home_gpu().run, lambda place: (entered.set(), go_on.wait(60))[1], 1)
        entered.wait(60)
        index.add(-q[0])
        same_bits(index.search(q[0]), expected)
        go_on.set()
        assert long.result()


def test_a_merged_batch_is_costed_as_a_batch(scans, monkeypatch):
    q, index = tenants("auto")
    costed, real = [], simsearch._planning.routes.choose
    monkeypatch.setattr(
        "simsearch._planning.routes.choose", lambda work, *rest: (costed.append(work), real(work, *rest))[1]
    )

    async def main():
        with scans.held(lambda: index.search(q[0])):
            tasks = [asyncio.create_task(index.asearch(query)) for query in q]
            await asyncio.sleep(0)
        await asyncio.gather(*tasks)

    asyncio.run(main())
    assert [work.queries for work in costed] == [1, 40]


def test_callers_that_ask_for_few_threads_go_side_by_side(scans, monkeypatch):
    monkeypatch.setattr("simsearch._devices.settings.settings.cores", lambda: 4)
    q, index = tenants("cpu")
    with scans.held(lambda: index.search(q[0], threads=2)):
        assert index.search(q[0], threads=2).ids.shape == (10,)


@pytest.mark.large
def test_ten_thousand_waiting_tasks_take_bounded_memory_and_one_thread(scans):
    q, x = draw("gaussian", 1, 300, 768)
    index, threads = Index(x, device="cpu"), threading.active_count()

    async def search():
        return (await index.asearch(q[0], 1)).ids[0]

    async def main():
        with scans.held(lambda: index.search(q[0])):
            tasks = [asyncio.create_task(search()) for _ in range(10_000)]
            await asyncio.sleep(0)
            assert threading.active_count() <= threads + 2
        return await asyncio.gather(*tasks)

    tracemalloc.start()
    found, peak = asyncio.run(main()), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert set(found) == {index.search(q[0]).ids[0]} and sum(scans.sizes) == 10_001 and max(scans.sizes) == 1024
    each = 2500 if sys.version_info >= (3, 11) else 3000  # whose frames are larger
    assert peak < 10_000 * each < 10_000 * q.nbytes


@pytest.mark.large
def test_ctrl_c_fork_and_exit_with_requests_waiting():
    run_python("""
        import asyncio, os, signal, threading, time
        from simsearch._run import queue, request
        queue._WORTH_SHARING, queue._IDLE_SECONDS = 0, 0.01
        simsearch.configure(threads=os.cpu_count())
        x = np.eye(9, dtype=np.float32)
        index, go_on, real, found = simsearch.Index(x, device="cpu"), threading.Event(), request.TopK.collect, []
        request.TopK.collect = lambda *arguments: (go_on.wait(), real(*arguments))[1]

        def fill(count):
            for row in range(count):
                threading.Thread(target=lambda q=x[row]: found.extend(index.search(q, 1).ids), daemon=True).start()
            while index._queue._small._arrivals.qsize() + len(index._queue._small._waiting) < count - 1:
                time.sleep(0.001)

        fill(5)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        try:
            index.search(x[8])
            raise SystemExit("it was not interrupted")
        except KeyboardInterrupt:
            pass
        if (child := os.fork()) == 0:
            signal.alarm(20)
            request.TopK.collect = real
            os._exit(int(index.search(x[7], 1).ids[0] + asyncio.run(index.asearch(x[6], 1)).ids[0] != 13))
        assert os.waitpid(child, 0)[1] == 0
        go_on.set()
        while threading.active_count() > 1:  # the serving thread ends too, so an idle index uses nothing
            time.sleep(0.01)
        assert sorted(found) == [0, 1, 2, 3, 4] and index.search(x[8], 1).ids[0] == 8
        go_on.clear()
        fill(5)
    """, timeout=100)  # fmt: skip


def test_a_search_from_inside_a_scan_does_not_wait_for_it(monkeypatch):
    """As a signal handler or a finaliser may start one."""
    (q, index), real, inner = tenants("cpu"), request.TopK.collect, []

    def collect(collector, *arguments):
        if collector.k == 10:
            inner.append(index.search(q[1], 1))
        return real(collector, *arguments)

    monkeypatch.setattr(request.TopK, "collect", collect)
    same_bits(index.search(q[0]), asyncio.run(index.asearch(q[0])))
    same_bits(*inner)


@pytest.mark.large
def test_a_soak_gives_every_caller_what_it_would_get_alone(device):
    """The writer goes round a few states, whose answers are worked out beforehand."""
    q, x = draw("gaussian", 12, 20_000, 64)
    index = Index(x, attributes={"tenant": np.arange(len(x)) % 9}, device=device)
    options = [
        {},
        {"k": 1, "where": {"tenant": 3}},
        {"k": 50, "where": Filter({"tenant": {"$gte": 4}}, exclude=[1, 2])},
        {"k": 7, "allow": range(40)},
        {"k": 4, "group_by": "tenant"},
        {"k": 300},
    ]
    bad = [{"queries": q[0] * np.inf}, {"queries": q[0], "where": {"tenant": "3"}}]
    cases, phases = list(itertools.product(range(len(q)), options)), 4

    def write(phase):
        with index.transaction():
            index.remove(range(24))
            ids = (np.arange(12) + 3 * phase) % 24
            index.add(q + 0.1 * phase, ids=ids, attributes={"tenant": (ids + phase) % 9})

    expected = []
    for phase in range(phases):
        write(phase)
        expected.append([index.search(q[row], device="cpu", **own) for row, own in cases])
    done, deadline = phases - 1, time.monotonic() + SECONDS

    def check(found, case, first):
        answers = [expected[writes % phases][case] for writes in range(first, min(done + 2, first + phases))]
        assert any(all(a.tobytes() == b.tobytes() for a, b in zip(found, answer, strict=True)) for answer in answers)

    def turns(seed):
        random = np.random.default_rng(seed)
        while time.monotonic() < deadline:
            yield int(random.integers(len(cases))), random.random()

    def writer():
        nonlocal done
        while time.monotonic() < deadline:
            write((done + 1) % phases)
            done += 1
            time.sleep(0.01)

    def thread(seed):
        for count, (case, luck) in enumerate(turns(seed), 1):  # noqa: B007
            first = done
            check(index.search(q[cases[case][0]], **cases[case][1]), case, first)
            if luck < 0.1:
                with pytest.raises((ValueError, TypeError)):
                    index.search(**bad[case % 2])
        return count

    async def task(seed):
        for count, (case, luck) in enumerate(turns(seed), 1):  # noqa: B007
            first, search = done, asyncio.ensure_future(index.asearch(q[cases[case][0]], **cases[case][1]))
            if luck < 0.1:
                await asyncio.sleep(luck / 100)
                search.cancel()
                with pytest.raises((ValueError, TypeError)):
                    await index.asearch(**bad[case % 2])
            else:
                check(await search, case, first)
        return count

    async def tasks(first):
        return min(await asyncio.gather(*map(task, range(first, first + 16))))

    with configured(threads=os.cpu_count()), ThreadPoolExecutor(11) as pool:
        writing = pool.submit(writer)
        callers = [
            *(pool.submit(thread, seed) for seed in range(8)),
            *(pool.submit(asyncio.run, tasks(n)) for n in (10, 30)),
        ]
        assert min(caller.result() for caller in callers) > 3 and writing.result() is None and done > 10
