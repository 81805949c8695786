"""Input past a limit is refused, and below it the work is in proportion. benchmarks/test_readers.py has the times."""

import bz2
import csv
import gzip
import lzma
import tracemalloc

import numpy as np
import pytest

from simsearch import FormatError, read_vectors


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lzma.compress])
def test_compressed_text(read, pack):
    vectors, labels = read(pack(b"2 2\na 0.5 1\nb 2 3\n"), "a.txt")
    assert (vectors.tolist(), labels) == ([[0.5, 1], [2, 3]], ["a", "b"])
    with pytest.raises(FormatError, match="truncated"):
        read(pack(b"0.5 1\n" * 100)[:-8], "a.txt")


@pytest.mark.parametrize(
    ("data", "name", "cause"),
    [
        (lambda: b"99999999999999 16777215\nw 0.5", "a.vec", "line 2 ends at column 2"),
        (lambda: b"99999999999999 16777215\nw \0\0\0\0", "a.bin", "promises 99,999,999,999,999 vectors"),
        (lambda: b"\x93NUMPY\2\0\xff\xff\xff\xff{", "a.npy", "truncated, damaged"),
        (lambda: gzip.compress(b"\n" * 2**24) * 20, "a.txt.gz", "past the limit of 500 times"),
        (lambda: gzip.compress(b"1" * 2**24) * 20, "a.txt.gz", "past the limit of 500 times"),
        (lambda: gzip.compress(b"[0]\n" * 2**22) * 20, "a.jsonl.gz", "past the limit of 500 times"),
        (lambda: b"1,2\n" + b"1" * (2**24 + 1), "a.csv", "line 2 is longer than the limit of 16,777,216"),
        (
            lambda: b'a,1,2\n"b' + (b"x" * 1000 + b"\n") * 17000,
            "a.csv",
            "line 2 has a quotation mark.*longer than the limit",
        ),
    ],
)
def test_a_refusal_takes_little_memory(read, data, name, cause):
    data = data()
    tracemalloc.start()
    try:
        with pytest.raises(FormatError, match=cause):
            read(data, name)
        assert tracemalloc.get_traced_memory()[1] < 200e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("text", "label"),
    [
        ("(" * 50_000 + ")" * 50_000 + "x,0.5,1.5\n", "(" * 50_000 + ")" * 50_000 + "x"),
        ("#\n" * 4000 + "a,0.5,1.5\n", "a"),
        ("a" + " " * 100_000 + '"b,0.5,1.5\n', "a" + " " * 100_000 + '"b'),
    ],
    ids=["brackets", "comments", "spaces"],
)
def test_text_that_would_never_end_in_more_than_linear_time(read, text, label):
    vectors, labels = read(text)
    assert (vectors.tolist(), labels) == ([[0.5, 1.5]], [label])


def test_many_cells_that_are_lists(read):
    with pytest.raises(FormatError, match="line 1 has several lists"):
        read((",".join(["[0.5]"] * 10_000) + "\n") * 2)


def test_an_array_that_the_file_does_not_hold(tmp_path):
    with pytest.importorskip("h5py").File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("train", (10**9, 100), np.float32, chunks=(10, 100))
    torch = pytest.importorskip("torch")
    torch.save(torch.ones(1).expand(10**9, 100), tmp_path / "a.pt")
    arrow = pytest.importorskip("pyarrow")
    sparse = arrow.StructArray.from_arrays(
        [[0] * 100, [2**31 - 1] * 100, [[0]] * 100, [[1.0]] * 100], ["type", "size", "indices", "values"]
    )
    pytest.importorskip("pyarrow.parquet").write_table(arrow.table({"features": sparse}), tmp_path / "a.parquet")
    for name in ("a.h5", "a.pt", "a.parquet"):
        with pytest.raises(FormatError, match="past the limit of 1,100 times"):
            read_vectors(tmp_path / name)


def test_the_csv_modules_limit_is_left_alone(read):
    assert read('a,"[' + "0.5, " * 40_000 + '1]"\n')[0].shape == (1, 40_001)
    assert csv.field_size_limit() == 131_072
