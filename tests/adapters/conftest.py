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
