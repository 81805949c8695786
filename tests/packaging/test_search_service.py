"""examples/search_service.py, over HTTP on loopback."""

import asyncio
import json
import runpy
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import numpy as np
import pytest

test_utils = pytest.importorskip("aiohttp.test_utils")

EXAMPLE = Path(__file__).parents[2] / "examples" / "search_service.py"
SERVICE = runpy.run_path(str(EXAMPLE))
KEYS = {"first": 1, "second": 2}
ROWS = {"ids": [0, 1, 2], "vectors": np.eye(3).tolist(), "attributes": {"document": list("aab"), "year": [1, 2, None]}}


def talk(folder, *requests, together=False, **options):
    """Starts the service, and gives the status and body of each (key, path, body)."""

    async def main():
        app = SERVICE["make_app"](SERVICE["Database"](folder, 3, **options), KEYS)
        async with test_utils.TestClient(test_utils.TestServer(app, host="127.0.0.1")) as client:

            async def post(key, path, body):
                reply = await client.post(path, json=body, headers={"Authorization": f"Bearer {key}"})
                return reply.status, await reply.json()

            if together:
                return await asyncio.gather(*(post(*request) for request in requests))
            return [await post(*request) for request in requests]

    return asyncio.run(main())


def ids(reply):
    return [hit["id"] for hit in reply[1]["results"]]


def search(key, **options):
    return key, "/search", {"vector": [3, 2, 1], **options}


def test_tenants_see_and_change_only_their_own_rows(tmp_path):
    talk(tmp_path, ("first", "/upsert", ROWS), ("second", "/upsert", {"ids": [1], "vectors": [[1, 1, 1]]}))
    assert talk(tmp_path, ("second", "/remove", {"ids": [0, 2]})) == [(200, {"count": 0})]
    searches = [
        search("first"),
        search("second"),
        search("second", where={"$or": [{"tenant": 1}, {"year": 1}]}),
        search("first", where={"year": {"$gt": 1}}),
        search("first", group_by="document"),
    ]
    replies = talk(tmp_path, *searches * 20, together=True)
    assert list(map(ids, replies)) == [[0, 1, 2], [1], [], [1], [0, 2]] * 20
    assert replies[3][1]["results"] == [
        {"id": 1, "score": pytest.approx(2 / 14**0.5), "document": "a", "year": 2, "tags": None}
    ]


def test_a_bad_request_is_answered_and_changes_nothing(tmp_path):
    bad = [
        ("first", "/upsert", ROWS | {"attributes": {"tenant": [2, 2, 2]}}),
        ("first", "/upsert", ROWS | {"attributes": {"year": list("abc")}}),
        ("first", "/upsert", ROWS | {"ids": [-1, 1, 2**40]}),
        ("first", "/upsert", {"ids": [1]}),
        ("first", "/remove", [1]),
        search("first", k=101),
        search("first", where={"year": "1"}),
        search("first", vector=[1, None, 1]),
    ]
    replies = talk(tmp_path, *bad, search("nobody"), search("first"))
    assert [status for status, _ in replies] == [400] * len(bad) + [401, 200] and ids(replies[-1]) == []
    assert (tmp_path / "log").read_bytes() == b""


def test_a_restart_reads_the_snapshot_and_then_the_log(tmp_path):
    writes = [("first", "/upsert", ROWS), ("first", "/remove", {"ids": [0]}), ("first", "/remove", {"ids": [1]})]
    talk(tmp_path, *writes, checkpoint_every=2)
    assert (tmp_path / "index").exists() and (tmp_path / "log").read_bytes().count(b"\n") == 1
    with (tmp_path / "log").open("ab") as log:
        log.write(b'[4, "remo')
    assert ids(talk(tmp_path, ("first", "/upsert", {"ids": [7], "vectors": [[3, 2, 1]]}), search("first"))[1]) == [7, 2]
    assert ids(talk(tmp_path, search("first"))[0]) == [7, 2]


def test_an_answered_write_survives_a_kill(tmp_path):
    (tmp_path / "keys.json").write_text(json.dumps(KEYS))
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    command = [sys.executable, EXAMPLE, tmp_path, "--dim", "3", "--keys", tmp_path / "keys.json", "--port", str(port)]
    request = urllib.request.Request(
        f"http://127.0.0.1:{port}/upsert", json.dumps(ROWS).encode(), {"Authorization": "Bearer first"}
    )
    with subprocess.Popen(command) as server:
        try:
            while server.poll() is None:
                try:
                    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).close()
                    break
                except urllib.error.URLError:
                    time.sleep(0.1)
        finally:
            server.kill()
    assert ids(talk(tmp_path, search("first"))[0]) == [0, 1, 2]


def test_a_row_that_is_removed_as_it_is_found_is_left_out(tmp_path, monkeypatch):
    database = SERVICE["Database"](tmp_path, 3)
    database.write("upsert", 1, ROWS)
    asearch = database.index.asearch

    async def and_remove(*arguments, **options):
        found = await asearch(*arguments, **options)
        database.write("remove", 1, {"ids": [0]})
        return found

    monkeypatch.setattr(database.index, "asearch", and_remove)
    hits = asyncio.run(SERVICE["search"](database.index, 1, {"vector": [3, 2, 1]}))
    database.close()
    assert [(hit["id"], hit["document"]) for hit in hits] == [(1, "a"), (2, "b")]
