"""simsearch calibrate"""

import argparse
import sys
import time

from .. import _profiles
from .._calibrate import calibrate


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def run(arguments: argparse.Namespace) -> int:
    print("Measuring this machine...", file=sys.stderr)
    began = time.perf_counter()
    calibrate()
    print(f"Calibrated in {time.perf_counter() - began:.1f} s. The profile's place is {_profiles.cache_path()}")
    return 0
