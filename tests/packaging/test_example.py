"""The example downloads a model and needs the `examples` extra, so SIMSEARCH_TEST_EXAMPLE=1 opts in."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

TEXT = """The committee agreed to spend twelve thousand on new laboratory equipment next year.

Simmer the onions in butter for twenty minutes, then add the stock and the thyme.

The northern trail is closed in winter because avalanches cross it near the summit.
"""


@pytest.mark.optin
@pytest.mark.skipif(not os.environ.get("SIMSEARCH_TEST_EXAMPLE"), reason="set SIMSEARCH_TEST_EXAMPLE=1")
def test_it_finds_by_meaning(tmp_path):
    (tmp_path / "notes.txt").write_text(TEXT)
    script = Path(__file__).parents[2] / "examples/semantic_search.py"
    command = [sys.executable, script, "soup recipe", "budget decision", "--text", tmp_path / "notes.txt"]
    soup, budget = subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip().split("\n\n")
    assert "onions" in soup.splitlines()[1]
    assert "committee" in budget.splitlines()[1]
