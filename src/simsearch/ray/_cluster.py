"""Joining or starting Ray, and sharing out what it has."""

import contextlib
import math
import os
from collections.abc import Iterator
from typing import Any
from unittest import mock

import ray
from ray._private import node, ray_constants, services

from .._errors import DeviceError


@contextlib.contextmanager
def _inherited(variable: str, value: str) -> Iterator[None]:
    """Sets it for the processes that start meanwhile. Only it is put back, since Ray sets others for itself."""
    before = os.environ.get(variable)
    os.environ[variable] = value
    try:
        yield
    finally:
        if before is None:
            os.environ.pop(variable, None)
        else:
            os.environ[variable] = before


def _start_on_loopback() -> None:
    """Left to itself, Ray listens on the machine's network address, which it finds by aiming a socket at a public
    one, and its API server asks the cloud providers' metadata addresses where it is, even with usage statistics off.
    It has no public setting for either."""
    with (
        _inherited("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0"),
        _inherited("RAY_USAGE_STATS_ENABLED", "0"),
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),  # this process has read the first already
        mock.patch.object(node.Node, "start_api_server"),
    ):
        ray.init(address="local", include_dashboard=False, logging_level="warning")


def connect() -> None:
    if ray.is_initialized():
        return
    address = os.environ.get("RAY_ADDRESS") or services.find_bootstrap_address(None)  # as `ray start` leaves it
    if address and address != "local":
        ray.init(address)
    else:
        _start_on_loopback()


def gpu_count(device: str) -> int:
    gpus = 0 if device == "cpu" else int(ray.cluster_resources().get("GPU", 0))
    if not gpus and device not in ("auto", "cpu"):
        raise DeviceError(f"device={device!r} was asked for, but the Ray cluster has no GPU")
    return gpus


def node_count() -> int:
    return max(1, sum(bool(machine["Alive"] and machine["Resources"].get("CPU")) for machine in ray.nodes()))


def threads_each(shards: int) -> int:
    return max(1, int(ray.cluster_resources().get("CPU", 1)) // max(shards, node_count()))


def actor_options(shards: int, gpus: int) -> dict[str, Any]:
    # No CPU is reserved: an idle shard uses none, and there may be more shards than cores.
    # One byte of memory is, since Ray places an actor that asks for nothing at random, whatever the strategy.
    # Ray counts in ten-thousandths of a GPU, so a share is rounded down to one.
    share = 10_000 // math.ceil(shards / gpus) / 10_000 if gpus else 0
    return {"num_cpus": 0, "num_gpus": share, "memory": 1, "scheduling_strategy": "SPREAD"}
