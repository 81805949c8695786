"""Ten times the bytes takes the readers about ten times as long, whichever way a file grows."""

import contextlib
import gzip
import json

import numpy as np
import pytest

from simsearch import FormatError, read_vectors

pytestmark = pytest.mark.filterwarnings("ignore")

SLACK = 1.5


def numbers(count, between=","):
    return between.join(map(str, np.random.default_rng(count).standard_normal(count).round(5)))


def rows(count, form, between=","):
    values = numbers(64, between)
    return "".join(form.format(row, values) + "\n" for row in range(count))


def records(count):
    return [{"id": row, "embedding": [row / 7] * 64} for row in range(count)]


# Each takes 1 or 10.
FILES = {
    "CSV rows": lambda n: rows(2000 * n, "w{},{}"),
    "GloVe rows": lambda n: rows(2000 * n, "w{} {}", " "),
    "rows in one cell": lambda n: "id,embedding\n" + rows(2000 * n, '{},"[{}]"'),
    "JSON Lines": lambda n: "\n".join(map(json.dumps, records(1000 * n))),
    "a JSON document": lambda n: json.dumps({"data": records(500 * n)}, indent=1),
    "JSON fields beside items": lambda n: json.dumps(
        {**{f"a{i}_": "x" for i in range(1000 * n)}, "data": records(1000 * n)}
    ),
    "columns": lambda n: f"{numbers(10_000 * n)}\n" * 2,
    "named columns": lambda n: ",".join(f"x{i}_{i % 2}" for i in range(5000 * n)) + f"\n{numbers(5000 * n)}\n",
    "one long list": lambda n: f'a,"[{numbers(20_000 * n)}]"\n',
    "cells like [0.5]": lambda n: ",".join(["[0.5]"] * 5000 * n),
    "brackets in a label": lambda n: "(" * 100_000 * n + ")" * 100_000 * n + "a,0.5,1.5\n",
    "comments": lambda n: "#\n" * 2000 * n + "a,0.5,1.5\n",
    "blank lines": lambda n: "a,0.5,1.5" + "\n" * 200_000 * n,
    "lines in a cell": lambda n: '"' + "a line\n" * 10_000 * n + '",0.5,1.5\n',
    "stray quotation marks": lambda n: rows(2000 * n, '"{}\t{}', "\t"),
}


@pytest.mark.parametrize("kind", [*FILES, "gzipped rows"])
def test_ten_times_the_bytes(compare, tmp_path, kind):
    for n in (1, 10):
        data = FILES[kind](n).encode() if kind in FILES else gzip.compress(FILES["CSV rows"](n).encode(), 1)
        (tmp_path / str(n)).write_bytes(data)

    def read(n, times):
        for _ in range(times):
            with contextlib.suppress(FormatError) if kind == "cells like [0.5]" else contextlib.nullcontext():
                read_vectors(tmp_path / str(n), return_labels=True)

    compare(kind, lambda: read(10, 1), {"a tenth, ten times": lambda: read(1, 10)}, 1 / SLACK, budget=0.3, turns=2)
