import asyncio
import copy
import datetime
import enum
import itertools
import json
import pickle
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

pytest.importorskip("langchain_core")

from langchain_core.documents import Document
from langchain_core.embeddings import DeterministicFakeEmbedding, Embeddings
from langchain_core.indexing import InMemoryRecordManager, index
from machine import run_python

import simsearch
from simsearch.langchain import SimsearchVectorStore


class Spelled(Embeddings):
    """The text "1 0" is the vector [1, 0]."""

    def embed_query(self, text):
        return [float(word) for word in text.split()]

    def embed_documents(self, texts):
        return [self.embed_query(text) for text in texts]


@pytest.fixture
def store():
    metadatas = [{"year": 2019, "lang": "en"}, {"year": 2021, "lang": "de"}, {"year": "?", "tags": ["x"]}, {}]
    return SimsearchVectorStore.from_texts(["1 0", "9 1", "1 1", "-1 2"], Spelled(), metadatas, ids=list("abcd"))


def ids(documents):
    return "".join(document.id for document in documents)


@pytest.mark.parametrize(
    ("filter", "expected"),
    [
        ({}, "abcd"),
        ({"lang": "de"}, "b"),
        ({"lang": "fr"}, ""),
        ({"lang": ["en", "de"], "year": {"$gt": 2019}}, "b"),
        ({"year": {"$gte": 2019, "$lt": 2021}}, "a"),
        ({"lang": {"$ne": "en"}}, "bcd"),
        ({"tags": {"$nin": {"y"}}, "lang": {"$nin": ["en"]}}, "bcd"),
        ({"tags": ["x"]}, "c"),
        ({"$or": [{"year": {"$lte": 2019}}, {"$and": [{"year": "?"}, {"$not": {"lang": "en"}}]}]}, "ac"),
        (lambda document: document.page_content.startswith("-"), "d"),
    ],
)
def test_filters_apply_before_the_search(store, filter, expected):
    assert ids(store.similarity_search("1 0", 9, filter=filter)) == expected
    assert ids(store.as_retriever(search_kwargs={"k": 1, "filter": filter}).invoke("1 0")) == expected[:1]


@pytest.mark.parametrize("filter", [{"year": {"$near": 1}}, {"$xor": []}, {"$or": {}}, {"lang": {"$in": "en"}}])
def test_a_mistaken_filter_is_an_error_even_with_no_documents(filter):
    with pytest.raises(ValueError, match=r"\$"):
        SimsearchVectorStore(Spelled()).similarity_search("1 0", filter=filter)


def test_scores_thresholds_and_diversity(store):
    assert [score for _, score in store.similarity_search_with_score("1 0")][::2] == pytest.approx([1, 0.5**0.5])
    assert ids(store.search("1 0", "similarity_score_threshold", score_threshold=0.9)) == "ab"
    assert ids(store.max_marginal_relevance_search("1 0", 2, lambda_mult=0.2)) == "ad"
    by_distance = SimsearchVectorStore.from_texts(["3 4"], Spelled(), metric="l2")
    assert by_distance.similarity_search_with_score("0 0")[0][1] == 5


@pytest.mark.parametrize("texts", [["1 1", "nan 1"], ["1 1 1", "1 1 1"], ["1 1"]])
def test_a_failed_add_changes_nothing(store, texts):
    before = store.similarity_search_with_score("1 0", 9)
    with pytest.raises(ValueError, match=r"NaN|dimension|2 ids"):
        store.add_texts(texts, ids=["a", "new"])
    assert store.similarity_search_with_score("1 0", 9) == before


def test_results_are_copies(store):
    store.get_by_ids(["c"])[0].metadata["tags"].append("y")
    assert store.get_by_ids(["c"])[0].metadata["tags"] == ["x"]


def test_delete(store):
    with pytest.raises(ValueError, match="give the ids"):
        store.delete()
    store.delete([])
    store.delete(["a", "b", "b"], filter={"lang": "de"})
    assert ids(store.similarity_search("1 0")) == "acd"
    store.delete(filter={})
    assert (len(store), store.similarity_search("1 0")) == (0, [])


@pytest.mark.parametrize("mmap", [False, True])
def test_save_and_load(store, tmp_path, mmap):
    store.delete(["b"])
    store.save(tmp_path / "store")
    loaded = SimsearchVectorStore.load(tmp_path / "store", Spelled(), mmap=mmap)
    for either in (store, loaded):
        either.add_texts(["2 1", "0 1"], ids=["e", "a"])
    assert loaded.similarity_search_with_score("1 0", 9) == store.similarity_search_with_score("1 0", 9)
    assert ids(loaded.similarity_search("1 0", 9)) == "ecad"


def test_an_empty_store_can_be_saved(tmp_path):
    SimsearchVectorStore(Spelled(), metric="dot").save(tmp_path / "store")
    loaded = SimsearchVectorStore.load(tmp_path / "store", Spelled())
    loaded.add_texts(["2 0"])
    assert loaded.similarity_search_with_score("3 0")[0][1] == 6


@pytest.mark.parametrize("value", [datetime.date(2020, 1, 1), {1: "a"}])
def test_metadata_that_would_not_come_back_is_refused(store, tmp_path, value):
    store.save(tmp_path / "store")
    store.add_texts(["1 2"], [{"when": [value]}], ids=["e"])
    with pytest.raises(TypeError, match="document 'e' cannot be saved"):
        store.save(tmp_path / "store")
    assert len(SimsearchVectorStore.load(tmp_path / "store", Spelled())) == 4


def test_a_plain_index_is_not_a_store(tmp_path):
    simsearch.Index([[1, 2]]).save(tmp_path / "index")
    with pytest.raises(simsearch.FormatError, match="not saved by a SimsearchVectorStore"):
        SimsearchVectorStore.load(tmp_path / "index", Spelled())


def test_threads():
    store = SimsearchVectorStore(DeterministicFakeEmbedding(size=8))

    def churn(number):
        store.add_texts([f"text {number}", "passing"], ids=[str(number), f"-{number}"])
        store.delete([f"-{number}"])
        return store.similarity_search(f"text {number}", 3)[0].id

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(churn, range(100))) == [str(number) for number in range(100)]
    assert len(store) == 100


def test_a_store_in_the_first_file_format():
    store = SimsearchVectorStore.load(Path(__file__).parent / "langchain-version-1.simsearch", Spelled())
    assert store.similarity_search_with_score("9 2", 1) == [
        (Document("9 1", id="b", metadata={"year": 2021.5, "by": {"name": "Zoë"}}), 1)
    ]
    filters = [{}, {"tags": "y"}, {"year": {"$gt": 2019}}, {"by": None}, {"by": {"name": "Zoë"}}]
    assert [ids(store.similarity_search("1 0", filter=filter)) for filter in filters] == ["acdb", "a", "b", "c", "b"]
    store.add_texts(["1 0", "1 0"], ids=["e", "d"])
    assert ids(store.similarity_search("1 0", 9)) == "adecb"


@pytest.mark.parametrize("records", [[[0, "a", "", {}]], [[0, "a", "", {}], [1, "a", "", {}]]])
def test_a_file_whose_documents_do_not_match_its_vectors(tmp_path, records):
    simsearch.Index([[1], [2]]).save(tmp_path / "a", metadata=json.dumps({"simsearch_documents": records}).encode())
    with pytest.raises(simsearch.FormatError, match="one document"):
        SimsearchVectorStore.load(tmp_path / "a", Spelled())


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize(
    "change",
    [
        lambda store: store.add_texts(["2 1", "0 1"], [{"lang": "fr", "new": [1]}, {"lang": "de"}], ids=["b", "e"]),
        lambda store: store.delete(["a", "b"]),
        lambda store: store.delete(filter={"lang": {"$ne": "fr"}}),
    ],
    ids=["add", "delete", "delete all"],
)
def test_ctrl_c_at_any_moment_leaves_a_store_that_is_whole_and_saves(store, tmp_path, change):
    def contents(store):
        german = store.similarity_search("1 0", 9, filter={"lang": "de"})
        return len(store), store.similarity_search_with_score("1 0", 9), german, store.get_by_ids(list("abcde"))

    def interrupted(moment):
        """At that line, call or return. Gives the store, and how many there were."""
        changed, events, tracer = copy.deepcopy(store), itertools.count(), sys.gettrace()

        def interrupt(*event):
            if next(events) == moment:
                raise KeyboardInterrupt
            return interrupt

        try:
            sys.settrace(interrupt)
            change(changed)
        except KeyboardInterrupt as error:
            kept.append(error)  # as a notebook keeps it, with all that its frames hold
        finally:
            sys.settrace(tracer)
        return changed, next(events)

    kept, seen = [], set()
    interrupted(None)  # later ones find its filter remembered
    moments = min(interrupted(None)[1] for _ in range(3))  # one may also count the cores, as is done once a second
    changed, _ = interrupted(None)
    whole = [contents(store), contents(changed)]
    for step in range(120):
        changed, _ = interrupted(step * (moments - 1) // 119)
        seen.add(whole.index(contents(changed)))
        changed.save(tmp_path / "store")
        assert contents(SimsearchVectorStore.load(tmp_path / "store", Spelled())) == contents(changed)
        change(changed)
        assert contents(changed) == whole[1]
    assert len(kept) >= 100 and seen == {0, 1}


def test_a_replaced_document_loses_its_old_metadata(store):
    store.add_texts(["1 0", "5 5", "1 0"], [{"year": 1}, {}, {"lang": 7}], ids=["a", "c", "a"])
    assert ids(store.similarity_search("1 0", filter={"$or": [{"lang": "en"}, {"tags": "x"}, {"year": 1}]})) == ""
    assert ids(store.similarity_search("1 0", filter={"lang": 7})) == "a"


def test_a_search_neither_holds_up_a_writer_nor_sees_its_change(store):
    def while_another_thread_writes(document):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(store.delete, [document.id]).result(10)
            pool.submit(store.add_texts, ["1 0"], ids=["b"]).result(10)
        return True

    before = store.similarity_search("1 0")
    assert store.similarity_search("1 0", filter=while_another_thread_writes) == before
    assert ids(store.similarity_search("1 0")) == "b"


@pytest.mark.parametrize(
    ("metric", "threshold", "expected"), [("cosine", 0.7, "abc"), ("dot", 1, "bac"), ("l2", 1, "ac"), ("dot", 10, "")]
)
def test_score_threshold(metric, threshold, expected):
    store = SimsearchVectorStore.from_texts(["1 0", "9 1", "1 1", "-1 2"], Spelled(), ids=list("abcd"), metric=metric)
    assert ids(store.as_retriever(search_kwargs={"score_threshold": threshold}).invoke("1 0")) == expected
    assert len(store.similarity_search_with_score("1 0", score_threshold=threshold)) == len(expected)
    assert set(ids(store.max_marginal_relevance_search("1 0", score_threshold=threshold))) == set(expected)


def test_distance_strategy():
    strategy = enum.Enum("DistanceStrategy", {"EUCLIDEAN_DISTANCE": "euclidean"})
    for given, score in [(strategy.EUCLIDEAN_DISTANCE, 4), ("MAX_INNER_PRODUCT", 9), ("cosine", 0.6)]:
        store = SimsearchVectorStore.from_documents([Document("3 4")], Spelled(), distance_strategy=given)
        assert store.similarity_search_with_score("3 0")[0][1] == pytest.approx(score)
    with pytest.raises(ValueError, match="JACCARD"):
        SimsearchVectorStore(Spelled(), distance_strategy="JACCARD")
    with pytest.raises(ValueError, match="metric='l2' was given"):
        SimsearchVectorStore(Spelled(), metric="l2", distance_strategy="COSINE")


@pytest.mark.parametrize(
    "call",
    [
        lambda store, **odd: store.similarity_search("1 0", **odd),
        lambda store, **odd: store.as_retriever(search_type="mmr", search_kwargs=odd).invoke("1 0"),
        lambda store, **odd: store.add_documents([Document("1 0")], **odd),
        lambda store, **odd: store.add_embeddings([("new", [1, 0])], **odd),
        lambda store, **odd: store.delete(["a"], **odd),
        lambda store, **odd: store.from_texts(["1 0"], Spelled(), **odd),
    ],
)
def test_an_unknown_argument_is_named_in_a_warning_at_the_callers_line(store, call):
    with pytest.warns(UserWarning, match="filters=, vector=.*given as filter=") as caught:
        assert call(store, filters={"lang": "de"}, vector=1)
    assert [warning.filename for warning in caught] == [__file__]


def test_langchains_indexing_gets_no_warning():
    store, records = SimsearchVectorStore(Spelled()), InMemoryRecordManager("test")
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "SimsearchVectorStore")
        warnings.filterwarnings("ignore", ".*SHA-1")
        for texts in (["1 0", "0 1"], ["0 1", "1 1"]):
            index(list(map(Document, texts)), records, store, cleanup="full")
    assert [found.page_content for found in store.similarity_search("1 0")] == ["1 1", "0 1"]


def test_from_documents_keeps_ids():
    documents = [Document("1 0", id="a"), Document("0 1", id="b")]
    assert SimsearchVectorStore.from_documents(documents, Spelled()).get_by_ids(["a", "b"]) == documents
    assert asyncio.run(SimsearchVectorStore.afrom_documents(documents, Spelled())).get_by_ids(["a", "b"]) == documents


def test_add_embeddings_and_merge_from(store):
    other = SimsearchVectorStore.from_embeddings([("east", [2, 0])], Spelled(), [{"lang": "de"}], ["e"], metric="dot")
    assert other.add_embeddings(zip(["old", "north"], [[1, 0], [0, 1]], strict=True), ids=["f", "f"]) == ["f", "f"]
    store.merge_from(other)
    store.merge_from(SimsearchVectorStore(Spelled()))
    assert ids(store.similarity_search("1 0", filter={"lang": "de"})) == "eb"
    assert store.similarity_search("0 1", 1) == other.get_by_ids(["f"]) == [Document("north", id="f")]
    other.add_texts(["1 0"], ids=["g"])
    with pytest.raises(ValueError, match="both stores have the id 'e'"):
        store.merge_from(other)
    assert (len(store), len(other)) == (6, 3)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda store: pickle.loads(pickle.dumps(store))])
def test_copies_are_whole_and_apart(store, clone):
    store.add_texts(["3 3"], [{"when": datetime.date(2020, 1, 1), 1: (2, 3)}], ids=["e"])
    other, before = clone(store), store.similarity_search_with_score("1 0", 9)
    store.delete(filter={})
    assert other.similarity_search_with_score("1 0", 9) == before
    assert ids(other.similarity_search("1 0", filter={"when": {"$lt": datetime.date(2021, 1, 1)}})) == "e"
    assert len(clone(store)) == 0


def test_fork_while_other_threads_search_and_write():
    code = """
        import os, threading
        from langchain_core.embeddings import DeterministicFakeEmbedding
        from simsearch.langchain import SimsearchVectorStore

        store = SimsearchVectorStore.from_texts(["a"], DeterministicFakeEmbedding(size=4), device="cpu")
        inside = threading.Barrier(3)

        def stuck(document):
            inside.wait()
            threading.Event().wait()

        threading.Thread(target=lambda: store.similarity_search("a", filter=stuck), daemon=True).start()
        threading.Thread(target=lambda: store.delete(filter=stuck), daemon=True).start()
        inside.wait()
        if not os.fork():
            signal.alarm(30)
            store.add_texts(["b"])
            os._exit(len(store.similarity_search("a")))
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert run_python(code) == "2"


@pytest.mark.parametrize("filter", [{"lang": {"$ne": "en"}}, lambda document: document.id != "a"])
@pytest.mark.parametrize("kind", ["similarity", "mmr", "similarity_score_threshold"])
def test_async_searches_await_the_index(store, monkeypatch, kind, filter):
    retriever = store.as_retriever(search_type=kind, search_kwargs={"k": 2, "filter": filter, "score_threshold": 0.5})
    expected = retriever.invoke("1 0")
    monkeypatch.delattr("simsearch._reading.Reading.search")
    assert asyncio.run(retriever.ainvoke("1 0")) == expected and ids(expected) == "bc"


def test_a_function_as_a_filter_does_not_run_in_the_event_loop(store):
    threads = set()
    asyncio.run(store.asimilarity_search("1 0", filter=lambda document: threads.add(threading.current_thread())))
    assert threads and threading.current_thread() not in threads


def test_async_searches_go_through_a_subclasss_own(store):
    class German(SimsearchVectorStore):
        def similarity_search_with_score_by_vector(self, embedding, k=4, **kwargs):
            return super().similarity_search_with_score_by_vector(embedding, k, filter={"lang": "de"})

    german = German.from_documents(store.get_by_ids(["a", "b"]), Spelled())
    assert ids(asyncio.run(german.as_retriever().ainvoke("1 0"))) == "b"


def test_a_model_that_is_not_an_embeddings():
    class Bare:
        embed_query, embed_documents = Spelled().embed_query, Spelled().embed_documents

    assert (
        ids(asyncio.run(SimsearchVectorStore.from_texts(["1 0"], Bare(), ids=["a"]).asimilarity_search("1 0"))) == "a"
    )


def test_adding_new_ids_scans_nothing(store, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("simsearch.langchain._view.select", None)
        store.add_texts(["2 1", "3 1"], ids=["e", "f"])
        store.add_texts(["4 1"])
    store.delete(["e"])
    store.add_texts(["5 1", "6 1", "7 1"], ids=["e", "f", "g"])
    assert [found.page_content for found in store.get_by_ids(list("efgh"))] == ["5 1", "6 1", "7 1"]
    assert len(store) == 8
