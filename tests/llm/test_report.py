import base64
import copy
import json
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest

from simsearch.llm import Engine, Load, Workload, load_results, report, run
from simsearch.llm._engines.settings import recorded
from simsearch.llm._experiments.bench import Bench, Point
from simsearch.llm._report.compare import differences

HOSTILE = '"><script>alert(1)</script><img src=x onerror=alert(2)> $\\frac$ \x01 模型 \ud800'


@pytest.fixture
def result(fake):
    return run(fake.behave(faults=[None, "429"]), Workload(requests=4, output_tokens=4), Load(warmup=0))


def parse(path):
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed(path.read_text(encoding="utf-8"))
    return tags, "".join(texts)


def test_text_from_a_server_stays_text_and_nothing_is_fetched(result, tmp_path):
    other = copy.deepcopy(result) | {"model": HOSTILE, "precision": HOSTILE, "engine": HOSTILE, "warnings": [HOSTILE]}
    other["versions"]["engine"] = HOSTILE
    report([result, other], tmp_path / "report.html")
    tags, text = parse(tmp_path / "report.html")
    assert "slow down, None <script>alert(1)</script>" in text and HOSTILE[:40] in text
    assert not {"script", "link", "a", "iframe"} & {tag for tag, _ in tags}
    (image,) = (attributes for tag, attributes in tags if tag == "img")
    assert image.keys() == {"alt", "src"} and image["src"].startswith("data:image/svg+xml;base64,")
    drawing = ElementTree.fromstring(base64.b64decode(image["src"].partition(",")[2]))
    assert not any(element.tag.endswith("script") for element in drawing.iter())


@pytest.mark.parametrize(
    ("path", "value", "note"),
    [
        (["model"], "other", "The model differs: fake, other."),
        (["precision"], "q4_k_m", "The precision differs: unknown, q4_k_m. That compares deployments, not engines."),
        (["settings", "workload", "input_tokens"], 5, "The workload differs in input_tokens (128, 5)."),
        (["settings", "load", "rate"], 2, "The load differs in rate (not set, 2)."),
        (["engine"], "vllm", "The precision is unknown, so it may differ between the engines."),
    ],
)
def test_runs_that_differ_are_flagged(result, tmp_path, path, value, note):
    other = place = copy.deepcopy(result)
    assert differences([result, other]) == []
    for key in path[:-1]:
        place = place[key]
    place[path[-1]] = value
    report([result, other], tmp_path / "report.html")
    assert f"Not like for like. {note}" in parse(tmp_path / "report.html")[1]


def test_extra_arguments_and_variables_are_part_of_the_set_up(result):
    def started(**settings):
        return result | {"settings": result["settings"] | {"engine": recorded(Engine("vllm", "m", **settings))}}

    assert differences([started(), started(executable="/opt/vllm", extra_args=[])]) == []
    (note,) = differences([started(), started(extra_args=["--kv-cache-dtype", "fp8"], env={"OMP_NUM_THREADS": "1"})])
    assert "--kv-cache-dtype" in note and "OMP_NUM_THREADS" in note


@pytest.mark.parametrize(("key", "value"), [("varied", 5), ("model", ["a"]), ("engine", {}), ("repeats", {"count": 0})])
def test_a_damaged_label_is_named(result, cli, tmp_path, key, value):
    (tmp_path / "run.json").write_text(json.dumps(result | {key: value}))
    assert f"run.json is damaged: '{key}'" in cli("report", tmp_path, "-o", tmp_path / "page.html").stderr


def test_a_result_of_the_first_release_opens_and_its_sweep_resumes(result, cli, tmp_path):
    added = ("repeats", "turns", "rough_percentiles")
    earlier = {key: value for key, value in result.items() if key not in added}
    (tmp_path / "run.json").write_text(json.dumps(earlier))
    assert load_results(tmp_path) == [earlier] and cli("report", tmp_path, "-o", tmp_path / "page.html").returncode == 0
    assert "Too few requests" in parse(tmp_path / "page.html")[1]
    # A point is found again by this name, which the first release gave it.
    point = Point("Engines", {}, Engine("vllm", "m"), Workload(), Load())
    assert Bench(tmp_path)._path(point).name == "vllm-engines-701f242a71.json"


def test_a_run_in_which_everything_failed_can_be_reported(fake, tmp_path):
    failed = run(fake.behave(faults=["429"]), Workload(requests=2), Load(warmup=0))
    report([failed, failed], tmp_path / "report.html")
    assert "Most requests failed" in parse(tmp_path / "report.html")[1]


def test_the_command_reads_files_and_folders_and_names_bad_ones(result, cli, tmp_path):
    page = tmp_path / "page.html"
    (tmp_path / "run.json").write_text(json.dumps(result))
    (tmp_path / "other.json").write_text("[]")
    assert cli("report", tmp_path, "-o", page).returncode == 0 and "fake" in parse(page)[1]
    assert "holds no result" in cli("report", tmp_path / "other.json", "-o", page).stderr
    assert "would overwrite" in cli("report", tmp_path, "-o", tmp_path / "run.json").stderr
    (tmp_path / "run.json").write_text(json.dumps(result | {"ttft_ms": 3}))
    assert re.search("run.json is damaged: 'ttft_ms'", cli("report", tmp_path, "-o", page).stderr)
