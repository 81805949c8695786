"""Installing the last commit, as a user would. Each test compiles the project, so SIMSEARCH_TEST_INSTALL=1 opts in."""

import os
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

pytestmark = [
    pytest.mark.optin,
    pytest.mark.skipif(not os.environ.get("SIMSEARCH_TEST_INSTALL"), reason="set SIMSEARCH_TEST_INSTALL=1"),
]


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a command in a folder with a clone, `project`, and an empty environment, `env`."""
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.setenv("SIMSEARCH_CUDA", os.environ.get("SIMSEARCH_CUDA", "OFF"))

    def run(*command, env=None):
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    run("git", "clone", Path(__file__).parents[2], "project")
    run(sys.executable, "-m", "venv", "env")
    return run


def install_and_demonstrate(run, source):
    run("env/bin/pip", "install", source)
    # With nothing on the PATH there is no compiler to find.
    assert "with the same bits" in run("env/bin/simsearch", "demo", "--rows", "20000", env={"PATH": ""})


def test_from_the_wheel(run, tmp_path):
    run("project/scripts/build-wheel", sys.executable, "wheels")
    (wheel,) = (tmp_path / "wheels").glob("simsearch-*manylinux*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert {"py.typed", "_cpu.pyi", "LICENSE"} <= {Path(name).name for name in archive.namelist()}
    install_and_demonstrate(run, wheel)


def test_from_the_sdist(run, tmp_path):
    run("env/bin/pip", "install", "build")
    run("env/bin/python", "-m", "build", "--sdist", "--outdir", "dist", "project")
    (sdist,) = (tmp_path / "dist").glob("*.tar.gz")
    with tarfile.open(sdist) as archive:
        assert not [name for name in archive.getnames() if name.endswith(".so")]
    install_and_demonstrate(run, sdist)


def test_from_a_git_url(run, tmp_path):
    install_and_demonstrate(run, f"git+file://{tmp_path}/project")
