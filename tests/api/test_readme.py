"""Every code block of the README is run: the Python here, and the shell commands by .ci/run."""

import re
from pathlib import Path

import pytest
from machine import run_python

ROOT = Path(__file__).parents[2]
BLOCKS = re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / "README.md").read_text(), re.S | re.M)


@pytest.mark.parametrize(
    "code", [code for language, code in BLOCKS if language == "python"], ids=lambda code: len(code)
)
def test_a_python_block_runs(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "assert" in code
    run_python(code)


def test_ci_runs_every_other_block():
    commands = [line for language, code in BLOCKS if language != "python" for line in code.splitlines()]
    script = [line.removesuffix(" || exit") for line in (ROOT / ".ci" / "run").read_text().splitlines()]
    assert commands and set(commands) <= set(script)


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target
