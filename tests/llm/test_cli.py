import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
import threading

import pytest

import simsearch.llm
from simsearch.llm._report.columns import show


def test_run_writes_the_documented_result_and_never_the_key(fake, cli, tmp_path, word_tokenizer):
    fake.behave(api_key="hush-hush", faults=[None] * 5 + ["429"])
    out = tmp_path / "new" / "out.json"
    done = cli(
        *("run", "--url", f"{fake.url}/v1/", "--model", "fake", "--tokenizer", word_tokenizer, "--workload", "fixed"),
        *("--input-tokens", 12, "--output-tokens", 6, "--requests", 5, "--rate", 100, "--max-in-flight", 2),
        *("--warmup", 1, "--api-key", "hush-hush", "--json", out),
    )
    result = json.loads(out.read_text())
    assert (done.returncode, result["completed"], result["failed"], result["output_tokens"]) == (0, 4, 1, 24)
    assert result["output_tokens_per_s"] == pytest.approx(6 * result["requests_per_s"])
    for name in ("ttft_ms", "itl_ms", "e2e_ms", "queue_ms"):
        assert 0 <= result[name]["p50"] <= result[name]["p95"] <= result[name]["p99"] <= result[name]["max"]
    assert (
        len(result["requests"]) == 5 and result["settings"]["load"]["rate"] == 100 and result["versions"]["httptools"]
    )
    # The server echoed the key, and sent markup and a terminal escape.
    assert "Bearer *** <script>alert(1)</script> [/bold]" in done.stderr and "\x1b[2J" not in done.stderr
    assert "hush-hush" not in out.read_text() + done.stdout + done.stderr


def test_the_key_from_the_environment_and_json_on_standard_output(fake, cli, monkeypatch):
    fake.behave(api_key="hush")
    args = ("run", "--url", fake.url, "--requests", 1, "--json", "-")
    assert "--api-key is needed" in cli(*args).stderr
    monkeypatch.setenv("SIMSEARCH_API_KEY", "hush")
    assert json.loads(cli(*args).stdout)["model"] == "fake"


def test_warnings_are_printed_beside_json_on_standard_output(fake, cli):
    fake.behave(most_tokens=2)
    done = cli("run", "--url", fake.url, "--requests", 1, "--json", "-")
    assert json.loads(done.stdout)["completed"] == 1 and "shorter than requested" in done.stderr


def test_a_spacing_without_a_rate_is_remarked(fake, cli):
    args = ("run", "--url", fake.url, "--requests", 1, "--arrival", "constant")
    assert "--arrival has no effect" in cli(*args).stderr
    assert "--arrival" not in cli(*args, "--rate", 5).stderr


def test_the_result_does_not_replace_the_data_set(fake, cli, tmp_path):
    path = tmp_path / "prompts.json"
    path.write_text('{"prompt": "a"}')
    done = cli("run", "--url", fake.url, "--workload", "jsonl", "--dataset", path, "--json", path)
    assert (done.returncode, path.read_text()) == (2, '{"prompt": "a"}') and "would overwrite" in done.stderr


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_result_that_cannot_be_written_is_still_shown(fake, cli):
    done = cli("run", "--url", fake.url, "--requests", 1, "--json", "/dev/full")
    assert done.returncode == 2 and "cannot write /dev/full" in done.stderr and "TTFT" in done.stdout


@pytest.mark.parametrize("output", [(), ("--json", "-")])
def test_a_closed_pipe_ends_the_command_quietly(fake, spawn, output):
    child = spawn("run", "--url", fake.url, "--requests", 1, *output)
    child.stdout.close()
    assert child.wait(60) == 141 and "Error" not in child.stderr.read()


def test_a_name_the_server_does_not_list_is_remarked(fake, cli):
    assert "does not list the model 'fak'" in cli("run", "--url", fake.url, "--model", "fak", "--requests", 1).stderr


def test_a_run_with_no_success_fails_but_is_written(fake, cli, tmp_path):
    fake.behave(faults=["429"])
    assert cli("run", "--url", fake.url, "--requests", 2, "--json", tmp_path / "out.json").returncode == 1
    assert json.loads((tmp_path / "out.json").read_text())["failures"] == {"http_429": 2}


def test_ctrl_c_keeps_what_was_measured_and_the_earlier_result(fake, spawn, eventually, tmp_path):
    out = tmp_path / "out.json"
    out.write_text("earlier")
    fake.behave(faults=[None, None, "stall"])
    child = spawn("run", "--url", fake.url, "--concurrency", 1, "--warmup", 0, "--json", out)
    eventually(lambda: len(fake.prompts) == 3)
    child.send_signal(signal.SIGINT)
    assert child.wait(60) == 130 and out.read_text() == "earlier"
    result = json.loads((tmp_path / "out.json.interrupted").read_text())
    assert (result["completed"], result["interrupted"]) == (2, True)


def test_a_narrow_terminal_cuts_no_figure(fake, cli, monkeypatch, tmp_path):
    monkeypatch.setenv("COLUMNS", "30")
    done = cli("sweep", "--url", fake.url, "--requests", 2, "--out", tmp_path)
    (result,) = simsearch.llm.load_results(tmp_path)
    assert show(result["ttft_ms"]["p99"]) in done.stdout.split() and "…" not in done.stdout


def test_dry_run_starts_nothing(stand_ins, cli):
    done = cli("run", "--engine", "vllm", "--model", "m", "--engine-args", "--hf-token=hush", "--dry-run")
    assert "vllm serve m --host 127.0.0.1" in done.stdout and "hush" not in done.stdout and not stand_ins.starts


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("--requests 0", "--requests must be a whole number of at least 1, got 0"),
        ("--rate nan", "--rate must be a finite number above 0"),
        ("--rate 1 --concurrency 2", "--concurrency is a closed loop"),
        ("--duration 5", "--duration needs a rate or a concurrency"),
        ("--duration 0 --rate 1", "--duration must be a finite number above 0"),
        ("--think-time 1", "--think-time is the pause between turns"),
        ("--workload tools --turns 2", "--turns does not apply to the tools workload"),
        ("--speed 2", "--speed does not apply to the fixed workload"),
        ("--repeats 0", "--repeats must be a whole number"),
        ("--input-tokens 9-3", "--input-tokens must be a whole number, LOW-HIGH"),
        ("--input-tokens -3", "--input-tokens must be a whole number of at least 1"),
        ("--output-tokens normal:50", "--output-tokens must be a whole number, LOW-HIGH"),
        ("--output-tokens normal:50,5,40", "--output-tokens must be a whole number, LOW-HIGH"),
        ("--engine-log e.log", "--engine-log is for an engine that is started here"),
        ("--groups 2", "--groups does not apply to the fixed workload"),
        ("--workload jsonl", "--dataset is needed"),
        ("--workload jsonl --dataset missing.jsonl", "cannot read missing.jsonl"),
        ("--tokenizer ./missing", "--tokenizer cannot be loaded: ./missing does not exist"),
        ("--slo tft=5", "did you mean ttft?"),
        ("--slo 5", "as in ttft=500"),
        ('--extra-body {"stream":false}', "--extra-body must not set 'stream'"),
        ("--context 512", "--context is for an engine that is started here"),
        ("--engine vllm", "only one of them"),
        ("--json .", "it is a folder"),
        ("--url ftp://localhost", "--url must look like"),
        ("--url http://user:word@localhost", "must not hold a password"),
    ],
)
def test_bad_input_is_named_before_anything_is_sent(fake, cli, args, message):
    done = cli("run", "--url", fake.url, *args.split())
    assert done.returncode == 2 and message in done.stderr and not fake.prompts


def test_an_unreachable_server(cli):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        done = cli("run", "--url", f"127.0.0.1:{closed.getsockname()[1]}")
    assert done.returncode == 2 and "cannot reach" in done.stderr


@pytest.mark.parametrize("use", ["from simsearch.llm._cli import main; main(['run'])", "from simsearch.llm import run"])
def test_a_missing_extra_gives_the_install_command(use):
    script = f"import sys; sys.modules['aiohttp'] = None; {use}"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert 'pip install ".[llm]"' in done.stderr.splitlines()[-1]
    assert ("Traceback" in done.stderr) == ("main" not in use)


def test_the_api_is_complete_and_works_inside_an_event_loop(fake):
    assert all(callable(getattr(simsearch.llm, name)) for name in simsearch.llm.__all__)

    async def notebook():
        return simsearch.llm.run(fake.behave(), simsearch.llm.Workload(requests=2))

    assert asyncio.run(notebook())["completed"] == 2


def test_an_interruption_inside_an_event_loop_stops_the_requests(fake, eventually):
    server = fake.behave(faults=[None, "stall", None])

    def interrupt():
        eventually(lambda: len(fake.prompts) == 2)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    async def notebook():
        signal.signal(signal.SIGINT, signal.default_int_handler)  # as a notebook's kernel does for each cell
        threading.Thread(target=interrupt).start()
        with pytest.raises(KeyboardInterrupt) as raised:
            simsearch.llm.run(
                server, simsearch.llm.Workload(requests=3), simsearch.llm.Load(concurrency=1, warmup=0, timeout=30)
            )
        return raised.value.result

    handler = signal.getsignal(signal.SIGINT)
    try:
        result = asyncio.run(notebook())
    finally:
        signal.signal(signal.SIGINT, handler)
    assert (result["completed"], result["failed"], len(fake.prompts)) == (1, 0, 2)
