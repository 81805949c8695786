"""A small multi-tenant search service: python examples/search_service.py FOLDER --dim 384 --keys keys.json

keys.json maps each API key to its tenant's number. Requests are JSON, with the header "Authorization: Bearer KEY":

    POST /upsert  {"ids": [1], "vectors": [[...]], "attributes": {"document": ["a"], "year": [2024], "tags": [["x"]]}}
    POST /remove  {"ids": [1]}
    POST /search  {"vector": [...], "k": 10, "where": {"year": {"$gte": 2020}}, "group_by": "document"}

FOLDER keeps a saved snapshot of the index and a log of the writes since, so a write that was answered survives a crash.
It needs `pip install ".[examples]"`.
"""

import argparse
import asyncio
import json
import os
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from aiohttp import web

import simsearch

# Tenants share the columns, so their types are fixed here and not by whoever writes first.
COLUMNS = {"document": "", "year": 0, "tags": [""]}
ID_BITS, TENANT_BITS, MOST_K = 40, 23, 100


def index_ids(tenant: int, ids: Any) -> list[int]:
    """Each tenant has ids of its own, so none can replace or remove another's rows."""
    if not isinstance(ids, list) or not all(type(i) is int and 0 <= i < 2**ID_BITS for i in ids):
        raise ValueError(f"ids must be a list of integers from 0 to 2^{ID_BITS} - 1")
    return [tenant << ID_BITS | i for i in ids]


class Database:
    """One thread calls `write` and `checkpoint`. Any number may search the index meanwhile."""

    def __init__(self, folder: Path, dim: int, checkpoint_every: int = 10_000) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._saved, self._every = folder / "index", checkpoint_every
        if self._saved.exists():
            self.index = simsearch.Index.load(self._saved)
        else:
            first = {"tenant": [0]} | {name: [value] for name, value in COLUMNS.items()}
            self.index = simsearch.Index(np.zeros((1, dim)), attributes=first)
            self.index.remove([0])  # the columns and their types stay
        self._writes = int(self.index.metadata or 0)
        self._log = (folder / "log").open("a+b", buffering=0)
        whole, _, torn = (folder / "log").read_bytes().rpartition(b"\n")
        self._log.truncate(self._log.seek(0, os.SEEK_END) - len(torn))  # a write that was never answered
        for number, *change in map(json.loads, whole.splitlines()):
            if number > self._writes:
                self._apply(*change)
                self._writes = number

    def _apply(self, kind: str, tenant: int, body: dict[str, Any]) -> int:
        ids = index_ids(tenant, body["ids"])
        if kind == "remove":
            return self.index.remove(ids)
        given = dict(body.get("attributes", {}))
        if not given.keys() <= COLUMNS.keys():
            raise ValueError(f"the attributes are {', '.join(COLUMNS)}")
        self.index.upsert(body["vectors"], ids=ids, attributes=given | {"tenant": [tenant] * len(ids)})
        return len(ids)

    def write(self, kind: str, tenant: int, body: dict[str, Any]) -> int:
        """Searches see a change only once it is in the log, and one that the index refuses never gets there."""
        with self.index.transaction():
            count, end = self._apply(kind, tenant, body), self._log.seek(0, os.SEEK_END)
            entry = json.dumps([self._writes + 1, kind, tenant, body]).encode() + b"\n"
            try:
                if self._log.write(entry) != len(entry):
                    raise OSError("the disk is full")
                os.fsync(self._log.fileno())
            except OSError:
                self._log.truncate(end)
                raise
        self._writes += 1
        if self._writes % self._every == 0:
            self.checkpoint()
        return count

    def checkpoint(self) -> None:
        self.index.save(self._saved, metadata=str(self._writes).encode())
        self._log.truncate(0)

    def close(self) -> None:
        self._log.close()


async def search(index: simsearch.Index, tenant: int, body: dict[str, Any]) -> list[dict[str, Any]]:
    k, vector = body.get("k", 10), np.array(body["vector"], np.float64)
    if k not in range(1, MOST_K + 1) or vector.ndim != 1:
        raise ValueError(f"a search needs one vector, and a k from 1 to {MOST_K}")
    where = {"$and": [{"tenant": tenant}, body.get("where", {})]}  # the caller's part can only narrow it

    async def answer(source: Any) -> tuple[Any, Any, dict[str, list[Any]]]:
        scores, ids = await source.asearch(vector, k, where=where, group_by=body.get("group_by"))
        return scores, ids, source.get_attributes(ids)

    try:  # on the index, callers share a scan whatever is written meanwhile; a row's attributes may then be newer
        scores, ids, held = await answer(index)
    except KeyError:  # a row that was found has just been removed
        with index.snapshot() as snapshot:
            scores, ids, held = await answer(snapshot)
    return [
        {"id": found % 2**ID_BITS, "score": score} | {name: held[name][row] for name in COLUMNS}
        for row, (score, found) in enumerate(zip(scores.tolist(), ids.tolist(), strict=True))
    ]


def make_app(database: Database, tenants: dict[str, int]) -> web.Application:
    if not all(type(tenant) is int and 0 <= tenant < 2**TENANT_BITS for tenant in tenants.values()):
        raise ValueError(f"a tenant's number must be from 0 to 2^{TENANT_BITS} - 1")
    writer = ThreadPoolExecutor(1)

    async def handle(request: web.Request) -> web.Response:
        tenant = tenants.get(request.headers.get("Authorization", "").removeprefix("Bearer "))
        if tenant is None:
            return web.json_response({"error": "an API key is needed"}, status=401)
        try:
            kind, body = request.match_info["kind"], dict(await request.json())
            if kind == "search":
                return web.json_response({"results": await search(database.index, tenant, body)})
            count = await asyncio.wrap_future(writer.submit(database.write, kind, tenant, body))
            return web.json_response({"count": count})
        except KeyError as error:
            return web.json_response({"error": f"the request lacks {error}"}, status=400)
        except (ValueError, TypeError, OverflowError, RecursionError) as error:
            return web.json_response({"error": str(error)}, status=400)

    async def lifetime(_: web.Application) -> AsyncIterator[None]:
        yield
        writer.shutdown()
        database.close()

    app = web.Application(client_max_size=16 << 20)
    app.router.add_post("/{kind:search|upsert|remove}", handle)
    app.cleanup_ctx.append(lifetime)
    return app


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--dim", type=int, required=True)
    parser.add_argument("--keys", type=Path, required=True)
    parser.add_argument("--port", type=int, default=8080)
    arguments = parser.parse_args()
    app = make_app(Database(arguments.folder, arguments.dim), json.loads(arguments.keys.read_bytes()))
    web.run_app(app, host="127.0.0.1", port=arguments.port)


if __name__ == "__main__":
    main()
