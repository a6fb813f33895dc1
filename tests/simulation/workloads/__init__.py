"""What clients do, and what they may expect. Workloads know nothing of faults or of each other.

A workload is a class, made with the run's `Random`, that keeps to keys of its own and has
  - `async step(client)`: one operation and its checks. Several clients run these at once.
  - `async check(client)`: the checks for the end, once the faults and the other clients are over.
"""

from tests.simulation.workloads.bank import Bank
from tests.simulation.workloads.counter import Counter
from tests.simulation.workloads.interactive import Interactive
from tests.simulation.workloads.journal import Journal
from tests.simulation.workloads.register import Register
from tests.simulation.workloads.sessions import Sessions

WORKLOADS = [Register, Counter, Journal, Bank, Interactive, Sessions]
