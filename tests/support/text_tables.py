"""Random tables of text, in random dialects and layouts, each with the vectors and labels that it was made from."""

import base64
import bz2
import csv
import gzip
import io
import json
from typing import NamedTuple

import numpy as np

WORDS = ["king", "the", "café", "naïve", "of", "SEPT2", "=1+1", "x-ray", "it's", "e", "O", "id7"]
AWKWARD = [",", ";", "|", "#", '"', "[", "1.5", "007", "nan", "NA", "-", "a,b", "[1]", "#tag", "...", "2024"]
PHRASES = [
    "Apollo 11",
    "New York",
    "version 1.5",
    "3 men",
    'say "hi"',
    "a, b; c",
    "1, 2 and 3",
    "one\n\ntwo",
    "[2] Ibid",
]
TITLES = ["Vectors", "Run of 12 March 2024", "# made by model 2", "# see notes", "```csv"]
LISTS = [
    ("[", ", ", "]"),
    ("[", ",", "]"),
    ("[ ", " ", " ]"),
    ("[", "\n ", "]"),
    ("{", ",", "}"),
    ("(", ", ", ")"),
    ("tensor([", ", ", "])"),
    ("array([", ", ", "], dtype=float32)"),
    *(("", mark, "") for mark in " ,;|"),
]


class Table(NamedTuple):
    data: bytes
    vectors: np.ndarray
    labels: list | None


def _numbers(chance, rows):
    dim = chance.choice([2, 3, 4, 5, 8, 20])
    draw = chance.choice(
        [
            lambda: f"{chance.gauss(0, 1):.6f}",
            lambda: repr(chance.gauss(0, 1)),
            lambda: f"{chance.gauss(0, 1):.8e}",
            lambda: f"{chance.gauss(0, 300):.2f}",
            lambda: f"{chance.randint(-8, 8) / 4:g}",
            lambda: str(chance.randint(-128, 255)),
        ]
    )
    return [[draw() for _ in range(dim)] for _ in range(rows)]


def _labels(chance, rows, pool, numbers):
    styles = [
        lambda row: f"{chance.choice(WORDS)}{row}",
        lambda row: f"{chance.choice(pool)}{row}" if row % 3 != 1 else chance.choice(pool),
        lambda row: f"{chance.choice(WORDS)}{row}" if row % 4 != 2 else chance.choice(pool + AWKWARD),
    ]
    if " " in "".join(pool):
        styles.append(lambda row: f"item {row}")
    if numbers:
        styles += [str, lambda row: str(1000 + 37 * row)]
    return list(map(chance.choice(styles), range(rows)))


def _delimited(chance, numbers):
    rows, dim = len(numbers), len(numbers[0])
    delimiter, header = chance.choice(",,;\t|"), chance.random() < 0.6
    names, labels = [chance.choice(["embedding", "Vector", "values"])], None
    if listed := chance.random() < 0.45:
        opening, between, closing = chance.choice(LISTS)
        cells = [[opening + between.join(row) + closing] for row in numbers]
    else:
        mark = "," if chance.random() < 0.2 else "."
        cells = [[value.replace(".", mark) for value in row] for row in numbers]
        name = chance.choice(["x{}".format, "DIM_{}".format, lambda place: chr(97 + place) * 2, str])
        names = list(map(name, range(dim)))
    if listed or chance.random() < 0.7:
        # Without a header, nothing could tell a column of numbers from a dimension.
        labels = _labels(chance, rows, WORDS + PHRASES, header or listed)
        beside = [(chance.choice(["id", "word", "Name", "doc_id"]), labels)]
        if header and (listed or names[0] in ("x0", "DIM_0")) and dim > 3:
            extras = [("year", lambda: 2020), ("score", chance.random), ("note", lambda: chance.choice(PHRASES))]
            beside += [
                (name, [str(draw()) for _ in cells]) for name, draw in chance.sample(extras, chance.randint(0, 3))
            ]
        for name, column in beside:
            first = chance.random() < 0.8 or (listed and not header)
            for row, value in zip([names, *cells], [name, *column], strict=True):
                row.insert(0 if first else len(row), value)
    text, trailing = io.StringIO(), [""] * (chance.random() < 0.1)
    quoting = chance.choice([csv.QUOTE_MINIMAL] * 3 + [csv.QUOTE_ALL])
    writer = csv.writer(text, delimiter=delimiter, quoting=quoting, lineterminator="\n")
    if chance.random() < 0.25:
        text.write(chance.choice(TITLES + ["Second run, final"] * (len(names) != 2)) + "\n")
    for row in [names] * header + cells:
        writer.writerow(row + trailing)
        text.write(chance.choice([""] * 20 + ["\n", delimiter * len(row) + "\n", "# a remark\n"]))
    return text.getvalue(), labels


def _spaced(chance, numbers):
    counted, between = chance.random() < 0.4, chance.choice([" ", " ", "  "])
    labels = _labels(chance, len(numbers), WORDS, counted) if counted or chance.random() < 0.7 else None
    lines = [between.join(row) for row in numbers]
    if labels:
        after = chance.choice([between, between, "\t"])
        lines = [label + after + line for label, line in zip(labels, lines, strict=True)]
    top = [f"{len(numbers)} {len(numbers[0])}"] if counted else [chance.choice(TITLES)] * (chance.random() < 0.2)
    end = chance.choice(["\n", " \n"])
    return "".join(line + end for line in top + lines), labels


def _json(chance, numbers):
    vectors = [list(map(json.loads, row)) for row in numbers]
    labels = [f"{label}:{row}" for row, label in enumerate(_labels(chance, len(numbers), WORDS + PHRASES, False))]
    name = chance.choice(["embedding", "vector", "values"])
    forms = [
        lambda label, vector: {"id": label, name: vector},
        lambda label, vector: {"object": "chunk", "created": 1700000000, name: vector, "text": label, "tags": ["a"]},
        lambda label, vector: {"id": label, "score": 0.5, "result": {"tokens": 3, "embedding": vector}},
        lambda label, vector: {"id": label, "embedding": json.dumps(vector)},
        lambda label, vector: {"id": label, **{f"x{place}": value for place, value in enumerate(vector)}},
        lambda label, vector: {
            "id": label,
            "created": 1700000000,
            "data": [{"object": "embedding", "embedding": base64.b64encode(np.array(vector, "<f4")).decode()}],
        },
    ]
    records = list(map(chance.choice(forms), labels, vectors))
    documents = [records, {"model": "m", "data": records}, {"ids": labels, "embeddings": vectors}]
    if len(labels) > 1:
        documents.append(dict(zip(labels, vectors, strict=True)))
    options = {"ensure_ascii": chance.random() < 0.5}
    if chance.random() < 0.5:
        return json.dumps(chance.choice(documents), indent=chance.choice([None, 2]), **options), labels
    return "".join(json.dumps(record, **options) + "\n" for record in records), labels


def random_table(chance):
    numbers = _numbers(chance, chance.choice([1, 2, 3, 5, 9, 30]))
    text, labels = chance.choice([_delimited] * 4 + [_spaced, _json])(chance, numbers)
    text = text.rstrip("\n") if chance.random() < 0.1 else text
    data = text.replace("\n", chance.choice(["\n", "\r\n", "\r"])).encode(
        chance.choice(["utf-8", "utf-8-sig", "utf-16"])
    )
    return Table(
        chance.choice([bytes] * 6 + [gzip.compress, bz2.compress])(data), np.array(numbers, float).astype("f4"), labels
    )
