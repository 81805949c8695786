"""A GPU's memory budget, and the ways of searching that it forces."""

import gc

import numpy as np
import pytest
from corpora import draw, gaussian
from machine import configured, counting, gpu_bytes, is_emulated
from oracle import METRICS, same_bits

import simsearch
from simsearch._devices import gpu as gpu_device

MB = 2**20


@pytest.fixture(autouse=True)
def _no_index_left_over():
    gc.collect()


def test_a_small_index_holds_little_and_gives_it_back(gpu):
    with configured(gpu_memory="1GB"):
        index = simsearch.Index(gaussian(100, 64), device=gpu)
        index.search(gaussian(2, 64))
        assert 0 < gpu_bytes(gpu)[0] < MB
        index.close()
        assert gpu_bytes(gpu)[0] == 0


def test_a_warm_search_allocates_nothing(gpu):
    q, x = draw("gaussian", 5, 1500, 16)
    index = simsearch.Index(x, device=gpu)
    index.search(q)
    held, _ = gpu_bytes(gpu)
    index.search(q)
    assert gpu_bytes(gpu) == (held, held)


# Half of the budget is for searching. The vectors take 2.5 MB and the sketch 0.7.
@pytest.mark.parametrize(
    ("budget", "least", "most"), [(8, 3.0, 8), (2, 0.65, 2), (1, 0, 0.5)], ids=["all", "sketch", "none"]
)
@pytest.mark.parametrize("metric", METRICS)
def test_an_index_keeps_what_fits_and_stays_exact(gpu, metric, budget, least, most):
    q, x = draw("uniform", 6, 2500, 256)
    ids = np.arange(2500)[::-1] * 3
    on_cpu = simsearch.Index(x, ids=ids, metric=metric, device="cpu")
    with configured(gpu_memory=budget * MB):
        gpu_bytes(gpu)
        index = simsearch.Index(x, ids=ids, metric=metric, device=gpu)
        assert least * MB <= gpu_bytes(gpu)[0] <= most * MB
        for both in (index, on_cpu):
            both.remove(ids[::7])
            both.add(q[:2])
        for filters in ({}, {"allow": ids[::20]}, {"exclude": ids[::2]}):
            expected = on_cpu.search(q, 5, **filters)
            same_bits(index.search(q, 5, **filters), expected)
            threshold = expected.scores[3, 4]
            same_bits(index.range_search(q[3], threshold, **filters), on_cpu.range_search(q[3], threshold, **filters))
        assert gpu_bytes(gpu)[1] <= budget * MB


def test_topk_streams_within_the_budget(gpu):
    q, x = draw("gaussian", 6, 3000, 128)
    mask = np.arange(3000) % 3 > 0
    with configured(gpu_memory=MB):
        gpu_bytes(gpu)
        for kernel in {"cuda": ("cuda-tiled", "cuda-int8"), "hip": ("hip", "hip-int8")}[gpu]:
            same_bits(simsearch.topk(q, x, mask=mask, kernel=kernel), simsearch.topk(q, x, mask=mask, device="cpu"))
        np.testing.assert_allclose(simsearch.similarity(q, x, device=gpu), simsearch.similarity(q, x), atol=1e-6)
        same_bits([simsearch.cosine(x[:700], x[-700:], device=gpu)], [simsearch.cosine(x[:700], x[-700:])])
        assert 0 < gpu_bytes(gpu)[1] <= MB


def test_a_large_batch_sends_a_streamed_corpus_once(gpu):
    q, x = draw("gaussian", *((9, 3000, 64) if is_emulated(gpu) else (4096, 200_000, 768)))
    with configured(gpu_memory=MB if is_emulated(gpu) else "16GB"), counting(gpu) as counted:
        simsearch.topk(q, x, kernel=f"{gpu}-int8")
    assert counted["retries"] == 0 and x.nbytes <= counted["sent"] < 1.5 * x.nbytes


@pytest.mark.parametrize("kind", ["copies", "one tight cluster"])
def test_candidates_that_overflow_are_searched_again(gpu, kind):
    # The index fits, with room for about 18,000 candidates for each of seven queries, and every row survives.
    q, x = map(np.abs, draw(kind, 7 if is_emulated(gpu) else 300, 40_000, 1))
    with configured(gpu_memory=4 * MB), counting(gpu) as counted:
        same_bits(simsearch.Index(x).search(q, 5, kernel=f"{gpu}-int8"), simsearch.topk(q, x, 5, device="cpu"))
    assert counted["retries"] > 0


def test_a_k_that_the_budget_cannot_hold(gpu):
    q, x = draw("gaussian", 1, 30_000, 2)
    with configured(gpu_memory=MB):
        with pytest.raises(simsearch.DeviceError, match="gpu_memory"):
            simsearch.topk(q, x, 30_000, device=gpu)
        with configured(crossover_dim=1), pytest.warns(RuntimeWarning, match="using the CPU") as warned:
            for _ in range(2):
                same_bits(simsearch.topk(q, x, 30_000), simsearch.topk(q, x, 30_000, device="cpu"))
            assert simsearch.explain(q, x).device != "cpu", "one large k must not turn the GPU off"
        assert len(warned) == 1


def test_running_out_of_memory_is_an_error_and_not_the_end(gpu, monkeypatch):
    q, x = draw("gaussian", 3, 2000, 64)
    index = simsearch.Index(x, device="cpu")
    with configured(gpu_memory="1GB"):
        if is_emulated(gpu):
            monkeypatch.setenv("SIMSEARCH_EMULATED_MEMORY", "1000")
            hoard = []
        else:
            torch, hoard = pytest.importorskip("torch"), []
            simsearch.cosine(q, q, device=gpu)  # streams and code need memory too
            for size in (2**33, 2**30, 2**27, 2**24, 2**21, 2**19):
                with pytest.raises(torch.OutOfMemoryError):
                    while True:
                        hoard.append(torch.empty(size, dtype=torch.uint8, device="cuda"))
        with pytest.raises(simsearch.DeviceError, match="out of memory"):
            simsearch.topk(np.tile(q, (1000, 1)), x, device=gpu)
        monkeypatch.undo()
        if hoard:
            hoard.clear()
            torch.cuda.empty_cache()
        same_bits(index.search(q, device=gpu), index.search(q))


def test_changes_reach_the_device_without_another_copy_of_the_index(gpu):
    x = gaussian(1300, 32)
    index = simsearch.Index(x[:1250], device=gpu)
    index.search(x[0])
    index.add(x[1250:])
    index.remove([3])
    index.upsert(x[3], ids=[4])
    with counting(gpu) as counted:
        assert index.search(x[[1299, 3]], 1).ids.tolist() == [[1299], [4]]
    assert counted["sent"] < x.nbytes / 5 and index.device == gpu


@pytest.mark.large
@pytest.mark.parametrize("budget", [10**9, 256 * 10**6])
def test_three_gigabytes_on_a_small_card(gpu, budget):
    torch = pytest.importorskip("torch")
    x = torch.randn(1_000_000, 768, device="cuda").cpu().numpy()
    q = gaussian(200, 768)
    expected = simsearch.topk(q, x, device="cpu")
    with configured(gpu_memory=budget):
        gpu_bytes(gpu)
        free = torch.cuda.mem_get_info()[0]
        with simsearch.Index(x, copy=False, device=gpu) as index:
            same_bits(index.search(q), expected)
            same_bits(simsearch.topk(q, x, device=gpu), expected)
            assert gpu_bytes(gpu)[1] <= budget and free - torch.cuda.mem_get_info()[0] <= budget


def test_an_index_that_found_no_room_moves_in_when_another_leaves(gpu):
    x = gaussian(1500, 256)
    with configured(gpu_memory=MB):
        first, second = (simsearch.Index(x, device=gpu) for _ in range(2))
        assert "no room" in simsearch.explain(x[3], second).rows
        first.close()
        assert second.search(x[3], 1).ids.tolist() == [3] and "their sketch" in simsearch.explain(x[3], second).rows


def test_a_search_from_inside_a_search_cannot_spoil_it(gpu, monkeypatch):
    """As a signal handler or a finaliser may start one."""
    q, x = draw("gaussian", 3, 1500, 16)
    index, real = simsearch.Index(x, device=gpu), gpu_device.new_output

    def interrupted(*arguments):
        with pytest.raises(simsearch.DeviceError, match="in use"):
            index.search(-q)
        index._state().residency.mirror.gpu.budget.trim()
        return real(*arguments)

    monkeypatch.setattr(gpu_device, "new_output", interrupted)
    same_bits(index.search(q), simsearch.topk(q, x, device="cpu"))


def test_a_failed_allocation_warns_and_is_tried_again(gpu, monkeypatch):
    if not is_emulated(gpu):
        pytest.skip("only the emulator can refuse one size of allocation")
    x = gaussian(1500, 256)
    with configured(gpu_memory="1GB"):
        monkeypatch.setenv("SIMSEARCH_EMULATED_MEMORY", str(x.nbytes // 2))
        with pytest.warns(RuntimeWarning, match="only the sketch .* will try again, because .* out of memory"):
            index = simsearch.Index(x, device=gpu)
        with counting(gpu) as counted:
            assert [index.search(x[3], 1).ids[0] for _ in range(4)] == [3] * 4
        assert "their sketch" in simsearch.explain(x[3], index).rows and counted["sent"] < 1500 * 256
        monkeypatch.undo()
        assert [index.search(x[3], 1).ids[0] for _ in range(8)] == [3] * 8
        assert simsearch.explain(x[3], index).rows == f"on {gpu}"


def test_a_declined_call_does_not_hide_a_later_failure(gpu, monkeypatch):
    if not is_emulated(gpu):
        pytest.skip("only the emulator can be made to fail")
    q, x = draw("gaussian", 1, 30_000, 2)
    with configured(gpu_memory=MB, crossover_dim=1), pytest.warns(RuntimeWarning) as warned:
        simsearch.topk(q, x, 30_000)
        monkeypatch.setenv("SIMSEARCH_EMULATED_MEMORY", "100")
        for _ in range(2):
            same_bits(simsearch.topk(q, x, 3), simsearch.topk(q, x, 3, device="cpu"))
    assert [("gpu_memory" in str(w.message), w.filename) for w in warned] == [(True, __file__), (False, __file__)]


def test_growing_copies_within_the_device_and_shrinking_gives_memory_back(gpu):
    x = gaussian(3000, 64)
    with configured(gpu_memory="1GB"):
        index = simsearch.Index(x[:2700], device=gpu)
        index.add(x[2700:])
        with counting(gpu) as counted:
            assert index.search(x[[5, 2999]], 1).ids.tolist() == [[5], [2999]]
        assert counted["sent"] < x.nbytes / 5
        held = gpu_bytes(gpu)[0]
        index.remove(range(2800))
        assert index.search(x[2999], 1).ids.tolist() == [2999] and gpu_bytes(gpu)[0] < held - x.nbytes


def test_snapshots_and_repeated_filters_send_nothing_again(gpu):
    x = gaussian(2000, 16)
    index = simsearch.Index(x, attributes={"tenant": np.arange(2000) % 10}, device=gpu)
    index.remove([1])
    before, few = index.snapshot(), simsearch.Filter(allow=range(0, 2000, 7))
    index.upsert(x[:3], ids=[7, 8, 9])

    def search():
        for source in (before, index):
            for where in (None, {"tenant": {"$lt": 5}}, few):
                assert source.search(x[[7] * 5], 1, where=where).ids.shape == (5, 1)
                assert (source.search(x[0], 2, where=few).ids[1] == 7) == (source is index)

    search()
    with counting(gpu) as counted:
        search()
    assert counted["sent"] == 0


def test_a_mirror_that_has_missed_many_changes_catches_up(gpu):
    x = gaussian(300, 8)
    index = simsearch.Index(x, device=gpu)
    for turn in range(40):
        index.upsert(np.roll(x, turn, axis=0)[turn // 20 * 100 :], ids=np.arange(turn // 20 * 100, 300))
    same_bits(index.search(x[:9]), index.search(x[:9], device="cpu"))
