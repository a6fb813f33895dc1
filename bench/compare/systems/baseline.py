"""kvstore as it was at an earlier commit, taken from the git history and run on this Python."""

import compileall
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from bench.compare.setups import BASELINE, Setup
from bench.compare.systems import ours
from bench.compare.systems.base import System
from bench.compare.systems.programs import run


@contextmanager
def launch(setup: Setup) -> Iterator[System]:
    with TemporaryDirectory(prefix="bench-baseline-") as source:
        archive = Path(source, "source.tar")
        run("git", "-C", ours.SOURCE, "archive", "--output", archive, BASELINE)
        run("tar", "-x", "-f", archive, "-C", source)
        compileall.compile_dir(Path(source, "kvstore"), quiet=1)  # As installing it would.
        with ours.launch(setup, Path(source)) as system:
            yield system
