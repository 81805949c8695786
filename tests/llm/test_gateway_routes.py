"""The gateway's routes and APIs, with the fake server as its upstream."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from prometheus_client.parser import text_string_to_metric_families

pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")
POSTED = ["completions", "chat/completions", "embeddings", "responses", "messages", "messages/count_tokens"]
GUARDED = [("GET", path) for path in ("/v1/models", "/v1/models/m", "/metrics", "/health/", "/other")]
GUARDED += [("POST", f"/v1/{route}") for route in POSTED]


@pytest.mark.parametrize(
    ("settings", "wrong", "status", "right"),
    [
        ({"api_key": "hush"}, [{}, {"X-Api-Key": "wrong"}], 401, {"X-Api-Key": "hush"}),
        ({}, [{"Origin": "https://example.com"}, {"Host": "example.com"}], 403, {}),
    ],
)
def test_the_key_and_origin_rules_hold_everywhere_but_on_health(fake, gateway, settings, wrong, status, right):
    http = gateway({"m": {"url": fake.url}}, **settings).http
    for headers in wrong:
        assert {http.request(*route, json={"model": "m"}, headers=headers).status_code for route in GUARDED} == {status}
        assert http.get("/health", headers=headers).json() == {"status": "ok"}
    assert not fake.state["seen"]
    assert http.get("/metrics", headers=right).status_code == 200


def test_an_upstream_gets_its_own_name_and_key_which_no_client_sees(fake, gateway, monkeypatch):
    fake.behave(api_key="theirs", faults=[None, "429"])
    monkeypatch.setenv("THEIR_KEY", "theirs")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        models = {"org/m": {"url": f"{fake.url}/v1", "model": "fake", "api_key_env": "THEIR_KEY"}}
        client = gateway({**models, "down": {"url": f"127.0.0.1:{closed.getsockname()[1]}"}}, api_key="ours").client
        with pytest.raises(openai.InternalServerError, match="down cannot be reached"):
            client.completions.create(model="down", prompt="x")
    assert {chunk.model for chunk in client.completions.create(model="org/m", prompt="x", stream=True)} == {"org/m"}
    with pytest.raises(openai.RateLimitError, match=r"slow down, Bearer \*\*\*"):
        client.completions.create(model="org/m", prompt="x")
    assert fake.state["keys"] == ["Bearer theirs"] * 2 and fake.state["seen"][0]["model"] == "fake"
    assert client.models.retrieve("org/m") == client.models.list().data[0]
    with pytest.raises(openai.NotFoundError, match="There is no model 'org'"):
        client.models.retrieve("org")


@pytest.mark.parametrize(
    ("route", "holder", "end", "kind"),
    [
        ("responses", "response", "response.completed", "server_error"),
        ("messages", "message", "message_stop", "api_error"),
    ],
)
def test_responses_and_messages(fake, gateway, route, holder, end, kind):
    fake.behave(faults=[None, None, "close"])
    http = gateway({"m": {"url": fake.url.replace("127.0.0.1", "localhost"), "model": "fake", "api_key": "k3y"}}).http

    def post(**body):
        headers = {"anthropic-version": "2023-06-01", "x-api-key": "the client's"}
        return http.post(f"/v1/{route}", json={"model": "m", **body}, headers=headers)

    def events():
        blocks = [block.strip().splitlines() for block in post(stream=True).text.split("\n\n") if block]
        return {name.removeprefix("event: "): json.loads(data.removeprefix("data: ")) for name, data in blocks}

    expected = {"content": [{"type": "tool_use", "input": {"model": "estate"}}], "model": "m"}
    assert post().json() == expected
    assert events() == {"start": {"type": "start", holder: expected}, end: {"type": end}}
    broken = events()
    assert list(broken) == ["start", "error"]
    assert (broken["error"]["type"], broken["error"]["error"]["type"]) == ("error", kind)
    key = "k3y" if route == "messages" else None
    assert fake.state["keys"] == [{"x-api-key": key, "anthropic-version": "2023-06-01", "cookie": None}] * 3
    assert post(model="other").json().get("type") == ("error" if route == "messages" else None)


def test_metrics_follow_requests_and_starts(stand_ins, fake, gateway, eventually):
    fake.behave(faults=[None, "close", "pause", None])
    models = {"m": {"url": fake.url, "max_in_flight": 1, "max_queue": 1}, "bad": {"engine": "vllm", "model": "crash"}}
    http = gateway(models).http

    def post(name="m"):
        return http.post("/v1/completions", json={"model": name, "prompt": "x", "stream": True}).status_code

    def figures():
        families = text_string_to_metric_families(http.get("/metrics").text)
        samples = [sample for family in families for sample in family.samples]
        return {
            (s.name.removeprefix("simsearch_gateway_"), s.labels["model"], s.labels.get("outcome")): s.value
            for s in samples
        }

    assert [post(), post(), post("bad"), post("unknown")] == [200, 200, 503, 404]
    with ThreadPoolExecutor(2) as threads:
        held = [threads.submit(post) for _ in range(2)]
        eventually(lambda: figures()["requests_waiting", "m", None] == 1)
        assert figures()["requests_in_flight", "m", None] == 1 and post() == 429
        fake.call("/release", {})
    assert [future.result() for future in held] == [200, 200]
    expected = {("requests_total", "m", "ok"): 3, ("requests_total", "m", "engine_failed"): 1}
    expected |= {("requests_total", "m", "rate_limit_exceeded"): 1, ("requests_total", "bad", "engine_unavailable"): 1}
    expected |= {("engine_starts_total", "bad", "failed"): 1, ("engine_loaded", "bad", None): 0}
    expected |= {("first_chunk_seconds_count", "m", None): 3, ("requests_in_flight", "m", None): 0}
    assert expected.items() <= figures().items() and {name for _, name, _ in figures()} == {"m", "bad"}
