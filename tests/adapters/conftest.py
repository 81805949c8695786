import re
from pathlib import Path

import numpy as np
import pytest


@pytest.fixture(autouse=True)
def _no_tracing(monkeypatch):
    for prefix in ("LANGSMITH", "LANGCHAIN"):
        monkeypatch.setenv(f"{prefix}_TRACING", "false")
        monkeypatch.setenv(f"{prefix}_TRACING_V2", "false")


@pytest.fixture(scope="session")
def samples():
    """A corpus and queries."""
    random = np.random.default_rng(0)
    return random.standard_normal((200, 16), dtype=np.float32), random.standard_normal((9, 16), dtype=np.float32)


@pytest.fixture
def run_page(tmp_path, monkeypatch):
    """Runs the Python blocks of a page of the docs, and returns how many there were."""
    monkeypatch.chdir(tmp_path)

    def run(name):
        page = Path(__file__).parents[2] / "docs" / name
        blocks = re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S)
        for block in blocks:
            exec(block, {})
        return len(blocks)

    return run
