"""Reading a store's documents from one state of its index."""

import copy
import os
from collections.abc import Collection, Sequence
from typing import Any

from langchain_core.documents import Document

from .._devices.settings import settings
from .._filters.filter import read_filter
from .._filters.selection import select
from .._inputs.dtypes import Array
from .._reading import Snapshot
from ._columns import DOCUMENT, ID
from ._file import pack


class View(Snapshot):
    """The index's ids are called rows here, since a document has an id of its own."""

    @property
    def columns(self) -> Collection[str]:
        return self._state().attributes.keys()

    @property
    def next_row(self) -> int:
        return self._state().next_id

    def rows(self, where: dict[str, Any]) -> Array:
        """That pass, in no order."""
        state, conditions = self._state(), read_filter(where)
        assert conditions is not None
        selection = select(state, conditions, 1, settings.threads_for())
        return state.ids_of(state.slots_in(selection.mask))

    def documents(self, rows: Array) -> list[Document]:
        """The store's own, which must not be changed."""
        if not len(rows):
            return []
        state = self._state()
        coding, column = state.attributes[DOCUMENT]
        held = coding.dictionary.values
        return [held[code].value for code in column.take(state.find(rows)).tolist()]

    def find(self, ids: Sequence[str]) -> dict[str, tuple[int, Document]]:
        """The row and the document of each id that is there."""
        # The column's dictionary has every id in use, and some that were deleted. So new ones need no scan.
        held = self._state().attributes.get(ID)
        if not held or not (ids := [id for id in ids if id in held.coding.dictionary.codes]):
            return {}
        rows = self.rows({ID: ids})
        return {str(found.id): (row, found) for row, found in zip(rows.tolist(), self.documents(rows), strict=True)}

    def save_documents(self, path: "str | os.PathLike[str]") -> None:
        """The attributes follow from the documents, so the file has none."""
        bare, state = Snapshot(self), copy.copy(self._state())
        bare._source, state.attributes = state, {}
        bare.save(path, metadata=pack(dict(zip(self.ids.tolist(), self.documents(self.ids), strict=True))))
