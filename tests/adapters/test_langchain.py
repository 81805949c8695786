import datetime
from concurrent.futures import ThreadPoolExecutor

import pytest

pytest.importorskip("langchain_tests")

from langchain_core.embeddings import DeterministicFakeEmbedding, Embeddings
from langchain_tests.integration_tests import VectorStoreIntegrationTests

import simsearch
from simsearch.langchain import SimsearchVectorStore


@pytest.mark.asyncio
@pytest.mark.filterwarnings("ignore:.*is not an async function")
class TestStandardSuite(VectorStoreIntegrationTests):
    @pytest.fixture
    def vectorstore(self):
        return SimsearchVectorStore(self.get_embeddings())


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
