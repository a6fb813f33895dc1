"""Private memory is what a process group has allocated."""

import os
from pathlib import Path

import pytest

from bench.compare.systems import memory


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="needs /proc")
def test_only_the_groups_named_are_counted() -> None:
    held = b"x" * (64 << 20)
    assert memory.private_mib([os.getpgrp()]) > len(held) >> 20
    assert memory.private_mib([]) == 0
