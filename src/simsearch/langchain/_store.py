"""The vector store. Its whole state is one Index, in which each row carries its document."""

import math
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from typing import Any

from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_core.runnables.config import run_in_executor
from langchain_core.vectorstores import VectorStore

from .._errors import DeviceError
from .._index import Index
from ._arguments import candidates, id_list, last_of_each_id, metric_of, new_documents, warn_unknown
from ._columns import ID, attributes_of
from ._file import unpack
from ._filters import Filter, Translation
from ._search import Search
from ._view import View

_SEARCHES = (
    "similarity_search",
    "similarity_search_by_vector",
    "similarity_search_with_score",
    "similarity_search_with_score_by_vector",
    "max_marginal_relevance_search",
    "max_marginal_relevance_search_by_vector",
)


def _in_a_thread(name: str) -> Callable[..., Any]:
    async def search(self: VectorStore, *arguments: Any, **options: Any) -> Any:
        return await run_in_executor(None, getattr(self, name), *arguments, **options)

    return search


class SimsearchVectorStore(VectorStore):
    """Documents in memory, searched exactly. A filter applies before the search, so it never costs a result.

    metric: "cosine" (the default) or "dot", for which a higher score is better, or "l2", whose score is the distance.
    distance_strategy: the same, by the names of LangChain's DistanceStrategy.
    device: as for Index.

    Every search takes `filter`, a function of a Document or a dict such as {"year": {"$gte": 2020}, "lang": "en"},
    and `score_threshold`, the worst score to return. A keyword argument that a method does not know gets a warning.
    """

    __module__ = "simsearch.langchain"

    def __init__(
        self, embedding: Embeddings, *, metric: str | None = None, device: str = "auto", distance_strategy: Any = None
    ) -> None:
        self._embedding, self._device = embedding, device
        self._index = Index(metric=metric_of(metric, distance_strategy), device=device)

    def __init_subclass__(cls, **options: Any) -> None:
        """A subclass's own search may add a tenant's filter, so the async ones must not go round it."""
        super().__init_subclass__(**options)
        if any(getattr(cls, name) is not getattr(SimsearchVectorStore, name) for name in _SEARCHES):
            for name in _SEARCHES:
                if getattr(cls, f"a{name}") is getattr(SimsearchVectorStore, f"a{name}"):
                    setattr(cls, f"a{name}", _in_a_thread(name))

    @property
    def embeddings(self) -> Embeddings:
        return self._embedding

    def __len__(self) -> int:
        return len(self._index)

    def __bool__(self) -> bool:
        return True  # callers write `if store:` to ask whether they have one

    # Changes

    def _put(self, documents: list[Document], vectors: Any) -> None:
        """Their ids are all different."""
        if not documents:
            return
        with self._index.transaction(), closing(View(self._index)) as view:
            known = {id: row for id, (row, _) in view.find([str(found.id) for found in documents]).items()}
            rows = [known.get(str(found.id), row) for row, found in enumerate(documents, view.next_row)]
            unset = dict.fromkeys(view.columns if known else (), [None] * len(rows))
            self._index.upsert(vectors, ids=rows, attributes=unset | attributes_of(documents, view.columns))

    def add_texts(
        self,
        texts: Iterable[str],
        metadatas: list[dict[str, Any]] | None = None,
        *,
        ids: list[str] | None = None,
        **kwargs: Any,
    ) -> list[str]:
        """A document with an id that is already there replaces it. On any error, nothing changes."""
        warn_unknown(kwargs)
        given = new_documents(texts, metadatas, ids)
        if documents := [given[place] for place in last_of_each_id(given)]:
            self._put(documents, self._embedding.embed_documents([found.page_content for found in documents]))
        return [str(found.id) for found in given]

    def add_embeddings(
        self,
        text_embeddings: Iterable[tuple[str, Sequence[float]]],
        metadatas: Iterable[dict[str, Any]] | None = None,
        ids: list[str] | None = None,
        **kwargs: Any,
    ) -> list[str]:
        """As `add_texts`, from pairs of a text and its vector."""
        warn_unknown(kwargs)
        pairs = list(text_embeddings)
        given = new_documents([text for text, _ in pairs], metadatas, ids)
        places = last_of_each_id(given)
        self._put([given[place] for place in places], [pairs[place][1] for place in places])
        return [str(found.id) for found in given]

    def merge_from(self, target: "SimsearchVectorStore") -> None:
        """Adds the documents of a store that the same model filled, and leaves it as it is. No id may be in both."""
        if not isinstance(target, SimsearchVectorStore):
            raise TypeError(f"target must be a SimsearchVectorStore, but got {type(target).__name__}")
        documents, vectors = target._contents()
        with self._index.transaction():
            if shared := View(self._index).find([str(found.id) for found in documents]):
                raise ValueError(f"both stores have the id {min(shared)!r}; delete it from one of them")
            self._put(documents, vectors)

    def delete(self, ids: list[str] | None = None, *, filter: Filter | None = None, **kwargs: Any) -> bool:
        """Deletes the documents that have one of the ids and pass the filter. `filter={}` means all."""
        warn_unknown(kwargs)
        if ids is None and filter is None:
            raise ValueError("give the ids to delete, or a filter; filter={} deletes every document")
        named = {} if ids is None else {ID: id_list(ids)}
        with self._index.transaction(), closing(View(self._index)) as view:
            self._index.remove(where={"$and": [named, Translation(view, filter).where() or {}]})
        return True

    @classmethod
    def _empty(cls, embedding: Embeddings, options: dict[str, Any]) -> "SimsearchVectorStore":
        """Takes its own out of `options`."""
        metric = metric_of(options.pop("metric", None), options.pop("distance_strategy", None))
        return cls(embedding, metric=metric, device=options.pop("device", "auto"))

    @classmethod
    def from_texts(
        cls,
        texts: list[str],
        embedding: Embeddings,
        metadatas: list[dict[str, Any]] | None = None,
        *,
        ids: list[str] | None = None,
        **kwargs: Any,
    ) -> "SimsearchVectorStore":
        """Takes the constructor's keyword arguments too."""
        store = cls._empty(embedding, kwargs)
        warn_unknown(kwargs)
        store.add_texts(texts, metadatas, ids=ids)
        return store

    @classmethod
    def from_embeddings(
        cls,
        text_embeddings: Iterable[tuple[str, Sequence[float]]],
        embedding: Embeddings,
        metadatas: Iterable[dict[str, Any]] | None = None,
        ids: list[str] | None = None,
        **kwargs: Any,
    ) -> "SimsearchVectorStore":
        """Takes the constructor's keyword arguments too."""
        store = cls._empty(embedding, kwargs)
        store.add_embeddings(text_embeddings, metadatas, ids, **kwargs)
        return store

    # Searches

    def get_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        wanted = id_list(ids)
        known = View(self._index).find(wanted)
        return [known[id][1].model_copy(deep=True) for id in wanted if id in known]

    def _search(
        self, vector: Any, /, filter: Filter | None = None, score_threshold: float | None = None, **unknown: Any
    ) -> Search:
        warn_unknown(unknown)
        return Search(self._index, vector, filter, score_threshold)

    async def _aembed(self, query: str) -> list[float]:
        if hasattr(self._embedding, "aembed_query"):
            return await self._embedding.aembed_query(query)
        return await run_in_executor(None, self._embedding.embed_query, query)

    def similarity_search_with_score_by_vector(
        self, embedding: list[float], k: int = 4, **kwargs: Any
    ) -> list[tuple[Document, float]]:
        search = self._search(embedding, **kwargs)
        return search.scored(search.nearest(k))

    async def asimilarity_search_with_score_by_vector(
        self, embedding: list[float], k: int = 4, **kwargs: Any
    ) -> list[tuple[Document, float]]:
        search = self._search(embedding, **kwargs)
        return search.scored(await search.anearest(k))

    def similarity_search_with_score(self, query: str, k: int = 4, **kwargs: Any) -> list[tuple[Document, float]]:
        return self.similarity_search_with_score_by_vector(self._embedding.embed_query(query), k, **kwargs)

    async def asimilarity_search_with_score(
        self, query: str, k: int = 4, **kwargs: Any
    ) -> list[tuple[Document, float]]:
        return await self.asimilarity_search_with_score_by_vector(await self._aembed(query), k, **kwargs)

    def similarity_search_by_vector(self, embedding: list[float], k: int = 4, **kwargs: Any) -> list[Document]:
        return [found for found, _ in self.similarity_search_with_score_by_vector(embedding, k, **kwargs)]

    async def asimilarity_search_by_vector(self, embedding: list[float], k: int = 4, **kwargs: Any) -> list[Document]:
        return [found for found, _ in await self.asimilarity_search_with_score_by_vector(embedding, k, **kwargs)]

    def similarity_search(self, query: str, k: int = 4, **kwargs: Any) -> list[Document]:
        return self.similarity_search_by_vector(self._embedding.embed_query(query), k, **kwargs)

    async def asimilarity_search(self, query: str, k: int = 4, **kwargs: Any) -> list[Document]:
        return await self.asimilarity_search_by_vector(await self._aembed(query), k, **kwargs)

    def _select_relevance_score_fn(self) -> Callable[[float], float]:
        if self._index.metric == "l2":
            return lambda distance: max(0.0, 1 - distance / math.sqrt(2))  # LangChain's scale, for unit vectors
        return lambda score: min(1.0, max(0.0, score))

    def max_marginal_relevance_search_by_vector(
        self, embedding: list[float], k: int = 4, fetch_k: int = 20, lambda_mult: float = 0.5, **kwargs: Any
    ) -> list[Document]:
        search = self._search(embedding, **kwargs)
        return search.diverse(search.nearest(candidates(k, fetch_k)), k, lambda_mult)

    async def amax_marginal_relevance_search_by_vector(
        self, embedding: list[float], k: int = 4, fetch_k: int = 20, lambda_mult: float = 0.5, **kwargs: Any
    ) -> list[Document]:
        search = self._search(embedding, **kwargs)
        found = await search.anearest(candidates(k, fetch_k))
        return await run_in_executor(None, search.diverse, found, k, lambda_mult)

    def max_marginal_relevance_search(
        self, query: str, k: int = 4, fetch_k: int = 20, lambda_mult: float = 0.5, **kwargs: Any
    ) -> list[Document]:
        vector = self._embedding.embed_query(query)
        return self.max_marginal_relevance_search_by_vector(vector, k, fetch_k, lambda_mult, **kwargs)

    async def amax_marginal_relevance_search(
        self, query: str, k: int = 4, fetch_k: int = 20, lambda_mult: float = 0.5, **kwargs: Any
    ) -> list[Document]:
        vector = await self._aembed(query)
        return await self.amax_marginal_relevance_search_by_vector(vector, k, fetch_k, lambda_mult, **kwargs)

    # Files and copies

    def save(self, path: "str | os.PathLike[str]") -> None:
        """Writes the vectors and the documents to one file, whole or not at all. Metadata must be JSON."""
        View(self._index).save_documents(path)

    @classmethod
    def load(
        cls, path: "str | os.PathLike[str]", embedding: Embeddings, *, mmap: bool = False, device: str = "auto"
    ) -> "SimsearchVectorStore":
        """`embedding` must be the model that the store was filled with."""
        store, index = cls(embedding), Index.load(path, mmap=mmap, device=device)
        index.set_attributes(index.ids, attributes_of(unpack(index, path), ()))
        store._index, store._device = index, device
        return store

    def _contents(self) -> tuple[list[Document], Any]:
        view = View(self._index)
        return view.documents(view.ids), view.get(view.ids)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_index": (self._index.metric, self._index.dim, *self._contents())}

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        vars(self).update(pickled)
        metric, dim, documents, vectors = pickled["_index"]
        try:
            self._index = Index(dim=dim, metric=metric, device=self._device)
        except DeviceError:  # this machine lacks the device
            self._index = Index(dim=dim, metric=metric)
        self._put(documents, vectors)
