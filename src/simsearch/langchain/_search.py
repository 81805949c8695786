"""One search of a store, whose documents, filter and scan all see the same state."""

import asyncio
from typing import Any

import numpy as np
from langchain_core.documents import Document
from langchain_core.vectorstores.utils import maximal_marginal_relevance

from .._index import Index
from .._inputs.checks import check_threshold
from .._results import SearchResult
from ._filters import Filter, Translation
from ._view import View


class Search:
    def __init__(self, index: Index, vector: Any, filter: Filter | None, threshold: float | None) -> None:
        self._view, self._vector = View(index), vector
        self._filter = Translation(self._view, filter)
        self._threshold = None if threshold is None else check_threshold(threshold)

    def nearest(self, k: int) -> SearchResult:
        return self._close_enough(self._view.search([self._vector], k, where=self._filter.where()))

    async def anearest(self, k: int) -> SearchResult:
        where = await asyncio.to_thread(self._filter.where) if self._filter.reads_documents else self._filter.where()
        return self._close_enough(await self._view.asearch([self._vector], k, where=where))

    def _close_enough(self, found: SearchResult) -> SearchResult:
        scores, rows = found.scores[0], found.ids[0]
        if self._threshold is None:
            return SearchResult(scores, rows)
        with np.errstate(over="ignore"):
            threshold = np.float32(self._threshold)
        kept = scores <= threshold if self._view.metric == "l2" else scores >= threshold
        return SearchResult(scores[kept], rows[kept])

    def _copies(self, rows: Any) -> list[Document]:
        """Chains write into the metadata of what they are given."""
        return [document.model_copy(deep=True) for document in self._view.documents(rows)]

    def scored(self, found: SearchResult) -> list[tuple[Document, float]]:
        return list(zip(self._copies(found.ids), found.scores.tolist(), strict=True))

    def diverse(self, found: SearchResult, k: int, lambda_mult: float) -> list[Document]:
        picked = maximal_marginal_relevance(np.array(self._vector), self._view.get(found.ids).tolist(), lambda_mult, k)
        return self._copies(found.ids[picked])
