import sys
from pathlib import Path

import pytest


@pytest.fixture
def paced(tmp_path):
    """The Engine settings of a server with this timing."""
    program = tmp_path / "paced"
    program.write_text(f'#!/bin/sh\nexec "{sys.executable}" "{Path(__file__).with_name("paced_server.py")}" "$@"\n')
    program.chmod(0o755)
    return lambda ttft_ms, tpot_ms, slots=10_000: {"model": f"{ttft_ms},{tpot_ms},{slots}", "executable": str(program)}


@pytest.fixture
def note(benchmark, capsys):
    """The targets are about these figures, not about the wall time that pytest-benchmark shows."""

    def record(**figures):
        benchmark.extra_info.update(figures)
        with capsys.disabled():
            print(f"\n{benchmark.name}: " + ", ".join(f"{name} {value:.5g}" for name, value in figures.items()))

    return record
