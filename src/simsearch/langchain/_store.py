"""The vector store."""

import copy
import math
import os
import threading
import uuid
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_core.vectorstores import VectorStore
from langchain_core.vectorstores.utils import maximal_marginal_relevance

from .._index import Index
from .._inputs.checks import check_count
from ._documents import pack, unpack
from ._filters import Filter, compile_filter


def _id_list(ids: Iterable[Any]) -> list[Any]:
    if isinstance(ids, str):
        raise TypeError(f"ids must be a list, but got the string {ids!r}")
    return [None if id is None else str(id) for id in ids]


class SimsearchVectorStore(VectorStore):
    """Documents in memory, searched exactly. A filter applies before the search, so it never costs a result.

    metric: "cosine" or "dot", for which a higher score is better, or "l2", for which the score is the distance.
    device: as for Index.

    A filter is a function of a Document, or a dict such as {"year": {"$gte": 2020}, "lang": ["en", "de"]}.
    Like LangChain's other stores, its methods ignore keyword arguments that they do not know.
    """

    __module__ = "simsearch.langchain"

    def __init__(self, embedding: Embeddings, *, metric: str = "cosine", device: str = "auto") -> None:
        self._embedding = embedding
        self._index = Index(metric=metric, device=device)
        self._documents: dict[int, Document] = {}  # by their ids in the index
        self._rows: dict[str, int] = {}  # those ids, by the documents' own
        self._next_row = 0
        # LangChain's async methods run these in threads, and the index and the documents must change together.
        self._lock = threading.RLock()

    @property
    def embeddings(self) -> Embeddings:
        return self._embedding

    def __len__(self) -> int:
        return len(self._documents)

    def __bool__(self) -> bool:
        return True  # callers write `if store:` to ask whether they have one

    def add_texts(
        self,
        texts: Iterable[str],
        metadatas: list[dict[str, Any]] | None = None,
        *,
        ids: list[str] | None = None,
        **kwargs: Any,
    ) -> list[str]:
        """A document with an id that is already there replaces it. On any error, nothing changes."""
        if isinstance(texts, str):
            raise TypeError("texts must be a list, but got one string")
        texts = list(texts)
        names = [id or str(uuid.uuid4()) for id in ([None] * len(texts) if ids is None else _id_list(ids))]
        metadatas = metadatas or [{}] * len(texts)
        for what, given in (("ids", names), ("metadatas", metadatas)):
            if len(given) != len(texts):
                raise ValueError(f"there are {len(texts)} texts, but {len(given)} {what}")
        documents = {
            name: Document(text, id=name, metadata=copy.deepcopy(metadata or {}))
            for name, text, metadata in zip(names, texts, metadatas, strict=True)
        }
        if not documents:
            return []
        vectors = self._embedding.embed_documents([document.page_content for document in documents.values()])
        with self._lock:
            rows = {name: self._rows.get(name, self._next_row + place) for place, name in enumerate(documents)}
            self._index.upsert(vectors, ids=list(rows.values()))
            self._next_row += len(rows)
            self._rows.update(rows)
            self._documents.update(zip(rows.values(), documents.values(), strict=True))
        return names

    @classmethod
    def from_texts(
        cls,
        texts: list[str],
        embedding: Embeddings,
        metadatas: list[dict[str, Any]] | None = None,
        *,
        ids: list[str] | None = None,
        metric: str = "cosine",
        device: str = "auto",
        **kwargs: Any,
    ) -> "SimsearchVectorStore":
        store = cls(embedding, metric=metric, device=device)
        store.add_texts(texts, metadatas, ids=ids)
        return store

    def _passing(self, filter: Filter) -> list[int]:
        test = compile_filter(filter)
        return [row for row, document in self._documents.items() if test(document)]

    def delete(self, ids: list[str] | None = None, *, filter: Filter | None = None, **kwargs: Any) -> bool:
        """Deletes the documents that have one of the ids and pass the filter. `filter={}` means all."""
        if ids is None and filter is None:
            raise ValueError("give the ids to delete, or a filter; filter={} deletes every document")
        with self._lock:
            rows = None if ids is None else {self._rows[id] for id in _id_list(ids) if id in self._rows}
            doomed = (
                list(rows or ()) if filter is None else [r for r in self._passing(filter) if rows is None or r in rows]
            )
            self._index.remove(doomed)
            for row in doomed:
                del self._rows[str(self._documents.pop(row).id)]
        return True

    def _document(self, row: int) -> Document:
        return self._documents[row].model_copy(deep=True)  # chains write into the metadata of what they are given

    def get_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        with self._lock:
            return [self._document(self._rows[id]) for id in _id_list(ids) if id in self._rows]

    def _nearest(self, vector: list[float], k: int, filter: Filter | None) -> tuple[list[float], list[int]]:
        scores, rows = self._index.search([vector], k, allow=None if filter is None else self._passing(filter))
        return scores[0].tolist(), rows[0].tolist()

    def similarity_search_with_score_by_vector(
        self, embedding: list[float], k: int = 4, *, filter: Filter | None = None, **kwargs: Any
    ) -> list[tuple[Document, float]]:
        with self._lock:
            scores, rows = self._nearest(embedding, k, filter)
            return [(self._document(row), score) for row, score in zip(rows, scores, strict=True)]

    def similarity_search_with_score(self, query: str, k: int = 4, **kwargs: Any) -> list[tuple[Document, float]]:
        return self.similarity_search_with_score_by_vector(self._embedding.embed_query(query), k, **kwargs)

    def similarity_search_by_vector(self, embedding: list[float], k: int = 4, **kwargs: Any) -> list[Document]:
        return [document for document, _ in self.similarity_search_with_score_by_vector(embedding, k, **kwargs)]

    def similarity_search(self, query: str, k: int = 4, **kwargs: Any) -> list[Document]:
        return self.similarity_search_by_vector(self._embedding.embed_query(query), k, **kwargs)

    def _select_relevance_score_fn(self) -> Callable[[float], float]:
        if self._index.metric == "l2":
            return lambda distance: max(0.0, 1 - distance / math.sqrt(2))  # LangChain's scale, for unit vectors
        return lambda score: min(1.0, max(0.0, score))

    def max_marginal_relevance_search_by_vector(
        self,
        embedding: list[float],
        k: int = 4,
        fetch_k: int = 20,
        lambda_mult: float = 0.5,
        *,
        filter: Filter | None = None,
        **kwargs: Any,
    ) -> list[Document]:
        wanted = max(check_count(k, "k"), check_count(fetch_k, "fetch_k"))
        with self._lock:
            if not (rows := self._nearest(embedding, wanted, filter)[1]):
                return []
            picked = maximal_marginal_relevance(np.array(embedding), self._index.get(rows).tolist(), lambda_mult, k)
            return [self._document(rows[place]) for place in picked]

    def max_marginal_relevance_search(
        self, query: str, k: int = 4, fetch_k: int = 20, lambda_mult: float = 0.5, **kwargs: Any
    ) -> list[Document]:
        vector = self._embedding.embed_query(query)
        return self.max_marginal_relevance_search_by_vector(vector, k, fetch_k, lambda_mult, **kwargs)

    def save(self, path: "str | os.PathLike[str]") -> None:
        """Writes the vectors and the documents to one file, whole or not at all. Metadata must be JSON."""
        with self._lock:
            self._index.save(path, metadata=pack(self._documents))

    @classmethod
    def load(
        cls, path: "str | os.PathLike[str]", embedding: Embeddings, *, mmap: bool = False, device: str = "auto"
    ) -> "SimsearchVectorStore":
        """`embedding` must be the model that the store was filled with."""
        store = cls(embedding)
        store._index = Index.load(path, mmap=mmap, device=device)
        store._documents = unpack(store._index, path)
        store._rows = {str(document.id): row for row, document in store._documents.items()}
        store._next_row = max(store._documents, default=-1) + 1
        return store
