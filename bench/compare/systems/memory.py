"""Read the private memory of process groups from /proc."""

import os
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

_PRIVATE_KIB = re.compile(rb"^(?:RssAnon|VmSwap):\s+(\d+) kB", re.MULTILINE)


def private_mib(leaders: Collection[int]) -> float:
    """Of these processes and their groups. Mapped files are left out: those are the page cache."""
    kib = 0
    for path in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # It has exited since the listing.
            if os.getpgid(int(path.name)) in leaders:
                kib += sum(map(int, _PRIVATE_KIB.findall((path / "status").read_bytes())))
    return kib / 1024
