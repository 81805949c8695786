"""Documents as the metadata of a saved index. They are JSON, so that loading a file never runs code."""

import json
from typing import Any

from langchain_core.documents import Document

from .._errors import FormatError
from .._index import Index

_KEY = "simsearch_documents"


def _check_json(value: Any, document: Document) -> None:
    """Refuses what json would refuse without saying where, or change without a word: keys that are not text."""
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            _check_json(item, document)
    elif not isinstance(value, str | int | float | None):
        raise TypeError(f"document {document.id!r} cannot be saved: {value!r} in its metadata is not JSON")


def pack(documents: dict[int, Document]) -> bytes:
    for document in documents.values():
        _check_json(document.metadata, document)
    records = [[row, found.id, found.page_content, found.metadata] for row, found in documents.items()]
    return json.dumps({_KEY: records}).encode()


def unpack(index: Index, path: object) -> list[Document]:
    """In the order of the index's ids."""
    try:
        records = json.loads(index.metadata)[_KEY]
        documents = {row: Document(text, id=id, metadata=metadata) for row, id, text, metadata in records}
    except (ValueError, TypeError, KeyError, RecursionError):
        raise FormatError(f"{path} is an index, but was not saved by a SimsearchVectorStore") from None
    rows, ids = index.ids.tolist(), {document.id for document in documents.values()} - {None}
    if set(documents) != set(rows) or len(ids) != len(rows):
        raise FormatError(f"{path} does not have one document, with an id of its own, for each of its vectors")
    return [documents[row] for row in rows]
