"""Run many seeds on every core, or trace a few."""

import argparse
import sys
import time
from concurrent.futures import ProcessPoolExecutor

from tests.simulation.run import attempt


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("--seeds", type=int, default=100, help="how many to run")
    parser.add_argument("--first", type=int, default=0, help="the seed to start at")
    parser.add_argument("--trace", action="store_true", help="print all that happens")
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.seeds)
    began, failed = time.monotonic(), 0
    with ProcessPoolExecutor() as pool:
        traced = (attempt(seed, print) for seed in seeds)
        for failure in filter(None, traced if options.trace else pool.map(attempt, seeds)):
            print(failure, flush=True)
            failed += 1
    took_s = time.monotonic() - began
    print(f"{len(seeds) - failed} seeds passed and {failed} failed in {took_s:.0f} s")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
