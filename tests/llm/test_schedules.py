"""Runs of a duration, conversations and repeats."""

import itertools
import json
import statistics

import pytest

from simsearch.llm import HarnessError, Load, Workload, load_results, report, run
from simsearch.llm._measure.confidence import intervals
from simsearch.llm._measure.summary import summarise
from simsearch.llm._workloads import build
from simsearch.llm._workloads.tokens import Counter, load_counter

SHORT = {"input_tokens": 16, "output_tokens": 3}
IN_TURN = Load(concurrency=1, warmup=0)


def column(result, key):
    return [record[key] for record in result["requests"]]


def test_a_rate_is_kept_up_for_the_duration_or_until_the_requests_are_sent(fake):
    load = Load(rate=600, warmup=0)
    result = run(fake.behave(), Workload(duration=0.25, **SHORT), load)
    assert result["completed"] == 150 and 0.24 < max(column(result, "scheduled_s")) < 0.25
    assert run(fake.behave(), Workload(duration=60, requests=7, **SHORT), load)["completed"] == 7
    assert run(fake.behave(), Workload(duration=60, requests=7, **SHORT), IN_TURN)["completed"] == 7


def test_users_send_until_the_duration_ends_and_their_last_replies_count(fake, monkeypatch):
    monkeypatch.setattr(build, "_STOCK", 2)
    result = run(fake.behave(ttft=0.03), Workload(duration=1, **SHORT), Load(concurrency=3, warmup=0))
    assert max(column(result, "scheduled_s")) < 1 <= result["duration_s"] + 0.1
    assert result["completed"] == len(set(fake.prompts)) > 3 and not result["failed"]


def test_users_of_a_failing_server_do_not_flood_it(fake):
    assert run(fake.behave(faults=["429"]), Workload(duration=0.35, **SHORT), IN_TURN)["failed"] <= 4


def test_prompts_beyond_the_stock_are_new_and_exact_and_need_no_tokenizer(smol):
    exact, calls = load_counter(str(smol)), []
    workload = Workload("shared-prefix", duration=1, prefix_tokens=20, input_tokens=16, groups=3)
    endless = build.Source(workload, Counter("spy", lambda text: calls.append(1) or exact.count(text))).endless("x")
    calls.clear()
    texts = [prompt.content for prompt in itertools.islice(endless, 900)]
    assert not calls and set(map(exact.count, texts)) == {36}
    assert [len({tuple(text.split()[:words]) for text in texts}) for words in (18, 28)] == [3, 900]


def test_each_turn_carries_the_conversation_so_far(fake, cli, tmp_path):
    fake.behave(reasoning="reasoning")
    options = ["--turns", 3, "--requests", 7, "--think-time", 0.05, "--concurrency", 1, "--warmup", 0]
    done = cli("run", "--url", fake.url, "--input-tokens", 16, "--output-tokens", 4, *options, "--json", tmp_path / "r")
    (result,) = load_results(tmp_path / "r")
    assert column(result, "turn") == [1, 2, 3, 1, 2, 3, 1] and column(result, "session") == [0, 0, 0, 1, 1, 1, 2]
    first, second, third = fake.prompts[:3]
    assert third[:3] == second and second[:2] == [*first, {"role": "assistant", "content": " word word"}]
    assert [turn["role"] for turn in third] == ["user", "assistant"] * 2 + ["user"]
    for earlier, later in itertools.pairwise(result["requests"]):
        assert later["scheduled_s"] >= earlier["scheduled_s"] + earlier["e2e_ms"] / 1000 + 0.049
    assert [(turn["completed"], turn["input_tokens"]) for turn in result["turns"]] == [(3, 48), (2, 68), (2, 104)]
    assert [turn["cached_tokens"] for turn in result["turns"][1:]] == [32, 68] and "Turn" in done.stdout


def test_the_rate_of_conversations_is_of_their_requests(fake):
    result = run(fake.behave(), Workload(turns=4, requests=12, **SHORT), Load(rate=100, arrival="constant", warmup=0))
    assert column(result, "scheduled_s")[::4] == pytest.approx([0, 0.04, 0.08]) and result["completed"] == 12


def test_a_failed_turn_ends_its_conversation(fake):
    result = run(fake.behave(faults=[None, "429", None, None, None]), Workload(turns=3, requests=6, **SHORT), IN_TURN)
    assert column(result, "number") == [0, 1, 3, 4, 5] and "1 turns were not sent" in result["warnings"][-1]


def test_conversations_from_files(fake, tmp_path, word_tokenizer):
    path, load = tmp_path / "talks.json", Load(concurrency=1, warmup=0, keep_cache=True)
    said = [("system", "x"), ("human", "a b c d"), ("gpt", "w " * 4), ("human", "e"), ("gpt", "w " * 5), ("human", "f")]
    path.write_text(json.dumps({"conversations": [{"from": who, "value": text} for who, text in said]}))
    result = run(fake.behave(), Workload("sharegpt", dataset=path, tokenizer=word_tokenizer, turns=9, requests=2), load)
    assert column(result, "output_tokens") == [4, 5]
    assert [turn["content"] for turn in fake.prompts[1]] == ["a b c d", " word" * 4, "e"]

    lines = [{"session_id": id_, "prompt": text, "max_tokens": 1} for id_, text in zip("1211", "abcd", strict=True)]
    path.write_text(json.dumps(lines))
    run(fake.behave(), Workload("jsonl", dataset=path, turns=2), load)
    assert [[turn["content"] for turn in talk[::2]] for talk in fake.prompts] == [["a"], ["a", "c"], ["b"]]
    path.write_text('{"prompt": "a"}')
    with pytest.raises(HarnessError, match='has no "session_id"'):
        run(fake.behave(), Workload("jsonl", dataset=path, turns=2))


def test_repeats_are_pooled_start_cold_and_give_intervals(fake, cli, tmp_path):
    options = ["--url", fake.url, "--requests", 4, "--output-tokens", 3, "--repeats", 3]
    done = cli("run", *options, "--json", tmp_path / "run.json")
    (result,) = load_results(tmp_path)
    assert column(result, "repeat") == [1] * 4 + [2] * 4 + [3] * 4 and max(column(result, "cached_tokens")) < 4
    speed = result["repeats"]["figures"]["requests_per_s"]
    assert result["requests_per_s"] == pytest.approx(statistics.harmonic_mean(speed["values"]))
    assert speed["low"] < speed["mean"] < speed["high"] and "Over 3 repeats" in done.stdout
    assert "95% interval" in cli("sweep", *options, "--out", tmp_path / "sweep").stdout
    assert "95% interval" in (tmp_path / "sweep" / "report.html").read_text()


@pytest.mark.parametrize(("count", "student"), [(2, 12.706), (3, 4.303), (5, 2.776), (30, 2.045), (1000, 1.962)])
def test_the_interval_is_students(count, student):
    figures = intervals([summarise([], {}) | {"requests_per_s": value} for value in range(count)])["figures"]
    half = student * statistics.stdev(range(count)) / count**0.5
    assert figures["requests_per_s"]["high"] - (count - 1) / 2 == pytest.approx(half, rel=0.001)
    assert "ttft_ms.p50" not in figures


@pytest.mark.parametrize(("requests", "marked"), [(19, ["p95", "p99"]), (20, ["p99"]), (100, [])])
def test_a_percentile_of_too_few_requests_is_marked(fake, cli, tmp_path, requests, marked):
    done = cli("run", "--url", fake.url, "--requests", requests, "--output-tokens", 8, "--json", tmp_path / "run.json")
    (result,) = load_results(tmp_path)
    assert [path[-3:] for path in result["rough_percentiles"] if path.startswith(("ttft", "itl"))] == marked
    assert next(line for line in done.stdout.splitlines() if "TTFT" in line).count("*") == len(marked)
    report([result], tmp_path / "report.html")
    for shown in (done.stdout, (tmp_path / "report.html").read_text()):
        assert ("Too few requests" in shown) == bool(marked)
