"""What importing costs, and what it says when an extra is missing."""

import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import pytest

import simsearch

OPTIONAL = [
    *("aiohttp", "cupy", "faiss", "h5py", "langchain_core", "ml_dtypes", "pandas", "polars", "pyarrow", "ray", "rich"),
    *("safetensors", "scipy", "sklearn", "torch"),
]
# As Python behaves where they are not installed.
WITHOUT_THEM = f"""
import sys
class Absent:
    def find_spec(self, name, path=None, target=None):
        if name in {OPTIONAL}:
            raise ModuleNotFoundError(f"No module named {{name!r}}", name=name)
sys.meta_path.insert(0, Absent())
"""


def python(code, *arguments):
    return subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True, timeout=120)


def test_searching_a_file_loads_no_optional_package(tmp_path):
    (tmp_path / "a.csv").write_text("1,2\n3,4\n")
    code = f"""
import sys, simsearch
rows = simsearch.read_vectors(sys.argv[1])
print(simsearch.Index(rows, device="cpu").search(rows.tolist(), 1).ids.tolist(), set(sys.modules) & set({OPTIONAL}))
"""
    assert python(code, tmp_path / "a.csv").stdout == "[[0], [1]] set()\n"


def test_the_import_adds_under_50_ms_to_numpys():
    # The thread's processor time, which a busy machine does not stretch.
    code = "import numpy, time; t = time.thread_time(); import simsearch; print(time.thread_time() - t)"
    assert min(float(python(code).stdout) for _ in range(3)) < 0.05


@pytest.mark.parametrize(
    ("use", "extra"),
    [
        ("import simsearch.sklearn", "sklearn"),
        ("import simsearch.langchain", "langchain"),
        ("import simsearch.ray", "ray"),
        ("import simsearch; simsearch.read_vectors(sys.argv[1])", "parquet"),
        ("import simsearch; simsearch.read_vectors(sys.argv[1])", "hdf5"),
    ],
)
def test_a_missing_extra_gives_the_install_command(tmp_path, use, extra):
    (tmp_path / f"a.{extra}").write_bytes(b"something")
    last_line = python(WITHOUT_THEM + use, tmp_path / f"a.{extra}").stderr.splitlines()[-1]
    assert last_line.startswith("ModuleNotFoundError")
    assert last_line.endswith(f'pip install ".[{extra}]"')
    assert f"\n{extra} = [" in (Path(__file__).parents[2] / "pyproject.toml").read_text()


def test_it_is_typed():
    assert {"py.typed", "_cpu.pyi"} <= {path.name for path in Path(simsearch.__file__).parent.iterdir()}


# A module may import those of its own layer, and those after it.
LAYERS = [
    "_functions",
    "_index",
    "_reading",
    "_options",
    "_run",
    "_planning",
    "_store",
    "_filters",
    "_devices",
    "_inputs",
]
BELOW_ALL = ["_results", "_errors", "_atomic", "_timing", "_extras", "_system", "_cpu", "__version__"]


def test_imports_run_one_way():
    package, imports = Path(simsearch.__file__).parent, {}
    for path in (path for layer in LAYERS for path in [*package.glob(f"{layer}.py"), *package.glob(f"{layer}/*.py")]):
        own = path.relative_to(package).with_suffix("").parts
        imports[own] = set()
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level:
                module = (*own[: -node.level], *(node.module.split(".") if node.module else ()))
                imports[own] |= {(*module, alias.name)[:2] for alias in node.names} | {module[:2]} - {()}
        assert {name[0] for name in imports[own]} <= {*LAYERS[LAYERS.index(own[0]) :], *BELOW_ALL}, own
    assert len(imports) > 30
    graphlib.TopologicalSorter(imports).prepare()  # which raises for a cycle
