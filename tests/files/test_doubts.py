"""Text with more than one reading gets a message, and what the message advises settles it."""

import gzip
import random
import re

import pytest
from hypothesis import settings
from numpy.testing import assert_array_equal
from text_tables import random_table

from simsearch import FormatError

pytestmark = pytest.mark.filterwarnings("error")

ROWS = [[0.5, -0.25, 1.5], [0.75, 0.375, 2.25], [-0.875, 0.5, 0.75]]


def lines(form, between=",", labels="abc"):
    rows = (between.join(map(str, row)) for row in ROWS)
    return "".join(form.format(label, row) + "\n" for label, row in zip(labels, rows, strict=True))


def test_a_random_table_reads_back_equal_or_gets_a_message(read):
    count, equal = 15 * settings().max_examples, 0
    for seed in range(count):
        table = random_table(random.Random(seed))
        try:
            vectors, labels = read(table.data, "a.txt")
        except (FormatError, UserWarning):
            continue
        assert_array_equal(vectors, table.vectors, f"seed {seed}", strict=True)
        assert labels == table.labels, f"seed {seed}"
        equal += 1
    assert equal > 0.95 * count


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("item_id;vectors\n" + lines("{};{}", "|", "012"), "012"),
        (lines("{};{}", "|"), "abc"),
        ("name,x,y,z\n" + lines("Python 3.1{},{}", labels="012"), ["Python 3.10", "Python 3.11", "Python 3.12"]),
        (lines("item {},{}", labels="123"), ["item 1", "item 2", "item 3"]),
        (lines("arXiv:2101.0000{},{}", labels="123"), ["arXiv:2101.00001", "arXiv:2101.00002", "arXiv:2101.00003"]),
        ("```csv\nname,x0,x1,x2\n" + lines("{},{}") + "```\n", "abc"),
        ("COPY public.items (id, embedding) FROM stdin;\n" + lines("{}\t[{}]", labels="123") + "\\.\n", "123"),
        ("3 3\n" + lines("{}\t{}", " "), "abc"),
        ("3 3\n" + lines("{} {}", " ", "a c"), "a c"),
        ("3 3\n" + lines("{} {}", " ", " bc"), " bc"),
        ("model,text,x,y,z\n" + lines("ada,{},{}"), "abc"),
        ("model,x,y,z\n" + lines("ada,{1}"), None),
        (",0,1,2\n" + lines("{},{}", labels="012"), "012"),
    ],
)
def test_one_reading_accounts_for_it_all(read, text, labels):
    vectors, found = read(text)
    assert (vectors.tolist(), found) == (ROWS, labels and list(labels))


@pytest.mark.parametrize(
    ("text", "customary", "other"),
    [
        ("0,1,2\n" + lines("{1}"), ROWS, [[0, 1, 2], *ROWS]),
        ("1,2,3\n" + lines("{1}"), [[1, 2, 3], *ROWS], ROWS),
        (lines("{},{}", labels="123"), ROWS, [[n, *row] for n, row in enumerate(ROWS, 1)]),
        (lines("{1},{0}", labels="101"), [[*row, n] for n, row in zip((1, 0, 1), ROWS, strict=True)], ROWS),
    ],
)
def test_the_customary_reading_warns_and_names_a_key_for_each(read, text, customary, other):
    with pytest.warns(UserWarning, match="a.csv") as caught:
        assert read(text)[0].tolist() == customary
    assert len(caught) == 1
    keys = re.findall("key='(.*?)'", str(caught[0].message))
    assert sorted(read(text, key=key)[0].tolist() for key in keys) == sorted([customary, other])


@pytest.mark.parametrize(
    ("text", "doubt"),
    [
        ("w 1,2,3\nv 4,5,6\n", "line 1 is split at ',', but ' ' would give other vectors"),
        (lines("{} {}"), "line 1 is split at ' ', but ',' would"),
        ("version 1.5,3,4\n", "line 1 is split at ' ', but ',' would"),
        ("1,128;110;78\n2,239;222;62\n", "column 1 alone has commas"),
        ("year,x,y,z\n" + lines("2020,{1}"), "column 'year' has whole numbers beside fractions"),
        (lines('{},0.9,"[{}]"'), "column 2 is not read as part of the list"),
    ],
)
def test_other_warnings(read, text, doubt):
    with pytest.warns(UserWarning, match=doubt):
        read(text)


def test_a_slice_leaves_a_long_header_a_header(read):
    assert read(",".join(map(str, range(20))) + "\n" + "0.5," * 20, key=":2")[0].tolist() == [[0.5, 0.5]]


@pytest.mark.parametrize(
    ("text", "cause", "key", "first"),
    [
        (lines("{}:{}"), "line 1 has a value joined to text, 'a:0.5'", "1:", ROWS[0][1:]),
        (lines("{},{}", labels=(17, 4, 99)), "could be ids or values", "1:", ROWS[0]),
        ("id,score\na,0.5\nb,0.25\n", "if the number in 'score' is one", "score", [0.5]),
        ("a,AAAA,0.5\nb,BBBB,0.25\n", "line 1 has no vector", "-1:", [0.5]),
        ("tokens,x,y,z\n" + lines('"[1, 2, 3, 4]",{1}'), "any of 'tokens', 'x', 'y', 'z'", ["x", "y", "z"], ROWS[0]),
        ('tokens,embedding\n"[1, 2]",AACAPw==\n', "'embedding' should hold the vectors", "tokens", [1, 2]),
        ("0,1,2,3\n9,8,7,6\n", "header or a vector", "", [9, 8, 7, 6]),
    ],
)
def test_a_refusal_that_key_settles(read, text, cause, key, first):
    with pytest.raises(FormatError, match=f"{cause}.*key="):
        read(text)
    assert read(text, key=key)[0][0].tolist() == first


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (lines("{1}") + "Exported by us\n", "line 4, 'Exported by us', is no vector"),
        ("0.5,1.5,\n" * 20000 + "0.5,1.5,2.5\n", "line 20001 ends at column 3"),
        ("a\t0.5 oops 1.5\n" + lines("{}\t{}", " "), "line 1: value 2, 'oops'"),
        ('a,"[NA, 0.5, 1.5]"\n' + lines('{},"[{}]"'), "line 1: value 1, 'NA'"),
        ("0\t0.5 oops 1.5\n" + lines("{}\t{}", " ", "123"), "line 1: value 2, 'oops'"),
        ('a,0;1;2\nb,3;4;5\nc,";7;8\n', "line 3 has a quotation mark"),
        ("a b 0.5 1.5\n" + lines("{} {}", " "), "line 1: value 1, 'b'"),
        ("3 3\n17 0.5 1.5\n" + lines("{} {}", " ")[16:], "line 2 ends at column 3"),
    ],
    ids=lambda text: text[:20],
)
def test_nothing_is_passed_over(read, text, cause):
    with pytest.raises(FormatError, match=cause):
        read(text)


RUSSIAN = ["привет", "мир", "дом"]


def test_a_word_that_is_cut_within_a_character_loses_only_that(read):
    data = ("3 3\n" + lines("{} {}", " ", RUSSIAN)).encode().replace("вет ".encode(), "вет".encode() + b"\xd1 ")
    for encoding in (None, "utf-8"):
        with pytest.warns(UserWarning, match="line 2 has a word that is cut"):
            assert read(data, encoding=encoding)[1] == ["привет\ufffd", "мир", "дом"]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_another_encoding_warns_until_it_is_named(read, pack):
    data = pack(lines("{},{}", labels=RUSSIAN).encode("cp1251"))
    with pytest.warns(UserWarning, match="line 1 is not UTF-8.*encoding=") as caught:
        read(data)
    assert len(caught) == 1
    assert read(data, encoding="cp1251")[1] == RUSSIAN
    with pytest.raises(FormatError, match="line 1 is not in utf-8"):
        read(data, encoding="utf-8")


@pytest.mark.parametrize("encoding", ["utf-16-be", "shift_jis", "koi8-r"])
def test_any_encoding_by_name(read, encoding):
    for text in (lines("{} {}", " ", RUSSIAN), lines('{{"id": "{}", "v": [{}]}}', labels=RUSSIAN)):
        vectors, labels = read(text.encode(encoding), encoding=encoding)
        assert (vectors.tolist(), labels) == (ROWS, RUSSIAN)


@pytest.mark.parametrize("encoding", ["klingon", "hex"])
def test_what_is_no_encoding(read, encoding):
    with pytest.raises(ValueError, match="encoding must name a text encoding"):
        read("1,2\n", encoding=encoding)
