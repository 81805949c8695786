"""Truncated files, and fuzzing. SIMSEARCH_TEST_FUZZ sets the number of mutations of each format."""

import os
import random
import subprocess
import sys
import warnings

import fuzz
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from simsearch import FormatError, read_vectors

ROUNDS = int(os.environ.get("SIMSEARCH_TEST_FUZZ", "200"))
TEXT = (".vec", ".txt", ".csv", ".tsv", ".jsonl")


def test_every_truncation(any_file, vectors):
    data = any_file.read_bytes()
    for size in range(0, len(data), 1 + len(data) // 400):
        any_file.write_bytes(data[:size])
        try:
            read = np.array(read_vectors(any_file))
        except FormatError as error:
            assert str(error).startswith(f"{any_file}: ")
            continue
        # Only a format that states no length can end early unnoticed, and then no value but the last is touched.
        if any_file.suffix == ".fvecs":
            assert size % 20 == 0
        elif any_file.suffix == ".bin":
            assert size < len("6 4") or size == len(data) - len("\n")
        else:
            assert any_file.suffix in TEXT
        if data[:size].count(b"\n") > 1 or any_file.suffix == ".fvecs":
            assert_array_equal(read.ravel()[:-1], vectors[: len(read)].ravel()[:-1])
        if any_file.suffix == ".vec":
            assert len(read) == len(vectors) or size < len("6 4")


@pytest.mark.parametrize(
    "name",
    # Parquet, Arrow and HDF5 are parsed by their own libraries, whose crashes would take the test run with them.
    [
        "a.npy",
        "a.npz",
        "compressed.npz",
        "a.safetensors",
        "a.fvecs",
        "a.fbin",
        "a.faiss",
        "ids.faiss",
        "word2vec.vec",
        "glove.txt",
        "a.csv",
        "cell.csv",
        "a.tsv",
        "a.jsonl",
        "a.json",
        "word2vec.bin",
        "a.pt",
    ],
)
def test_a_mutated_file_gives_a_matrix_or_a_format_error(written, name):
    path, chance = written(name), random.Random(name)
    data, refused = path.read_bytes(), 0
    for _ in range(ROUNDS):
        path.write_bytes(fuzz.mutated(data, chance))
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # NumPy's, of an odd header
                read, labels = read_vectors(path, return_labels=True)
        except FormatError as error:
            assert "\n" not in str(error)
            refused += 1
            continue
        assert read.ndim == 2
        assert len(read.tobytes()) == read.nbytes  # touches every mapped page
        assert labels is None or len(labels) == len(read)
    assert refused > ROUNDS / 4


@pytest.mark.optin
@pytest.mark.skipif("SIMSEARCH_TEST_FUZZ" not in os.environ, reason="SIMSEARCH_TEST_FUZZ switches it on")
def test_a_mutated_file_takes_little_time_and_memory(any_file):
    done = subprocess.run([sys.executable, fuzz.__file__, any_file, str(ROUNDS)], capture_output=True, text=True)
    assert done.returncode == 0, f"status {done.returncode} on the input left in {any_file}\n{done.stderr[-2000:]}"


@pytest.mark.parametrize("between", [",", ";", "\t", " "])
@pytest.mark.parametrize("header", [False, True])
@pytest.mark.parametrize("labelled", [False, True])
@pytest.mark.parametrize("bad", ["", "oops", "NA", "1.2.3", "#REF!", None])
def test_one_bad_cell_anywhere_is_reported_with_its_line(tmp_path, vectors, between, header, labelled, bad):
    for row, column in np.ndindex(vectors.shape):
        cells = [[f"w{number}"] * labelled + [str(value) for value in values] for number, values in enumerate(vectors)]
        cells[row][labelled + column : labelled + column + 1] = [] if bad is None else [bad]
        names = [["word"] * labelled + list("wxyz")] * header
        (tmp_path / "a.txt").write_text("".join(between.join(line) + "\n" for line in names + cells))
        with pytest.raises(FormatError, match=rf"line {row + 1 + header}\b"):
            read_vectors(tmp_path / "a.txt")
