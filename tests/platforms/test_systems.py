"""Other operating systems, processors and cards, through mocks of what they answer."""

import errno
import functools
import os
import platform
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from machine import run_python

ROOT = Path(__file__).parents[2]
on_linux_x86 = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="is for Linux on x86-64"
)


@pytest.fixture(scope="module")
def mock(tmp_path_factory):
    """mock(name, *arguments) is what that program of tests/native/mocks prints."""

    @functools.cache
    def built(name):
        program = tmp_path_factory.mktemp("mocks") / name
        flags = [
            "-std=c++17",
            "-Icsrc",
            "-Itests/native/mocks",
            "-Itests/emulator",
            "-DSIMSEARCH_HIP",
            "-DSIMSEARCH_EMULATED_WAVE=64",
        ]
        subprocess.run(
            [os.environ.get("CXX", "c++"), *flags, f"tests/native/mocks/{name}.cpp", "-o", program],
            cwd=ROOT,
            check=True,
        )
        return program

    return lambda name, *arguments: subprocess.check_output([built(name), *map(str, arguments)], text=True).splitlines()


def test_it_needs_no_fork_affinity_or_proc(tmp_path):
    code = f"""
        import os, pathlib
        del os.fork, os.register_at_fork
        vars(os).pop("sched_getaffinity", None)
        from simsearch import _system
        _system._ROOT = pathlib.Path({str(tmp_path)!r})
        assert _system.cgroup_quota(_system._ROOT) > 10**9 and not _system.cpu_model() and not _system.card_models()
        index = simsearch.Index(np.eye(3))
        index.save({str(tmp_path / "index")!r})
        print(index.search([0, 1, 0], 1).ids, simsearch._devices.settings.settings.cores() <= os.cpu_count())
    """
    assert run_python(code) == "[1] True"


@pytest.mark.parametrize(
    ("name", "value", "found"), [("FEAT_DotProd", 1, "1"), ("FEAT_DotProd", 0, "0"), ("FEAT_I8MM", 1, "0")]
)
def test_dotprod_on_macos(mock, name, value, found):
    assert mock("macos", f"hw.optional.arm.{name}", value) == [found]


@on_linux_x86
@pytest.mark.parametrize(
    ("answer", "listed", "then"),
    [
        (0, "AMX", "usable after 1"),
        (errno.EPERM, "AMX", "refused this process AMX: Operation not permitted after 1"),
        (errno.ENOSPC, "AMX", "signal stack is too small for its registers after 1"),
        (-1, "AVX-512 VNNI", "Linux does from 5.16 on after 0"),
    ],
)
def test_amx_is_asked_for_once_and_a_refusal_is_named(mock, answer, listed, then):
    before, after = mock("amx", answer)
    assert before == f"{listed} after 0 requests" and then in after


@pytest.mark.parametrize(
    "first_use",
    [
        "simsearch.Index(x).search(x)",
        "with pytest.raises(simsearch.DeviceError): simsearch.topk(x, x, kernel='amx-int8')",
    ],
)
def test_the_next_best_kernel_serves_where_amx_is_refused(first_use):
    run_python(f"""
        import pytest
        from simsearch import _cpu
        true, asked = _cpu.kernels(False), []
        def kernels(may_ask):
            asked.extend([True] * may_ask)
            others = [entry for entry in true if entry[0] != "amx-int8"]
            return [*others, ("amx-int8", True, "it was refused" * may_ask, not may_ask)]
        _cpu.kernels, _cpu.grouping = kernels, lambda number: (4, 16, 32)
        x = np.eye(3)
        simsearch.topk(x, x), simsearch.cosine(x, x), simsearch.Index(x).search(x, kernel="scalar")
        assert not asked
        {first_use}
        assert asked and "amx-int8" not in (simsearch.explain(x, simsearch.Index(x)).kernel, *simsearch.kernels())
        with pytest.raises(simsearch.DeviceError, match="'amx-int8' cannot run here: it was refused"):
            simsearch.topk(x, x, kernel="amx-int8")
    """)


@on_linux_x86
def test_the_process_has_amx_only_after_its_first_use():
    """This can fail only on a CPU that has it."""
    before, after, listed = run_python("""
        import ctypes
        def permitted(state=ctypes.c_ulong()):
            ctypes.CDLL(None).syscall(158, 0x1022, ctypes.byref(state))  # arch_prctl(ARCH_GET_XCOMP_PERM)
            return bool(state.value >> 18 & 1)
        x = np.eye(64)
        index = simsearch.Index(x, device="cpu")
        simsearch.topk(x[0], x)
        print(permitted())
        assert index.search(x, 1).ids[:, 0].tolist() == list(range(64))
        print(permitted(), simsearch.explain(x, index).kernel == "amx-int8")
    """).split()
    assert before == "False" and after == listed


def test_a_card_with_slow_float64_rescores_less_at_once(mock):
    # 2^24 elements are 32 survivors of 1,024 elements for each of 512 queries.
    assert [mock("stages", ratio) for ratio in (0, 2, 32, 64)] == [["512"], ["512"], ["96"], ["48"]]


def test_free_threaded_python_gets_its_gil_back():
    """Sources are searched too, since a build with the GIL cannot tell."""
    assert not [path for path in (ROOT / "csrc/bindings").iterdir() if "gil_not_used" in path.read_text()]
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        assert run_python("import sys; simsearch.topk; print(sys._is_gil_enabled())") == "True"
