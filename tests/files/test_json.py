"""JSON as services, databases and people write it."""

import base64
import json

import numpy as np
import pytest

from simsearch import FormatError

pytestmark = pytest.mark.filterwarnings("error")

ROWS = {"a": [0.5, -0.25], "b": [0.75, 0.375], "c": [-0.875, 0.5]}


def packed(row):
    return base64.b64encode(np.array(row, "<f4")).decode()


def reply(*rows):
    data = [{"object": "embedding", "index": index, "embedding": row} for index, row in enumerate(rows)]
    return {"object": "list", "data": data, "model": "m", "usage": {"prompt_tokens": 3}}


def lines(record):
    return "".join(json.dumps(record(id, row)) + "\n" for id, row in ROWS.items())


DOCUMENTS = {
    "objects": ([{"id": id, "embedding": row} for id, row in ROWS.items()], list(ROWS)),
    "lists": (list(ROWS.values()), None),
    "ids to vectors": (ROWS, list(ROWS)),
    "a vocabulary": (dict(zip(["id", "vector", "king"], ROWS.values(), strict=True)), ["id", "vector", "king"]),
    "columns": ({"id": "request", "ids": list(ROWS), "embeddings": list(ROWS.values())}, list(ROWS)),
    "a reply": (reply(*ROWS.values()), [0, 1, 2]),
    "a reply in base64": (reply(*map(packed, ROWS.values())), [0, 1, 2]),
}
RECORDS = {
    "a batch": lambda id, row: {"id": f"r{id}", "custom_id": id, "response": {"status_code": 200, "body": reply(row)}},
    "replies in base64": lambda id, row: {"id": id, "created": 1700000000 + ord(id), **reply(packed(row))},
    "a constant first": lambda id, row: {"type": "chunk", "source": id, "embedding": row},
    "tags beside it": lambda id, row: {"id": id, "tags": [1, 2, 3], "result": {"embedding": row}},
    "lists within": lambda id, row: {"text": id, "values": row, "metadata": {"id": 7, "box": [0.5, 1.5, 2.5]}},
    "offsets beside it": lambda id, row: {"id": id, "values": row, "offsets": [[0, 3], [4, 7]]},
    "a matrix of one row": lambda id, row: {"id": id, "embedding": [row]},
}


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize("form", DOCUMENTS)
def test_documents(read, form, indent):
    vectors, labels = read(json.dumps(DOCUMENTS[form][0], indent=indent), "a.json")
    assert (vectors.tolist(), labels) == (list(ROWS.values()), DOCUMENTS[form][1])


@pytest.mark.parametrize("form", RECORDS)
def test_lines(read, form):
    vectors, labels = read(lines(RECORDS[form]), "a.jsonl")
    assert (vectors.tolist(), labels) == (list(ROWS.values()), list(ROWS))


@pytest.mark.parametrize(
    ("text", "row", "labels"),
    [
        ('{"created": 17, "data": [{"embedding": [0.5, 1]}]}', [0.5, 1], None),
        ('{"created": 17, "data": [{"embedding": [-5, 1]}]}', [-5, 1], None),
        ('[{"v": [1, 2]}]', [1, 2], None),
        ("[\n 1,\n 2\n]", [1, 2], None),
        ('{"embedding": [0.5, 1], "tokens": [3, 4]}', [0.5, 1], None),
        (json.dumps(reply([0.5, 1])), [0.5, 1], [0]),
    ],
)
def test_one_vector(read, text, row, labels):
    vectors, found = read(text, "a.json")
    assert (vectors.tolist(), found) == ([row], labels)


@pytest.mark.parametrize("text", [json.dumps(ROWS, indent=1) + "\n", lines(RECORDS["a batch"])], ids=["one", "lines"])
def test_comments_and_a_fence(read, text):
    assert read(f"```json\n// exported\n{text}```\n", "a.json")[0].tolist() == list(ROWS.values())


def test_key_reaches_nested_fields_with_dots(read):
    text = lines(lambda id, row: {"id": id, "title": {"v": row[::-1]}, "body": [{"v": row}]})
    with pytest.raises(FormatError, match=r"any of 'title\.v', 'body\.v'; choose one with key="):
        read(text)
    vectors, labels = read(text, key="body.v")
    assert (vectors.tolist(), labels) == (list(ROWS.values()), list(ROWS))


def test_base64_that_does_not_say_its_type_warns(read):
    text = lines(lambda id, row: {"id": id, "data": packed(row), "created": 1700000000})
    with pytest.raises(FormatError, match="no column holds vectors"):
        read(text)
    with pytest.warns(UserWarning, match="line 1 has base64, which is read as little-endian float32"):
        assert read(text, key="data")[0].tolist() == list(ROWS.values())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (lines(RECORDS["a batch"]) + '{"custom_id": "d", "response": null}', "line 4 has no 'response.body.data.embed"),
        (json.dumps(reply([1, 2], [3])), "line 1, item 2 has 1 values, but line 1, item 1 has 2"),
        ('{"a": [1, 2], "b": [3, 4], "a": [5, 6]}', "same name twice"),
        ('{"score": 1, "v": null}\n{"score": 2, "v": [1, 2]}', "line 2 has a number in 'v'"),
        ('{"score": 0.5, "v": [[[1, 2]]]}', "'v' should hold the vectors"),
        ('[\n\n{"v": [1, 2]},\n{"v": oops}]', "line 4 is not JSON at column 7"),
        ('{"v": [1,\n{"v": [1, 2]}\n', "from line 1: it ends early"),
        ('{"v": ' + "[" * 100_000, "nested too deeply"),
        ("[]", "no vector"),
        (" \n", "no vectors"),
    ],
    ids=lambda text: text[:30],
)
def test_errors(read, text, cause):
    with pytest.raises(FormatError, match=cause):
        read(text, "a.json")


@pytest.mark.parametrize("stray", ["note", "title", "id"])
@pytest.mark.parametrize("field", ["source", "index", None])
def test_a_field_that_one_record_has_is_no_label(read, stray, field):
    def record(id, row):
        return {**({stray: "checked"} if id == "a" else {}), **({field: id} if field else {}), "embedding": row}

    assert read(lines(record), "a.jsonl")[1] == (field and list(ROWS))


def test_labels_that_some_records_lack(read):
    def labels(field, having):
        return read("".join(json.dumps({field: it or None, "vec": [0.5, 1]}) + "\n" for it in having), "a.jsonl")[1]

    assert labels("note", ["a", "b", ""]) == ["a", "b", ""]
    assert labels("note", ["a", "b", "", "", ""]) is None
    assert labels("id", ["a", "b", "", "", ""]) == ["a", "b", "", "", ""]
