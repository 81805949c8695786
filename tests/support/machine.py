"""The kernels and devices that tests run on: all that this machine has, or those matching SIMSEARCH_TEST_KERNELS."""

import contextlib
import functools
import os
import re
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import simsearch
from simsearch._devices.backends import vendors


def device_of(kernel):
    vendor = kernel.split("-")[0]
    return vendor if vendor in vendors else "cpu"


@functools.cache
def kernels():
    return [name for name in simsearch.kernels() if re.search(os.environ.get("SIMSEARCH_TEST_KERNELS", ""), name)]


def parameters(argument):
    """For a test's argument named kernel, sketching (a kernel that scans a sketch), device or gpu."""
    names = [name for name in kernels() if argument != "sketching" or "int8" in name]
    names = list(dict.fromkeys(map(device_of, names))) if argument in ("device", "gpu") else names
    on_cpu = [name for name in names if device_of(name) == "cpu" and argument != "gpu"]
    on_gpu = [pytest.param(name, marks=pytest.mark.gpu) for name in names if device_of(name) != "cpu"]
    absent = pytest.param("cuda", marks=[pytest.mark.gpu, pytest.mark.skip(reason="no GPU can run here")])
    return on_cpu + (on_gpu or [absent])


def is_emulated(device):
    return device in vendors and vendors[device].module().ARCHITECTURES == "emulator"


def gpu_bytes(gpu):
    """(held now, most held since the last call)"""
    counters = vendors[gpu].module().counters()
    return counters["held"], counters["peak"]


@contextlib.contextmanager
def counting(gpu):
    """Gives a dict, which at the end has the bytes "sent" meanwhile, and the "retries" of queries."""
    before, grown = vendors[gpu].module().counters(), {}
    yield grown
    grown.update({name: count - before[name] for name, count in vendors[gpu].module().counters().items()})


@contextlib.contextmanager
def configured(**settings):
    simsearch.configure(**settings)
    try:
        yield
    finally:
        simsearch.configure(**dict.fromkeys(settings))


def plan(queries, rows, dim, **options):
    return simsearch.explain(*(np.broadcast_to(np.float32(1), (n, dim)) for n in (queries, rows)), **options)


def run_python(code, *, before=(), env=None, timeout=300):
    """Runs code in a new process, with np and simsearch imported, and returns what it printed."""
    # A shell starts background jobs with SIGINT ignored, and their children inherit that.
    script = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    script += "import numpy as np, simsearch\n" + textwrap.dedent(code)
    command = [*before, os.path.realpath(sys.executable) if before else sys.executable, "-c", script]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **(env or {})}
    done = subprocess.run(command, capture_output=True, text=True, timeout=timeout, env=environment)
    assert done.returncode == 0, f"exit status {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done.stdout.strip()
