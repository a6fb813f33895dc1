"""Load that checks what it reads. Run `locust -f bench/locustfile.py` from the project's root.

Locust finds the users by their names here. docs/internals/load.md describes them.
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
