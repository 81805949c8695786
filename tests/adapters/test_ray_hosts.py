"""Shards on two hosts: network namespaces that are joined to each other, and to nothing else."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

pytest.importorskip("ray")

ADDRESSES = ("192.0.2.1", "192.0.2.2")  # of a range that is kept for examples


def ip(*arguments):
    return subprocess.run(["ip", *arguments], check=True, capture_output=True, text=True).stdout


def remove_host(name):
    while pids := ip("netns", "pids", name).split():
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGKILL)
        time.sleep(0.1)
    ip("netns", "delete", name)


@pytest.fixture
def hosts():
    """The names of the two namespaces, and a folder whose path is short enough for Ray's sockets."""
    if not shutil.which("ip"):
        pytest.skip("two hosts need iproute2's ip")
    names = [f"simsearch-{os.getpid()}-{side}" for side in ("near", "far")]
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, contextlib.ExitStack() as made:
        try:
            for name in names:
                ip("netns", "add", name)
                made.callback(remove_host, name)
            ip("-n", names[0], "link", "add", "cable", "type", "veth", "peer", "name", "cable", "netns", names[1])
        except subprocess.CalledProcessError as error:
            pytest.skip(f"network namespaces cannot be made here: {error.stderr.strip()}")
        for name, address in zip(names, ADDRESSES, strict=True):
            ip("-n", name, "address", "add", f"{address}/30", "dev", "cable")
            for link in ("lo", "cable"):
                ip("-n", name, "link", "set", link, "up")
        yield names, folder


def test_two_hosts_give_one_indexs_bits_and_one_is_cut_off_in_a_search(hosts, tmp_path):
    (near, far), folder = hosts
    here = Path(__file__).parent
    path = os.pathsep.join(filter(None, [str(here.parent / "support"), os.environ.get("PYTHONPATH")]))
    settings = {"PYTHONPATH": path, "RAY_TMPDIR": folder, "RAY_USAGE_STATS_ENABLED": "0"}
    command = ["ip", "netns", "exec", near, sys.executable, here / "two_hosts.py", *ADDRESSES, far]
    # Files, since Ray's processes would hold pipes open. The time limit is what shows that no call hangs.
    with open(tmp_path / "out", "w") as out, open(tmp_path / "err", "w") as err:
        try:
            subprocess.run(command, env=os.environ | settings, stdout=out, stderr=err, timeout=240)
        finally:
            print((tmp_path / "err").read_text())
    assert {"two hosts agree", "the whole answer came after the cut"} <= {*(tmp_path / "out").read_text().splitlines()}
