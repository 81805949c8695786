import json
import math
import signal
from dataclasses import replace

import pytest

from simsearch.llm import Engine, HarnessError, Load, Server, Workload, find_max_rate, load_results, study, sweep
from simsearch.llm._experiments import bench
from simsearch.llm._experiments.study import SCALES
from simsearch.llm._report.columns import by_experiment
from simsearch.llm._report.compare import differences

SMALL = Workload(requests=4, input_tokens=8, output_tokens=4)
COLD = Load(warmup=0)


def test_a_sweep_keeps_its_points_and_redoes_only_what_changed(fake, tmp_path):
    server = fake.behave()
    first = sweep(server, SMALL, COLD, out=tmp_path, rates=[200, math.inf], concurrencies=[2])
    assert [result["varied"] for result in first] == [{"rate": 200}, {"rate": "all at once"}, {"concurrency": 2}]
    assert sweep(server, SMALL, COLD, out=tmp_path, rates=[200.0, math.inf], concurrencies=[2]) == first
    assert len(fake.prompts) == 12
    sweep(server, replace(SMALL, seed=1), COLD, out=tmp_path, concurrencies=[2])
    assert len(fake.prompts) == 16 and len(load_results(tmp_path)) == 4


def test_a_changed_file_or_a_failed_point_is_measured_again(fake, tmp_path):
    path = tmp_path / "prompts.jsonl"
    workload = Workload("jsonl", dataset=path, output_tokens=4)
    path.write_text('{"prompt": "a"}')
    assert sweep(fake.behave(faults=["429"]), workload, COLD, out=tmp_path)[0]["failed"] == 1
    assert sweep(fake.behave(), workload, COLD, out=tmp_path)[0]["completed"] == 1
    path.write_text('{"prompt": "b"}')
    sweep(fake.behave(), workload, COLD, out=tmp_path)
    assert fake.prompts[0].endswith("\nb")


def test_a_sweep_resumes_after_ctrl_c(fake, spawn, cli, eventually, tmp_path):
    args = ["sweep", "--url", fake.url, "--out", tmp_path, "--concurrencies", "1,2", "--requests", 2, "--warmup", 0]
    fake.behave(faults=[None, None, "stall", "stall"])
    child = spawn(*args)
    eventually(lambda: len(fake.prompts) == 4)
    child.send_signal(signal.SIGINT)
    assert child.wait(60) == 130 and len(load_results(tmp_path)) == 1
    fake.behave()
    assert cli(*args).returncode == 0
    assert (len(fake.prompts), len(load_results(tmp_path))) == (2, 2) and (tmp_path / "report.html").exists()


def test_each_engine_starts_once_and_only_if_it_has_work(stand_ins, cli, tmp_path):
    args = ["sweep", "--engine", "vllm", "--engine", "trtllm=other", "--model", "m", "--out", tmp_path]
    args += ["--engine-args", "vllm=--dtype half", "--concurrencies", "1,2", "--requests", 2, "--output-tokens", 4]
    done = cli(*args)
    assert done.returncode == 0 and "The model differs: m, other" in done.stderr
    assert cli(*args).returncode == 0
    assert [(start["model"], start.get("dtype")) for start in stand_ins.starts] == [("m", "half"), ("other", None)]
    assert not stand_ins.survivors


def test_a_sweep_varies_a_setting_of_the_engine(stand_ins, fake, cli, tmp_path):
    args = ["sweep", "--out", tmp_path, "--concurrencies", "1,2", "--requests", 2, "--output-tokens", 2, "--vary"]
    done = cli(*args, "max-running=8,2", "--engine", "vllm", "--model", "m")
    assert [start["max_num_seqs"] for start in stand_ins.starts] == [8, 2] and len(load_results(tmp_path)) == 4
    assert "vllm, max_running 8 2" in done.stdout and "differs" not in done.stderr
    assert "cannot change a running server" in cli(*args, "context=8", "--url", fake.url).stderr
    assert "--vary must be one of" in cli(*args, "port=8", "--engine", "vllm", "--model", "m").stderr


def test_a_point_that_cannot_be_run_is_found_first(fake, tmp_path):
    with pytest.raises(HarnessError, match="duration needs a rate"):
        sweep(fake.behave(), Workload(duration=1), out=tmp_path, rates=[5, math.inf])
    assert not fake.prompts


def test_the_last_engines_mistake_is_found_first(stand_ins, tmp_path):
    with pytest.raises(HarnessError, match="api_key"):
        sweep([Engine("vllm", "m"), Engine("trtllm", "m", api_key="k")], out=tmp_path)
    assert not stand_ins.starts


@pytest.mark.parametrize("capacity", [0.3, 13, 0, math.inf])
def test_the_search_brackets_the_highest_rate(monkeypatch, tmp_path, capacity):
    def measure(self, point):
        rate = point.load.rate
        latency_ms = 200 if rate <= capacity or not capacity else 5000
        figures = {"slo_attainment": float(rate <= capacity), "completed": 100, "e2e_ms": {"mean": latency_ms}}
        return figures | {"failures": {}, "requests": [{"scheduled_s": 100 / rate}]}

    monkeypatch.setattr(bench.Bench, "measure", measure)
    found = find_max_rate(Server("localhost:1"), SMALL, Load(slo={"ttft": 100}), out=tmp_path)
    if capacity == 0:
        assert found["max_rate"] is None and "a lower rate will not meet it" in found["note"]
    elif capacity == math.inf:
        assert found["failed_rate"] is None and "Send more requests" in found["note"]
    else:
        assert found["max_rate"] <= capacity < found["failed_rate"] <= 1.1 * found["max_rate"]


def test_the_search_goes_below_a_servers_rate_limit(monkeypatch, tmp_path):
    def measure(self, point):
        served = min(100, round(100 * 0.3 / point.load.rate))
        figures = {"slo_attainment": served / 100, "completed": served, "failures": {"http_429": 100 - served}}
        return figures | {"e2e_ms": {"mean": 200}, "requests": [{"scheduled_s": 100 / point.load.rate}] * 100}

    monkeypatch.setattr(bench.Bench, "measure", measure)
    found = find_max_rate(Server("localhost:1"), SMALL, Load(slo={"ttft": 100}), out=tmp_path)
    assert found["max_rate"] == pytest.approx(0.3, rel=0.1)


def test_the_search_from_the_command_line(fake, cli, tmp_path):
    fake.behave(ttft=0.05)
    args = ["sweep", "--url", fake.url, "--out", tmp_path, "--find-rate", "--rate", 20, "--requests", 3]
    done = cli(*args, "--output-tokens", 2, "--slo", "ttft=60000")
    (search,) = json.loads((tmp_path / "max-rate.json").read_text())
    assert done.returncode == 0 and search["max_rate"] >= 20 and "Highest rate" in done.stdout


def test_the_study_changes_one_thing_at_a_time(stand_ins, monkeypatch, tmp_path):
    monkeypatch.setitem(SCALES, "small", replace(SCALES["small"], rates=(100, math.inf), requests=6))
    results = study(Engine("vllm", "m"), out=tmp_path, scale="small")
    series = by_experiment(results)
    assert [len(runs) for runs in series.values()] == [1, 2, 2, 3, 2, 3, 3, 2]
    assert all(result["completed"] and not result["failed"] for result in results)
    for title, runs in series.items():
        assert differences(runs) == [], title
        assert len({json.dumps(run["settings"]) for run in runs}) == len(runs)
    shared, _, distinct = (run["cached_tokens"] for run in series["Prefix sharing"])
    assert shared >= 5 * 96 and distinct < 20
    assert len(stand_ins.starts) == 5 and "Batch and energy" in (tmp_path / "report.html").read_text()


def test_the_study_checks_the_context_first(stand_ins, tmp_path):
    with pytest.raises(HarnessError, match="context must be at least 756"):
        study(Engine("vllm", "m", context=512), out=tmp_path)
    assert not stand_ins.starts


def test_the_study_checks_the_settings_that_it_varies_first(stand_ins, tmp_path):
    with pytest.raises(HarnessError, match="prefix_cache cannot be set beside your own --config"):
        study(Engine("trtllm", "m", extra_args=["--config", "mine.yaml"]), out=tmp_path)
    assert not stand_ins.starts
