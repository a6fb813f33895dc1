"""Read the CPU time of process trees from /proc. Where there is no /proc, it is zero."""

import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path


def seconds_used(pids: Iterable[int]) -> float:
    """User and system time so far of these processes and their descendants, living or reaped."""
    ticks: dict[int, int] = defaultdict(int)
    children: dict[int, list[int]] = defaultdict(list)
    for path in Path("/proc").glob("[0-9]*"):
        try:
            stat = (path / "stat").read_bytes()
        except OSError:  # It has exited since the listing.
            continue
        fields = stat.rpartition(b")")[2].split()  # The name before this may hold spaces.
        pid, parent = int(path.name), int(fields[1])
        ticks[pid] = sum(map(int, fields[11:15]))  # utime, stime, cutime, cstime
        children[parent].append(pid)

    def tree_ticks(pid: int) -> int:
        return ticks[pid] + sum(map(tree_ticks, children[pid]))

    return sum(map(tree_ticks, pids)) / os.sysconf("SC_CLK_TCK")
