import json
from os.path import commonprefix

import pytest

from simsearch.llm import HarnessError, Load, Workload, run
from simsearch.llm._workloads.build import Source
from simsearch.llm._workloads.tokens import BY_WORDS, load_counter

HEADER = "time_s,input_tokens,output_tokens\n"


@pytest.fixture
def trace(tmp_path):
    def write(content, **settings):
        text = content if isinstance(content, str) else "\n".join(map(json.dumps, content))
        (tmp_path / "trace").write_text(text)
        return Workload("trace", dataset=tmp_path / "trace", **settings)

    return write


def read(workload, counter=BY_WORDS):
    source = Source(workload, counter)
    return source.prompts(source.requests, "salt")


def test_requests_leave_at_their_times_whatever_the_server_does(fake, trace):
    lines = [
        {"time_ms": 1400, "input_tokens": 9, "output_tokens": 2},
        {"time_ms": 1000, "prompt": "a b", "max_tokens": 3},
        {"time_ms": 1100, "url": "/v1/completions", "body": {"prompt": "c", "max_tokens": 4}},
        {"time_ms": 1200, "input_tokens": 9, "output_tokens": 0},
        {"time_ms": 9000, "input_tokens": 9, "output_tokens": 2},
    ]
    result = run(fake.behave(barrier=3), trace(lines, speed=2, duration=1), Load(warmup=0))
    assert [record["scheduled_s"] for record in result["requests"]] == pytest.approx([0, 0.05, 0.2])
    assert [(r["server_input_tokens"], r["output_tokens"]) for r in result["requests"]] == [(6, 3), (5, 4), (9, 2)]
    assert result["requests"][0]["ttft_ms"] >= 200 and "1 of the 5 requests" in result["warnings"][0]
    with pytest.raises(HarnessError, match="rate does not apply to a trace"):
        run(fake.behave(), trace(lines), Load(rate=1))


@pytest.mark.parametrize(
    ("text", "unit"),
    [
        (HEADER + "10,7,2\n10.5,1200,3\n", None),
        (HEADER + "10.125,7,2\n10.625,1.2E+03,3\n", None),
        ("Monday's traffic\n\nTime (S);Input Tokens;Output Tokens\n10;7;2\n;;\n10,5;1200,0;3\n", None),
        ("Timestamp\tModel\tRequest tokens\tResponse tokens\n10\tm\t7\t2\n10.5\tm\t1200\t3", "s"),
        (
            "TIMESTAMP,ContextTokens,GeneratedTokens\n2025-01-31 23:59:59.7500000,7,2\n2025-02-01 00:00:00.25,1200,3",
            None,
        ),
        ("time,input_length,output_length\n2025-01-31T12:00:00Z,7,2\n2025-01-31T13:00:00.5+01:00,1200,3", None),
        ([{"timestamp": t, "input_length": i, "output_length": o} for t, i, o in [(0, 7, 2), (500, 1200, 3)]], "ms"),
    ],
)
def test_the_forms_of_a_trace(trace, text, unit):
    found = [(p.arrival_s, len(p.content.split()), p.output_tokens) for p in read(trace(text, time_unit=unit))]
    assert found == [(0, 7, 2), (pytest.approx(0.5), 1200, 3)]


@pytest.mark.parametrize("block", [16, 512])
def test_hash_ids_give_shared_prefixes_of_exact_lengths(trace, smol, block):
    shapes = [(2 * block + 5, [1, 2, 3]), (3 * block, [1, 2, 4]), (block + 1, [1, 5]), (9, [6])]
    lines = [{"time_s": 0, "input_length": tokens, "output_length": 1, "hash_ids": ids} for tokens, ids in shapes]
    counter = load_counter(str(smol))
    first, *others = texts = [prompt.content for prompt in read(trace(lines), counter)]
    assert [counter.count(text) for text in texts] == [tokens for tokens, _ in shapes]
    shared = [counter.count(commonprefix([first, other])) for other in others]  # noqa: RUF071
    assert shared == pytest.approx([2 * block + 1, block + 1, 1], abs=1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("timestamp,input_tokens,output_tokens\n1,2,3", "line 2: .*--time-unit"),
        (HEADER + '"1,250",2,3', "line 2: the time '1,250' may have decimals or thousands"),
        (HEADER + "0,2,3\n1.250,2,3", "line 3: the time '1.250' may have decimals or thousands"),
        (HEADER + "1,1.000,3", "line 2: input_tokens must be a whole number"),
        (HEADER + "1,999999999,3", "line 2: input_tokens must be a whole number up to"),
        (HEADER + "1,2,3\nnan,2,3", "line 3: the time 'nan' is neither"),
        (HEADER + "01/02/2025 10:00,2,3", "line 2: the time .* is neither a number nor a date"),
        (HEADER + "1,2,3\n2025-01-31 10:00:00,2,3", "line 3: the times mix dates without a time zone and numbers"),
        (HEADER + "2025-13-01 10:00:00,2,3", "line 2: .* is not a date"),
        (HEADER + "1,5,2,3", "line 2: 4 cells under a header of 3"),
        (HEADER + ",2,3", "line 2: needs a time"),
        (HEADER + "1,2", 'line 2: needs a "prompt", or'),
        (HEADER, "holds no requests"),
        ("1,2,3", "neither JSON Lines nor CSV with a header"),
        ("time_s,timestamp,prompt\n1,2,a", "'time_s' and 'timestamp' mean the same"),
        ([{"time_s": 0, "input_length": 2, "output_length": 1, "hash_ids": [1, 2, 3]}], "no block size"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(trace, text, message):
    with pytest.raises(HarnessError, match=message):
        read(trace(text))
