"""Load that checks what it reads. Run `locust -f bench/locustfile.py` from the project's root.

Locust finds the users by their names here. Name some on its command line, or all run in equal
numbers. `--help` lists our flags beside locust's.

    YcsbA to YcsbF     YCSB's mixes. Values have checksums, and no read goes back in time
    Optimistic, TwoPhase, Timestamp, UpFront, Adaptive, OneShot
                       transfers in that mode, and audits that the total is kept
    Sessions           a user reads its own writes, at each node in turn
    Locks              fences rise, and nobody else writes under a held lock
    Queues             no job is acknowledged twice, and none is left

The checks do not compare what different processes saw; `make faults` checks whole histories.
Times include the client's retries and the checks. Users never pause, and a process uses at most one
core, so add workers if locust warns about CPU. If the leading process is killed, delete the prefix
that it logged. Locust's page and master listen on 127.0.0.1. For workers on other machines of a
network that you trust, use its `--master-bind-host` and `--master-host`.

The exit code is 0 if all was well, 1 if a request failed (`--exit-code-on-error 0` allows that),
2 if the run could not start, finish or clean up, and 3 for a violation.
"""

from locust import events

from bench.load.lifecycle import attach
from bench.load.locks import Locks
from bench.load.queues import Queues
from bench.load.sessions import Sessions
from bench.load.settings import add_flags
from bench.load.transfers import Adaptive, OneShot, Optimistic, Timestamp, TwoPhase, UpFront
from bench.load.ycsb import YcsbA, YcsbB, YcsbC, YcsbD, YcsbE, YcsbF

__all__ = [
    "Adaptive", "Locks", "OneShot", "Optimistic", "Queues", "Sessions", "Timestamp", "TwoPhase",
    "UpFront", "YcsbA", "YcsbB", "YcsbC", "YcsbD", "YcsbE", "YcsbF",
]  # fmt: skip

events.init_command_line_parser.add_listener(add_flags)  # type: ignore[no-untyped-call]
events.init.add_listener(attach)  # type: ignore[no-untyped-call]
