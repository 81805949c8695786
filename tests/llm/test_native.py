import pytest

from simsearch.llm import Engine, EngineError, HarnessError, Load, Workload, load_results, native, report, run
from simsearch.llm._native.tools import read_traffic


@pytest.fixture
def workload(word_tokenizer):
    return Workload(requests=6, input_tokens=10, output_tokens=5, tokenizer=word_tokenizer)


@pytest.mark.parametrize("name", ["vllm", "trtllm"])
def test_the_tools_report_takes_the_harnesss_form(stand_ins, fake, workload, tmp_path, name):
    result = native(Engine(name, "org/m", max_running=4), workload, Load(concurrency=3))
    totals = ("completed", "failed", "duration_s", "input_tokens", "output_tokens", "requests_per_s")
    assert [result[key] for key in totals] == [6, 0, 2, 60, 30, 3] and result["output_tokens_per_s"] == 15
    assert result["ttft_ms"] == {"mean": 55, "p50": 50, "p95": 95, "p99": 99, "max": 100}
    assert (result["tpot_ms"]["p50"], result["e2e_ms"]["p50"], result["queue_ms"]["p50"]) == (100, 200, None)
    start = stand_ins.starts[-1]
    assert start["max_concurrency" if name == "vllm" else "concurrency"] == 3 and not stand_ins.survivors

    ours = run(fake.behave(), workload)
    assert result.keys() == ours.keys()
    report([result, ours], tmp_path / "report.html")
    assert "The load tool differs" in (tmp_path / "report.html").read_text()


def test_a_running_server_gets_its_own_key_and_no_other(stand_ins, fake, workload, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "for-another-service")
    native(fake.behave(), workload, tool="vllm")
    assert stand_ins.starts[-1]["env"]["OPENAI_API_KEY"] == ""

    fake.behave(api_key="hush-hush")
    out = tmp_path / "out.json"
    done = cli("native", "--tool", "vllm", "--url", fake.url, "--api-key", "hush-hush", "--rate", 2, "--json", out)
    start = stand_ins.starts[-1]
    assert (done.returncode, start["env"]["OPENAI_API_KEY"], start["request_rate"]) == (0, "hush-hush", 2)
    assert load_results(out)[0]["tool"] == "vllm bench serve" and "hush-hush" not in out.read_text()


def test_a_tool_that_fails_shows_its_log(stand_ins, fake, workload):
    with pytest.raises(EngineError, match="unrecognized arguments: --nonsense"):
        native(fake.behave(), workload, tool="vllm", tool_args=["--nonsense"])


def test_an_engine_that_died_shows_its_log(stand_ins, workload):
    result = native(Engine("vllm", "m", env={"STAND_IN": '{"faults": ["die"]}'}), workload)
    assert result["interrupted"] and any("fell off the bus" in warning for warning in result["warnings"])


def test_what_a_tool_lacks_is_an_error(stand_ins, fake, workload):
    with pytest.raises(HarnessError, match="rate cannot be passed on to trtllm-bench"):
        native(Engine("trtllm", "m"), workload, Load(rate=1))
    for setting in ("duration", "turns"):
        with pytest.raises(HarnessError, match=f"{setting} cannot be passed on"):
            native(fake.behave(), Workload(**{setting: 2}), tool="vllm")
    with pytest.raises(HarnessError, match="repeats cannot be passed on"):
        native(fake.behave(), workload, Load(repeats=2), tool="vllm")
    with pytest.raises(HarnessError, match="cannot measure a server"):
        native(fake.behave(), workload, tool="trtllm")
    with pytest.raises(HarnessError, match="plain prompts"):
        native(fake.behave(), Workload("tools"), tool="vllm")
    with pytest.raises(HarnessError, match="tool must be one of"):
        native(Engine("ollama", "m"))


def test_sglangs_tool_is_found_beside_it_under_its_old_name_too(fake, workload, tmp_path):
    figures = '"duration": 2, "total_input_tokens": 50, "total_output_tokens": 25, "request_throughput": 2.5, '
    figures += '"output_throughput": 12.5, "completed": 5, "median_e2e_latency_ms": 7, "request_rate": Infinity'
    figures += ', "total_output_tokens_retokenized": 9'
    (tmp_path / "sglang").touch(0o755)
    (tmp_path / "python").write_text(
        '#!/bin/sh\n[ "$2" = sglang.bench_serving ] || { echo "No module named $2"; exit 1; }\n'
        f"""while [ "$1" != --output-file ]; do shift; done; echo '{{{figures}}}' > "$2"\n"""
    )
    (tmp_path / "python").chmod(0o755)
    result = native(fake.behave(), workload, tool="sglang", executable=str(tmp_path / "sglang"))
    assert (result["completed"], result["failed"], result["e2e_ms"]["p50"]) == (5, 1, 7)
    assert any("credits 25 output tokens, but the text it received has 9" in text for text in result["warnings"])


def test_zeros_from_a_run_that_failed_are_not_latencies():
    keys = ["completed", "duration", "total_input_tokens", "total_output_tokens", "request_throughput"]
    figures = read_traffic(dict.fromkeys([*keys, "output_throughput", "mean_ttft_ms"], 0), 4)
    assert (figures["failed"], figures["ttft_ms"]["mean"]) == (4, None)
