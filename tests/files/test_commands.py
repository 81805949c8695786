"""simsearch search, simsearch build and simsearch info FILE."""

import csv
import io
import json
import os
import subprocess
import sys
import time

import numpy as np
import pytest

import simsearch
from simsearch._cli import main, progress, search


def assert_same(text, expected):
    lines = [json.loads(line) for line in text.splitlines()]
    assert [line["ids"] for line in lines] == expected.ids.tolist()
    assert np.array([line["scores"] for line in lines], np.float32).tobytes() == expected.scores.tobytes()
    return lines


@pytest.mark.parametrize("metric", ["cosine", "dot", "l2"])
def test_json_has_the_bits_of_topk_from_a_file_and_from_its_index(run, written, vectors, words, metric):
    path, expected = written("a.csv"), simsearch.topk(vectors, vectors, 3, metric=metric)
    direct = run("search", path, path, "-k", 3, "--metric", metric, "--format", "json")
    lines = assert_same(direct, expected)
    assert [line["query_label"] for line in lines] == words
    assert [line["labels"] for line in lines] == [[words[id] for id in ids] for ids in expected.ids]
    assert "6 vectors of 4 dimensions" in run("build", path, "-o", "saved", "--metric", metric)
    assert run("search", "saved", path, "-k", 3, "--format", "json") == direct


def test_every_format_builds_an_index_that_loads(run, any_file, vectors):
    run("build", any_file, "-o", "saved")
    assert simsearch.Index.load("saved").get(range(6)).tobytes() == vectors.tobytes()


def test_build_rounds_only_when_asked(run, written, vectors):
    run("build", written("a.npy"), "-o", "saved", "--dtype", "float16")
    assert simsearch.Index.load("saved").get(range(6)).tobytes() == vectors.astype(np.float16).tobytes()


def test_an_ann_benchmarks_file_gives_corpus_queries_and_metric(run, written, vectors):
    path = written("a.hdf5")
    assert_same(run("search", path, path, "--format", "json"), simsearch.topk(vectors[:2] + 1, vectors, metric="l2"))
    swapped = run("search", path, path, "--key", "test", "--query-key", "train", "--metric", "dot", "--format", "json")
    assert_same(swapped, simsearch.topk(vectors, vectors[:2] + 1, metric="dot"))


def test_a_metric_that_cannot_be_searched_by_is_not_silently_replaced(run, vectors):
    faiss = pytest.importorskip("faiss")
    index = faiss.IndexFlat(4, faiss.METRIC_L1)
    index.add(vectors)
    faiss.write_index(index, "a.faiss")
    with pytest.importorskip("h5py").File("a.hdf5", "w") as file:
        file["train"], file.attrs["distance"] = vectors, "hamming"
    for path, metric in (("a.faiss", "L1"), ("a.hdf5", "hamming")):
        for command in (["search", path, "q.npy"], ["build", path, "-o", "saved"]):
            assert f"is meant for the metric {metric}" in run(*command, status=2)[1]
        found = run("search", path, "q.npy", "--metric", "dot", "--format", "json")
        assert_same(found, simsearch.topk(vectors[:2], vectors, metric="dot"))


def test_one_flat_query_beside_its_corpus(run, vectors):
    np.savez("both.npz", corpus=vectors, query=vectors[3])
    assert_same(run("search", "both.npz", "both.npz", "--format", "json"), simsearch.topk(vectors[3:4], vectors))


def test_an_index_saved_by_a_program_keeps_its_ids(run, vectors):
    index = simsearch.Index(vectors, ids=np.arange(6) * 100)
    index.save("saved", metadata=b"\xff its own")
    lines = assert_same(run("search", "saved", "q.npy", "--format", "json"), index.search(vectors[:2]))
    assert "labels" not in lines[0]


@pytest.mark.parametrize("format", ["json", "csv"])
def test_batches_change_nothing(run, written, monkeypatch, format):
    arguments = ("search", written("a.csv"), written("a.csv"), "--format", format)
    whole = run(*arguments)
    monkeypatch.setattr(search, "_BATCH_QUERIES", 4)
    assert run(*arguments) == whole


def test_table(run, tmp_path):
    (tmp_path / "c.jsonl").write_text('{"id": "up", "v": [0, 2]}\n{"id": "\\u001b[2J\\n", "v": [3, 4]}\n')
    (tmp_path / "q.txt").write_text("0.0 5\n")
    assert run("search", "c.jsonl", "q.txt").splitlines() == [
        "query  rank  id      score  label",
        "    0     1   0   1.000000  up",
        r"    0     2   1  0.8000000  \x1b[2J\n",
    ]


def test_labels_stay_text_in_a_spreadsheet(run, tmp_path):
    guarded = ["=1+1", "+x", "-x", "@x", "\tx", " =x", "007", "1e5", "3/4", "1" * 19, "SEPT2", "TRUE", "'quoted"]
    plain = ["king", 'a, "b"', "42", "-7", "3 men", "maybe", "café"]
    records = (json.dumps({"id": label, "v": [1, 0, 0, 0]}) for label in guarded + plain)
    (tmp_path / "c.jsonl").write_text("\n".join(records))
    assert run("search", "c.jsonl", "c.jsonl", "-k", 99, "-o", "out.csv") == ""
    rows = list(csv.DictReader(io.StringIO((tmp_path / "out.csv").read_text("utf-8"))))
    expected = [f"'{label}" for label in guarded] + plain
    assert [row["label"] for row in rows if row["query"] == "0"] == expected
    assert [row["query_label"] for row in rows if row["rank"] == "1"] == expected


def test_an_infinite_score_is_valid_json(run):
    np.save("huge.npy", np.array([[3e38], [-3e38]], np.float32))
    line = run("search", "huge.npy", "huge.npy", "--metric", "dot", "--format", "json").splitlines()[0]
    assert json.loads(line, parse_constant=pytest.fail)["scores"] == [np.inf, -np.inf]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("search absent.npy q.npy", "absent.npy"),
        ("search q.npy wide.npy", "wide.npy has dimension 5, but q.npy has dimension 4"),
        ("search q.npy nan.npy", "nan.npy row 1500 has NaN"),
        ("search nan.npy q.npy -o old.csv", "row 1500 has NaN"),
        ("search old.csv q.npy", "old.csv: there are no numbers"),
        ("search q.npy q.npy -k 0", "-k must be 1 or more"),
        ("search q.npy q.npy --metric manhattan", "invalid choice"),
        ("search q.npy q.npy --device tpu", "device must be"),
        ("search q.npy q.npy -o ./q.npy", "would overwrite an input"),
        ("search q.npy q.npy -o nowhere/out.csv", "no folder nowhere"),
        ("search saved q.npy --metric l2", "built for cosine"),
        ("search cut q.npy", "cut"),
        ("search q.npy", "QUERIES"),
        ("build q.npy -o q.npy", "would overwrite an input"),
        ("build nan.npy -o old.csv", "row 1500 has NaN"),
        ("build q.npy -o .", "is a folder"),
        ("build q.npy -o new --dtype int8", "int8"),
    ],
)
def test_bad_input_is_one_line_and_status_2_and_changes_no_file(run, tmp_path, arguments, cause):
    np.save("wide.npy", np.ones((2, 5)))
    np.save("nan.npy", np.where(np.arange(2000)[:, None] == 1500, np.nan, np.ones(4)))
    run("build", "q.npy", "-o", "saved")
    (tmp_path / "cut").write_bytes((tmp_path / "saved").read_bytes()[:200])
    (tmp_path / "old.csv").write_text("precious")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    out, err = run(*arguments.split(), status=2)
    assert (out, err.count("\n")) == ("", 1)
    assert cause in err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_long_work_shows_progress_on_stderr(run, monkeypatch):
    log = io.StringIO()

    def slow_topk(*arguments, **options):
        deadline = time.monotonic() + 60
        while "searching" not in log.getvalue() and time.monotonic() < deadline:
            time.sleep(0.01)
        return simsearch.topk(*arguments, **options)

    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0.01)
    monkeypatch.setitem(progress._SECONDS_BETWEEN, "log", 0.01)
    monkeypatch.setattr(search, "topk", slow_topk)
    monkeypatch.setattr(sys, "stderr", log)
    assert len(run("search", "q.npy", "q.npy", "--format", "json").splitlines()) == 2
    assert "searching: 0 of 2 queries" in log.getvalue()


def test_a_terminal_that_has_only_ascii(written):
    command = [sys.executable, "-m", "simsearch", "search", written("a.csv"), written("a.npy")]
    shown = subprocess.run(command, capture_output=True, check=True, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert rb"caf\xe9" in shown.stdout


@pytest.mark.parametrize("metric", ["cosine", "dot", "l2"])
def test_ground_truth_by_the_suffix(run, written, vectors, words, metric, monkeypatch):
    monkeypatch.setattr(search, "_BATCH_QUERIES", 4)
    path, (scores, ids) = written("a.csv"), simsearch.topk(vectors, vectors, 3, metric=metric)
    for suffix in ("ivecs", "ibin", "npy", "npz", "parquet", "hdf5"):
        assert run("search", path, path, "-k", 3, "--metric", metric, "-o", f"gt.{suffix}") == ""
    labels = [[words[id] for id in row] for row in ids]
    assert pytest.importorskip("faiss.contrib.vecs_io").ivecs_read("gt.ivecs").tolist() == ids.tolist()
    assert np.load("gt.npy").tolist() == simsearch.read_vectors("gt.ibin").tolist() == ids.tolist()
    assert np.fromfile("gt.ibin", "<f4")[2 + ids.size :].tobytes() == (scores ** (1 + (metric == "l2"))).tobytes()
    expected = {"ids": ids.tolist(), "scores": scores.tolist(), "query_label": words, "labels": labels}
    assert {name: array.tolist() for name, array in np.load("gt.npz").items()} == expected
    table = pytest.importorskip("pyarrow.parquet").read_table("gt.parquet")
    assert table.to_pydict() == {"query": list(range(6)), **expected}
    with pytest.importorskip("h5py").File("gt.hdf5") as file:
        assert file["neighbors"][()].tolist() == ids.tolist()
        assert file["distances"][()].tolist() == {"cosine": 1 - scores, "dot": -scores, "l2": scores}[metric].tolist()
    assert_same(run("search", "gt.hdf5", "gt.hdf5", "-k", 3, "--format", "json"), simsearch.SearchResult(scores, ids))


def test_ground_truth_from_an_index_with_its_own_ids(run, tmp_path, vectors):
    simsearch.Index(vectors, ids=2**40 - np.arange(6)).save("saved")
    run("search", "saved", "q.npy", "-o", "gt.h5")
    with pytest.importorskip("h5py").File("gt.h5") as file:
        assert file["train"][()].tobytes() == vectors.tobytes()
        assert file["neighbors"][()].tolist() == simsearch.topk(vectors[:2], vectors).ids.tolist()
    assert "32-bit ids" in run("search", "saved", "q.npy", "-o", "gt.ivecs", status=2)[1]
    assert "not written as .fvecs" in run("search", "saved", "q.npy", "-o", "gt.fvecs", status=2)[1]
    assert {path.name for path in tmp_path.iterdir()} == {"q.npy", "saved", "gt.h5"}


def test_shards_are_inputs_too(run, tmp_path, vectors):
    np.save("part1.npy", vectors[:4])
    np.save("part2.npy", vectors[4:])
    assert_same(run("search", "part*.npy", "q.npy", "--format", "json"), simsearch.topk(vectors[:2], vectors))
    assert "would overwrite an input" in run("search", "part*.npy", "q.npy", "-o", "part2.npy", status=2)[1]


def test_encoding_and_a_warning_in_one_line(run, tmp_path, capsys):
    (tmp_path / "c.csv").write_bytes("мир,1.5,0,0,0\n".encode("cp1251"))
    run("build", "c.csv", "-o", "saved", "--encoding", "cp1251")
    assert "мир" in run("search", "saved", "q.npy")
    assert "мир" in run("search", "c.csv", "q.npy", "--encoding", "cp1251")
    assert main(["search", "c.csv", "q.npy"]) == 0
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("simsearch search: warning: c.csv: line 1 is not UTF-8")


def test_info_describes_a_file_or_an_index(run, tmp_path):
    def facts(*arguments):
        return dict(line.split(maxsplit=1) for line in run("info", *arguments).splitlines())

    (tmp_path / "a.jsonl").write_text('{"id": "up", "v": [0, 2]}\n{"id": "\\u001b[2J", "v": [3, 4]}\n')
    shared = {"vectors": "2 of 2 dimensions, float32", "norms": "2 to 5", "labels": r"'up', '\x1b[2J'"}
    assert facts("a.jsonl") == {"format": "JSON", **shared, "metric": "not named", "size": "59 bytes"}
    run("build", "a.jsonl", "-o", "saved", "--metric", "l2")
    assert facts("saved").items() > {"format": "saved index", **shared, "metric": "l2", "ids": "0 to 1"}.items()
    simsearch.Index().save("empty")
    assert facts("empty")["vectors"] == "none"
    np.savez("two.npz", a=[[np.nan, 1], [3, 4]], b=[[1]])
    assert "choose one with key=" in run("info", "two.npz", status=2)[1]
    assert facts("two.npz", "--key", "a")["norms"].startswith("5 to 5; 1 with NaN")


def test_a_label_of_very_many_spaces(run, tmp_path):
    label = " " * 100_000 + "1" + " " * 100_000 + "x"  # which would never end in quadratic time
    (tmp_path / "c.jsonl").write_text(json.dumps({"id": label, "v": [1, 0, 0, 0]}))
    assert run("search", "c.jsonl", "q.npy", "--format", "csv").count(f",{label}\n") == 2


@pytest.mark.parametrize("closed", [">&-", "2>&-", ">&- 2>&-", "2>/dev/full"])
def test_the_file_is_written_whatever_becomes_of_the_streams(run, tmp_path, closed):
    (tmp_path / "c.csv").write_text("0,1,2,3\n0.5,1.5,2.5,3.5\n")  # with a warning to show
    command = ["sh", "-c", f'"$0" -m simsearch search c.csv q.npy "$@" {closed}', sys.executable]
    assert subprocess.run([*command, "-o", "out.csv"]).returncode == 0
    assert (tmp_path / "out.csv").read_text().count("\n") == 3
    assert subprocess.run(command, capture_output=True).returncode == (2 if closed[0] == ">" else 0)
