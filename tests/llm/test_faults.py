"""The ways load tools are known to mislead, and the ways servers fail. Times are only ever bounded from below."""

import resource
import time
from pathlib import Path

import pytest

from simsearch.llm import Load, Workload, run
from simsearch.llm._measure.reply import Reply
from simsearch.llm._measure.warnings import warnings_for


def measure(server, requests=4, *, api="completions", tokenizer=None, **load):
    workload = Workload(requests=requests, input_tokens=16, output_tokens=8, api=api, tokenizer=tokenizer)
    return run(server, workload, Load(**{"warmup": 0, "timeout": 60, **load}))


def warned(result, words):
    return any(words in warning for warning in result["warnings"])


def test_512_requests_are_in_flight_at_once_whatever_the_limit_on_files(fake):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        result = measure(fake.behave(barrier=512), 512)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert (result["completed"], fake.state["peak"], result["client"]["peak_in_flight"]) == (512, 512, 512)


def test_a_busy_client_is_reported(fake, monkeypatch):
    feed = Reply.feed
    monkeypatch.setattr(Reply, "feed", lambda *args: time.sleep(0.2) or feed(*args))
    result = measure(fake.behave(tpot=0.03), 1)
    assert warned(result, "client was a bottleneck")

    result["client"] |= {"cpu_share": 0.2, "lag_ms": {"p95": 1}}
    result["requests"][0]["tpot_ms"] = 30  # so slow a client may have read the reply in one piece
    assert warnings_for(result | {"gpu": None}, Load()) == []
    result["client"]["cpu_share"] = 0.97
    assert "97% of a core" in warnings_for(result, Load())[0]


def test_the_wait_behind_the_clients_cap_is_latency(fake):
    result = measure(fake.behave(ttft=0.1), 4, max_in_flight=1)
    last = result["requests"][-1]
    assert fake.state["peak"] == 1
    assert last["queue_ms"] >= 300 and last["ttft_ms"] >= last["queue_ms"] + 99
    assert warned(result, "behind its cap of 1")


def test_a_closed_loop_starts_each_clock_when_a_user_is_free(fake):
    result = measure(fake.behave(barrier=2, ttft=0.05), 6, concurrency=2)
    assert fake.state["peak"] == 2
    assert [record["scheduled_s"] >= 0.05 for record in result["requests"]] == [False, False, True, True, True, True]


def test_more_users_than_requests_is_remarked(fake):
    assert warned(measure(fake.behave(), 2, concurrency=8), "never reached 8")


def test_a_stuck_server_does_not_hold_back_arrivals(fake):
    result = measure(fake.behave(barrier=5), 5, rate=50, arrival="constant")
    assert [record["scheduled_s"] for record in result["requests"]] == pytest.approx([0, 0.02, 0.04, 0.06, 0.08])
    assert result["completed"] == 5 and result["requests"][0]["ttft_ms"] >= 80


def test_neither_the_last_run_nor_the_warm_up_leaves_the_cache_warm(fake):
    server = fake.behave()
    # Two prompts may open with the same word by chance, but not with the same four.
    for _ in range(2):
        assert max(record["cached_tokens"] for record in measure(server, warmup=2)["requests"]) < 4
    assert len(fake.prompts) == 12
    measure(server, keep_cache=True)
    assert measure(server, keep_cache=True)["cached_tokens"] == 4 * 16


def test_the_role_chunk_is_not_the_first_token(fake):
    result = measure(fake.behave(ttft=0.2), 1, api="chat")
    assert result["ttft_ms"]["p50"] >= 200 and len(result["requests"][0]["itl_ms"]) == 7


@pytest.mark.parametrize("tokens_per_chunk", [1, 4])
def test_an_empty_opening_chunk_is_not_the_first_token(fake, tokens_per_chunk):
    (record,) = measure(fake.behave(ttft=0.2, greets=True, tokens_per_chunk=tokens_per_chunk), 1)["requests"]
    assert record["ttft_ms"] >= 200 and len(record["itl_ms"]) == 8 // tokens_per_chunk - 1


@pytest.mark.parametrize("api", ["completions", "chat"])
@pytest.mark.parametrize("special", [3, 8])
def test_special_tokens_count_although_they_have_no_text(fake, api, special):
    (record,) = measure(fake.behave(special=special), 1, api=api)["requests"]
    assert (record["cause"], record["output_tokens"], len(record["itl_ms"])) == (None, 8, 7)


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
def test_reasoning_tokens_count(fake, field):
    assert measure(fake.behave(reasoning=field, usage=False), 1, api="chat")["output_tokens"] == 8


def test_only_tokens_that_arrived_are_credited(fake, word_tokenizer):
    server = fake.behave(usage=False, most_tokens=6, tokens_per_chunk=2)
    counted = measure(server, 1, tokenizer=word_tokenizer)
    assert counted["output_tokens"] == 6 and warned(counted, "by tokenising their text")
    guessed = measure(server, 1)
    assert guessed["output_tokens"] == 3 and warned(guessed, "as chunks")


def test_chunks_are_not_tokens(fake):
    (record,) = measure(fake.behave(tokens_per_chunk=4, tpot=0.05), 1)["requests"]
    assert (record["output_tokens"], len(record["itl_ms"])) == (8, 1)


def test_replies_in_one_piece_are_remarked(fake):
    result = measure(fake.behave(tokens_per_chunk=8), 2)
    assert result["tpot_ms"]["p50"] is None and warned(result, "2 of 2 replies came in one piece")


def test_short_outputs_and_cut_prompts_are_remarked(fake):
    result = measure(fake.behave(most_tokens=5, most_input=10))
    assert warned(result, "4 of 4 outputs were shorter than requested: 20 tokens came of 32")
    assert warned(result, "fewer tokens than were sent in 4 prompts")
    assert not warned(measure(fake.behave()), "than")


def test_goodput_is_withheld_when_most_requests_fail(fake):
    result = measure(fake.behave(faults=[None, "429", "429", "429"]), slo={"ttft": 1e6})
    assert (result["goodput_per_s"], result["slo_attainment"]) == (None, 0.25)
    assert warned(result, "Most requests failed")
    assert measure(fake.behave(), slo={"ttft": 1e6})["goodput_per_s"] > 0


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("429", "http_429"),
        ("reset", "connection"),
        ("stall", "timeout"),
        ("pings", "timeout"),
        ("error_event", "error_event"),
        ("close", "truncated"),
        ("half_event", "truncated"),
        ("garbage", "malformed"),
        ("unstreamed", "malformed"),
    ],
)
def test_a_failure_is_counted_and_the_run_goes_on(fake, fault, cause):
    result = measure(fake.behave(faults=[None, fault, None]), 3, concurrency=1, timeout=3 if cause == "timeout" else 60)
    assert (result["completed"], result["failed"], result["failures"]) == (2, 1, {cause: 1})
    assert result["output_tokens"] == 16 and warned(result, f"failed with {cause}")


def test_a_failed_warm_up_is_remarked_but_not_counted(fake):
    result = measure(fake.behave(faults=["429", None, None]), 2, warmup=1)
    assert (result["completed"], result["failed"]) == (2, 0) and warned(result, "warm-up requests failed")


def test_a_chunk_split_inside_a_character(fake, monkeypatch):
    texts, close = [], Reply.close
    monkeypatch.setattr(Reply, "close", lambda reply, now: texts.append("".join(reply.pieces)) or close(reply, now))
    result = measure(fake.behave(raw=str(Path(__file__).parent / "streams" / "llamacpp.utf8.txt")), 1)
    assert (result["completed"], result["output_tokens"], texts) == (1, 16, ["😀" * 5])
