"""The head and the driver of test_ray_hosts.py, which runs this on the first host. It prints each step that held."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import ray
from sharding import ROWS, assert_filters_agree, assert_same, entries

import simsearch
from simsearch.ray import ShardedIndex

STORE_BYTES = 100 << 20
# So that Ray gives a silent host up within about 10 seconds.
HEALTH_CHECKS = {
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 500,
    "health_check_timeout_ms": 3000,
    "health_check_failure_threshold": 3,
}
# Ray's processes seek their own address by aiming a socket at a public one, even when they were told it. This variable
# stops that, but `ray start` refuses to join under it, and so is run with the answer put in place.
NO_SEEKING = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
JOIN = """
import sys, ray._private.services, ray.scripts.scripts
ray._private.services.get_node_ip_address = lambda address=None: sys.argv[1]
ray._private.ray_constants.ENABLE_RAY_CLUSTER = True
ray.scripts.scripts.start(sys.argv[2:])
"""


def start_cluster(near, far, far_namespace):
    os.environ.update(NO_SEEKING)
    with mock.patch.object(ray._private.node.Node, "start_api_server"):  # which looks for a cloud's metadata service
        head = ray.init(
            "local", num_cpus=1, object_store_memory=STORE_BYTES, _node_ip_address=near, _system_config=HEALTH_CHECKS
        )
    start = ["ip", "netns", "exec", far_namespace, sys.executable, "-c", JOIN, far]
    options = ["--num-cpus=1", f"--object-store-memory={STORE_BYTES}"]
    subprocess.run([*start, f"--address={head.address_info['gcs_address']}", *options], check=True, stdout=sys.stderr)
    while ray.cluster_resources().get("CPU") != 2:
        time.sleep(0.1)


def places_of(index):
    """Each shard's address and process."""
    asks = (actor.__ray_call__ for actor in index._workers.actors)
    return ray.get([ask.remote(lambda _: (ray.util.get_node_ip_address(), os.getpid())) for ask in asks])


def main(near, far, far_namespace):
    start_cluster(near, far, far_namespace)
    random, (ids, attributes) = np.random.default_rng(0), entries()
    corpus, queries = (random.standard_normal((rows, 2048), dtype=np.float32) for rows in (ROWS, 20))
    corpus[::7] = queries[0]  # ties. Both are too large to travel inside a call, so Ray's object store sends them.
    whole = simsearch.Index(corpus, ids=ids, attributes=attributes)
    sharded = ShardedIndex(corpus, shards=3, ids=ids, attributes=attributes, device="cpu")
    places = places_of(sharded)
    assert {address for address, _ in places} == {near, far}, places
    assert_filters_agree(sharded, whole, queries)
    print("two hosts agree")

    options = {"where": {"tenant": simsearch.each(np.arange(len(queries)) % 5)}, "group_by": "document"}
    far_workers = [pid for address, pid in places if address == far]
    for pid in far_workers:
        os.kill(pid, signal.SIGSTOP)  # so that the calls are sure to be waiting for them
    threads = ThreadPoolExecutor()
    search, neighbors = threads.submit(sharded.search, queries, **options), threads.submit(sharded.neighbors)
    time.sleep(0.5)
    assert not search.done() and not neighbors.done()
    subprocess.run(["ip", "-n", far_namespace, "link", "set", "cable", "down"], check=True)
    cut = time.monotonic()
    for pid in far_workers:
        os.kill(pid, signal.SIGCONT)  # they live and answer, but nothing arrives
    assert_same(search.result(), whole.search(queries, **options))
    assert_same(neighbors.result(), whole.neighbors())
    assert {address for address, _ in places_of(sharded)} == {near}
    print("the whole answer came after the cut")
    print(f"that took {time.monotonic() - cut:.0f} s", file=sys.stderr)


if __name__ == "__main__":
    main(*sys.argv[1:])
    sys.stdout.flush()
    os._exit(0)  # the test ends all that runs on its hosts, sooner than Ray would
