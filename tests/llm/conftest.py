"""Imports nothing of the harness at the top, so that the GPU test runs where only part of the extra is installed."""

import json
import os
import shutil
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import pytest

HERE = Path(__file__).parent


class Fake:
    """A handle on fake_server.py."""

    def __init__(self, url):
        self.url = url

    def call(self, route, body=None):
        data = None if body is None else json.dumps(body).encode()
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(self.url + route, data, 30) as response:
            return json.load(response)

    def behave(self, **behaviour):
        from simsearch.llm import Server

        self.call("/control", behaviour)
        return Server(self.url, "fake", api_key=behaviour.get("api_key"))

    @property
    def state(self):
        return self.call("/state")

    @property
    def prompts(self):
        return [body.get("prompt") or body["messages"] for body in self.state["seen"]]


@pytest.fixture(scope="session")
def fake_url():
    with subprocess.Popen([sys.executable, HERE / "fake_server.py"], stdout=subprocess.PIPE, text=True) as server:
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}"
        finally:
            server.kill()


@pytest.fixture
def fake(fake_url):
    handle = Fake(fake_url)
    handle.behave()
    return handle


class StandIns:
    """Programs named as vLLM's and TensorRT-LLM's are, and the record of their starts."""

    def __init__(self, folder):
        self.folder, self.log = folder, folder / "starts.jsonl"
        self.log.touch()
        for name in ("vllm", "trtllm-serve", "trtllm-bench"):
            (folder / name).write_text(f'#!/bin/sh\nexec "{sys.executable}" "{HERE / "stand_in.py"}" {name} "$@"\n')
            (folder / name).chmod(0o755)

    @property
    def starts(self):
        return [json.loads(line) for line in self.log.read_text().split("\n")[:-1]]

    def server(self, start=-1):
        return Fake(f"http://127.0.0.1:{self.starts[start]['port']}")

    @property
    def survivors(self):
        return [start[role] for start in self.starts for role in ("pid", "worker") if is_running(start.get(role))]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] not in "ZX"
    except (FileNotFoundError, ProcessLookupError):
        return False


@pytest.fixture
def stand_ins(tmp_path_factory, monkeypatch):
    if not Path("/proc/self/stat").exists():
        pytest.skip("reads process states from /proc")
    programs = StandIns(tmp_path_factory.mktemp("bin"))
    monkeypatch.setenv("PATH", f"{programs.folder}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("STAND_IN_LOG", str(programs.log))
    return programs


@pytest.fixture
def eventually():
    def wait(condition, seconds=60):
        deadline = time.monotonic() + seconds
        while not (value := condition()):
            assert time.monotonic() < deadline, "the condition never held"
            time.sleep(0.02)
        return value

    return wait


@pytest.fixture
def cli(capsys):
    from simsearch.llm._cli import main

    def call(*args):
        capsys.readouterr()
        status = main([str(arg) for arg in args])
        return subprocess.CompletedProcess(args, status, *capsys.readouterr())

    return call


@pytest.fixture
def spawn():
    """Starts the command line as a process, for tests that send it signals."""
    children = []
    # A shell starts background jobs with SIGINT ignored, and their children inherit that.
    script = "import runpy, signal; signal.signal(2, signal.default_int_handler); "
    script += "runpy.run_module('simsearch.llm', run_name='__main__')"

    def start(*args):
        command = [sys.executable, "-c", script, *map(str, args)]
        children.append(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True))
        return children[-1]

    yield start
    for child in children:
        child.kill()
        child.communicate()


@pytest.fixture(scope="session")
def word_tokenizer(tmp_path_factory):
    """A tokenizer.json that counts as the fake server does."""
    parts = dict.fromkeys(["truncation", "padding", "normalizer", "post_processor", "decoder"])
    parts |= {"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "WhitespaceSplit"}}
    parts["model"] = {"type": "WordLevel", "vocab": {"?": 0}, "unk_token": "?"}
    path = tmp_path_factory.mktemp("tokenizer") / "tokenizer.json"
    path.write_text(json.dumps(parts))
    return str(path)


@pytest.fixture(scope="session")
def model_folder(tmp_path_factory):
    def write(config, files=()):
        folder = tmp_path_factory.mktemp("model")
        for name, content in {"config.json": config, **dict(files)}.items():
            (folder / name).write_text(json.dumps(content))
        return folder

    return write


@pytest.fixture(scope="session")
def vllm_folder():
    folder = os.environ.get("SIMSEARCH_TEST_VLLM_FOLDER")
    return Path(folder) if folder else pytest.skip("opt-in: run scripts/vllm-without-gpu")


def require(found, what):
    if not found:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs {what}: source .ci/llm-setup")
    return found


@pytest.fixture
def openssl():
    return require(shutil.which("openssl"), "the openssl program")


@pytest.fixture(scope="session")
def smol():
    """The folder of SmolLM2-135M-Instruct."""
    return Path(require(os.environ.get("SIMSEARCH_TEST_MODELS"), "the test model")) / "smol"


@pytest.fixture(scope="session")
def smol_gguf(smol):
    require(shutil.which("llama-server"), "llama.cpp")
    require(shutil.which("ollama"), "Ollama")
    return str(smol.with_name("smol-Q8_0.gguf"))


@pytest.fixture(scope="session")
def llamacpp(smol_gguf):
    from simsearch.llm import Engine

    # One thread: llama.cpp's threads spin for each other, and crawl when a core is taken.
    return Engine("llamacpp", smol_gguf, context=512, max_running=2, extra_args=["-t", "1"])


@pytest.fixture
def write_config(tmp_path):
    """Writes a gateway's TOML file from its top-level settings and a table for each model."""

    def toml(value):
        if isinstance(value, dict):
            return "{" + ", ".join(f"{json.dumps(key)} = {toml(item)}" for key, item in value.items()) + "}"
        return json.dumps(value)

    def write(models, **settings):
        table = {"port": 0, **settings, "models": models}
        (tmp_path / "gateway.toml").write_text("".join(f"{key} = {toml(value)}\n" for key, value in table.items()))
        return tmp_path / "gateway.toml"

    return write


@pytest.fixture
def gateway(write_config, spawn):
    """Starts a gateway process. It has `.url`, `.client` from the official `openai` package, and plain `.http`."""
    import openai

    started = []

    def start(models, **settings):
        process = spawn("gateway", write_config(models, **settings))
        line = next((line for line in process.stderr if line.startswith(("Serving", "simsearch"))), "")
        assert line.startswith("Serving"), line
        process.url = line.split()[-1]
        process.http = direct = openai.DefaultHttpxClient(trust_env=False, base_url=process.url.removesuffix("/v1"))
        key = settings.get("api_key", "none")
        process.client = openai.OpenAI(
            base_url=process.url, api_key=key, max_retries=0, timeout=120, http_client=direct
        )
        started.append(process)
        return process

    yield start
    for process in started:
        process.client.close()
        process.terminate()
        process.wait(60)


@pytest.fixture
def check_other_apis():
    """Streams a response and a message from a real engine, through a gateway."""

    def check(process, name):
        events = list(process.client.responses.create(model=name, input="Hello", max_output_tokens=8, stream=True))
        assert events[-1].type in ("response.completed", "response.incomplete") and events[-1].response.model == name
        assert any(event.type == "response.output_text.delta" for event in events)
        body = {"model": name, "messages": [{"role": "user", "content": "Hello"}], "max_tokens": 8, "stream": True}
        lines = process.http.post("/v1/messages", json=body).text.splitlines()
        events = [json.loads(line[5:]) for line in lines if line.startswith("data:")]
        assert (events[0]["message"]["model"], events[-1]["type"]) == (name, "message_stop")
        assert any(event["type"] == "content_block_delta" for event in events)

    return check
