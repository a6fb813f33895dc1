"""What the clients of a real cluster do, and what they may expect.

A workload is made as `cls(history, urls, rng)`, where `urls()` gives each member's client URL by
its id. All run at once in one event loop, each under its own prefix, on keys that start out absent:
  - `async setup()`, on a healthy cluster;
  - `async run(stop)`, among the faults, until that event is set;
  - `async finish()`, on a healed cluster: the final reads;
  - `check()`, which gives the violations in its part of the history.

Whoever wipes a disk or removes a member records it, as an operation of kind `DISK_LOST` whose
`value` lists the nodes, and which completes once the cluster is whole again. Sessions may lose the
writes that were only on those disks.
"""

from tests.faults.workloads.appends import Appends
from tests.faults.workloads.counters import Counters
from tests.faults.workloads.etcd import EtcdRegisters, EtcdWatches
from tests.faults.workloads.locks import Locks
from tests.faults.workloads.queues import Queues
from tests.faults.workloads.registers import Registers
from tests.faults.workloads.sessions import DISK_LOST, Sessions
from tests.faults.workloads.transfers import Transfers
from tests.faults.workloads.watches import Watches

__all__ = ["ALL", "DISK_LOST"]

_OURS = Registers, Counters, Appends, Transfers, Locks, Watches, Sessions, Queues
ALL = {cls.name: cls for cls in (*_OURS, EtcdRegisters, EtcdWatches)}
