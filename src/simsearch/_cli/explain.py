"""simsearch explain"""

import argparse
import dataclasses
import json

from .._devices.residency import Placement, Whereabouts
from .._devices.settings import settings
from .._inputs.checks import check_count
from .._inputs.dtypes import STORABLE
from .._planning.cost import Work
from .._planning.explain import plan_of
from .._planning.routes import check_run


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
    run = check_run(arguments.device, arguments.kernel, arguments.threads)
    plan = plan_of(work, run, Placement(Whereabouts()), "on the host")
    print(json.dumps(dataclasses.asdict(plan)) if arguments.format == "json" else plan)
    return 0
