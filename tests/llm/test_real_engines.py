"""llama.cpp and Ollama, always. SGLang and vLLM, when a variable names their program."""

import json
import os
import shlex
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from simsearch.llm import Engine, EngineError, HarnessError, Load, Server, Workload, launch, launch_command, native, run

SMALL = Workload(requests=4, input_tokens=40, output_tokens=8)
SHARED = Workload("shared-prefix", requests=3, prefix_tokens=64, input_tokens=4, output_tokens=2)
IN_TURN = Load(concurrency=1, warmup=0)
SEEDED = Load(keep_cache=True)  # the same prompts each time, so that the replies are too


def program(variable):
    return os.environ.get(variable) or pytest.skip(f"opt-in: set {variable} to the engine's program")


def check_prefix_isolation(server):
    for _ in range(2):
        cached = [record["cached_tokens"] for record in run(server, SHARED, IN_TURN)["requests"]]
        assert cached[0] < 4 and min(cached[1:]) >= 64


def test_llamacpp(llamacpp):
    with launch(replace(llamacpp, api_key="hush-hush")) as server:
        result = run(server, SMALL, SEEDED)
        assert (result["completed"], result["input_tokens"], result["output_tokens"]) == (4, 160, 32)
        assert (result["precision"], result["client"]["tokenizer"]) == ("q8_0", "server")
        assert result["tpot_ms"]["p50"] > 0 and result["versions"]["engine"] and "hush-hush" not in json.dumps(result)
        check_prefix_isolation(server)

        found = run(Server(server.url, api_key="hush-hush"), replace(SMALL, api="chat", requests=1), SEEDED)
        assert (found["engine"], found["precision"], found["output_tokens"]) == ("llamacpp", "q8_0", 8)
        assert run(Server(server.url), SMALL, IN_TURN)["failures"] == {"http_401": 4}
        too_long = run(server, replace(SMALL, input_tokens=600, requests=1), IN_TURN)
        assert "exceeds the available context size (512 tokens)" in too_long["requests"][0]["error"]


def test_llamacpp_without_its_prefix_cache(llamacpp):
    assert run(replace(llamacpp, prefix_cache=False), SHARED, IN_TURN)["cached_tokens"] == 0


def test_ollama(smol, smol_gguf):
    with launch(Engine("ollama", smol_gguf, context=256, max_running=2)) as server:
        result = run(server, replace(SMALL, tokenizer=smol), SEEDED)
        assert (result["completed"], result["precision"], result["cached_tokens"]) == (4, "q8_0", None)
        assert 4 <= result["output_tokens"] <= 32 and result["cold_start_s"] > 0 and result["versions"]["engine"]
        cut = run(Server(server.url, server.model), replace(SMALL, input_tokens=400, requests=1), IN_TURN)
        assert cut["engine"] == "ollama" and cut["requests"][0]["server_input_tokens"] <= 256


def test_a_model_that_the_engine_cannot_load(smol_gguf, tmp_path):
    (tmp_path / "bad.gguf").write_text("not a model")
    with pytest.raises(EngineError, match=r"(?s)llama.cpp exited.*failed to load model"):
        run(Engine("llamacpp", tmp_path / "bad.gguf"))
    with pytest.raises(HarnessError, match="is not a file"):
        run(Engine("llamacpp", tmp_path / "missing.gguf"))
    with pytest.raises(EngineError, match="ollama pull absent"):
        run(Engine("ollama", "absent", env={"OLLAMA_MODELS": str(tmp_path)}))


@pytest.mark.optin
def test_sglang_on_the_cpu():
    cpu = "--device cpu --dtype float32 --chat-template chatml --attention-backend torch_native"
    cpu += " --sampling-backend pytorch --disable-overlap-schedule --max-total-tokens 4096"
    executable = program("SIMSEARCH_TEST_SGLANG")
    model = os.environ.get("SIMSEARCH_TEST_SGLANG_MODEL", "distilbert/distilgpt2")
    settings = {"context": 1024, "max_running": 4, "tensor_parallel": 1, "api_key": "hush-hush"}
    engine = Engine("sglang", model, **settings, executable=executable, extra_args=cpu.split())
    with launch(replace(engine, env={"TORCHDYNAMO_DISABLE": "1"})) as server:
        result = run(server, replace(SMALL, output_tokens=32))
        assert (result["completed"], result["input_tokens"], result["output_tokens"]) == (4, 160, 128)
        assert result["precision"] == "f32" and result["versions"]["engine"] and result["engine_metrics"]["kv_usage"]
        assert run(server, replace(SMALL, api="chat"))["output_tokens"] == 32
        check_prefix_isolation(server)
        theirs = native(server, SMALL, Load(concurrency=2), tool="sglang", executable=executable)
        assert (theirs["completed"], theirs["input_tokens"], theirs["output_tokens"]) == (4, 160, 32)
        assert theirs["e2e_ms"]["p50"] > theirs["ttft_ms"]["p50"] > 0


PARSE = """
import json, sys
from vllm import platforms
from vllm.platforms.cpu import CpuPlatform
platforms.current_platform = CpuPlatform()
from vllm.entrypoints.cli.serve import ServeSubcommand
from vllm.utils.argparse_utils import FlexibleArgumentParser
parser, serve = FlexibleArgumentParser(), ServeSubcommand()
serve.subparser_init(parser.add_subparsers(dest="subparser"))
args = parser.parse_args(sys.argv[1:])
serve.validate(args)
print(json.dumps(vars(args), default=str))
"""


@pytest.mark.optin
def test_vllms_own_parser_accepts_the_command():
    python = Path(program("SIMSEARCH_TEST_VLLM")).with_name("python")
    engine = Engine(
        "vllm", "m", context=1024, max_running=8, prefix_cache=False, memory_fraction=0.7, tensor_parallel=2
    )
    words = shlex.split(launch_command(engine))
    env = os.environ | dict(word.split("=") for word in words[: words.index("vllm")])
    done = subprocess.run(
        [python, "-c", PARSE, *words[words.index("serve") :]], env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    expected = {"model_tag": "m", "host": "127.0.0.1", "max_model_len": 1024, "max_num_seqs": 8}
    expected |= {"enable_prefix_caching": False, "gpu_memory_utilization": 0.7, "tensor_parallel_size": 2}
    assert expected.items() <= json.loads(done.stdout.splitlines()[-1]).items()


@pytest.mark.optin
def test_vllms_own_tool_against_llamacpp(llamacpp, smol):
    executable = program("SIMSEARCH_TEST_VLLM")
    load = Load(rate=2, arrival="constant", max_in_flight=2)
    result = native(llamacpp, replace(SMALL, tokenizer=smol), load, tool="vllm", executable=executable)
    assert (result["completed"], result["input_tokens"], result["output_tokens"]) == (4, 160, 32)
    assert result["e2e_ms"]["max"] > result["ttft_ms"]["p50"] > 0
