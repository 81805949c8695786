import itertools
import json
import statistics
import string

import pytest

from simsearch.llm import HarnessError, Load, Workload, run
from simsearch.llm._measure.load import arrival_times
from simsearch.llm._workloads.build import Source
from simsearch.llm._workloads.tokens import BY_WORDS, load_counter

ONE_BY_ONE = Load(concurrency=1, warmup=0)
TOOL = {"type": "function", "function": {"name": "add", "parameters": {"properties": {"n": {"type": "integer"}}}}}


def texts(workload, counter=BY_WORDS, salt=None):
    source = Source(workload, counter)
    return [prompt.content for prompt in source.prompts(source.requests, salt)]


def jsonl(tmp_path, *lines, **settings):
    path = tmp_path / "prompts.jsonl"
    path.write_text("".join((line if isinstance(line, str) else json.dumps(line)) + "\n" for line in lines))
    return Workload("jsonl", dataset=path, **settings)


@pytest.fixture(params=["smol", "letters"])
def counter(request, word_tokenizer, tmp_path):
    if request.param == "smol":
        return load_counter(str(request.getfixturevalue("smol")))
    # Here words take several tokens, and the file asks for truncation.
    with open(word_tokenizer) as file:
        parts = json.load(file)
    vocabulary = {piece: number for number, piece in enumerate([*string.ascii_lowercase, ".", "th", "the", "in"])}
    parts["model"] = {"type": "BPE", "vocab": vocabulary, "merges": ["t h", "th e", "i n"]}
    parts["truncation"] = {"max_length": 8, "strategy": "LongestFirst", "stride": 0, "direction": "Right"}
    (tmp_path / "tokenizer.json").write_text(json.dumps(parts))
    return load_counter(str(tmp_path))


@pytest.mark.parametrize("length", [1, 3, 128, 1024])
def test_fixed_prompts_have_exactly_their_length(counter, length):
    assert {counter.count(text) for text in texts(Workload(requests=20, input_tokens=length), counter, "x")} == {length}


def test_prompts_share_exactly_their_groups_prefix(counter):
    workload = Workload("shared-prefix", requests=9, prefix_tokens=50, input_tokens=10, groups=3)
    prompts = texts(workload, counter, "x")
    assert {counter.count(text) for text in prompts} == {60}
    for (i, first), (j, second) in itertools.combinations(enumerate(prompts), 2):
        fork = next(place for place, pair in enumerate(zip(first, second, strict=False)) if pair[0] != pair[1])
        shared = counter.count(first[:fork])
        assert 50 <= shared < 55 if i % 3 == j % 3 else shared < 5


def test_the_seed_decides_all_but_the_opening_words():
    workload = Workload(requests=3, input_tokens=20)
    assert texts(workload) == texts(workload) != texts(Workload(requests=3, input_tokens=20, seed=1))
    for first, second in zip(texts(workload, salt="a"), texts(workload, salt="b"), strict=True):
        assert first.split()[:4] != second.split()[:4] and first.split()[4:] == second.split()[4:]


def test_poisson_arrivals_keep_their_rate_and_their_spread():
    times = arrival_times(Load(rate=4), 2001, 0)
    gaps = [later - earlier for earlier, later in itertools.pairwise(times)]
    assert times[-1] == pytest.approx(500) and statistics.stdev(gaps) == pytest.approx(0.25, rel=0.1)
    assert times == arrival_times(Load(rate=4), 2001, 0) != arrival_times(Load(rate=4), 2001, 1)
    assert arrival_times(Load(), 3, 0) == [0, 0, 0]


def test_sharegpt_is_filtered_and_takes_lengths_from_the_answers(fake, tmp_path, word_tokenizer):
    def talk(*lengths):
        return {"conversations": [{"from": "human", "value": "word " * length} for length in lengths]}

    path = tmp_path / "sharegpt.json"
    path.write_text(
        json.dumps([talk(5, 7), talk(3, 9), talk(9, 3), talk(1025, 5), talk(1000, 1049), talk(9), talk(6, 8)])
    )
    result = run(fake.behave(), Workload("sharegpt", dataset=path, tokenizer=word_tokenizer, requests=4), ONE_BY_ONE)
    lengths = sorted((record["input_tokens"], record["output_tokens"]) for record in result["requests"])
    assert lengths == [(9, 7), (9, 7), (10, 8), (10, 8)]  # with the four words of the tag
    assert len(set(fake.prompts)) == 4 and "2 usable prompts for 4 requests" in result["warnings"][0]
    with pytest.raises(HarnessError, match="tokenizer is needed"):
        run(fake.behave(), Workload("sharegpt", dataset=path))


@pytest.mark.parametrize("opening", [["system"], ["System", "gpt"], ["gpt"]])
def test_a_sharegpt_prompt_is_the_users_first_turn(fake, tmp_path, word_tokenizer, opening):
    turns = [{"from": speaker, "value": "not the prompt at all"} for speaker in opening]
    turns += [{"from": "human", "value": "what is two and two"}, {"from": "gpt", "value": "word " * 7}]
    (tmp_path / "talks.json").write_text(json.dumps([{"conversations": turns}]))
    workload = Workload("sharegpt", dataset=tmp_path / "talks.json", tokenizer=word_tokenizer, requests=1)
    assert run(fake.behave(), workload, Load(warmup=0, keep_cache=True))["output_tokens"] == 7
    assert fake.prompts == ["what is two and two"]


@pytest.mark.parametrize(
    ("length", "mean", "deviation", "median"),
    [("20-60", 40, 11.8, 40), ("normal:50,10", 50, 10, 50), ("LogNormal: 50, 40", 50, 40, 39)],
)
def test_lengths_follow_their_distribution(length, mean, deviation, median):
    source = Source(Workload(input_tokens=length, output_tokens=length), BY_WORDS)
    prompts = source.prompts(2000, "x")
    inputs, outputs = [len(prompt.content.split()) for prompt in prompts], [p.output_tokens for p in prompts]
    for drawn in (inputs, outputs):
        figures = [statistics.fmean(drawn), statistics.stdev(drawn), statistics.median(drawn)]
        assert figures == pytest.approx([mean, deviation, median], rel=0.08)
    assert abs(statistics.correlation(inputs, outputs)) < 0.1
    assert inputs[:50] == [prompt.input_tokens for prompt in source.prompts(50, "y")]


def test_drawn_lengths_keep_their_bounds_and_reach_the_server(fake, cli):
    lengths = ["--input-tokens", "normal:5,50,9", "--output-tokens", "2-4"]
    records = json.loads(cli("run", "--url", fake.url, *lengths, "--json", "-").stdout)["requests"]
    assert {record["output_tokens"] for record in records} == {2, 3, 4}
    assert {1, 9} <= {record["server_input_tokens"] for record in records} <= set(range(1, 10))


def test_an_openai_batch_file_is_sent_with_its_own_fields(fake, tmp_path):
    chat = {"model": "theirs", "messages": [{"role": "user", "content": "a"}], "max_completion_tokens": 3}
    chat |= {"temperature": 0.7, "stream": False, "response_format": {"type": "json_object"}}
    bodies = {"/v1/chat/completions": chat, "/v1/completions": {"prompt": "b", "max_tokens": 2}}
    lines = [{"custom_id": url, "method": "POST", "url": url, "body": body} for url, body in bodies.items()]
    result = run(fake.behave(), jsonl(tmp_path, *lines), Load(concurrency=1, warmup=0, keep_cache=True))
    first = fake.state["seen"][0]
    assert fake.prompts == [chat["messages"], "b"] and result["output_tokens"] == 5
    assert (first["model"], first["temperature"], first["response_format"]) == ("fake", 0.7, chat["response_format"])
    assert not any("not sent" in warning for warning in result["warnings"])


def test_the_users_lines_are_sent_as_written(fake, tmp_path):
    messages = [{"role": "user", "content": "¿Qué?\u2028"}]
    lines = [{"prompt": "00123", "max_tokens": 3, "id": 1}, "", {"messages": messages, "output_tokens": 5.0}]
    workload = jsonl(tmp_path, *lines, extra_body={"top_p": 0.5, "ignore_eos": None})
    result = run(fake.behave(), workload, Load(concurrency=1, warmup=0, keep_cache=True))
    assert fake.prompts == ["00123", messages] and result["output_tokens"] == 8
    assert all(body["top_p"] == 0.5 and "ignore_eos" not in body for body in fake.state["seen"])
    assert result["warnings"][0].endswith("were not sent: id.")


def test_the_tag_keeps_a_shared_system_prompt_shared(tmp_path):
    system = {"role": "system", "content": "Be brief."}
    workload = jsonl(tmp_path, *({"messages": [system, {"role": "user", "content": text}]} for text in "ab"))
    first, second = texts(workload, salt="x")
    assert first[0] == second[0] != texts(workload, salt="y")[0][0] and first[0]["content"].endswith("\nBe brief.")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows(tmp_path, encoding):
    workload = jsonl(tmp_path)
    (tmp_path / "prompts.jsonl").write_bytes('{"prompt": "né"}\r\n\r\n{\r\n "prompt": "b"\r\n}'.encode(encoding))
    assert texts(workload) == ["né", "b"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"prompt": "a"', "not JSON"),
        ('"text"', "expected a JSON object"),
        ({"text": "a"}, 'needs either "prompt" or "messages", and has: text'),
        ({"prompt": [1, 2]}, "prompt must be a non-empty string"),
        ({"messages": ["hello"]}, '"messages" must be a list of objects'),
        ({"url": "/v1/embeddings", "body": {"input": "a"}}, "can be measured, and the url is '/v1/embeddings'"),
        ({"body": {"prompt": "a", "n": 2}}, '"n" must be 1'),
        ({"body": "a"}, '"body" must be a JSON object'),
        ({"prompt": "a", "max_tokens": 0}, "max_tokens must be a whole number"),
        ({"prompt": "a", "tools": ["add"]}, '"tools" must be a list'),
        ({"prompt": "a", "tools": [TOOL], "expect_tool": "sub"}, "not among the tools"),
        ({"prompt": "a", "tools": [{"function": {"name": "f", "parameters": {"type": "int"}}}]}, "not a JSON Schema"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, message):
    with pytest.raises(HarnessError, match=f"prompts.jsonl, line 2: .*{message}"):
        texts(jsonl(tmp_path, {"prompt": "fine"}, line, {"prompt": "fine"}))


def test_tool_calls_are_checked_against_their_schema(fake, tmp_path):
    outcomes = {
        "valid": ["add", '{"n": 12345}'],
        "schema_mismatch": ["add", '{"n": "one"}'],
        "bad_json": ["add", '{"n": 1'],
        "unknown_tool": ["sub", "{}"],
        "wrong_tool": ["other", "{}"],
        "no_call": None,
    }
    line = {
        "prompt": "Add one.",
        "tools": [TOOL, {"function": {"name": "other"}}],
        "expect_tool": "add",
        "max_tokens": 2,
    }
    load = Load(concurrency=1, warmup=0, slo={"e2e": 1e6})
    result = run(fake.behave(calls=list(outcomes.values())), jsonl(tmp_path, *[line] * 6), load)
    assert [record["tool_call"] for record in result["requests"]] == list(outcomes)
    assert (result["completed"], result["slo_attainment"]) == (6, 1 / 6)


@pytest.mark.parametrize("arguments", ['{"n": NaN}', "[" * 5000], ids=["nan", "deep"])
def test_arguments_that_only_python_would_parse_or_could_not(fake, tmp_path, arguments):
    line = {"prompt": "a", "tools": [{"function": {"name": "add"}}], "max_tokens": 2}
    assert run(fake.behave(calls=[["add", arguments]]), jsonl(tmp_path, line), ONE_BY_ONE)["tool_calls"]["bad_json"]


def test_a_schema_is_read_in_the_draft_that_it_names(fake, tmp_path):
    pair = {"type": "array", "items": [{"type": "string"}, {"type": "integer"}]}
    schema = {"$schema": "http://json-schema.org/draft-07/schema#", "properties": {"pair": pair}}
    tools = [{"function": {"name": "put", "parameters": schema}}, {"function": {"name": "nop", "parameters": None}}]
    server = fake.behave(calls=[["put", '{"pair": ["a", 1]}'], ["put", '{"pair": [1, 1]}'], ["nop", "{}"]])
    result = run(server, jsonl(tmp_path, *[{"prompt": "a", "tools": tools, "max_tokens": 2}] * 3), ONE_BY_ONE)
    assert [record["tool_call"] for record in result["requests"]] == ["valid", "schema_mismatch", "valid"]


def test_the_built_in_tools(fake):
    server = fake.behave(calls=[["get_forecast", '{"city": "Oslo", "days": 3}']])
    result = run(server, Workload("tools", requests=12, output_tokens=2), ONE_BY_ONE)
    asked = sum("weather" in messages[1]["content"] for messages in fake.prompts)
    assert asked == 4 and result["tool_calls"] == {"valid": 4, "wrong_tool": 8}
    assert "ignore_eos" not in fake.state["seen"][0]
