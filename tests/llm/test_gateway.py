"""The gateway as a process, in front of stand-in engines."""

import http.client
import json
import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import openai
import pytest

from simsearch.llm import HarnessError
from simsearch.llm._gateway.config import read_config

# The client marks /v1/completions as deprecated, and engines still serve it.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")


def model(name, behaviour=None, **settings):
    return {"engine": "vllm", "model": f"org/{name}", "env": {"STAND_IN": json.dumps(behaviour or {})}, **settings}


def stream(process, name):
    return process.client.completions.create(model=name, prompt="hello", max_tokens=5, stream=True)


def text(chunks):
    return "".join(chunk.choices[0].text for chunk in chunks if chunk.choices)


def send(process, body, headers=(), route="/completions"):
    place = urlsplit(process.url)
    connection = http.client.HTTPConnection(place.netloc, timeout=60)
    try:
        connection.request("POST", place.path + route, body, dict(headers))
        response = connection.getresponse()
        return response.status, json.load(response)
    finally:
        connection.close()


def test_every_route_reaches_its_model_under_its_own_name(stand_ins, gateway):
    process = gateway({"a": model("a"), "b.1": model("b")}, max_loaded=2, api_key="hush")
    client = process.client
    assert [card.id for card in client.models.list()] == ["a", "b.1"] and not stand_ins.starts
    chunks = list(client.chat.completions.create(model="a", messages=[{"role": "user", "content": "x"}], stream=True))
    assert {chunk.model for chunk in chunks} == {"a"} and chunks[1].choices[0].delta.content == " word"
    assert client.embeddings.create(model="b.1", input="four").data[0].embedding == [4, 1]
    whole = client.completions.create(model="a", prompt="x", extra_body={"Model": "secret", "top_k": 3})
    assert (whole.model, whole.choices[0].text) == ("a", "whole")

    state = stand_ins.server(0).state
    assert state["seen"][-1] == {"prompt": "x", "top_k": 3, "model": "org/a"} and state["keys"] == [None, None]
    assert [start["model"] for start in stand_ins.starts] == ["org/a", "org/b"]


def test_bad_requests_get_openai_errors_and_start_nothing(stand_ins, gateway):
    process = gateway({"a": model("a")}, api_key="hush", max_body_bytes=20_000)
    key, good = {"Authorization": "Bearer hush"}, '{"model": "a"}'
    cases = [
        (good, {"Authorization": "Bearer wrong"}, 401, "invalid_api_key"),
        (good, {"Authorization": "Bearer hüsh"}, 401, "invalid_api_key"),
        (good, {}, 401, "invalid_api_key"),
        ('{"model": "org/a"}', key, 404, "model_not_found"),
        ('{"model": ["a"]}', key, 400, "missing_model"),
        ("[]", key, 400, "missing_model"),
        ('{"model": ', key, 400, "invalid_json"),
        (b"\xff\xfe\xfd", key, 400, "invalid_json"),
        ("[" * 19_000, key, 400, "invalid_json"),
        ('{"model": "a", "top_p": NaN}', key, 400, "invalid_json"),
        (json.dumps({"model": "a", "prompt": "x" * 20_000}), key, 413, "request_too_large"),
        (iter([b" " * 15_000] * 2), key, 413, "request_too_large"),  # chunked, so with no length to go by
    ]
    for body, headers, status, code in cases:
        answered, answer = send(process, body, headers)
        assert (answered, answer["error"]["code"]) == (status, code)
        assert answer["error"].keys() == {"message", "type", "param", "code"}
    assert send(process, good, key, "/files")[1]["error"]["code"] == "unknown_route"
    assert not stand_ins.starts


def test_without_a_key_web_pages_are_refused(stand_ins, gateway):
    process = gateway({"a": model("a")})
    assert send(process, "{}", {"Origin": "https://example.com"})[0] == 403
    assert send(process, "{}", {"Host": "example.com"})[0] == 403
    assert send(process, "{}", {"Origin": "http://localhost:3000"})[0] == 400


def test_chunks_are_not_held_back_and_leaving_cancels_upstream(stand_ins, gateway, eventually):
    process = gateway({"a": model("a", {"faults": ["stall", None]}, max_in_flight=1, max_queue=1)})
    with stream(process, "a") as chunks:
        assert next(chunks).choices[0].text == " word"
        assert stand_ins.server().state["in_flight"] == 1
    eventually(lambda: stand_ins.server().state["cancelled"] == 1)
    assert text(stream(process, "a")) == " word" * 5


def test_a_full_queue_gives_429_and_the_admitted_are_served(stand_ins, gateway, eventually):
    process = gateway({"a": model("a", {"faults": ["pause"]}, max_in_flight=2, max_queue=3)})
    with ThreadPoolExecutor(8) as threads:
        asked = [threads.submit(lambda: text(stream(process, "a"))) for _ in range(8)]
        eventually(lambda: sum(future.done() for future in asked) >= 3 and stand_ins.starts)
        eventually(lambda: process.stderr.readline().startswith("a is ready"))
        eventually(lambda: stand_ins.server().state["in_flight"] >= 2)
        assert stand_ins.server().state["peak"] == 2
        stand_ins.server().call("/release", {})
    refusals = [future.exception() for future in asked if future.exception()]
    assert [type(error) for error in refusals] == [openai.RateLimitError] * 3
    assert int(refusals[0].response.headers["Retry-After"]) >= 1
    assert [future.result() for future in asked if not future.exception()] == [" word" * 5] * 5


def test_a_switch_drains_the_old_engine_first(stand_ins, gateway, eventually):
    process = gateway({"a": model("a", {"faults": ["pause"]}), "b": model("b")})
    running = stream(process, "a")
    with ThreadPoolExecutor(1) as thread:
        other = thread.submit(lambda: text(stream(process, "b")))
        eventually(lambda: process.stderr.readline().startswith("Stopping a to make room for b"))
        assert len(stand_ins.starts) == 1
        stand_ins.server().call("/release", {})
        assert text(running) == other.result() == " word" * 5
    assert stand_ins.survivors == [stand_ins.starts[1]["pid"], stand_ins.starts[1]["worker"]]


def test_a_stuck_request_does_not_block_a_switch_for_ever(stand_ins, gateway):
    process = gateway({"a": model("a", {"faults": ["stall"]}), "b": model("b")}, drain_timeout=0.2)
    stuck = stream(process, "a")
    assert text(stream(process, "b")) == " word" * 5
    with pytest.raises(openai.APIError, match="stopped before the reply was complete"):
        text(stuck)


def test_no_request_is_lost_when_models_contend(stand_ins, gateway):
    process = gateway({name: model(name, {"tpot": 0.01}) for name in "abc"})
    with ThreadPoolExecutor(12) as threads:
        assert list(threads.map(lambda name: text(stream(process, name)), "abc" * 6)) == [" word" * 5] * 18


def queued(process, threads, name, eventually):
    """Fills a model's queue of three behind a running request. The refusal of a fourth shows that they are in."""
    asked = [threads.submit(lambda: text(stream(process, name))) for _ in range(4)]
    (refused,) = eventually(lambda: [future for future in asked if future.done()])
    assert isinstance(refused.exception(), openai.RateLimitError)
    return [future for future in asked if future is not refused]


def test_a_switch_serves_the_old_engines_queue_first(stand_ins, gateway, eventually):
    process = gateway({"a": model("a", {"faults": ["pause"]}, max_in_flight=1, max_queue=3), "b": model("b")})
    running = stream(process, "a")
    with ThreadPoolExecutor(5) as threads:
        asked = queued(process, threads, "a", eventually)
        asked.append(threads.submit(lambda: text(stream(process, "b"))))
        eventually(lambda: process.stderr.readline().startswith("Stopping a"))
        stand_ins.server().call("/release", {})
        assert text(running) == asked[-1].result() == " word" * 5
        eventually(lambda: len(stand_ins.starts) > 2 or all(future.done() for future in asked))
        process.terminate()  # a second engine for a would pause again
    assert [start["model"] for start in stand_ins.starts] == ["org/a", "org/b"]
    assert [future.result() for future in asked] == [" word" * 5] * 4


@pytest.mark.parametrize("ending", ["killed", "cut off"])
def test_the_queue_of_an_engine_that_ends_goes_to_the_next_one(stand_ins, gateway, eventually, ending):
    models = {"a": model("a", {"faults": ["pause"]}, max_in_flight=1, max_queue=3), "b": model("b")}
    process = gateway(models, drain_timeout=0.2)
    running = stream(process, "a")
    with ThreadPoolExecutor(4) as threads:
        asked = queued(process, threads, "a", eventually)
        if ending == "killed":
            os.kill(stand_ins.starts[0]["pid"], signal.SIGKILL)
        else:
            assert text(stream(process, "b")) == " word" * 5
        with pytest.raises(openai.APIError, match="stopped before"):
            text(running)
        for _ in range(2):
            eventually(lambda: process.stderr.readline().startswith("a is ready"))
        stand_ins.server().call("/release", {})
        assert [future.result() for future in asked] == [" word" * 5] * 3


def test_a_silent_engine_is_kept_while_it_answers_and_replaced_once_frozen(stand_ins, gateway):
    process = gateway({"a": model("a", {"faults": [None, "stall"]})}, timeout=3)
    assert text(stream(process, "a")) == " word" * 5
    with pytest.raises(openai.APIError, match="was silent for 3 s") as silence:
        text(stream(process, "a"))
    assert silence.value.code == "engine_timeout"
    assert text(stream(process, "a")) == " word" * 5 and len(stand_ins.starts) == 1

    os.kill(stand_ins.starts[0]["pid"], signal.SIGSTOP)
    with pytest.raises(openai.InternalServerError, match="was silent for 3 s"):
        stream(process, "a")
    os.kill(stand_ins.starts[0]["pid"], signal.SIGCONT)  # so that stopping it takes no grace period
    assert text(stream(process, "a")) == " word" * 5 and len(stand_ins.starts) == 2


def test_a_client_that_stops_reading_loses_its_place(stand_ins, gateway, eventually):
    process = gateway({"a": model("a", {"tokens_per_chunk": 200, "most_tokens": 10**9}, max_in_flight=1)}, timeout=3)
    text(stream(process, "a"))
    body = json.dumps({"model": "a", "prompt": "x", "stream": True, "max_tokens": 10**9}).encode()
    with socket.create_connection(("127.0.0.1", urlsplit(process.url).port)) as deaf:
        deaf.sendall(b"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\n")
        deaf.sendall(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))
        eventually(lambda: stand_ins.server().state["cancelled"] == 1)
        assert text(stream(process, "a")) == " word" * 5


def test_an_engine_gets_the_key_that_its_environment_gives_it(stand_ins, gateway, monkeypatch):
    monkeypatch.setenv("VLLM_API_KEY", "inherited")
    process = gateway({"a": model("a"), "b": model("b", env={"VLLM_API_KEY": "own"})})
    for name, key in (("a", "inherited"), ("b", "own")):
        assert text(stream(process, name)) == " word" * 5
        assert stand_ins.server().state["keys"] == [f"Bearer {key}"]


def test_an_idle_engine_is_stopped_and_started_again(stand_ins, gateway, eventually):
    process = gateway({"a": model("a", {"tpot": 0.2}, idle_timeout=0.1)})
    for starts in (1, 2):
        assert text(stream(process, "a")) == " word" * 5 and len(stand_ins.starts) == starts
        eventually(lambda: not stand_ins.survivors)


def test_engine_failures_reach_the_client_and_the_next_request_succeeds(stand_ins, gateway):
    faults = ["close", "half_event", "reset", "429", "stall"]
    process = gateway({"a": model("a", {"faults": faults}), "bad": model("crash")})
    for message in ["stopped before the reply was complete"] * 3 + ["slow down"]:
        with pytest.raises(openai.APIError, match=message):
            text(stream(process, "a"))
    chunks = stream(process, "a")
    os.kill(stand_ins.starts[0]["pid"], signal.SIGKILL)
    with pytest.raises(openai.APIError, match="stopped before"):
        text(chunks)
    assert process.client.completions.create(model="a", prompt="x").choices[0].text == "whole"
    with pytest.raises(openai.InternalServerError, match="The engine for bad did not start"):
        stream(process, "bad")
    process.terminate()
    assert "CUDA out of memory" in process.stderr.read() and not stand_ins.survivors


def test_a_model_that_cannot_start_is_tried_once_and_the_healthy_one_comes_back(stand_ins, gateway, eventually):
    process = gateway({"a": model("a"), "bad": model("crash")})
    assert text(stream(process, "a")) == " word" * 5
    for _ in range(3):
        with pytest.raises(openai.InternalServerError, match="bad did not start") as refusal:
            process.client.with_options(max_retries=2).completions.create(model="bad", prompt="x")
        assert 1 <= int(refusal.value.response.headers["Retry-After"]) <= 30
    eventually(lambda: len(stand_ins.starts) == 3)  # with no request for it
    assert text(stream(process, "a")) == " word" * 5
    assert [start["model"] for start in stand_ins.starts] == ["org/a", "org/crash", "org/a"]


def test_a_failed_start_is_tried_again_after_a_wait_that_doubles(stand_ins, gateway, eventually):
    process = gateway({"bad": model("crash")}, start_backoff=1)

    def wait():
        return send(process, '{"model": "bad"}')[1]["error"]["message"].rpartition(" in ")[2]

    assert wait() == "1 s."
    eventually(lambda: wait() == "2 s.")
    assert len(stand_ins.starts) == 2


def test_a_model_whose_program_has_gone_stops_no_other(stand_ins, gateway):
    process = gateway({"a": model("a"), "gone": model("b", engine="trtllm")})
    text(stream(process, "a"))
    (stand_ins.folder / "trtllm-serve").unlink()
    assert send(process, '{"model": "gone"}')[0] == 503
    assert text(stream(process, "a")) == " word" * 5 and len(stand_ins.starts) == 1


def test_an_upstream_takes_no_engines_place_and_a_log_lies_beside_the_config(stand_ins, fake, gateway, tmp_path):
    process = gateway({"a": model("a", log="a.log"), "far": {"url": fake.url}})
    assert [text(stream(process, name)) for name in ("a", "far", "a")] == [" word" * 5] * 3
    process.terminate()
    assert process.wait(60) == 0 and len(stand_ins.starts) == 1 and "starting" in (tmp_path / "a.log").read_text()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_engine_outlives_the_gateway(stand_ins, gateway, eventually, number):
    process = gateway({"a": model("a"), "slow": model("hang")}, max_loaded=2)
    text(stream(process, "a"))
    with pytest.raises(openai.APITimeoutError):
        process.client.completions.create(model="slow", prompt="x", timeout=2)
    eventually(lambda: len(stand_ins.survivors) == 4)
    process.send_signal(number)
    assert process.wait(60) == (-9 if number == signal.SIGKILL else 0)
    eventually(lambda: not stand_ins.survivors)
    assert "Traceback" not in process.stderr.read()


def test_switch_measures_cold_warm_and_switch(stand_ins, write_config, cli, tmp_path):
    config = write_config({"a": model("a"), "b": model("b"), "c": model("crash"), "d": {"url": "localhost:1"}})
    done = cli("switch", config, "--models", "a,b", "--rounds", 1, "--json", tmp_path / "out.json")
    result = json.loads((tmp_path / "out.json").read_text())
    assert [(switch["from"], switch["to"]) for switch in result["switches"]] == [("a", "b"), ("b", "a")]
    assert [start["model"][-1] for start in stand_ins.starts] == list("abba") and not stand_ins.survivors
    assert result["models"]["a"]["cold_ttft_ms"]["p50"] > 50 and "b to a" in done.stdout
    assert cli("switch", config, "--models", "c").returncode == 1
    assert "must be one of a, b, c" in cli("switch", config, "--models", "d").stderr


A = '[models.a]\nengine = "vllm"\nmodel = "m"\n'


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ("", "models needs at least one table"),
        ("port = \n" + A, r"is not TOML.*line 1"),
        ("prot = 1\n" + A, r"prot is not a known key \(did you mean port\?\)"),
        ('port = "80"\n' + A, "port must be a whole number"),
        ('host = "0.0.0.0"\n' + A, "host 0.0.0.0 can be reached from other machines"),
        ('host = "0.0.0.0"\napi_key = ""\n' + A, "api_key must be a non-empty string"),
        ('api_key_env = "NOT_SET_ANYWHERE"\n' + A, "api_key_env names a variable that is not set"),
        (A + "contxt = 5", r"models.a.contxt is not a known key \(did you mean context\?\)"),
        (A + "context = 0", "models.a.context must be a whole number"),
        (A + "max_queue = -1", "models.a.max_queue must be"),
        (A + 'idle_timeout = "5m"', "models.a.idle_timeout must be"),
        (A + 'executable = "/no/such/program"', "models.a.executable is wrong or missing"),
        (A.replace("vllm", "vlm"), "models.a.engine must be one of"),
        (A.replace("vllm", "ollama") + "memory_fraction = 0.5", "models.a.memory_fraction cannot be set for Ollama"),
        (A.replace("vllm", "llamacpp"), "models.a.model must be a GGUF file"),
        ('[models.a]\nengine = "vllm"', "models.a.model is missing"),
        ("start_backoff = -1\n" + A, "start_backoff must be"),
        (A + 'url = "localhost:1"', "models.a.url cannot be set beside engine"),
        ('[models.a]\nurl = "ftp://localhost"', "models.a.url must look like"),
        ('[models.a]\nurl = "localhost:1"\ncontext = 5', "models.a.context is not a known key"),
        ('[models.a]\nurl = "localhost:1"\napi_key_env = "NOT_SET_ANYWHERE"', "models.a.api_key_env names a variable"),
        ("[models]\na = 3", "models.a must be a table"),
        (A.replace("models.a", "models.qwen2.5"), r'\[models."qwen2.5"\]'),
    ],
)
def test_a_mistake_in_the_config_names_its_key(stand_ins, tmp_path, toml, message):
    (tmp_path / "gateway.toml").write_text(toml)
    with pytest.raises(HarnessError, match=f"gateway.toml.*{message}"):
        read_config(tmp_path / "gateway.toml")


def test_the_config_takes_its_key_from_the_environment_and_paths_from_beside_it(stand_ins, tmp_path, monkeypatch):
    monkeypatch.setenv("GATEWAY_KEY", "hush")
    (tmp_path / "m").mkdir()
    (tmp_path / "vllm").mkdir()  # the engine's virtual environment, say, and not its program
    (tmp_path / "gateway.toml").write_text(
        'host = "0.0.0.0"\napi_key_env = "GATEWAY_KEY"\n' + A + 'executable = "vllm"', encoding="utf-8-sig"
    )
    config = read_config(tmp_path / "gateway.toml")
    assert (config.api_key, config.models["a"].engine.model) == ("hush", str(tmp_path / "m"))
