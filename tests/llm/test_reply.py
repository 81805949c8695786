"""The stream reader with a scripted clock, on replies of llama.cpp b9222, Ollama 0.24, SGLang 1.0.1 and vLLM 0.35."""

import json
from pathlib import Path

import pytest

from simsearch.llm import Server
from simsearch.llm._engines.table import ADAPTERS
from simsearch.llm._measure.driver import Outcome
from simsearch.llm._measure.gauges import Gauges
from simsearch.llm._measure.reply import Reply, error_message
from simsearch.llm._measure.summary import distribution, record_of, summarise
from simsearch.llm._workloads.spec import Prompt
from simsearch.llm._workloads.tokens import BY_WORDS

STREAMS = Path(__file__).parent / "streams"


def recorded(name):
    return (STREAMS / f"{name}.txt").read_bytes()


def read(pieces):
    """Piece i arrives at second i + 1."""
    reply = Reply(0.0)
    for second, piece in enumerate(pieces, 1):
        reply.feed(piece, float(second))
    reply.close(1e6)
    return reply


def events(data):
    return [event + b"\n\n" for event in data.split(b"\n\n")]


@pytest.mark.parametrize(
    ("name", "first", "chunks", "tokens"),
    [
        ("llamacpp.chat", 2, 3, 3),
        ("llamacpp.completions", 1, 4, 4),
        ("llamacpp.completions_no_stream_options", 1, 3, 3),
        ("llamacpp.utf8", 1, 5, 16),
        ("ollama.chat", 1, 3, 3),
        ("ollama.completions", 1, 4, 4),
        ("sglang.chat", 2, 3, 3),
        ("sglang.completions", 1, 4, 4),
        ("sglang.utf8", 1, 16, 16),
        ("vllm.chat", 2, 7, 7),
        ("vllm.completions", 1, 7, 7),
        ("vllm.one_token", 1, 1, 1),
    ],
)
def test_recorded_replies(name, first, chunks, tokens):
    reply = read(events(recorded(name)))
    assert (reply.cause, reply.finish_reason) == (None, "length")
    assert (reply.times[0], len(reply.times), reply.reported("completion_tokens")) == (first, chunks, tokens)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("sglang.queue_full", "error_event"),
        ("sglang.aborted", "aborted"),
        ("ollama.runner_killed", "truncated"),
        ("ollama.no_output", "empty"),
    ],
)
def test_recorded_failures_behind_status_200(name, cause):
    assert read(events(recorded(name))).cause == cause


@pytest.mark.parametrize(
    ("texts", "ending", "tokens", "times"),
    [
        (["", "a", "b"], {"finish_reason": "length"}, 2, [2, 3]),
        (["", "a", "b", ""], {"finish_reason": "length"}, 2, [2, 3]),
        (["", "a", "b", ""], {"finish_reason": "stop"}, 3, [2, 3]),
        (["", "a b c", "d e f"], {"finish_reason": "length"}, 6, [2, 3]),
        (["", "a", "b"], {"finish_reason": "length"}, None, [2, 3]),
        (["", "", "a", ""], {"finish_reason": "length"}, 2, [2, 3]),
        (["", ""], {"finish_reason": "length"}, 1, [2]),
        (["", "a", ""], {"finish_reason": "length"}, 2, [1, 2]),
        (["", "a", ""], {"finish_reason": "stop", "stop_reason": None}, 3, [1, 2]),
        (["", "a b c", ""], {"finish_reason": "length", "stop_reason": None}, 5, [1, 2, 3]),
        (["", "a"], {"finish_reason": "length", "stop_reason": None}, None, [1, 2]),
        ([""], {"finish_reason": "stop", "stop_reason": None}, 1, []),
    ],
)
def test_a_chunk_without_text_is_a_token_unless_it_is_a_greeting_or_the_end(texts, ending, tokens, times):
    chunks = [{"choices": [{"text": text}]} for text in texts]
    chunks[-1]["choices"][0] |= ending
    chunks.append({"usage": {"completion_tokens": tokens}})
    reply = read(b"data: %b\n\n" % json.dumps(chunk).encode() for chunk in chunks)
    assert (reply.times, reply.cause) == (times, None if times else "empty")


@pytest.mark.parametrize("name", ["llamacpp.utf8", "sglang.utf8"])
@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
def test_a_split_at_any_byte_changes_nothing(name, newline):
    data = recorded(name).replace(b"\n", newline)
    whole = read([data]).pieces
    assert "😀" in whole
    for cut in range(len(data)):
        reply = read([data[:cut], data[cut:]])
        assert (reply.pieces, reply.cause) == (whole, None)


@pytest.mark.parametrize(
    "event",
    [b"[1]", b"7", b'{"choices": 3}', b'{"choices": [{"text": 5}]}', b'{"usage": [1]}', b"[" * 100_000],
    ids=range(6),
)
def test_chunks_of_the_wrong_shape(event):
    assert read([b"data: " + event + b"\n\n"]).cause == "malformed"


def test_error_messages_of_each_engine():
    assert error_message(recorded("llamacpp.too_long").decode()).startswith("request (1301 tokens) exceeds")
    assert error_message(recorded("sglang.too_long").decode()).startswith("Input length (1301 tokens)")
    assert error_message("<h1>Bad Gateway</h1>") == "<h1>Bad Gateway</h1>"


def test_the_definitions():
    """Scheduled at 1 s, sent at 1.5 s, and 9 tokens in chunks at 2, 3 and 6 s."""
    reply = Reply(1.5)
    for now, finish in ((2, None), (3, None), (6, "length")):
        reply.feed(b"data: %b\n\n" % json.dumps({"choices": [{"text": "x", "finish_reason": finish}]}).encode(), now)
    reply.feed(b'data: {"choices": [], "usage": {"completion_tokens": 9}}\n\ndata: [DONE]\n\n', 8)
    reply.close(9)
    record = record_of(Outcome(0, 1.0, reply), Prompt("", 9), 0.0, BY_WORDS, None)
    assert [record[f"{name}_ms"] for name in ("queue", "ttft", "tpot", "e2e")] == [500, 1000, 500, 5000]
    assert record["itl_ms"] == [1000, 3000]

    slow = record | {"ttft_ms": 1001}
    failed = record | {"ok": False, "cause": "timeout", "e2e_ms": 9000, "ttft_ms": 1}
    figures = summarise([record, slow, failed], {"ttft": 1000, "tpot": 500})
    assert (figures["duration_s"], figures["requests_per_s"], figures["output_tokens_per_s"]) == (10, 0.2, 1.8)
    assert (figures["goodput_per_s"], figures["slo_attainment"]) == (0.1, 1 / 3)
    assert (figures["ttft_ms"]["mean"], figures["server_ttft_ms"]["mean"]) == (1000.5, 500.5)


def test_a_reply_in_one_piece_has_no_tpot_even_if_its_finish_comes_later():
    chunks = [{"choices": [{"text": "all nine tokens"}]}, {"choices": [{"finish_reason": "stop"}]}]
    chunks.append({"usage": {"completion_tokens": 9}})
    reply = read(b"data: %b\n\n" % json.dumps(chunk).encode() for chunk in chunks)
    record = record_of(Outcome(0, 0.0, reply), Prompt("", 9), 0.0, BY_WORDS, None)
    assert (record["ok"], record["output_tokens"], record["e2e_ms"], record["tpot_ms"]) == (True, 9, 2000, None)


def test_percentiles():
    assert distribution([*range(101), None]) == {"mean": 50, "p50": 50, "p95": 95, "p99": 99, "max": 100}
    assert set(distribution([]).values()) == {None}


def test_recorded_metrics():
    assert Gauges(Server("localhost"), ADAPTERS["llamacpp"]).parse(recorded("llamacpp.metrics").decode()) == {
        "waiting": 0,
        "running": 0,
    }
    sglang = Gauges(Server("localhost"), ADAPTERS["sglang"])
    assert sglang.parse(recorded("sglang.metrics").decode()).keys() == {"waiting", "running", "kv_usage"}
    ranks = "".join(f'sglang:num_queue_reqs{{dp_rank="{d}",tp_rank="{t}"}} 3\n' for d in (0, 1) for t in (0, 1))
    assert sglang.parse(ranks) == {"waiting": 6}
