"""simsearch explain"""

import argparse
import dataclasses
import json

from .. import _dispatch
from .._cost import Work
from .._explain import plan_of
from .._inputs.checks import check_count
from .._inputs.dtypes import STORABLE
from .._settings import settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--queries", type=int, default=1, help="how many (default: %(default)s)")
    parser.add_argument("--rows", type=int, default=1_000_000, help="default: %(default)s")
    parser.add_argument("--dim", type=int, default=768, help="default: %(default)s")
    parser.add_argument("-k", type=int, default=10, help="default: %(default)s")
    parser.add_argument("--dtype", choices=STORABLE, default="float32")
    parser.add_argument("--index", action="store_true", help="the rows are in an Index, and not a plain host array")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--kernel", default="auto")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--profile", choices=["auto", "default", "reference"])
    parser.add_argument("--format", choices=["text", "json"], default="text")


def run(arguments: argparse.Namespace) -> int:
    if arguments.profile:
        settings.profile = arguments.profile
        settings.changed()
    queries, rows, dim = (check_count(getattr(arguments, name), f"--{name}") for name in ("queries", "rows", "dim"))
    k = min(check_count(arguments.k, "-k"), rows)
    work = Work(queries, rows, dim, k, STORABLE[arguments.dtype].itemsize, arguments.index)
    threads, request = (
        settings.threads_for(arguments.threads),
        _dispatch.check_request(arguments.device, arguments.kernel),
    )
    route = _dispatch.choose(work, threads, request, arguments.kernel, None, _dispatch.Ledger(), record=False)
    plan = plan_of(work, route, threads)
    print(json.dumps(dataclasses.asdict(plan)) if arguments.format == "json" else plan)
    return 0
