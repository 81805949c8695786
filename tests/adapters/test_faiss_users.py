"""Libraries that import FAISS give the same answers on simsearch.faiss, unchanged. Install them to switch these on."""

import sys

import numpy as np
import pytest

import simsearch.faiss

pytestmark = pytest.mark.optin


@pytest.fixture
def on_both(monkeypatch):
    real = pytest.importorskip("faiss")

    def run(program):
        results = []
        for module in (simsearch.faiss, real):
            monkeypatch.setitem(sys.modules, "faiss", module)
            results.append(program(module))
        return results

    return run


@pytest.mark.parametrize("options", [{}, {"normalize_L2": True}, {"distance_strategy": "MAX_INNER_PRODUCT"}], ids=str)
def test_langchains_own_store(on_both, tmp_path, options):
    FAISS = pytest.importorskip("langchain_community.vectorstores.faiss").FAISS
    embeddings = pytest.importorskip("langchain_core.embeddings").DeterministicFakeEmbedding(size=32)

    def store_of(numbers):
        texts, metadatas = [f"text {n}" for n in numbers], [{"odd": n % 2} for n in numbers]
        return FAISS.from_texts(texts, embeddings, metadatas, ids=list(map(str, numbers)), **options)

    def program(faiss):
        store = store_of(range(30))
        assert isinstance(store.index, faiss.IndexFlat)
        store.add_texts(["one more"], ids=["more"])
        store.delete(["3", "17"])
        store.merge_from(store_of(range(30, 40)))
        # On FAISS, this loads what simsearch saved.
        if faiss is simsearch.faiss:
            store.save_local(tmp_path)
        trusted = {"allow_dangerous_deserialization": True, **options}
        loaded = FAISS.load_local(tmp_path, embeddings, **trusted)
        hits = []
        for each in (store, loaded, FAISS.deserialize_from_bytes(store.serialize_to_bytes(), embeddings, **trusted)):
            hits += each.similarity_search_with_score("text 5", k=50)
            hits += each.similarity_search_with_score("text 3", k=4, filter={"odd": 1})
            hits += each.max_marginal_relevance_search_with_score_by_vector(embeddings.embed_query("a question"))
        return [document.id for document, _ in hits], [score for _, score in hits]

    (ids, scores), (their_ids, their_scores) = on_both(program)
    assert ids == their_ids and len(ids) == 3 * (39 + 4 + 4)
    np.testing.assert_allclose(scores, their_scores, rtol=1e-5, atol=1e-5)


def test_sentence_transformers(on_both, samples):
    semantic_search_faiss = pytest.importorskip("sentence_transformers.quantization").semantic_search_faiss
    corpus, queries = samples

    def program(faiss):
        hits, _, index = semantic_search_faiss(queries, corpus, corpus_precision="float32", output_index=True)
        assert isinstance(index, faiss.IndexFlatIP)
        hits += semantic_search_faiss(queries, corpus_index=index, corpus_precision="float32", top_k=3, rescore=False)[
            0
        ]
        return [(hit["corpus_id"], hit["score"]) for row in hits for hit in row]

    found, expected = on_both(program)
    assert len(found) == 9 * (10 + 3)
    np.testing.assert_allclose(found, expected, rtol=1e-5)
