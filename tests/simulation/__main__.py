"""Run many seeds on every core, or trace a few."""

import argparse
import gc
import signal
import sys
import time
from concurrent.futures import ProcessPoolExecutor

from tests.simulation.run import attempt

_SEED_S_MAX = 30  # A run that spins inside one step would otherwise hang in silence.


def attempt_in_time(seed):
    def give_up(*_):
        raise TimeoutError(f"the run took more than {_SEED_S_MAX} s of CPU")

    signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, _SEED_S_MAX)
    return attempt(seed)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("--seeds", type=int, default=100, help="how many to run")
    parser.add_argument("--first", type=int, default=0, help="the seed to start at")
    parser.add_argument("--trace", action="store_true", help="print all that happens")
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.seeds)
    began, failed = time.monotonic(), 0
    gc.freeze()
    gc.set_threshold(50_000)  # As in a real node, collect rarely.
    with ProcessPoolExecutor() as pool:
        traced = (attempt(seed, print) for seed in seeds)
        results = traced if options.trace else pool.map(attempt_in_time, seeds)
        for failure in filter(None, results):
            print(failure, flush=True)
            failed += 1
    took_s = time.monotonic() - began
    print(f"{len(seeds) - failed} seeds passed and {failed} failed in {took_s:.0f} s")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
