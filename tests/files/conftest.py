import json
import struct

import numpy as np
import pytest

from simsearch import read_vectors
from simsearch._cli import main, progress

WORDS = ["king", "café", "007", "the", "=1+1", "#"]


@pytest.fixture
def vectors():
    return np.random.default_rng(0).standard_normal((len(WORDS), 4), dtype=np.float32)


@pytest.fixture
def words():
    return list(WORDS)


@pytest.fixture
def read(tmp_path):
    def read(text, name="a.csv", **options):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return read_vectors(tmp_path / name, return_labels=True, **options)

    return read


@pytest.fixture
def run(tmp_path, vectors, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.save("q.npy", vectors[:2])

    def run(*arguments, status=0):
        try:
            code = main([str(argument) for argument in arguments])
        except SystemExit as exit:
            code = exit.code
        out, err = capsys.readouterr()
        assert code == status, err
        return (out, err) if status else out

    monkeypatch.setattr(progress, "_QUIET_SECONDS", 600)  # or a slow machine would add lines to stderr
    return run


def _arrow(path, vectors):
    arrow = pytest.importorskip("pyarrow")
    table = arrow.table({"id": WORDS, "embedding": list(vectors)})
    with (arrow.ipc.new_stream if "stream" in path.name else arrow.ipc.new_file)(str(path), table.schema) as file:
        file.write_table(table, max_chunksize=4)


def _torch(path, vectors):
    torch = pytest.importorskip("torch")
    torch.save({"ids": WORDS, "embeddings": torch.from_numpy(vectors)}, path)


def _word2vec(path, vectors):
    rows = (f"{word} ".encode() + row.tobytes() + b"\n" for word, row in zip(WORDS, vectors, strict=True))
    path.write_bytes(b"6 4\n" + b"".join(rows))


def _parquet(path, vectors):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    column = arrow.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
    parquet.write_table(arrow.table({"id": WORDS, "embedding": column}), path, row_group_size=4)


def _hdf5(path, vectors):
    with pytest.importorskip("h5py").File(path, "w") as file:
        file["train"], file["test"], file["neighbors"] = vectors, vectors[:2] + 1, np.zeros((2, 3), np.int32)
        file.attrs["distance"] = "euclidean"


def _faiss(path, vectors, id_map=False):
    faiss = pytest.importorskip("faiss")
    index = faiss.IndexFlatL2(vectors.shape[1])
    if id_map:
        index = faiss.IndexIDMap(index)
        index.add_with_ids(vectors, 2**60 + np.arange(len(vectors)))
    else:
        index.add(vectors)
    faiss.write_index(index, str(path))


def _lines(line, first=""):
    def write(path, vectors):
        rows = (line(word, [str(value) for value in row]) + "\n" for word, row in zip(WORDS, vectors, strict=True))
        path.write_text(first + "".join(rows), encoding="utf-8")

    return write


WRITERS = {
    "a.npy": np.save,
    "a.npz": lambda path, vectors: np.savez(path, vectors=vectors, labels=WORDS),
    "compressed.npz": np.savez_compressed,
    "a.safetensors": lambda path, vectors: pytest.importorskip("safetensors.numpy").save_file({"w": vectors}, path),
    "a.parquet": _parquet,
    "a.arrow": _arrow,
    "stream.arrow": _arrow,
    "a.pt": _torch,
    "word2vec.bin": _word2vec,
    "a.hdf5": _hdf5,
    "a.fvecs": lambda path, x: pytest.importorskip("faiss.contrib.vecs_io").fvecs_write(str(path), x),
    "a.fbin": lambda path, vectors: path.write_bytes(struct.pack("<II", *vectors.shape) + vectors.tobytes()),
    "a.faiss": _faiss,
    "ids.faiss": lambda path, vectors: _faiss(path, vectors, id_map=True),
    "word2vec.vec": _lines(lambda word, row: " ".join([word, *row]), "6 4\n"),
    "glove.txt": _lines(lambda word, row: " ".join([word, *row])),
    "a.csv": _lines(lambda word, row: ",".join([word, *row]), "word,x0,x1,x2,x3\n"),
    "cell.csv": _lines(lambda word, row: f'{word},"[{", ".join(row)}]"', "id,embedding\n"),
    "a.tsv": _lines(lambda word, row: "\t".join(row)),
    "a.jsonl": _lines(lambda word, row: f'{{"id": "{word}", "vector": [{", ".join(row)}]}}'),
    "a.json": lambda path, x: path.write_text(json.dumps(dict(zip(WORDS, x.tolist(), strict=True)), indent=1)),
}


@pytest.fixture
def written(tmp_path, vectors):
    """Writes the vectors in the format that a name in WRITERS stands for."""

    def write(name):
        WRITERS[name](tmp_path / name, vectors)
        return tmp_path / name

    return write


@pytest.fixture(params=WRITERS)
def any_file(request, written):
    return written(request.param)
