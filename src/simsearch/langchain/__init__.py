"""A LangChain vector store on an exact Index."""

from .._extras import needs_extra as _needs_extra

with _needs_extra("langchain", "simsearch.langchain"):
    from ._store import SimsearchVectorStore

__all__ = ["SimsearchVectorStore"]
