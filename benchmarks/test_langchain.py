"""The LangChain store's filters against its plain search, at 50,000 documents of 384 dimensions.

A ratio is the plain search's time over ours, so a target of "at most 1.5 times as long" is 1 / 1.5.
"""

import itertools

import numpy as np
import pytest

pytest.importorskip("langchain_core")

from simsearch.langchain import SimsearchVectorStore

DOCUMENTS, DIM = 50_000, 384
SOURCES = [[f"file {number}" for number in range(first, DOCUMENTS, 10)] for first in range(10)]
# More filters take turns than an index remembers the rows of, except where there are two tenants or ten lists.
FILTERS = {
    "one of 2 tenants": [{"half": number} for number in range(2)],
    "one of 1,000 tenants": [{"tenant": f"tenant {number}"} for number in range(1000)],
    "a tenant and a range": [{"half": 1, "time": {"$gte": number}} for number in range(1000)],
    "$in with 5,000 values": [{"source": {"$in": sources}} for sources in SOURCES],
}


@pytest.fixture(scope="module")
def store():
    vectors = np.random.default_rng(0).standard_normal((DOCUMENTS, DIM), dtype=np.float32)
    metadatas = [
        {"half": row % 2, "tenant": f"tenant {row % 1000}", "time": row, "source": f"file {row}"}
        for row in range(DOCUMENTS)
    ]
    return SimsearchVectorStore.from_embeddings((("text", row) for row in vectors), None, metadatas, device="cpu")


@pytest.mark.parametrize("label", FILTERS)
def test_a_filter(compare, store, label):
    query, filters = np.random.default_rng(1).standard_normal(DIM).tolist(), itertools.cycle(FILTERS[label])
    compare(
        f"LangChain: {label}",
        lambda: store.similarity_search_by_vector(query, filter=next(filters)),
        {"plain": lambda: store.similarity_search_by_vector(query)},
        1 / 1.5,
        turns=5,
    )
