"""What the clients of a real cluster do, and what they may expect.

A workload is made as `cls(history, urls, rng)`, where `urls()` gives each member's client URL by
its id. All run at once in one event loop, each under its own prefix, on keys that start out absent:
  - `async setup()`, on a healthy cluster;
  - `async run(stop)`, among the faults, until that event is set;
  - `async finish()`, on a healed cluster: the final reads. It closes the workload's connections;
  - `check()`, which gives the violations in its part of the history.

Whoever wipes a disk or removes a member records it, as `history.invoke(..., kind=DISK_LOST)` before
and `complete` once the cluster is whole again, because sessions promise less around that time.
"""

DISK_LOST = "disk lost"

ALL = {}
