"""Files from their real producers read back equal."""

import gzip
import os
import struct

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import simsearch
from simsearch import FormatError, read_vectors


def test_every_format_reads_back_equal_and_can_be_searched(any_file, vectors):
    read = read_vectors(any_file)
    assert_array_equal(read, vectors, strict=True)
    assert simsearch.topk(vectors, read, 3).scores.tobytes() == simsearch.topk(vectors, vectors, 3).scores.tobytes()


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a.safetensors", "a.hdf5", "a.fvecs", "a.fbin", "ids.faiss"])
def test_mapped_and_read_only(written, name):
    read = read_vectors(written(name))
    assert isinstance(read, np.memmap)
    assert not read.flags.writeable


@pytest.mark.parametrize(
    "name",
    [
        *("a.npz", "a.parquet", "a.arrow", "stream.arrow", "a.pt", "word2vec.bin"),
        *("word2vec.vec", "glove.txt", "a.csv", "cell.csv", "a.jsonl", "a.json"),
    ],
)
def test_labels(written, words, name):
    assert read_vectors(written(name), return_labels=True)[1] == words


def test_ids_of_a_faiss_map_and_none_without_one(written):
    assert read_vectors(written("ids.faiss"), return_labels=True)[1] == [2**60 + row for row in range(6)]
    assert read_vectors(written("a.faiss"), return_labels=True)[1] is None


@pytest.mark.parametrize(
    "name",
    [
        *("a.npy", "a.npz", "a.safetensors", "a.parquet", "a.hdf5", "a.faiss", "a.jsonl"),
        *("a.json", "a.pt", "a.arrow", "stream.arrow", "word2vec.bin"),
    ],
)
def test_the_contents_tell_the_format(written, vectors, name):
    path = written(name)
    assert_array_equal(read_vectors(path.rename(path.with_name("download.bin"))), vectors)


@pytest.mark.parametrize("dtype", ["f2", ">f4", "f8", "i1", "u1", "i8"])
@pytest.mark.parametrize("order", "CF")
def test_numpy_types_and_orders(tmp_path, vectors, dtype, order):
    array = np.abs(vectors * 20).astype(dtype, order)
    np.save(tmp_path / "a.npy", array)
    np.savez(tmp_path / "a.npz", first=np.arange(3), second=array)
    for name in ("a.npy", "a.npz"):
        assert_array_equal(read_vectors(tmp_path / name), array, strict=True)


@pytest.mark.parametrize(("shape", "expected"), [((4,), (1, 4)), ((0, 4), (0, 4))])
def test_always_a_matrix(tmp_path, shape, expected):
    np.save(tmp_path / "a.npy", np.ones(shape))
    assert read_vectors(tmp_path / "a.npy").shape == expected


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.ones((2, 2, 2)), r"shape here is \(2, 2, 2\)"),
        (np.ones((2, 0)), r"shape here is \(2, 0\)"),
        (np.ones((2, 2), complex), "real numbers"),
        (np.array([["a"]]), "real numbers"),
        (np.array([[1], [1, 2]], object), "pickled"),
    ],
)
def test_arrays_that_are_not_vectors(tmp_path, array, cause):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(FormatError, match=cause):
        read_vectors(tmp_path / "a.npy")


def test_key(tmp_path, vectors, written):
    np.savez(tmp_path / "two.npz", left=vectors, right=-vectors)
    assert_array_equal(read_vectors(tmp_path / "two.npz", key="right"), -vectors)
    with pytest.raises(FormatError, match="any of 'left', 'right'; choose one with key="):
        read_vectors(tmp_path / "two.npz")
    with pytest.raises(FormatError, match="no 'middle' in the file; it has 'left', 'right'"):
        read_vectors(tmp_path / "two.npz", key="middle")
    with pytest.raises(FormatError, match="no 'left' in it"):
        read_vectors(written("a.npy"), key="left")
    with pytest.raises(TypeError, match="key must be"):
        read_vectors(tmp_path / "two.npz", key=0)
    assert_array_equal(read_vectors(written("a.hdf5"), key="test"), vectors[:2] + 1)


@pytest.mark.parametrize(
    ("suffix", "dtype"),
    [("ivecs", "<i4"), ("bvecs", "u1"), ("f16bin", "<f2"), ("u8bin", "u1"), ("i8bin", "i1"), ("ibin", "<i4")],
)
def test_families(tmp_path, suffix, dtype):
    array, path = np.arange(15).reshape(5, 3).astype(dtype), tmp_path / f"a.{suffix}"
    if suffix.endswith("vecs"):
        path.write_bytes(b"".join(struct.pack("<i", 3) + row.tobytes() for row in array))
    else:
        path.write_bytes(struct.pack("<II", 5, 3) + array.tobytes())
    assert_array_equal(read_vectors(path), array, strict=True)


def test_a_row_of_another_length_in_fvecs(tmp_path):
    (tmp_path / "a.fvecs").write_bytes(b"".join(struct.pack(f"<i{d}f", d, *range(d)) for d in (3, 3, 2, 4, 3)))
    with pytest.raises(FormatError, match="row 2 has dimension 2, but row 0 has dimension 3"):
        read_vectors(tmp_path / "a.fvecs")


def test_the_wrong_suffix_in_the_fbin_family(written):
    path = written("a.fbin")
    with pytest.raises(FormatError, match="suffix"):
        read_vectors(path.rename(path.with_suffix(".u8bin")))


def test_bfloat16_in_safetensors(tmp_path):
    values = np.array([[1.5, -2.0], [3e38, 2.0**-100]], np.float32).view(np.uint32) & 0xFFFF0000
    header = b'{"w":{"dtype":"BF16","shape":[2,2],"data_offsets":[0,8]}}'
    path = tmp_path / "a.safetensors"
    path.write_bytes(struct.pack("<Q", len(header)) + header + (values >> 16).astype("<u2").tobytes())
    assert_array_equal(read_vectors(path).astype(np.float32), values.view(np.float32))


@pytest.mark.parametrize("storage", [{}, {"compression": "gzip"}, {"dtype": ">f8"}])
def test_hdf5_storage_groups_and_labels(tmp_path, vectors, words, storage):
    with pytest.importorskip("h5py").File(tmp_path / "a.h5", "w", userblock_size=512) as file:
        file.create_dataset("model/weights", data=vectors, **storage)
        file["words"] = words
    for key in (None, "/model/weights"):
        read, labels = read_vectors(tmp_path / "a.h5", key=key, return_labels=True)
        assert_array_equal(read, vectors)
        assert labels == words


def test_parquet_from_pandas(tmp_path, vectors, words):
    pandas, path = pytest.importorskip("pandas"), tmp_path / "a.parquet"
    pytest.importorskip("pyarrow")
    lists = pandas.DataFrame({"year": 2020, "text": words, "values": list(vectors), "tags": [["a"]] * 6})
    wide = pandas.DataFrame(vectors, index=words).add_prefix("dim_").assign(year=2020)
    for frame in (lists, wide):
        frame.to_parquet(path)
        read, labels = read_vectors(path, return_labels=True)
        assert_array_equal(read, vectors, strict=True)
        assert labels == words
    assert_array_equal(read_vectors(path, key=["dim_2", "dim_0"]), vectors[:, [2, 0]])
    pandas.DataFrame({"embedding": [[1.0, 2.0], [3.0, 4.0], None]}).to_parquet(path)
    with pytest.raises(FormatError, match="column 'embedding' row 2 is null"):
        read_vectors(path)


def test_no_other_column_of_parquet_passes_for_a_dimension(tmp_path, vectors):
    pandas, path = pytest.importorskip("pandas"), tmp_path / "a.parquet"
    pytest.importorskip("pyarrow")
    skus = [7, 3, 90, 12, 5, 41]
    pandas.DataFrame(vectors, pandas.Index(skus, name="sku"), list("abcd")).to_parquet(path)
    read, labels = read_vectors(path, return_labels=True)
    assert_array_equal(read, vectors, strict=True)
    assert labels == skus
    pandas.DataFrame({"year": 2020, "embedding": [row.tobytes() for row in vectors]}).to_parquet(path)
    with pytest.raises(FormatError, match="'embedding' should hold the vectors"):
        read_vectors(path)


@pytest.mark.parametrize("name", ["a.fvecs", "a.npy"])
def test_a_gzipped_binary_file_is_not_called_truncated(written, name):
    path = written(name)
    path.with_name(f"{name}.gz").write_bytes(gzip.compress(path.read_bytes()))
    with pytest.raises(FormatError, match="gunzip"):
        read_vectors(f"{path}.gz")


def test_other_faiss_indexes(tmp_path, vectors):
    faiss, path = pytest.importorskip("faiss"), str(tmp_path / "a.index")
    for index in (faiss.IndexFlatIP(4), faiss.IndexFlat(4, faiss.METRIC_L1)):
        index.add(vectors)
        faiss.write_index(index, path)
        assert_array_equal(read_vectors(path), vectors)
    faiss.write_index(faiss.IndexHNSWFlat(4, 8), path)
    with pytest.raises(FormatError, match=r"not a flat FAISS index.*IHNf"):
        read_vectors(path)


def test_what_is_not_a_file_of_vectors(tmp_path, vectors):
    simsearch.Index(vectors).save(tmp_path / "saved")
    (tmp_path / "a.png").write_bytes(bytes(range(256)))
    os.mkfifo(tmp_path / "pipe")
    for name, error, cause in [
        ("saved", FormatError, "Index.load"),
        ("a.png", FormatError, "not text"),
        ("pipe", OSError, "not a regular file"),
        (".", IsADirectoryError, "not a regular file"),
        ("absent.npy", FileNotFoundError, "absent.npy"),
    ]:
        with pytest.raises(error, match=cause):
            read_vectors(tmp_path / name)
