"""A table's ids and other columns on the command line: --ids, --attribute, --where and --group-by."""

import datetime
import json

import numpy as np
import pytest

import simsearch
from simsearch._readers import read

IDS = [50, -1, 2**40, 7, 0, 3]
COLUMNS = {
    "name": ["a", "b", "c", "d", "e", "f"],
    "tenant": [1, 1, 2, 2, 1, None],
    "doc": ["=x", "=x", "y", None, None, "y"],
    "day": [datetime.datetime(2024, 1, day) for day in range(1, 7)],
}
KEPT = ["--ids", "chunk", "--attribute", "tenant", "--attribute", "doc", "--attribute", "day:datetime"]


def write_table(name, vectors):
    table = {"chunk": IDS, **COLUMNS, "embedding": vectors.tolist()}
    rows = list(zip(*table.values(), strict=True))
    if name.endswith(".parquet"):
        pytest.importorskip("pyarrow.parquet").write_table(pytest.importorskip("pyarrow").table(table), name)
        return name
    with open(name, "w") as file:
        if name.endswith(".csv"):
            file.writelines(";".join("" if it is None else str(it) for it in row) + "\n" for row in [table, *rows])
        else:
            file.writelines(json.dumps(dict(zip(table, row, strict=True)), default=str) + "\n" for row in rows)
    return name


@pytest.fixture
def table(run, vectors):
    run("build", write_table("t.csv", vectors), "-o", "saved", *KEPT)
    return "t.csv"


@pytest.mark.parametrize("name", ["t.csv", "t.jsonl", "t.parquet"])
def test_a_table_and_its_index_give_the_bits_of_an_index(run, vectors, name):
    lines = ["tenant: integers", "doc: strings", "day: datetimes"]
    assert run("build", write_table(name, vectors), "-o", "saved", *KEPT).split("\n  ")[1:3] == lines[:2]
    assert "\ncolumns  " + "\n         ".join(lines) + "\n" in run("info", "saved")
    index = simsearch.Index(vectors, ids=IDS, attributes=COLUMNS)
    assert simsearch.Index.load("saved").get_attributes(IDS) | {"name": COLUMNS["name"]} == COLUMNS

    where = {"$or": [{"tenant": {"$ne": 2}}, {"day": {"$in": [datetime.date(2024, 1, 3)]}}]}
    options = ["--where", json.dumps(where, default=str), "--group-by", "doc", "--format", "json"]
    text = run("search", "saved", "q.npy", *options)
    assert run("search", name, "q.npy", *options, "--ids", "chunk", "--attribute", "day:datetime") == text
    found = [json.loads(line) for line in text.splitlines()]
    scores, ids = index.search(vectors[:2], where=where, group_by="doc")
    assert ids.shape == (2, 3)
    assert [line["ids"] for line in found] == ids.tolist()
    assert np.array([line["scores"] for line in found], np.float32).tobytes() == scores.tobytes()
    assert [line["labels"] for line in found] == index.get_attributes(ids)["name"]
    assert [line["groups"] for line in found] == index.get_attributes(ids)["doc"]


def test_groups_in_each_format_and_several_filters(run, table, vectors):
    np.save("q.npy", vectors[:1])
    options = ["saved", "q.npy", "--where", '{"tenant": 1}', "--where", '{"doc": {"$exists": true}}', "--group-by"]
    assert run("search", *options, "doc").splitlines() == [
        "query  rank  id     score  group  label",
        "    0     1  50  1.000000  =x     a",
    ]
    assert run("search", *options, "doc", "--format", "csv") == "query,rank,id,score,group,label\n0,1,50,1.0,'=x,a\n"
    assert json.loads(run("search", *options, "day", "--format", "json"))["groups"][0] == "2024-01-01T00:00:00"


@pytest.mark.parametrize(("tenant", "width"), [(2, 2), (9, 0)])
def test_every_format_takes_fewer_results_than_k(run, table, vectors, tenant, width):
    search = ["search", table, "q.npy", "--where", json.dumps({"tenant": tenant}), "--group-by", "name"]
    ids = simsearch.topk(vectors[:2], vectors, mask=[own == tenant for own in COLUMNS["tenant"]]).ids.tolist()
    for format in ("table", "csv"):
        assert len(run(*search, "--format", format).splitlines()) == 1 + 2 * width
    assert [json.loads(line)["ids"] for line in run(*search, "--format", "json").splitlines()] == ids
    parquet, h5py = pytest.importorskip("pyarrow.parquet"), pytest.importorskip("h5py")
    for suffix in ("ivecs", "ibin", "npy", "npz", "parquet", "hdf5"):
        run(*search, "-o", f"gt.{suffix}")
    assert np.fromfile("gt.ivecs", "<i4").reshape(2, -1).tolist() == [[width, *row] for row in ids]
    assert np.fromfile("gt.ibin", "<i4")[: 2 + 2 * width].tolist() == [2, width, *ids[0], *ids[1]]
    assert np.load("gt.npy").tolist() == np.load("gt.npz")["ids"].tolist() == ids
    assert np.load("gt.npz")["labels"].shape == (2, width)
    assert parquet.read_table("gt.parquet")["ids"].to_pylist() == ids
    with h5py.File("gt.hdf5") as file:
        assert file["neighbors"][()].tolist() == ids


def test_labels_that_are_the_ids_are_not_kept_twice(run, tmp_path):
    (tmp_path / "c.csv").write_text("id,x0,x1\n9,0.5,1\n007,1.5,0\n")
    assert "'id:int' reads it as 7" in run("build", "c.csv", "-o", "saved", "--ids", "id", status=2)[1]
    run("build", "c.csv", "-o", "saved", "--ids", "id:int")
    assert "labels   '9', '007'\nids      7 to 9" in run("info", "saved")
    (tmp_path / "c.csv").write_text("id,x0,x1\n9,0.5,1\n7,1.5,0\n")
    run("build", "c.csv", "-o", "saved", "--ids", "id")
    assert simsearch.Index.load("saved").metadata == b""


def test_a_glob_of_json_and_text_needs_a_stated_type(run, tmp_path):
    (tmp_path / "part1.jsonl").write_text('{"n": 0, "embedding": [0.5, 1.5]}')
    (tmp_path / "part2.csv").write_text('n,embedding\n2,"[1.5, 0.5]"\n')
    assert "or state a type" in run("build", "part*", "-o", "saved", "--attribute", "n", status=2)[1]
    run("build", "part*", "-o", "saved", "--attribute", "n:int")
    assert simsearch.Index.load("saved").get_attributes([0, 1]) == {"n": [0, 2]}


def built_column(run, tmp_path, cells, type=""):
    (tmp_path / "c.tsv").write_text("c\tembedding\n" + "".join(f"{cell}\t[0.5, 1.5]\n" for cell in cells))
    run("build", "c.tsv", "-o", "saved", "--attribute", f"c{type}")
    return simsearch.Index.load("saved").get_attributes(range(len(cells)))["c"]


@pytest.mark.parametrize(
    ("cells", "type", "values"),
    [
        (["7", "", "-9223372036854775808", "NA"], "", [7, None, -(2**63), None]),
        (["7", "9.50", "1E-3", "NaN"], "", [7.0, 9.5, 0.001, None]),
        (["TRUE", "false", ""], "", [True, False, None]),
        (["NA", "ZA", ""], "", ["NA", "ZA", None]),
        (["NA", "NA"], "", ["NA", "NA"]),
        (["2024-01-02", "1/2/2024"], "", ["2024-01-02", "1/2/2024"]),
        (["1.10", "1.1", ""], ":string", ["1.10", "1.1", None]),
        (["007", "+8", "9.0", "null"], ":int", [7, 8, 9, None]),
        (["9,5", "0,125", "3"], ":float", [9.5, 0.125, 3.0]),
        (["1", "False"], ":bool", [True, False]),
        (["2024-01-02T03:00:00Z"], ":datetime", [datetime.datetime(2024, 1, 2, 3, tzinfo=datetime.timezone.utc)]),
        (['"[""a"", ""b""]"', "[]", ""], ":list", [["a", "b"], [], None]),
    ],
)
def test_the_type_of_a_column_of_text(run, tmp_path, cells, type, values):
    assert repr(built_column(run, tmp_path, cells, type)) == repr(values)


@pytest.mark.parametrize("odd", ["007", "+7", "1" * 20, "9223372036854775808", "1,234", "1e999", "٣", "1_0", "seven"])
def test_a_cell_that_a_number_would_change_keeps_its_column_as_strings(run, tmp_path, monkeypatch, odd):
    warned = []
    monkeypatch.setattr("simsearch._cli._report", lambda command, message: warned.append(message))
    assert built_column(run, tmp_path, ["7", odd, "8"]) == ["7", odd, "8"]
    assert [message for message in warned if f"column 'c' is read as strings, since {odd!r}" in message]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("build t.csv -o saved --ids name", "t.csv row 0 has 'a' in column 'name', but an id is a plain integer"),
        ("build t.csv -o saved --ids tenant", "row 5 has no value in column 'tenant'"),
        ("build odd.jsonl -o saved --ids n", "ids must be distinct"),
        ("build t.csv -o saved --attribute tenat", "no column 'tenat'; beside the vectors it has 'chunk', 'name'"),
        ("build t.csv -o saved --attribute tenant:integer", "the types are int, float"),
        ("build t.csv -o saved --attribute doc --attribute doc:string", "given twice"),
        ("build t.csv -o saved --attribute name:int", "row 0 has 'a' in column 'name', which is not a whole number"),
        ("build odd.jsonl -o saved --attribute mixed", "integers and strings; or state a type, as in 'mixed:string'"),
        ("build odd.jsonl -o saved --attribute price:float", "'1,234' in column 'price', which is not a number with"),
        ("build odd.jsonl -o saved --attribute time:datetime", "to the microsecond"),
        ("build q.npy -o saved --ids id", "q.npy has no column 'id'"),
        ("search saved q.npy --ids chunk", "--ids is for a file of vectors"),
        ("search saved q.npy --where {tenant:1}", "--where is not JSON at character 2"),
        ("search saved q.npy --where null", "must be made of dicts"),
        ("search saved q.npy --where " + "[" * 100_000, "nested too deeply"),
        ('search saved q.npy --where {"tenant":1,"tenant":2}', "'tenant' twice"),
        ('search saved q.npy --where {"tenant":null}', "None or NaN"),
        ('search saved q.npy --where {"tenant":"1"}', "'tenant', which holds integers, with strings"),
        ('search saved q.npy --where {"day":{"$gt":"1/2/2024"}}', "needs an ISO 8601 date"),
        ('search saved q.npy --where {"name":"a"} -o out.csv', "'name', which the index has never had"),
        ('search absent.npy q.npy --where {"a":{"$like":1}}', "the operators are"),
        ("search t.csv q.npy --group-by page", "t.csv has no column 'page'"),
    ],
    ids=lambda text: text[:60],
)
def test_bad_input_is_one_line_and_changes_no_file(run, table, tmp_path, arguments, cause):
    row = {"n": 1, "mixed": 1, "price": "1,234", "time": "2024-01-01T00:00:00.123456789", "vector": [1.5, 2]}
    (tmp_path / "odd.jsonl").write_text(f"{json.dumps(row)}\n{json.dumps(row | {'mixed': 'a'})}")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    out, err = run(*arguments.split(), status=2)
    assert (out, err.count("\n")) == ("", 1)
    assert cause in err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize("name", ["t.csv", "t.parquet", "t.arrow"])
def test_columns_that_share_a_name_are_an_error_where_it_is_asked_for(run, vectors, name):
    def write(names, *columns):
        if name.endswith(".csv"):
            with open(name, "w") as file:
                file.writelines(";".join(map(str, row)) + "\n" for row in [names.split(), *zip(*columns, strict=True)])
        else:
            table = pytest.importorskip("pyarrow").table(list(columns), names.split())
            writers = (
                pytest.importorskip("pyarrow.parquet").write_table,
                pytest.importorskip("pyarrow.feather").write_feather,
            )
            writers[name.endswith(".arrow")](table, name)

    rows, others = vectors[:2].tolist(), vectors[2:4].tolist()
    write("id tenant embedding id tenant", [5, 6], [1, 2], rows, [5, 6], [2, 1])
    run("build", name, "-o", "saved", "--ids", "id")
    assert list(map(int, simsearch.read_vectors(name, return_labels=True)[1])) == [5, 6]
    for option in (["--ids", "tenant"], ["--attribute", "tenant"], ["--where", '{"tenant": 1}']):
        assert "several columns are named 'tenant'" in run("search", name, "q.npy", *option, status=2)[1]

    write("id id embedding", [5, 6], [7, 8], rows)
    assert simsearch.read_vectors(name).tolist() == rows
    assert "labels   none" in run("info", name)
    with pytest.raises(simsearch.FormatError, match=r"labels .* several columns are named 'id'"):
        simsearch.read_vectors(name, return_labels=True)

    write("emb emb", rows, others)
    with pytest.raises(simsearch.FormatError, match="several columns are named 'emb'"):
        simsearch.read_vectors(name, key="emb")
    assert simsearch.read_vectors(name, key="1:2").tolist() == others

    write("x0 x1 x0 x1", *vectors[:2].T.tolist())
    with pytest.raises(simsearch.FormatError, match="several columns are named 'x0'"):
        simsearch.read_vectors(name)
    assert simsearch.read_vectors(name, key="0:4").tolist() == rows


def test_columns_that_are_not_asked_for_are_not_read(run, vectors):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    never = arrow.array([2**62] * 6, arrow.timestamp("us"))  # which no datetime can hold
    parquet.write_table(arrow.table({"chunk": IDS, "expires": never, "embedding": list(vectors)}), "t.parquet")
    run("build", "t.parquet", "-o", "saved", "--ids", "chunk")
    assert "it has 'chunk', 'expires'" in run("build", "t.parquet", "-o", "saved", "--ids", "id", status=2)[1]
    for name in ("t.csv", "t.jsonl"):
        columns = read(write_table(name, vectors), columns={"name"}).columns
        assert columns == {"chunk": [], "name": COLUMNS["name"], "tenant": [], "doc": [], "day": []}


def test_a_row_that_ends_before_a_column_that_is_asked_for(run, recwarn):
    with open("t.csv", "w") as file:
        file.write('embedding,id,tenant\n"[1.0,0.5]",1,a\n"[0.5,1.5]",2,\n"[0.5,2.5]",3')
    read("t.csv", columns={"id"})
    assert not recwarn
    with pytest.warns(UserWarning, match="line 4 ends before column 'tenant'"):
        assert read("t.csv", columns={"tenant"}).columns["tenant"] == ["a", "", ""]
