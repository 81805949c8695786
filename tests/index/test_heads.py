"""When an index gets a head, and how that lives through changes, files and forks."""

import gc
import pickle
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from bases import embeddings, forced_heads, headed_index
from corpora import gaussian
from machine import configured, gpu_bytes, run_python
from oracle import same_bits

import simsearch
from simsearch import FormatError, Index
from simsearch._store import basis, heads, sections
from simsearch._store.state import State

ROWS, DIM = 70_000, 256
ON_CPU = next(name for name in simsearch.kernels() if "int8" in name)


@pytest.fixture(scope="module")
def data():
    return embeddings(40, ROWS, DIM)


def has_head(index, kernel):
    return "head" in simsearch.explain(np.ones(index.dim), index, kernel=kernel).scan


def search_until(done, index, q, kernel, expected):
    for _ in range(20_000):
        same_bits(index.search(q, 5, kernel=kernel), expected)
        if done():
            return
    pytest.fail("the searches never paid for it")


@pytest.mark.large
def test_searches_pay_for_a_head_and_none_waits_for_it(data, sketching, monkeypatch):
    (q, x), began, go_on, choose = data, threading.Event(), threading.Event(), basis.choose
    monkeypatch.setattr(basis, "choose", lambda *given: (began.set(), go_on.wait(60), choose(*given))[2])
    index, expected = Index(x), simsearch.topk(q, x, 5)
    same_bits(index.search(q, 5, kernel=sketching), expected)
    assert not began.is_set()
    try:
        search_until(began.is_set, index, q, sketching, expected)
        index.upsert(x[:9], ids=range(9))
        same_bits(index.search(q, 5, kernel=sketching), expected)
        assert not has_head(index, sketching)
    finally:
        go_on.set()
    search_until(lambda: has_head(index, sketching), index, q, sketching, expected)


def test_the_choice_waits_for_what_it_costs_on_the_device_that_now_searches(monkeypatch):
    chosen, state = threading.Event(), SimpleNamespace(size=10**6, changes=0)
    monkeypatch.setattr(heads.Chooser, "choose", lambda *_: chosen.set())
    chooser = heads.Chooser("cosine", 128)
    chooser.for_search(state, 0.05, 16, 200)  # which pays for the directions and the coding, but not the trial
    chooser.for_search(state, 0.06, 1, 1)  # and one core would take long to code the rows
    assert not chosen.wait(0.1)
    chooser.for_search(state, 0.02, 16, 200)
    assert chosen.wait(60)


@pytest.mark.parametrize("on_gpu", [False, True])
@pytest.mark.parametrize("rows", [10**5, 10**7])
def test_gaussian_rows_get_no_head_even_in_millions(rows, on_gpu, data):
    def chosen(x):
        return basis.choose(Index(x)._state().sample(basis.sample_size(DIM)), "cosine", rows, on_gpu, None)

    assert chosen(gaussian(17_000, DIM)) is None
    assert chosen(data[1][:17_000]) is not None


@pytest.mark.large
def test_a_search_codes_only_a_piece(data, monkeypatch):
    (q, x), pieces, code = data, [], simsearch._cpu.code_head
    monkeypatch.setattr(simsearch._cpu, "code_head", lambda *given: (pieces.append(len(given[2])), code(*given)))
    index = Index(x, device="cpu")
    search_until(lambda: has_head(index, ON_CPU), index, q[0], ON_CPU, simsearch.topk(q[0], x, 5))
    assert sum(pieces) == ROWS and max(pieces) < ROWS / 10


@pytest.mark.large
def test_data_with_no_structure_gets_none(sketching):
    index = Index(gaussian(ROWS, DIM))
    index.search(np.ones(DIM), kernel=sketching)
    before = index.nbytes
    index.optimize()
    assert simsearch.explain(np.ones(DIM), index, kernel=sketching).scan == "the sketch"
    assert index.nbytes == before


@pytest.mark.large
def test_its_size(data):
    index = Index(data[1], device="cpu")
    before = index.nbytes
    index.optimize()
    assert 0 < index.nbytes - before <= ROWS * (DIM / 2 + 16)


@pytest.mark.large
def test_the_basis_follows_drift(data, device):
    (q, x), (other_q, other) = data, embeddings(40, ROWS, DIM, seed=1)
    index = Index(x, device=device)
    index.optimize()
    first = index._state().chooser.basis
    index.upsert(x[::-1], ids=range(ROWS))
    index.optimize()
    assert index._state().chooser.basis is first
    before = index.snapshot()
    index.upsert(other, ids=range(ROWS))
    same_bits(index.search(other_q[:3]), simsearch.topk(other_q[:3], other))
    index.optimize()
    assert index._state().chooser.basis not in (first, None)
    for count in (1, 40):
        same_bits(index.search(other_q[:count]), simsearch.topk(other_q[:count], other))
        same_bits(before.search(q[:count]), simsearch.topk(q[:count], x[::-1]))
    index.upsert(gaussian(ROWS, DIM), ids=range(ROWS))
    index.optimize()
    assert "head" not in simsearch.explain(q[0], index).scan


@pytest.mark.large
def test_an_index_of_device_rows_gets_one_without_bringing_them_home(data, gpu):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("torch has no GPU")
    q, x = data
    index = Index(torch.from_numpy(x).cuda(), copy=False)
    index.optimize()
    assert "head" in simsearch.explain(q[0], index).scan and index._state().rows.away
    same_bits(index.search(q[0]), simsearch.topk(q[0], x))


def test_a_gpu_with_no_room_for_it_scans_the_sketch(gpu):
    q, x = embeddings(2, 3000, 256)
    held = gpu_bytes(gpu)[0]
    with configured(gpu_memory=8_400_000), headed_index(x, device=gpu) as index:
        same_bits(index.search(q), simsearch.topk(q, x))
        plan = simsearch.explain(q, index)
        assert gpu in plan.rows and plan.scan == "the sketch"
        assert gpu_bytes(gpu)[1] - held <= 8_400_000


def test_it_gives_way_to_an_attribute_on_a_gpu(gpu):
    q, x = embeddings(2, 3000, 256)
    attributes = {"document": np.arange(3000) // 9}
    expected = Index(x, attributes=attributes, device="cpu").search(q, group_by="document")
    with headed_index(x, attributes=attributes, device=gpu) as index:
        assert "head" in simsearch.explain(q, index).scan
        budget = index._state().residency.mirror.gpu.budget
        gc.collect()
        room, spare = budget.room, budget.room()
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(budget, "room", lambda: room() - spare)
            same_bits(index.search(q, group_by="document", device=gpu), expected)


def test_a_gpu_codes_no_slot_that_a_search_of_a_later_state_left_stale(gpu, monkeypatch):
    q, x = embeddings(1, 600, 70)
    x[590], head_on_gpu = -q[0], State.head_on_gpu

    def after_a_later_search(state, *given):
        monkeypatch.setattr(State, "head_on_gpu", head_on_gpu)
        later = index._state()
        head_on_gpu(later, *given[:2], later.on_gpu(given[0].device, given[1], later.everything()))
        return head_on_gpu(state, *given)

    with forced_heads():
        index = headed_index(x, device=gpu)
        index.remove([590])
        without_it = index.snapshot()
        index.add(q, ids=[1000])  # into that slot
        with_it = index.snapshot()
        index.remove([*range(580, 600), 1000])
    monkeypatch.setattr(State, "head_on_gpu", after_a_later_search)
    without_it.search(q)
    assert State.head_on_gpu is head_on_gpu
    same_bits(with_it.search(q, 1), with_it.search(q, 1, kernel="scalar"))


def saved_with_a_head(path, whole=True):
    q, x = embeddings(14, 600, 70)
    index = headed_index(x, whole=whole, device="cpu")
    index.remove(range(0, 600, 7))
    index.upsert(-x[:50], ids=range(100, 150))
    index.save(path)
    return q, index


@pytest.fixture
def small_indexes_have_heads(monkeypatch):
    monkeypatch.setattr(heads, "LEAST_VALUES", 1)


@pytest.mark.usefixtures("small_indexes_have_heads")
@pytest.mark.parametrize("whole", [True, False], ids=["whole", "coarse"])
@pytest.mark.parametrize("how", ["read", "mapped", "pickled"])
def test_it_is_saved_with_the_index(tmp_path, monkeypatch, how, whole):
    q, index = saved_with_a_head(tmp_path / "index", whole)
    with monkeypatch.context() as patch:
        patch.delattr(simsearch._cpu, "code_head")
        copy = Index.load(tmp_path / "index", mmap=how == "mapped")
        copy = pickle.loads(pickle.dumps(copy)) if how == "pickled" else copy
        assert has_head(copy, ON_CPU)
    ours, theirs = (both._state() for both in (copy, index))
    assert ours.sketch.head.columns.keys() == theirs.sketch.head.columns.keys()
    for name, column in ours.sketch.head.columns.items():
        same_bits([column.take(ours.ordered_slots())], [theirs.sketch.head.columns[name].take(theirs.ordered_slots())])
    saved = (tmp_path / "index").read_bytes()
    for both in (copy, index):
        both.remove([1, 2])
        both.add(q)
    same_bits(copy.search(q, kernel=ON_CPU), index.search(q, kernel="scalar"))
    assert (tmp_path / "index").read_bytes() == saved


@pytest.mark.usefixtures("small_indexes_have_heads")
@pytest.mark.parametrize("name", sections.HEAD_SECTIONS)
def test_damage_in_it_is_found_and_older_releases_may_pass_it_over(tmp_path, name):
    saved_with_a_head(path := tmp_path / "index")
    with path.open("rb") as file:
        offset = sections.Reader(file, False).offset(name)
    damaged = bytearray(path.read_bytes())
    assert sections.ENTRY.unpack_from(damaged, damaged.index(name.encode()))[3] == 1
    damaged[offset + 5] ^= 1
    path.write_bytes(damaged)
    for mmap in (False, True):
        with pytest.raises(FormatError, match=f"checksum of its {name}"):
            Index.load(path, mmap=mmap)


def test_a_signal_handler_may_save_while_a_search_codes_it(tmp_path):
    run_python(f"""
        import signal
        from bases import embeddings, forced_heads, headed_index
        signal.alarm(60)
        (q, x), code = embeddings(3, 600, 70), simsearch._cpu.code_head
        signal.signal(signal.SIGUSR1, lambda *_: index.save({str(tmp_path / "index")!r}))
        with forced_heads():
            index = headed_index(x, device="cpu")
            index.add(q)
            simsearch._cpu.code_head = lambda *given: (signal.raise_signal(signal.SIGUSR1), code(*given))
            for one in (lambda: index, lambda: simsearch.Index.load({str(tmp_path / "index")!r})):
                assert one().search(q, 1, kernel={ON_CPU!r}).ids.tolist() == [[600], [601], [602]]
    """)


@pytest.mark.usefixtures("small_indexes_have_heads")
def test_an_index_is_saved_without_it_if_it_lacks_memory(tmp_path, monkeypatch):
    def refuse(*given):
        raise MemoryError

    q, index = saved_with_a_head(tmp_path / "index")
    index.add(q)
    monkeypatch.setattr(simsearch._cpu, "code_head", refuse)
    index.save(tmp_path / "index")
    same_bits(Index.load(tmp_path / "index").search(q, kernel=ON_CPU), index.search(q, kernel="scalar"))


@pytest.mark.large
def test_a_fork_and_an_exit_while_the_basis_is_chosen():
    run_python(f"""
        import os, signal, threading
        from bases import embeddings
        q, x = embeddings(40, {ROWS}, {DIM})
        index, expected = simsearch.Index(x, device="cpu"), simsearch.topk(q, x, device="cpu").ids
        def search_until_choosing(index):
            while not any(thread.name == "simsearch-head" for thread in threading.enumerate()):
                index.search(q)
        search_until_choosing(index)
        if (child := os.fork()) == 0:
            signal.alarm(60)
            index.optimize()
            os._exit(int("head" not in simsearch.explain(q, index).scan or (index.search(q).ids != expected).any()))
        assert os.waitpid(child, 0)[1] == 0
        index.optimize()
        search_until_choosing(simsearch.Index(x, device="cpu"))
    """)
