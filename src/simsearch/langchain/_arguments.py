"""LangChain's loose arguments, checked."""

import copy
import uuid
from collections.abc import Iterable, Mapping
from typing import Any

from langchain_core.documents import Document

from .._errors import warn_caller
from .._inputs.checks import check_count, check_metric
from .._inputs.protocols import Metric

_STRATEGIES = {"COSINE": "cosine", "DOT_PRODUCT": "dot", "MAX_INNER_PRODUCT": "dot", "EUCLIDEAN_DISTANCE": "l2"}


def warn_unknown(arguments: Mapping[str, Any]) -> None:
    """LangChain passes any argument on to any store, so one that this store lacks is not an error."""
    # LangChain's own `index` gives batch_size, and the model chooses its batches.
    if names := ", ".join(f"{name}=" for name in arguments if name != "batch_size"):
        advice = "; a filter is given as filter=" if {"filters", "where", "pre_filter"} & set(arguments) else ""
        warn_caller(
            f"SimsearchVectorStore does not know {names}, which has no effect{advice}", UserWarning, "langchain_core"
        )


def metric_of(metric: str | None, strategy: Any) -> Metric:
    """`strategy` is a member of a store's DistanceStrategy, or its name."""
    if strategy is None:
        return "cosine" if metric is None else check_metric(metric)
    meant = _STRATEGIES.get(str(getattr(strategy, "name", strategy)).upper())
    if meant is None:
        raise ValueError(f"distance_strategy must be one of {', '.join(_STRATEGIES)}, but got {strategy!r}")
    if metric not in (None, meant):
        raise ValueError(f"distance_strategy={strategy!r} means metric={meant!r}, but metric={metric!r} was given")
    return check_metric(meant)


def candidates(k: int, fetch_k: int) -> int:
    return max(check_count(k, "k"), check_count(fetch_k, "fetch_k"))


def id_list(ids: Iterable[Any]) -> list[str]:
    """None becomes "", which no document has."""
    if isinstance(ids, str):
        raise TypeError(f"ids must be a list, but got the string {ids!r}")
    return ["" if id is None else str(id) for id in ids]


def new_documents(
    texts: Iterable[str], metadatas: Iterable[dict[str, Any]] | None, ids: Iterable[Any] | None
) -> list[Document]:
    if isinstance(texts, str):
        raise TypeError("texts must be a list, but got one string")
    texts = list(texts)
    names = [id or str(uuid.uuid4()) for id in ([""] * len(texts) if ids is None else id_list(ids))]
    metadatas = list(metadatas or [{}] * len(texts))
    for what, given in (("ids", names), ("metadatas", metadatas)):
        if len(given) != len(texts):
            raise ValueError(f"there are {len(texts)} texts, but {len(given)} {what}")
    return [
        Document(text, id=name, metadata=copy.deepcopy(metadata or {}))
        for name, text, metadata in zip(names, texts, metadatas, strict=True)
    ]


def last_of_each_id(documents: list[Document]) -> list[int]:
    return list({document.id: place for place, document in enumerate(documents)}.values())
