"""What the build chooses and refuses. scripts/check-build has the builds themselves."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.skipif(not shutil.which("cmake"), reason="needs CMake")


def test_an_old_compiler_is_refused_in_one_line(tmp_path):
    older = "-w -U__GNUC__ -D__GNUC__=10 -U__clang_major__ -D__clang_major__=13"
    done = subprocess.run(
        ["cmake", "-S", ROOT, "-B", tmp_path, f"-DCMAKE_CXX_FLAGS={older}"], capture_output=True, text=True
    )
    assert done.returncode and re.search(
        r"needs GCC 11 or Clang 14 or later, but \S+ is version 1[03]\..*; set CXX", done.stderr
    )


@pytest.mark.parametrize(
    ("asked", "nvcc", "processor", "code"),
    [
        ("", "13.0", "x86_64", "sm_75 sm_80 sm_86 sm_89 sm_90a sm_100 sm_120 compute_80"),
        ("", "13.0", "aarch64", "sm_75 sm_80 sm_86 sm_89 sm_90a sm_100 sm_110 sm_120 compute_80"),
        ("", "12.5", "aarch64", "sm_75 sm_80 sm_86 sm_89 sm_90a compute_80"),
        ("120, 90a 75", "13.0", "x86_64", "sm_75 sm_90a sm_120 compute_90"),
        ("110", "13.0", "x86_64", "sm_110"),
    ],
)
def test_cuda_architectures(tmp_path, asked, nvcc, processor, code):
    script = tmp_path / "script.cmake"
    script.write_text(f"""
        cmake_minimum_required(VERSION 3.25)
        include("{ROOT}/cmake/cuda_archs.cmake")
        choose_cuda_archs("{asked}" {nvcc} {processor})
        message(STATUS "${{cuda_gencodes}}")
    """)
    assert re.findall(r",code=(\w+)", subprocess.check_output(["cmake", "-P", script], text=True)) == code.split()


@pytest.mark.parametrize(
    ("asked", "known", "built"),
    [
        ("", "none", "gfx90a gfx1030"),
        ("", "gfx942|gfx1100", "gfx90a gfx1030 gfx942 gfx1100"),
        ("", "gfx", "gfx90a gfx1030 gfx942 gfx1100 gfx1201"),
        ("gfx90c, gfx1031", "gfx", "gfx90c gfx1031"),
    ],
)
def test_amd_architectures(tmp_path, asked, known, built):
    (tmp_path / "CheckCompilerFlag.cmake").write_text(f"""
        function(check_compiler_flag language flag result)
          string(REGEX MATCH "{known}" found ${{flag}})
          set(${{result}} "${{found}}" PARENT_SCOPE)
        endfunction()
    """)
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.25)
        project(mock NONE)
        set(CMAKE_MODULE_PATH "{tmp_path}")
        set(SIMSEARCH_HIP amd)
        set(SIMSEARCH_HIP_ARCHS "{asked}")
        function(enable_language)
        endfunction()
        function(add_extension)
          message(FATAL_ERROR "built for ${{CMAKE_HIP_ARCHITECTURES}}.")
        endfunction()
        include("{ROOT}/cmake/hip.cmake")
    """)
    done = subprocess.run(["cmake", "-S", tmp_path, "-B", tmp_path / "build"], capture_output=True, text=True)
    assert f"built for {built.replace(' ', ';')}." in done.stderr


def test_each_cuda_release_is_told_of_an_extra_with_its_own_cublas():
    older, newer = re.search(
        r'CUDART_VERSION < 13000 \? "(.+)" : "(.+)"', (ROOT / "csrc/cuda/cuda-cublas.cu").read_text()
    ).groups()
    project = (ROOT / "pyproject.toml").read_text()
    assert f'\n{older} = ["nvidia-cublas-cu12' in project and f'\n{newer} = ["nvidia-cublas>=13,<14' in project
