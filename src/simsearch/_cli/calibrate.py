"""simsearch calibrate"""

import argparse
import sys
import time

from .._functions import calibrate
from .._planning import profiles


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def run(arguments: argparse.Namespace) -> int:
    print("Measuring this machine...", file=sys.stderr)
    began = time.perf_counter()
    calibrate()
    print(f"Calibrated in {time.perf_counter() - began:.1f} s. The profile's place is {profiles.cache_path()}")
    return 0
