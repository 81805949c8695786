"""Commands, and the life of an engine's processes, with stand-ins for vLLM and TensorRT-LLM."""

import json
import re
import signal
import socket
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from simsearch.llm import Engine, EngineError, HarnessError, Load, Workload, launch, launch_command, native, run
from simsearch.llm._engines import process

COMMON = {"context": 1024, "max_running": 8}
ON_GPUS = {**COMMON, "prefix_cache": False, "memory_fraction": 0.7, "tensor_parallel": 2}
SMALL = Workload(requests=3, input_tokens=8, output_tokens=4)


@pytest.mark.parametrize(
    ("engine", "parts"),
    [
        (
            Engine("sglang", "m", **ON_GPUS, api_key="hush", extra_args=["--dtype", "half"]),
            [
                "SGLANG_HOST_IP=127.0.0.1 sglang serve m --host 127.0.0.1 --port 30000 --context-length 1024",
                "--max-running-requests 8 --mem-fraction-static 0.7 --tp-size 2 --api-key '***'",
                "--disable-radix-cache --dtype half",
            ],
        ),
        (
            Engine("llama.cpp", "a b.gguf", **COMMON, prefix_cache=False, tensor_parallel=2, api_key="hush"),
            [
                "LLAMA_API_KEY='***' llama-server -m 'a b.gguf' --host 127.0.0.1 --port 8080 -c 8192 -np 8",
                "--offline --no-cache-prompt -sm layer -ts 1,1",
            ],
        ),
        (
            Engine("ollama", "m", **COMMON, executable="/opt/ollama", port=9000),
            [
                "OLLAMA_HOST=127.0.0.1:9000 OLLAMA_NO_CLOUD=1",
                "OLLAMA_CONTEXT_LENGTH=1024 OLLAMA_NUM_PARALLEL=8 /opt/ollama serve",
            ],
        ),
    ],
)
def test_commands(engine, parts):
    command = launch_command(engine)
    assert all(part in command for part in parts), command
    assert "hush" not in command + repr(engine)


@pytest.mark.parametrize(
    ("name", "setting", "value"),
    [
        ("trtllm", "api_key", "k"),
        ("llamacpp", "memory_fraction", 0.5),
        ("ollama", "memory_fraction", 0.5),
        ("ollama", "prefix_cache", False),
        ("ollama", "tensor_parallel", 2),
        ("ollama", "api_key", "k"),
        ("ollama", "extra_args", ["-v"]),
        ("vllm", "extra_args", ["--host=0.0.0.0"]),
        ("vllm", "extra_args", "--one-string"),
        ("vllm", "memory_fraction", 90),
        ("vllm", "context", True),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_an_error(name, setting, value):
    with pytest.raises(HarnessError, match=f"^{setting} "):
        launch_command(Engine(name, "m", **{setting: value}))


def test_every_key_in_the_extra_arguments_and_the_environment_is_hidden():
    args = ["--api-key", "hush-1", "hush-2", "--dtype", "half", "--hf-token=hush-3", "-q", "awq"]
    command = launch_command(Engine("vllm", "m", extra_args=args, env={"AWS_SECRET_ACCESS_KEY": "hush-4"}))
    assert "hush" not in command and "--dtype half" in command and command.endswith("-q awq")


@pytest.mark.parametrize(("context", "batch"), [(8192, None), (32768, 32768)])
def test_trtllm_admits_prompts_as_long_as_its_context(stand_ins, word_tokenizer, context, batch):
    workload = Workload(requests=1, output_tokens=2, tokenizer=word_tokenizer)
    for measure in (run, native):
        assert measure(Engine("trtllm", "m", context=context), workload)["completed"] == 1
    assert [start["max_num_tokens"] for start in stand_ins.starts] == [batch, batch]


@pytest.mark.parametrize(
    ("extra", "too_old", "checked"),
    [("vllm", "0.9.2", "0.35.0"), ("sglang", "0.5.23", "1.0.1"), ("trtllm", "1.2.1", "1.3.0rc29")],
)
def test_the_extras_admit_only_releases_that_have_what_is_used(extra, too_old, checked):
    project = (Path(__file__).parents[2] / "pyproject.toml").read_text()
    (listed,) = re.findall(rf"^{extra} = (.*)", project, re.MULTILINE)
    assert list(Requirement(json.loads(listed)[-1]).specifier.filter([too_old, checked])) == [checked]


def test_trtllm_takes_one_config_file():
    own = ["--config", "mine.yaml"]
    assert "extra_llm_api_options" not in launch_command(Engine("trtllm", "m", extra_args=own))
    with pytest.raises(HarnessError, match="enable_block_reuse"):
        launch_command(Engine("trtllm", "m", extra_args=own, prefix_cache=False))


@pytest.mark.parametrize("api", ["completions", "chat"])
@pytest.mark.parametrize("name", ["vllm", "trtllm"])
def test_launch_and_stream(stand_ins, name, api):
    key = {"api_key": "hush-hush"} if name == "vllm" else {}
    engine = Engine(name, "org/model", **ON_GPUS, **key, env={"STAND_IN": '{"ttft": 1}'})
    result = run(engine, Workload(requests=3, output_tokens=4, api=api), Load(warmup=0))
    assert (result["engine"], result["completed"], result["output_tokens"]) == (name, 3, 12)
    assert result["cold_start_s"] > 0 and result["versions"]["engine"] == "0.0-fake"
    assert [result["engine_metrics"][gauge]["max"] for gauge in ("waiting", "running", "kv_usage")] == [3, 2, 0.25]
    assert "hush-hush" not in json.dumps(result)

    (start,) = stand_ins.starts
    assert start["host"] == "127.0.0.1" and start["env"][f"{name.upper()}_NO_USAGE_STATS"] == "1"
    if name == "vllm":
        flags = ("max_model_len", "max_num_seqs", "gpu_memory_utilization", "tensor_parallel_size")
        assert start["no_enable_prefix_caching"]
    else:
        flags = ("max_seq_len", "max_batch_size", "kv_cache_free_gpu_memory_fraction", "tp_size")
        assert start["config"]["kv_cache_config"]["enable_block_reuse"] is False
    assert [start[flag] for flag in flags] == [1024, 8, 0.7, 2]
    assert not stand_ins.survivors


@pytest.mark.parametrize(
    ("model", "timeout", "message"),
    [("crash", 60, "status 1 while starting.*CUDA out of memory"), ("hang", 3, "not ready after 3 s")],
)
def test_a_failed_start_shows_the_log_and_leaves_nothing(stand_ins, model, timeout, message):
    with pytest.raises(EngineError, match=f"(?s){message}") as raised:
        run(Engine("vllm", model, api_key="hush-hush", start_timeout=timeout), SMALL)
    assert "hush-hush" not in str(raised.value) and not stand_ins.survivors


def test_a_key_that_the_engine_inherits_is_sent_and_never_written(stand_ins, monkeypatch):
    monkeypatch.setenv("VLLM_API_KEY", "hush-hush")
    result = run(Engine("vllm", "m"), SMALL)
    assert result["completed"] == 3 and "hush-hush" not in json.dumps(result)


def test_an_engine_that_dies_in_the_run_leaves_a_result_and_its_log(stand_ins):
    engine = Engine("vllm", "m", env={"STAND_IN": '{"faults": [null, "die"]}'})
    result = run(engine, SMALL, Load(concurrency=1, warmup=0))
    assert (result["completed"], result["failures"], result["interrupted"]) == (1, {"connection": 2}, True)
    assert "fell off the bus" in result["warnings"][-1] and not stand_ins.survivors


def test_an_engine_that_dies_in_the_warm_up_is_not_mistaken_for_a_missing_tokenizer(stand_ins):
    engine = Engine("vllm", "m", env={"STAND_IN": '{"faults": ["die"], "tokenizes": true}'})
    with pytest.raises(EngineError, match=r"(?s)vLLM exited with status 3.*fell off the bus"):
        run(engine, SMALL)
    assert not stand_ins.survivors


def test_the_engines_output_is_shown_and_kept_as_it_comes_without_its_keys(stand_ins, spawn, eventually, tmp_path):
    log = tmp_path / "engine.log"
    log.write_text("an earlier start\n")
    keys = ["--api-key", "hush-hush", "--engine-args", "--hf-token=hush-too"]
    child = spawn("run", "--engine", "vllm", "--model", "hang", "--engine-log", log, *keys)
    eventually(lambda: "compiling kernels" in log.read_text())
    assert child.poll() is None
    child.terminate()
    shown, kept = child.communicate()[1], log.read_text()
    assert kept.startswith("an earlier start\nstarting") and "'--hf-token=***'] and ***" in kept
    assert "compiling kernels" in shown and "\x1b" not in shown and "hush" not in shown + kept


def test_the_log_holds_an_engines_last_words_and_a_bad_path_starts_nothing(stand_ins, cli, tmp_path):
    args = ["run", "--engine", "vllm", "--model", "crash", "--engine-log"]
    assert "it is a folder" in cli(*args, tmp_path).stderr
    assert "--engine-log needs a file of its own" in cli(*args, tmp_path / "a", "--json", tmp_path / "a").stderr
    assert not stand_ins.starts and cli(*args, tmp_path / "new" / "log").returncode == 1
    assert (tmp_path / "new" / "log").read_text().endswith("CUDA out of memory\n")


def test_an_engine_that_ignores_sigterm_is_killed(stand_ins, monkeypatch):
    monkeypatch.setattr(process, "_GRACE_S", 0.2)
    with pytest.raises(ZeroDivisionError), launch(Engine("vllm", "stubborn")):
        assert len(stand_ins.survivors) == 2
        raise ZeroDivisionError
    assert not stand_ins.survivors


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_engine_outlives_the_command(stand_ins, spawn, eventually, number):
    child = spawn("run", "--engine", "vllm", "--model", "hang")
    eventually(lambda: stand_ins.starts)
    child.send_signal(number)
    assert child.wait(60) == (-9 if number == signal.SIGKILL else 130)
    eventually(lambda: not stand_ins.survivors)
    assert "Traceback" not in child.stderr.read()


def test_a_taken_port_is_not_mistaken_for_the_engine(stand_ins):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(HarnessError, match=r"port \d+ cannot be used"):
        run(Engine("vllm", "m", port=taken.getsockname()[1]))
    assert not stand_ins.starts


def test_a_missing_program_says_how_to_get_it(tmp_path):
    with pytest.raises(EngineError, match=r'pip install "\.\[sglang\]"'):
        run(Engine("sglang", "m", executable=tmp_path / "sglang"))


@pytest.mark.parametrize("kind", ["jsonl", "sharegpt"])
def test_a_bad_file_is_found_before_the_engine_starts(stand_ins, tmp_path, kind):
    (tmp_path / "bad.jsonl").write_text("{")
    with pytest.raises(HarnessError, match="line 1"):
        run(Engine("vllm", "m"), Workload(kind, dataset=tmp_path / "bad.jsonl"))
    assert not stand_ins.starts
