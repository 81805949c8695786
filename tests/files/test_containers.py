"""What Parquet, HDF5, torch.save and word2vec's binary form can hold besides a plain matrix."""

import gzip
import os
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import simsearch
from simsearch import FormatError, read_vectors

arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
h5py, torch = pytest.importorskip("h5py"), pytest.importorskip("torch")

SPARK = arrow.struct(
    {
        "type": arrow.int8(),
        "size": arrow.int32(),
        "indices": arrow.list_(arrow.int32()),
        "values": arrow.list_(arrow.float64()),
    }
)


def dense(row):
    return {"type": 1, "values": row.tolist()}


def sparse(row):
    return {"type": 0, "size": len(row), "indices": row.nonzero()[0].tolist(), "values": row[row != 0].tolist()}


COLUMNS = {
    "list_view": lambda x: arrow.array(x.tolist(), arrow.list_view(arrow.float32())),
    "large_list_view": lambda x: arrow.array(x.tolist(), arrow.large_list_view(arrow.float32())),
    "Spark, dense": lambda x: arrow.array(map(dense, x), SPARK),
    "Spark, sparse": lambda x: arrow.array(map(sparse, x), SPARK),
    "Spark, both": lambda x: arrow.array([*map(sparse, x[:3]), *map(dense, x[3:])], SPARK),
    "within a struct": lambda x: arrow.array({"n": 1, "values": row.tolist()} for row in x),
}


@pytest.mark.parametrize("form", COLUMNS)
def test_a_score_beside_the_vectors_is_not_taken_for_them(tmp_path, vectors, form):
    if "view" in form:
        pytest.importorskip("pyarrow", "16")
    rows, path = np.maximum(vectors, 0), tmp_path / "a.parquet"
    parquet.write_table(arrow.table({"score": vectors[:, 0], "features": COLUMNS[form](rows)}), path, row_group_size=4)
    assert_array_equal(read_vectors(path), rows)
    assert_array_equal(read_vectors(path, key="score"), vectors[:, :1])


def test_columns_of_views_and_of_spark_as_arguments(vectors):
    assert_array_equal(simsearch.Index(COLUMNS["Spark, both"](vectors)).get(range(6)), vectors)
    pytest.importorskip("pyarrow", "16")
    backwards = arrow.ListViewArray.from_arrays(np.arange(20, -1, -4), [4] * 6, vectors.ravel())
    assert_array_equal(simsearch.Index(backwards).get(range(6)), vectors[::-1])


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"id": ["a"], "score": [0.5]}, "if the number in 'score' is one"),
        ({"blob": [b"ab"], "score": [0.5], "weight": [0.5]}, "'blob' should hold the vectors"),
        ({"parts": [[[0.5]]], "score": [0.5], "weight": [0.5]}, "'parts' should hold the vectors"),
        ({"a": [{"v": [0.5]}], "b": [{"v": [0.5]}]}, r"any of 'a\.v', 'b\.v'"),
        ({"f": arrow.array([{"type": 0, "size": 2, "indices": [2], "values": [1]}], SPARK)}, "sparse row"),
    ],
)
def test_parquet_with_no_one_reading(tmp_path, columns, cause):
    parquet.write_table(arrow.table(columns), tmp_path / "a.parquet")
    with pytest.raises(FormatError, match=cause):
        read_vectors(tmp_path / "a.parquet")


def test_key_reaches_nested_names_with_dots(tmp_path, vectors):
    both = {"old": -vectors, "new": vectors}
    structs = {name: [{"v": row} for row in rows] for name, rows in both.items()}
    parquet.write_table(arrow.table(structs), tmp_path / "a.parquet")
    torch.save({name: {"v": torch.from_numpy(rows)} for name, rows in both.items()}, tmp_path / "a.pt")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update({f"{name}/v": rows for name, rows in both.items()})
    for name in ("a.parquet", "a.pt", "a.h5"):
        assert_array_equal(read_vectors(tmp_path / name, key="new.v"), vectors)


@pytest.mark.parametrize("link", ["soft", "hard", "external"])
def test_hdf5_whose_train_is_a_link(tmp_path, vectors, link):
    with h5py.File(tmp_path / "base.h5", "w") as file:
        file["rows"] = vectors
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["test"], file["store/rows"] = vectors[:2] + 1, vectors
        links = {"soft": h5py.SoftLink("/store/rows"), "external": h5py.ExternalLink("base.h5", "/rows")}
        file["train"] = links.get(link, file["store/rows"])
    assert_array_equal(read_vectors(tmp_path / "a.h5"), vectors)
    if link == "external":
        (tmp_path / "base.h5").unlink()
        with pytest.raises(FormatError, match="'train' is a link to something that is missing"):
            read_vectors(tmp_path / "a.h5")


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("form", ["tensor", "parameter", "rows", "by id", "bfloat16"])
def test_torch(tmp_path, vectors, words, form, zipped):
    tensor = torch.from_numpy(vectors).bfloat16().float()
    saved = {
        "tensor": tensor,
        "parameter": {"step": 3, "model": {"weight": torch.nn.Parameter(tensor)}},
        "rows": list(tensor),
        "by id": dict(zip(words, tensor, strict=True)),
        "bfloat16": tensor.bfloat16(),
    }
    torch.save(saved[form], tmp_path / "download", _use_new_zipfile_serialization=zipped)
    found, labels = read_vectors(tmp_path / "download", return_labels=True)
    assert_array_equal(found.astype(np.float32), tensor.numpy())
    assert labels == (words if form == "by id" else None)


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_no_pickle_is_ever_run(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    payload = MakesAFolder(tmp_path / "made")
    torch.save({"embeddings": torch.ones(2, 2), "extra": payload}, tmp_path / "a.pt")
    for name in ("a.pkl", "plain.pt"):
        (tmp_path / name).write_bytes(pickle.dumps(payload, 2))
    for name in ("a.pt", "a.pkl", "plain.pt"):
        with pytest.raises(FormatError, match="unsafe to load"):
            read_vectors(tmp_path / name)
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("end", [b"\n", b""])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_word2vec_binary(read, end, pack):
    rows, words = (
        np.random.default_rng(0).standard_normal((900, 100), np.float32),
        [" ", *map("é{}".format, range(899))],
    )
    data = b"900 100\n" + b"".join(
        f"{word} ".encode() + row.tobytes() + end for word, row in zip(words, rows, strict=True)
    )
    vectors, labels = read(pack(data), "a.bin")
    assert_array_equal(vectors, rows, strict=True)
    assert labels == words
    with pytest.raises(FormatError, match="goes on after them"):
        read(pack(data.replace(b"900", b"899", 1)), "a.bin")
