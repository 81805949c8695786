"""simsearch bench"""

import argparse
import json
import sys
import time
from pathlib import Path

from .._atomic import replacing
from .._inputs.checks import check_count
from .._study import cases, measure, page


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--json", type=Path, default="simsearch-bench.json", metavar="FILE", help="default: %(default)s"
    )
    parser.add_argument(
        "--html", type=Path, default="simsearch-bench.html", metavar="FILE", help="default: %(default)s"
    )
    parser.add_argument("--rows", type=int, nargs="+", default=list(cases.STUDY_BATCH), help="default: %(default)s")
    parser.add_argument("--queries", type=int, default=cases.BATCH_QUERIES, help="in a batch (default: %(default)s)")
    parser.add_argument(
        "--limit", type=float, default=30, metavar="SECONDS", help="skip a search that would take longer (default: 30)"
    )


def run(arguments: argparse.Namespace) -> int:
    sizes = sorted({check_count(rows, "--rows") for rows in arguments.rows})
    queries, began = check_count(arguments.queries, "--queries"), time.monotonic()

    def progress(step: str) -> None:
        print(f"{time.monotonic() - began:5.0f} s  {step}", file=sys.stderr, flush=True)

    # Opened first, so that a path that cannot be written fails before the work and not after.
    with replacing(arguments.json) as json_file, replacing(arguments.html) as html_file:
        results = measure.run(sizes, queries, arguments.limit, progress)
        json_file.write(json.dumps(results, indent=1).encode())
        html_file.write(page.render(results).encode())
    print(f"{results['single_verdict']}\nWrote {arguments.json} and {arguments.html}")
    return 0
