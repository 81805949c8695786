"""Folders and globs, and a table's other columns."""

import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from simsearch import FormatError, read_vectors
from simsearch._readers import read


def write_parquet(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pytest.importorskip("pyarrow.parquet").write_table(pytest.importorskip("pyarrow").table(columns), path)


def test_natural_order(tmp_path):
    for number in range(12):
        np.save(tmp_path / f"part{number}.npy", np.full((1, 2), number, "f2" if number else "f4"))
    for path in (tmp_path, tmp_path / "part*.npy", tmp_path / "**" / "*.npy"):
        assert_array_equal(read_vectors(path)[:, 0], np.arange(12, dtype="f4"), strict=True)


@pytest.mark.parametrize(
    "name",
    ["data/train-0000{}-of-00003.parquet", "part-0000{}-5f0e1a9c-beef-4c1d-c000.snappy.parquet", "day=1{}/0.parquet"],
)
def test_a_data_set_in_a_folder(tmp_path, vectors, words, name):
    for number, part in enumerate([slice(5), slice(0), slice(5, 6)]):
        rows = {"source": ["web"] * 6, "text": words, "embedding": list(vectors)}
        table = pytest.importorskip("pyarrow").table(rows)[part]
        write_parquet(tmp_path / name.format(number), **{name: table[name] for name in rows})
    for other in ("_SUCCESS", ".part-0.parquet.crc", "README.md", "dataset_info.json"):
        (tmp_path / other).write_text("{}")
    found, labels = read_vectors(tmp_path, return_labels=True)
    assert_array_equal(found, vectors, strict=True)
    assert labels == words


def test_the_folder_of_a_langchain_store(written, vectors, tmp_path):
    written("a.faiss").rename(tmp_path / "index.faiss")
    (tmp_path / "index.pkl").write_bytes(b"never opened")
    assert_array_equal(read_vectors(tmp_path), vectors)
    assert isinstance(read_vectors(tmp_path), np.memmap)


@pytest.mark.parametrize(
    ("shapes", "cause"),
    [
        ({"train-0": (2, 3), "test-0": (2, 3)}, r"not one series, but 'test-0\.npy', 'train-0\.npy'.*glob"),
        ({"a-0-of-3": (2, 3), "a-2-of-3": (2, 3)}, "promise 3 shards, but there are 2"),
        ({"a0": (2, 3), "a1": (2, 4)}, r"a1\.npy has dimension 4, but .*a0\.npy has dimension 3"),
        ({"a0": (2, 3), "a1": (2, 3, 4)}, r"a1\.npy: vectors must have the shape"),
        ({"a0": (0, 3), "a1": (0, 3)}, "none of the 2 files has a vector"),
    ],
)
def test_shards_that_do_not_belong_together(tmp_path, shapes, cause):
    for name, shape in shapes.items():
        np.save(tmp_path / name, np.ones(shape))
    with pytest.raises(FormatError, match=cause):
        read_vectors(tmp_path)


def test_a_name_that_looks_like_a_glob(tmp_path):
    np.save(tmp_path / "a[1].npy", np.ones(2))
    np.save(tmp_path / "a1.npy", np.zeros(2))
    assert read_vectors(tmp_path / "a[1].npy").tolist() == [[1, 1]]
    with pytest.raises(FileNotFoundError, match=r"b\*\.npy"):
        read_vectors(tmp_path / "b*.npy")


def test_other_columns_by_name(tmp_path):
    table = {"id": [7, 8], "meta": [{"year": 2020}, {"year": None}], "tags": [["x"], []], "v": [[0.5, 1], [2.5, 3]]}
    expected = {"id": [7, 8], "meta.year": [2020, None], "tags": [["x"], []]}
    write_parquet(tmp_path / "a.parquet", **table)
    for row in range(2):
        (tmp_path / f"{row}.jsonl").write_text(json.dumps({name: column[row] for name, column in table.items()}))
    (tmp_path / "a.csv").write_text('id,year,v\n007,2020,"[0.5, 1]"\n8,,"[2.5, 3]"\n')
    for name in ("a.parquet", "*.jsonl"):
        assert read(tmp_path / name, columns=True).columns == expected
        assert read(tmp_path / name).columns == {}
    assert read(tmp_path / "a.csv", columns=True).columns == {"id": ["007", "8"], "year": ["2020", ""]}


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_shards_whose_dimensions_are_in_another_order(tmp_path, suffix):
    def write(number, **row):
        path = tmp_path / f"part{number}.{suffix}"
        if suffix == "parquet":
            write_parquet(path, **{name: [value] for name, value in row.items()})
        else:
            path.write_text(json.dumps(row) if suffix == "jsonl" else f"{','.join(row)}\n{str([*row.values()])[1:-1]}")

    write(0, width=0.5, height=1.5)
    write(1, width=2.5, height=3.5)
    assert read_vectors(tmp_path).tolist() == [[0.5, 1.5], [2.5, 3.5]]
    write(1, height=3.5, width=2.5)
    with pytest.raises(FormatError, match=r"part1.* has the columns 'height', 'width'.*key="):
        read_vectors(tmp_path)
    assert read_vectors(tmp_path, key=["width", "height"]).tolist() == [[0.5, 1.5], [2.5, 3.5]]
