"""Living in someone else's process: forks, signals, threads, quotas, old CPUs and memory."""

import os
import platform
import shutil
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest
from corpora import draw
from machine import run_python
from oracle import same_bits

import simsearch
from simsearch._devices.cores import available_cores
from simsearch._system import cgroup_quota

pytestmark = pytest.mark.large

DATA = """
x = np.random.default_rng(0).standard_normal((40_000, 128), dtype=np.float32)
expected = simsearch.topk(x[:40], x, kernel="scalar").ids
"""


def with_data(code):
    return DATA + textwrap.dedent(code)


def run_measuring(code):
    """With peak(), the most bytes that have been resident. ru_maxrss would start at the peak of pytest's process."""
    peak = 'def peak(): return 1024 * int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])'
    return run_python(peak + textwrap.dedent(code))


def test_search_fork_search(device):
    run_python(
        with_data(f"""
        import os, signal, threading
        index = simsearch.Index(x, device={device!r})
        busy = True
        def churn():  # so that forks also meet locks that are held
            while busy:
                index.search(x[:9], threads=4)
                index.upsert(x[-1], ids=[39_999])
        thread = threading.Thread(target=churn)
        thread.start()
        for _ in range(10):
            assert (index.search(x[:40], threads=4).ids == expected).all()
            if (child := os.fork()) == 0:
                signal.alarm(60)
                simsearch.configure(gpu_memory="1GB")
                index.add(-x[0])
                same = (index.search(x[:40], threads=4).ids == expected).all()
                os._exit(0 if same and (simsearch.topk(x[:40], x, threads=4).ids == expected).all() else 1)
            status = os.waitpid(child, 0)[1]
            busy &= status == 0
            assert status == 0, status
        busy = False
    """)
    )


@pytest.mark.parametrize("read", ["index.ids", "index.search(np.ones(4), mask=[True] * 7).ids"])
def test_a_fork_while_another_thread_puts_the_rows_in_order(read):
    run_python(f"""
        import os, signal, threading
        from simsearch._store.state import State
        index = simsearch.Index(np.ones((8, 4)), device="cpu")
        index.remove([0])
        ordering, forked, slots_in = threading.Event(), threading.Event(), State.slots_in
        State.slots_in = lambda *given: (ordering.set(), forked.wait(), slots_in(*given))[2]
        threading.Thread(target=lambda: {read}, daemon=True).start()
        assert ordering.wait(60)
        if (child := os.fork()) == 0:
            signal.alarm(20)
            State.slots_in = slots_in
            os._exit(int({read}.tolist() != list(range(1, 8))))
        forked.set()
        assert os.waitpid(child, 0)[1] == 0
    """)


@pytest.mark.parametrize("module", ["torch", "sklearn.neighbors"])
def test_beside_another_librarys_openmp(module):
    pytest.importorskip(module)
    use = {
        "torch": "import torch; assert (torch.ones(400, 400) @ torch.ones(400, 400)).exp().isinf().all()",
        "sklearn.neighbors": "import sklearn.neighbors as n; n.NearestNeighbors().fit(np.eye(600)).kneighbors()",
    }[module]
    fork = """
import os, signal
if (child := os.fork()) == 0:
    signal.alarm(60)
    os._exit(int((simsearch.topk(x[:40], x, threads=2, device="cpu").ids != expected).any()))
assert os.waitpid(child, 0)[1] == 0
"""
    run_python(use + DATA + fork)
    run_python(DATA + "simsearch.topk(x[:40], x, threads=2)\n" + use + fork)


@pytest.mark.parametrize("data", ["gaussian", "equal rows"])
def test_ctrl_c_stops_a_long_search(device, data):
    """The delay is counted in the CPU time of the searching thread, so that a busy machine does not add to it."""
    delay = run_python(f"""
        import os, signal, threading, time
        x = np.random.default_rng(0).standard_normal((200_000, 128), dtype=np.float32)
        if {data == "equal rows"}:
            x[:] = x[0]
        index = simsearch.Index(x, device={device!r})
        first = index.search(x[:3])
        clock = time.pthread_getcpuclockid(threading.get_ident())
        def interrupt():
            global sent
            sent = time.clock_gettime(clock)
            os.kill(os.getpid(), signal.SIGINT)
        threading.Timer(0.3, interrupt).start()
        try:
            index.search(np.broadcast_to(x[1], (4_000_000, 128)), 1)
        except KeyboardInterrupt:
            print(time.clock_gettime(clock) - sent)
        assert (index.search(x[:3]).ids == first.ids).all()
    """)
    assert float(delay) < 0.2


@pytest.mark.parametrize(
    "arrays",
    [
        # The caller takes the zero queries, which need no scan, and is left waiting for the worker.
        "q = np.ones((256, 8192), np.float32); q[:128] = 0; x, k = np.broadcast_to(q[-1], (30_000, 8192)), 1000",
        "x, q, k = np.ones((0, 4096)), np.broadcast_to(np.ones(4096), (2_000_000, 4096)), 10",
    ],
    ids=["waiting for a worker", "no rows"],
)
def test_ctrl_c_is_heard_between_scans(arrays):
    """The delay is counted in the process's CPU time."""
    delay = run_python(f"""
        import os, signal, threading, time
        {arrays}
        def interrupt(began=time.process_time()):
            global sent
            while time.process_time() < began + 0.5:
                time.sleep(0.01)
            sent = time.process_time()
            os.kill(os.getpid(), signal.SIGINT)
        threading.Thread(target=interrupt, daemon=True).start()
        try:
            simsearch.topk(q, x, k, device="cpu", threads=2)
            time.sleep(5)
        except KeyboardInterrupt:
            print(time.process_time() - sent)
    """)
    assert float(delay) < 0.3


def test_workers_that_run_out_of_memory_raise_memory_error():
    code = """
        import os, resource
        x = np.random.default_rng(0).standard_normal((60_000, 64), dtype=np.float32)
        index = simsearch.Index(x, device="cpu")
        for megabytes in range(10, 60):
            if (child := os.fork()) == 0:
                size = 1024 * int(open("/proc/self/status").read().split("VmSize:")[1].split()[0])
                resource.setrlimit(resource.RLIMIT_AS, (size + megabytes * 2**20, -1))
                try:
                    index.range_search(x[:400], -1, max_results=None, threads=4)
                except MemoryError:
                    os._exit(7)
                os._exit(0)
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    assert set(run_python(code, env={"OPENBLAS_NUM_THREADS": "1"}).split()) == {"7"}


def test_a_daemon_thread_may_be_searching_at_exit():
    run_python(
        with_data("""
        import threading, time
        def search():
            while True:
                simsearch.topk(x[0], x[:3000], device="cpu")
        for _ in range(3):
            threading.Thread(target=search, daemon=True).start()
        time.sleep(0.2)
    """)
    )


def test_many_python_threads_share_the_workers(device):
    q, x = draw("gaussian", 64, 20_000, 64)
    index = simsearch.Index(x, device=device)
    expected = index.search(q, threads=4)
    before = len(os.listdir("/proc/self/task"))
    with ThreadPoolExecutor(16) as pool:
        for first, found in enumerate(pool.map(lambda i: index.search(q[i:], threads=4), range(64))):
            same_bits(found, [part[first:] for part in expected])
        assert len(os.listdir("/proc/self/task")) <= before + 16 + 3


@pytest.mark.parametrize(
    ("setup", "env", "workers"),
    [
        ("", {"OMP_NUM_THREADS": "1"}, 0),
        ("os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])", {}, 0),
        ("simsearch.topk; simsearch._devices.settings.cgroup_quota = lambda: 0.5", {}, 0),
        ("", {"SIMSEARCH_THREADS": "3"}, 2),
        ("simsearch.configure(threads=5)", {"OMP_NUM_THREADS": "1"}, 4),
    ],
)
def test_threads_follow_the_limits(setup, env, workers):
    code = f"""
        import os
        {setup}
        x = np.random.default_rng(0).random((50_000, 128), dtype=np.float32)
        before = len(os.listdir("/proc/self/task"))
        simsearch.topk(x[0], x[:100], device="cpu")
        assert len(os.listdir("/proc/self/task")) == before, "a small call took threads"
        simsearch.topk(x[:64], x, device="cpu")
        print(len(os.listdir("/proc/self/task")) - before)
    """
    assert int(run_python(code, env=env)) == workers


def test_a_huge_count_of_threads_is_capped():
    workers = run_python(with_data("""
        import os
        before = len(os.listdir("/proc/self/task"))
        assert (simsearch.topk(x[:2000], x, threads=10**6, device="cpu").ids[:40] == expected).all()
        print(len(os.listdir("/proc/self/task")) - before)
    """))  # fmt: skip
    assert int(workers) < max(16, 2 * os.cpu_count())


@pytest.mark.parametrize(
    ("groups", "files", "quota"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 1.5),
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "50000 100000"}, 0.5),
        (
            "4:cpu,cpuacct:/docker/x\n3:memory:/y",
            {"cpu/cpu.cfs_quota_us": "200000\n", "cpu/cpu.cfs_period_us": "100000\n"},
            2,
        ),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, float("inf")),
        ("nonsense", {}, float("inf")),
    ],
)
def test_a_containers_quota_is_read(groups, files, quota, tmp_path):
    for name, text in {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{n}": t for n, t in files.items()}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cgroup_quota(tmp_path) == quota and available_cores(0.5) == 1


def test_a_cpu_without_avx2():
    if platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"):
        pytest.skip("needs qemu-x86_64, on x86-64")
    code = """
        x = (np.arange(300 * 40).reshape(300, 40) ** 2 % 97 / 7).astype(np.float16)
        for metric in ("cosine", "dot", "l2"):
            print(simsearch.Index(x, metric=metric, device="cpu").search(x[:9] + 1).scores.tobytes().hex())
        print(simsearch.explain(x, x, device="cpu").kernel)
    """
    *old, kernel = run_python(
        code, before=["qemu-x86_64", "-cpu", "Nehalem"], env={"OPENBLAS_CORETYPE": "Nehalem"}
    ).split()
    assert kernel == "scalar" and old == run_python(code).split()[:3]


@pytest.mark.parametrize(("dtype", "queries"), [("float32", 1), ("float32", 1000), ("float16", 40), ("float64", 1)])
def test_topk_on_600_mb_needs_under_100_more(dtype, queries):
    growth = run_measuring(f"""
        block = np.random.default_rng(0).standard_normal((2000, 768)).astype("{dtype}")
        x = np.empty((600_000_000 // block.nbytes, 2000, 768), block.dtype)
        for i, part in enumerate(x):
            part[:] = np.roll(block, i, axis=1)
        x = x.reshape(-1, 768)
        before = peak()
        assert simsearch.topk(x[:{queries}], x, device="cpu").ids[:, 0].tolist() == list(range({queries}))
        print(peak() - before)
    """)
    assert int(growth) < 100e6


def test_memory_stays_bounded_where_nothing_can_be_pruned():
    growth = run_measuring("""
        x = np.ones((60_000, 8), np.float32)
        before = peak()
        assert (simsearch.Index(x, device="cpu").search(x[:600]).ids == np.arange(10)).all()
        print(peak() - before)
    """)
    assert int(growth) < 100e6
