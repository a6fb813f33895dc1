"""The `kvstore` program, which `python -m kvstore` runs too.

Most commands are brief, and Python would spend a sixth of their time on memory: on looking for
garbage among the imports, and at the exit on freeing objects one by one. Both are skipped here.
"""

import atexit
import gc
import os
import sys

_ALLOCATIONS_PER_COLLECTION = 100_000  # More than the imports of an everyday command make.


def run() -> None:
    status: object = None

    @atexit.register  # The first to be registered runs last, once threads have ended too.
    def exit_at_once() -> None:
        if isinstance(status, int):
            for stream in filter(None, (sys.stdout, sys.stderr)):
                stream.flush()
            os._exit(status)

    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    from kvstore.cli import main

    try:
        main(prog_name="kvstore")
    except SystemExit as ending:
        status = ending.code
        raise


if __name__ == "__main__":
    run()
