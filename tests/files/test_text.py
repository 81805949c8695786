"""Text as people save it reads as the clean file does, or fails naming the line and the cause."""

import gzip

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from simsearch import FormatError, read_vectors

CLEAN = np.array([[0.5, -1.25, 3], [0.001, 2, 4.5], [7, 8.5, -9]], np.float32)
ROWS = [["0.5", "-1.25", "3"], ["1e-3", "2", "4.5"], ["7", "8.5", "-9"]]
LABELS = ["a", "né", "c"]

pytestmark = pytest.mark.filterwarnings("ignore:.*(counts up|rows' numbers|Windows-1252)")  # see test_doubts.py


def table(line, between=",", decimal="."):
    """Each row as `line`, with {label} and {values} filled in."""
    rows = (between.join(value.replace(".", decimal) for value in row) for row in ROWS)
    pairs = enumerate(zip(LABELS, rows, strict=True))
    return "".join(line.format(label=label, values=values, row=row) + "\n" for row, (label, values) in pairs)


PLAIN, LABELLED, IN_A_CELL = table("{values}"), table("{label},{values}"), table('{label},"[{values}]"', ", ")
UNLABELLED_FORMS = {
    "header": "x,y,z\n" + PLAIN,
    "pandas' header": "0,1,2\n" + PLAIN,
    "savetxt's header": "# made in 2024\n# x,y,z\n" + PLAIN + "# 1.5,2,3\n",
    "title": "Vectors of 12 March 2024\n\n" + PLAIN,
    "title with a comma": "Second run, final\n" + PLAIN,
    "comment with a comma": "# made in 2024, v2\n" + PLAIN,
    "padded title": "Report,,\n,,\nx,y,z\n" + PLAIN,
    "blank rows": "\n" + table("{values}\n,,\n  "),
    "spaces": table(" {values} ", " , "),
    "aligned": table("  {values}", "   "),
    "trailing comma": table("{values},"),
    "quoted": table('"{values}"', '","'),
    "decimal commas": "sep=;\n" + table("{values}", ";", ","),
    "quoted decimal commas": table('"{values}"', '","', ","),
    "true minus": PLAIN.replace(",-", ",\u2212"),
    "bare lists": table("[{values}]", ", "),
    "joined files": table("\ufeffx,y,z\n{values}"),
    "numbered columns": "x1,x2,x3,year\n" + table("{values},2020"),
    "one column of NumPy's lists": "embedding\n" + table('"[{values} ]"', "\n "),
    "a Series of lists": "0\n" + table('"[{values}]"'),
    "no final line end": PLAIN.rstrip(),
}
LABELLED_FORMS = {
    "no header": LABELLED,
    "label last": table("{values},{label}"),
    "pandas' index and a word": ",word,0,1,2\n" + table("{row},{label},{values}"),
    "R": '"V1","V2","V3"\n' + table('"{label}",{values}'),
    "tabs, decimal commas": table("{label}\t{values}", "\t", ","),
    "semicolons": "Title\nword;x;y;z\n" + table("{label};{values}", ";", ","),
    "bars": table("{label}|{values}", "|"),
    "tab, then spaces": table("{label}\t{values}", " "),
    "word2vec": "3 3\n" + table("{label} {values} ", " "),
    "list": IN_A_CELL,
    "list under a title": "Export,\nid,embedding\n" + IN_A_CELL,
    "list beside text": "text,n,id,embedding\n" + table('"see [1], or\n""2 3""",5,{label},"[{values}]"'),
    "columns counted from 1": "word,1,2,3\n" + LABELLED,
    "list beside a longer one": "id,tokens,embedding\n" + table('{label},"[1, 2, 3, 4]","[{values}]"'),
    "list beside numbers in a text": "id,text,v\n" + table('{label},steps 1 2 3 4 5 in all,"[{values}]"'),
    "unquoted list": table("{label},[{values}]", ", "),
    "NumPy's list": table('{label},"[ {values}]"', "\n  "),
    "NumPy's scalars": table('{label},"[np.float32({values})]"', "), np.float32("),
    "torch's list": table('{label},"tensor([{values}])"', ", "),
    "PostgreSQL's list": table('{label},"{{{values}}}"'),
    "JSON": table('{{"text": "x", "id": "{label}", "n": 1, "values": [{values}]}}\n'),
    "JSON with the list as text": table('{{"id": "{label}", "embedding": "[{values}]"}}'),
}


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("form", [*UNLABELLED_FORMS, *LABELLED_FORMS])
def test_forms(read, form, line_end):
    vectors, labels = read((UNLABELLED_FORMS | LABELLED_FORMS)[form].replace("\n", line_end))
    assert_array_equal(vectors, CLEAN, strict=True)
    assert labels == (LABELS if form in LABELLED_FORMS else None)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-32", "cp1252"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_encodings(read, encoding, pack):
    vectors, labels = read(pack(LABELLED.encode(encoding)))
    assert_array_equal(vectors, CLEAN)
    assert labels == LABELS


@pytest.mark.parametrize("index", [True, False])
@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("style", [{}, {"sep": "\t"}, {"sep": ";", "decimal": ","}])
def test_pandas(read, vectors, index, header, style):
    found, labels = read(pytest.importorskip("pandas").DataFrame(vectors).to_csv(index=index, header=header, **style))
    assert_array_equal(found, vectors)
    assert labels == (list("012345") if index else None)


@pytest.mark.parametrize("index", [True, False])
@pytest.mark.parametrize("between", ",;\t")
@pytest.mark.parametrize("text", ["w", "Apollo 11", "# Heading", 'He said "so";\n\n1, 2 and 3'])
@pytest.mark.parametrize("form", ["lists", "arrays", "spaced", "columns"])
@pytest.mark.parametrize("dim", [4, 40])
def test_pandas_tables_of_text_and_embeddings(read, index, between, text, form, dim):
    vectors = np.random.default_rng(0).integers(-999, 999, (5, dim)) / 1024 + 2**-11
    columns = {
        "lists": {"embedding": vectors.tolist()},
        "arrays": {"embedding": list(vectors)},
        "spaced": {"embedding": [" ".join(map(str, row)) for row in vectors]},
        "columns": {f"x{place}": column for place, column in enumerate(vectors.T)},
    }[form]
    frame = pytest.importorskip("pandas").DataFrame({"text": text, **columns})
    found, labels = read(frame.to_csv(index=index, sep=between))
    assert_allclose(found, vectors, atol=1e-7)  # NumPy prints 8 decimals
    assert labels == [text] * 5


@pytest.mark.parametrize(
    "text",
    [
        'id,embedding\n0,"[0, 1, 2]"\n1,"[0.5, 1.5, 2.5]"\n',
        '0,"[0, 1, 2]"\n1,"[0.5, 1.5, 2.5]"\n',
        "x,y,z\n0,1,2\n0.5,1.5,2.5\n",
        "tag,embedding\n#a,0 1 2\nb,0.5 1.5 2.5\n",
        '"open\t[0, 1, 2]\nclosed"\t[0.5, 1.5, 2.5]\n',
    ],
)
def test_the_first_vector_is_not_taken_for_anything_else(read, text):
    assert read(text)[0].tolist() == [[0, 1, 2], [0.5, 1.5, 2.5]]


def test_whole_documents_in_a_column(read):
    document = "a line of the text\n" * 6000
    vectors, labels = read("text,embedding\n" + table(f'"{document}","[{{values}}]"'))
    assert_array_equal(vectors, CLEAN)
    assert labels == [document] * 3


def test_joined_files_from_pandas(read, vectors):
    text = pytest.importorskip("pandas").DataFrame(vectors).to_csv(index=False)
    assert_array_equal(read(text * 2)[0], np.concatenate([vectors] * 2))


def test_a_long_header_that_counts_from_1(read):
    assert read(",".join(map(str, range(1, 17))) + "\n" + ",".join(["0.5"] * 16))[0].tolist() == [[0.5] * 16]


def test_a_vector_of_whole_numbers_beside_a_longer_list(read):
    text = 'tokens,{}\n"[1, 2, 3]","[4, 5]"\n'
    assert read(text.format("embedding"))[0].tolist() == read(text.format("b"), key="b")[0].tolist() == [[4, 5]]


@pytest.mark.parametrize("name", ["class", "target", "userid"])
def test_a_column_of_classes_is_no_dimension(read, name):
    vectors, labels = read(f"x,y,z,{name}\n" + table("{values},{row}"))
    assert_array_equal(vectors, CLEAN)
    assert labels == ["0", "1", "2"]


@pytest.mark.parametrize("shape", [(1, 1), (1, 2), (5, 1), (1, 5), (4, 2), (3000, 100)])
def test_savetxt(tmp_path, shape):
    for array, form in [(np.random.default_rng(0).random(shape), "%.18e"), (np.arange(np.prod(shape)), "%d")]:
        np.savetxt(tmp_path / "a.txt", array.reshape(shape), form)
        assert_array_equal(read_vectors(tmp_path / "a.txt"), array.reshape(shape).astype(np.float32))


def test_a_long_vector_in_one_cell(read):
    wide = np.random.default_rng(0).random((2, 9000))
    text = "".join(f'a,"{row}"\n' for row in wide.tolist())
    assert_array_equal(read(text)[0], wide.astype(np.float32))


@pytest.mark.parametrize("between", [" ", "\t"])
def test_awkward_words(read, between):
    words = ["the", ",", '"', "#", "1.5", ". . .", "nan", "\xa0", "a;b", "[", '"', "of", "and", "to"]
    vectors, labels = read("".join(between.join([word, "0.5", str(i), "1.5"]) + "\n" for i, word in enumerate(words)))
    assert labels == words
    assert vectors.tolist() == [[0.5, i, 1.5] for i in range(len(words))]


@pytest.mark.parametrize("word", [",", ";", "|", "[1]", "a,b"])
def test_a_delimiter_as_the_last_of_two_words(read, word):
    vectors, labels = read(f"the 0.5 1.5\n{word} 2.5 3.5\n")
    assert (vectors.tolist(), labels) == ([[0.5, 1.5], [2.5, 3.5]], ["the", word])


def test_ids_that_are_numbers(read):
    assert read("2 2\n17 0.5 1\n4 2 3\n")[1] == ["17", "4"]
    vectors, labels = read("doc_id,x,y\n007,1,2\n12345678901234567890,3,4\n")
    assert (vectors.tolist(), labels) == ([[1, 2], [3, 4]], ["007", "12345678901234567890"])
    assert read('{"id": 5, "vector": [1]}\n')[1] == [5]


def test_choosing_columns(read):
    text = "x1,x0,y0,y1\n2,1,3,4\n"
    assert read(text, key="x")[0].tolist() == [[1, 2]]
    assert read(text, key=["y1", "x1"])[0].tolist() == [[4, 2]]
    assert read('a,b\n"[1, 2]","[3, 4]"\n', key="b")[0].tolist() == [[3, 4]]
    assert read('{"a": [1, 2], "b": [3, 4]}', key="b")[0].tolist() == [[3, 4]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PLAIN + "1,2\n", "line 4 ends at column 2, but the table has 3"),
        ("1,2\n" + PLAIN, "line 1 ends at column 2"),
        ("1,2,3\n4,5", "line 2 ends at column 2"),
        (PLAIN + "\n1,2,3,4\n", "line 5 ends at column 4"),
        ("oops,2,3\n" + PLAIN, "line 1: value 1, 'oops', is not a number"),
        ("x,y,z\n" + PLAIN + "1,,3\n", "line 5: value 2 is missing"),
        ("w,x,y,z\nd,,,\n" + LABELLED, "line 2: value 1 is missing"),
        ("d,NA,NA,NA\n" + LABELLED, "line 1: value 1, 'NA'"),
        (PLAIN + "1,nan,3\n", "line 4: value 2, nan, is not finite"),
        (PLAIN + "1,1e50,3\n", r"line 4: value 2, 1e\+50, does not fit float32"),
        (PLAIN + "0,1e-60,0\n", "line 4: value 2, 1e-60, does not fit float32"),
        (PLAIN + "1,1_0,3\n", "line 4: value 2, '1_0'"),
        pytest.param(PLAIN * 9000 + "1,x,3\n", "line 27001: value 2, 'x'", id="far down"),
        (LABELLED + "Total,7.501,9.25,-1.5\n", "line 4, 'Total', is the sum"),
        ("0,5;1,5\n1.234;2,5\n", "line 2: value 1 is '1.234', but the file has a decimal comma"),
        ('"1,234",5\n"2,500",7\n', "line 1: the comma in '1,234' could mark decimals or thousands"),
        ("x,y\n0,5,0,25\n", "line 1 names 2 columns, but the lines below have 4"),
        ("x,y\n" + PLAIN, "line 1 names 2 columns, but the lines below have 3"),
        ("0,1,2,3\n9,8,7,6\n", "line 1 counts from 0"),
        ("17,0.5,0.5\n4,0.5,1.5\n99,2.5,0.5\n", "line 1 .* could be ids or values"),
        ("1,2,3,4,5\n.5,.5,.5,.5,.5\n", "line 1 counts from 1"),
        ("0.5,1.5,1\n2.5,3.5,0\n" * 4, "line 1: the whole numbers of column 3 could be labels or values"),
        ("a,7,0.5,1.5\nb,9,2.5,3.5\n" * 4, "line 1: the whole numbers of column 2"),
        ("sku,x,y\n" + "".join(f"{n}7,0.5,1.5\n" for n in range(1, 9)), "line 1: .* column 'sku' could be ids"),
        ('x,y,z\n1,2,"1,234.5"\n3,4,"2,000.5"\n', "line 2: value 3, '1,234.5'"),
        ('"0.5 1.5 2.5"\n"3.5 4.5 5.5"\n', "line 1: value 1"),
        ("id,year,embedding\na,2020,AACAPw==\n", "line 1: 'embedding' should hold the vectors"),
        ('{"year": 2020, "embedding": ["0.5", "1"]}', "line 1: 'embedding' should hold the vectors"),
        ('{"x": 1, "y": null}\n{"x": 2, "y": 3}', "line 2 has a number in 'y', but the first line has none"),
        (IN_A_CELL + 'd,"[1, 2]"\n', "line 4 has 2 values, but line 1 has 3"),
        (IN_A_CELL + 'd,"[1, 2', "line 4 has a quotation mark"),
        ("id,v\nd,[]\n" + IN_A_CELL, "line 2 has no vector"),
        ("id,v\nd,\n" + IN_A_CELL, "line 2 has no vector"),
        ('a,"[0.1 0.2 ... 0.3 0.4]"\n', r"line 1: the vector was printed with '\.\.\.'"),
        ("3 2\na 1 2\nb 3 4\n", "truncated: line 1 promises 3 vectors, but there are 2"),
        ("2 2\na 1 2\nb 3 4 5\n", "line 3 ends at column 4"),
        ('{"v": [1, 2]}\n{"v": [1, true]}\n', "line 2: value 2, true, is not a number"),
        ('{"n": 1, "vector": null}\n', "line 1 has no 'vector'"),
        ('{"v": [1, 2]}\n{"v": [1,', "line 2 is not JSON .* truncated"),
        ("x,y,z\n", "no numbers"),
        ("\n\n", "no vectors"),
        ("", "empty"),
    ],
)
def test_errors_name_the_line_and_the_cause(read, text, message):
    with pytest.raises(FormatError, match=rf"a\.csv: .*{message}"):
        read(text)
