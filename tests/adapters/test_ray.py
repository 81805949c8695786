"""A local Ray cluster gives the bits of one Index."""

import json
import os
import signal
import threading

import numpy as np
import pytest

ray = pytest.importorskip("ray")

from sharding import assert_filters_agree, assert_same, entries  # noqa: E402

import simsearch  # noqa: E402
from simsearch.ray import ShardedIndex, _cluster  # noqa: E402
from simsearch.ray._sources import Reading, split_files  # noqa: E402
from simsearch.ray._workers import Workers  # noqa: E402


@pytest.fixture(scope="module", autouse=True)
def _local_ray():
    """The first ShardedIndex starts it. The tests must never join a cluster that the machine belongs to."""
    on_terminate = signal.getsignal(signal.SIGTERM)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_ADDRESS", "local")
        patch.setattr(ray._private.ray_constants, "DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES", 200 << 20)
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


@pytest.fixture(scope="module")
def pair(corpus):
    """With ids and attributes: the shards, and one Index."""
    ids, attributes = entries()
    with ShardedIndex(corpus, shards=3, ids=ids, attributes=attributes, device="cpu") as index:
        yield index, simsearch.Index(corpus, ids=ids, attributes=attributes)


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
    monkeypatch.setattr("simsearch._readers.format_of", lambda request: pytest.fail("the driver opened a file"))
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


def test_filters_and_groups_also_after_a_kill(pair, samples):
    os.kill(pid_of(pair[0], 2), signal.SIGKILL)
    assert_filters_agree(*pair, samples[1])


def test_counts_ids_and_attributes(pair, samples):
    sharded, whole = pair
    assert sharded.ids.tolist() == whole.ids.tolist()
    assert not sharded.ids.flags.writeable
    assert (sharded.count(), sharded.count({"late": True})) == (200, whole.count({"late": True}))
    padded = whole.search(samples[1][:2], where={"tenant": simsearch.each([0, 9])}).ids
    for ids in (whole.ids[::-1], padded, 5, []):
        assert sharded.get_attributes(ids) == whole.get_attributes(ids)
    with pytest.raises(KeyError, match="999"):
        sharded.get_attributes([5, 999])


def test_a_shard_remembers_the_rows_of_a_repeated_filter(pair, samples):
    def remembered():
        ask = pair[0]._workers.actors[0].__ray_call__
        return ray.get(ask.remote(lambda shard: set(shard._index._state().selections)))

    where = simsearch.Filter({"tenant": 3}, exclude=[8])
    pair[0].search(samples[1], where=where)
    first = remembered()
    pair[0].search(samples[1][0], where=where)
    assert remembered() == first != set()


@pytest.mark.parametrize(
    "arguments",
    [
        {"where": {"tennant": 1}},
        {"where": {"late": "yes"}},  # which only the last shard can tell
        {"where": {"tags": 1}},
        {"where": {"tenant": {"$near": 1}}},
        {"where": {"tenant": simsearch.each([1, 2])}},
        {"mask": simsearch.each(np.ones((9, 199), bool))},
        {"mask": simsearch.each(np.ones((8, 200), bool))},
        {"group_by": "tags"},
        {"group_by": "absent"},
        {"group_by": 1},
    ],
)
def test_a_bad_filter_raises_as_in_an_index(pair, samples, arguments):
    messages = []
    for index in pair:
        with pytest.raises((TypeError, ValueError)) as raised:
            index.search(samples[1], **arguments)
        messages.append((type(raised.value), str(raised.value)))
    assert messages[0] == messages[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"ids": [1, 2]}, "one id for each of the 200 vectors"),
        ({"ids": [*range(199), 0]}, "0 is there more than once"),
        ({"attributes": {"a": [1] * 100 + ["x"] * 100}}, "'a' must hold values of one type"),
        ({"attributes": ["tenant"]}, "'tenant' was named, but the vectors are not in files"),
    ],
)
def test_bad_ids_and_attributes(corpus, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ShardedIndex(corpus, shards=2, **arguments)


def write_table(path, vectors, **columns):
    rows = zip(*columns.values(), vectors.tolist(), strict=True)
    if path.suffix == ".csv":
        lines = [";".join(map(str, row)) for row in [(*columns, "vector"), *rows]]
    else:
        lines = [json.dumps(dict(zip((*columns, "vector"), row, strict=True))) for row in rows]
    path.write_text("\n".join(lines))
    return path


def test_columns_of_files_have_one_type_in_all_shards(tmp_path, corpus, samples):
    ids, codes = [*range(500, 300, -1)], [*(str(row % 9) for row in range(199)), "007"]
    prices, rare = [*range(199), 0.5], [None] * 50 + [row % 3 for row in range(50)] + [None] * 100
    paths = [
        write_table(tmp_path / "a.csv", corpus[:50], id=ids[:50], code=codes[:50], price=prices[:50]),
        write_table(tmp_path / "b.jsonl", corpus[50:100], id=ids[50:100], price=prices[50:100], rare=rare[50:100]),
        write_table(tmp_path / "c.csv", corpus[100:150], id=ids[100:150], code=codes[100:150], price=prices[100:150]),
        write_table(tmp_path / "d.csv", corpus[150:], id=ids[150:], code=codes[150:], price=prices[150:]),
    ]
    attributes = {"code": codes[:50] + [None] * 50 + codes[100:], "price": prices, "rare": rare}
    whole = simsearch.Index(corpus, ids=ids, attributes=attributes)
    with pytest.warns(UserWarning, match=r"d\.csv: column 'code' is read as strings, since '007'"):
        sharded = ShardedIndex(paths, shards=3, ids="id", attributes=list(attributes), device="cpu")
    with sharded:
        assert sharded.get_attributes(sharded.ids) == whole.get_attributes(ids)
        for where in ({"code": ["7", "007"]}, {"rare": {"$ne": 1}}, {"rare": 1}, {"price": {"$lt": 60.5}}):
            for group_by in (None, *attributes):
                assert_same(*(index.search(samples[1], where=where, group_by=group_by) for index in (sharded, whole)))

        write_table(paths[0], corpus[:50], id=ids[:50], code=codes[1:51], price=prices[:50])
        os.kill(pid_of(sharded, 0), signal.SIGKILL)
        with pytest.raises(RuntimeError, match=r"shard 0 cannot be restored.*a\.csv"):
            sharded.search(samples[1])


def test_a_file_split_by_rows_with_its_ids_and_the_callers_attributes(tmp_path, corpus, samples):
    ids, attributes = entries()
    path = write_table(tmp_path / "a.csv", corpus, id=ids.tolist())
    with ShardedIndex(path, shards=2, ids="id", attributes=attributes, metric="l2", device="cpu") as sharded:
        assert_filters_agree(sharded, simsearch.Index(corpus, ids=ids, attributes=attributes, metric="l2"), samples[1])


def test_files_that_disagree_are_refused(tmp_path, corpus):
    paths = [
        write_table(tmp_path / "a.jsonl", corpus[:2], id=[1, 2], kind=[1, 2]),
        write_table(tmp_path / "b.jsonl", corpus[2:4], id=[3, 1], kind=["x", "y"]),
    ]
    with pytest.raises(ValueError, match="ids must be distinct, but 1 is"):
        ShardedIndex(paths, shards=2, ids="id", device="cpu")
    with pytest.raises(ValueError, match=r"'kind' holds integers in .*a\.jsonl, but strings in .*b\.jsonl"):
        ShardedIndex(paths, shards=2, attributes=["kind"], device="cpu")


def test_the_page_of_the_docs(run_page):
    assert run_page("ray.md") == 1


def test_a_shard_with_no_place_raises(sharded):
    with pytest.raises(TimeoutError, match="no place for a shard"):
        Workers(split_files(["a.npy"], Reading(), 1), list, ("cosine", "cpu", 1), {"num_gpus": 10_000}, 0.2)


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
