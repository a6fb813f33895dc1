"""Python runs this as a node starts, because the fault runner puts this folder on PYTHONPATH.

It moves the wall clock by the seconds in the file FAULTS_CLOCK, and plants the bug FAULTS_PLANT.
"""

import mmap
import os
import sys
import time
import traceback


def shift_wall_clock(path):
    with open(path, "r+b") as file:
        offset_s = memoryview(mmap.mmap(file.fileno(), 0)).cast("d")
    true_ns = time.time_ns
    time.time_ns = lambda: true_ns() + int(offset_s[0] * 1e9)
    time.time = lambda: time.time_ns() / 1e9


if "serve" in sys.orig_argv:  # And not in the node's own children.
    try:
        shift_wall_clock(os.environ["FAULTS_CLOCK"])
        if name := os.environ.get("FAULTS_PLANT"):
            from plants import PLANTS

            PLANTS[name]()
    except Exception:  # Python would carry on, and the run would pass without its faults.
        traceback.print_exc()
        os._exit(1)
