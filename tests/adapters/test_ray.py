"""A local Ray cluster gives the bits of one Index."""

import os
import signal
import threading

import numpy as np
import pytest

ray = pytest.importorskip("ray")

import simsearch  # noqa: E402
from simsearch.ray import ShardedIndex, _cluster  # noqa: E402
from simsearch.ray._shard import split_files  # noqa: E402
from simsearch.ray._workers import Workers  # noqa: E402


@pytest.fixture(scope="module", autouse=True)
def _local_ray():
    """The first ShardedIndex starts it. The tests must never join a cluster that the machine belongs to."""
    on_terminate = signal.getsignal(signal.SIGTERM)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_ADDRESS", "local")
        yield
        ray.shutdown()
    signal.signal(signal.SIGTERM, on_terminate)


@pytest.fixture(scope="module")
def corpus(samples):
    rows = samples[0].copy()
    rows[::7] = samples[1][0]  # ties, in every shard
    rows[5] = 0
    return rows


@pytest.fixture(scope="module")
def sharded(corpus):
    with ShardedIndex(corpus, shards=3, device="cpu") as index:
        yield index


def assert_same(found, expected):
    assert type(found) is type(expected)
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.dtype, ours.shape, ours.tobytes()) == (theirs.dtype, theirs.shape, theirs.tobytes())


def assert_as_one_index(sharded, corpus, queries, threshold):
    whole = simsearch.Index(corpus, metric=sharded.metric)
    assert (len(sharded), sharded.dim) == corpus.shape
    filters = {"mask": np.arange(len(corpus)) % 3 > 0, "allow": [*range(60, 190), -1, 2**70], "exclude": {70, 140}}
    for call in (
        lambda index: index.search(queries),
        lambda index: index.search(queries[0], 20),
        lambda index: index.search(queries, 1000),
        lambda index: index.search(queries[:0]),
        lambda index: index.search(queries, 5, **filters),
        lambda index: index.search(queries, allow=[199]),
        lambda index: index.range_search(queries, threshold),
        lambda index: index.range_search(queries[0], threshold, **filters),
        lambda index: index.neighbors(3),
    ):
        assert_same(call(sharded), call(whole))


def pid_of(index, shard):
    return ray.get(index._workers.actors[shard].__ray_call__.remote(lambda _: os.getpid()))


def test_an_array_in_three_shards(sharded, corpus, samples):
    assert len({pid_of(sharded, shard) for shard in range(3)}) == sharded.shards == 3
    assert_as_one_index(sharded, corpus, samples[1], 0.2)


def test_ray_was_started_on_loopback_with_no_api_server(sharded):
    assert [machine["NodeManagerAddress"] for machine in ray.nodes()] == ["127.0.0.1"]
    assert "dashboard" not in ray._private.worker._global_node.all_processes


def test_workers_killed_between_searches(sharded, corpus, samples):
    victim = pid_of(sharded, 1)
    os.kill(victim, signal.SIGKILL)
    ray.kill(sharded._workers.actors[2])
    assert_as_one_index(sharded, corpus, samples[1], 0.2)
    assert pid_of(sharded, 1) != victim


def test_a_worker_killed_during_a_search(sharded, corpus):
    victim = pid_of(sharded, 0)
    os.kill(victim, signal.SIGSTOP)  # so that the search is sure to be waiting for it
    killer = threading.Timer(0.5, os.kill, (victim, signal.SIGKILL))
    killer.start()
    assert_same(sharded.neighbors(4), simsearch.Index(corpus).neighbors(4))
    killer.join()


def test_bad_arguments_raise_as_an_index_does(sharded, corpus):
    with pytest.raises(ValueError, match=r"^queries row 0 has NaN"):
        sharded.search(corpus[0] * np.nan)
    with pytest.raises(ValueError, match="dimension 3"):
        sharded.search([1, 2, 3])
    with pytest.raises(ValueError, match="max_results=199"):
        sharded.range_search(corpus[0], -1, max_results=199)
    with pytest.raises(ValueError, match="shards must be 1 or more"):
        ShardedIndex(corpus, shards=0)


def test_files_are_read_by_the_workers_and_again_after_a_kill(tmp_path, corpus, samples, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("a.npy", corpus[:50])
    np.savetxt("b.csv", corpus[50:], delimiter=",")
    monkeypatch.setattr("simsearch._readers._format_of", lambda request: pytest.fail("the driver opened a file"))
    with ShardedIndex(["a.npy", tmp_path / "b.csv"], shards=3, metric="l2", device="cpu") as index:
        os.kill(pid_of(index, 0), signal.SIGKILL)
        assert_as_one_index(index, corpus, samples[1], 5)

        np.save("a.npy", corpus[:50] + 1)
        assert_same(index.search(samples[1]), simsearch.topk(samples[1], corpus, metric="l2"))
        os.kill(pid_of(index, 0), signal.SIGKILL)
        with pytest.raises(RuntimeError, match=r"shard 0 cannot be restored.*a\.npy"):
            index.search(samples[1])
        np.save("a.npy", corpus[:50])
        assert_same(index.search(samples[1]), simsearch.topk(samples[1], corpus, metric="l2"))
    with pytest.raises(ValueError, match="closed"):
        index.search(samples[1])


def test_files_of_several_types_and_an_empty_shard(tmp_path, corpus, samples):
    parts = [corpus[:0], corpus[:50].astype(np.int8), corpus[50:]]
    paths = [tmp_path / f"{number}.npy" for number in range(3)]
    for path, part in zip(paths, parts, strict=True):
        np.save(path, part)
    with ShardedIndex(paths, shards=2, metric="dot", device="cpu") as index:
        assert_as_one_index(index, np.concatenate(parts), samples[1], 2)


def test_bad_sources_are_named(tmp_path, corpus):
    np.save(tmp_path / "nan.npy", np.where(np.arange(200)[:, None] == 150, np.nan, corpus))
    np.save(tmp_path / "a.npy", corpus)
    np.save(tmp_path / "narrow.npy", corpus[:, :3])
    with pytest.raises(ValueError, match=r"nan\.npy row 150 has NaN"):
        ShardedIndex(tmp_path / "nan.npy", shards=2, device="cpu")
    with pytest.raises(ValueError, match=r"narrow\.npy has dimension 3, but .*a\.npy has dimension 16"):
        ShardedIndex([tmp_path / "a.npy", tmp_path / "narrow.npy"], shards=2, device="cpu")
    with pytest.raises(FileNotFoundError, match="absent"):
        ShardedIndex(tmp_path / "absent.npy", device="cpu")


def test_the_page_of_the_docs(run_page):
    assert run_page("ray.md") == 1


def test_a_shard_with_no_place_raises(sharded):
    with pytest.raises(TimeoutError, match="no place for a shard"):
        Workers(split_files(["a.npy"], None, 1), ("cosine", "cpu", 1), {"num_gpus": 10_000}, 0.2)


@pytest.mark.parametrize(("shards", "gpus", "share"), [(3, 0, 0), (2, 4, 1), (4, 4, 1), (3, 2, 0.5), (6, 1, 0.1666)])
def test_a_gpu_each_or_a_share_of_one(shards, gpus, share):
    assert _cluster.actor_options(shards, gpus)["num_gpus"] == share


@pytest.mark.gpu
def test_shards_on_gpus(sharded, corpus, samples):
    if not ray.cluster_resources().get("GPU"):
        pytest.skip("Ray found no GPU")
    with ShardedIndex(corpus, shards=3) as index:
        assert ray.get(index._workers.actors[0].__ray_call__.remote(lambda shard: shard._index.device)) != "cpu"
        assert_as_one_index(index, corpus, samples[1], 0.2)
