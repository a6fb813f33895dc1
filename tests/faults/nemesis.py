"""Strike a cluster in bouts: one to three faults that overlap, one heal, and a timed recovery.

A bout starts only on a whole cluster, and has at most one wipe or change of members. So no more
disks are ever lost than the cluster can lose.

After a heal, a write and a linearizable read must succeed at every member within 2 s. That counts
from when the last restarted node answers its status, so it leaves out Python's start. A wiped or
joining node has 60 s. These limits are on real time, so a machine with no core to spare can fail
them.
"""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

from tests.faults import kinds
from tests.faults.history import Outcome
from tests.faults.operator import Operator

_FAULTS_IN_A_BOUT = [1, 1, 2, 2, 3, 3]
_DONE = object()


class Nemesis:
    def __init__(self, stage, history, log, rng, names):
        self.stage = stage
        self.log = log
        self.rng = rng
        self.operator = Operator(stage)
        self.threads = ThreadPoolExecutor()
        self._history = history
        self._weights = {name: kinds.ALL[name][1] for name in names}
        self._striking = None
        self._membership_is_claimed = False
        self._until_whole = []

    def close(self):
        self.operator.abandoned = True
        self.threads.shutdown()

    def run_bout(self):
        with ExitStack() as stack:
            faults = self._strike(stack)
            time.sleep(self.rng.uniform(0.3, 1.8))  # Some end before an election timeout does.
            if faults:
                self._heal(faults)
        time.sleep(self.rng.uniform(0.1, 0.6))

    @property
    def minority(self):
        return (len(self.stage.members) - 1) // 2

    def victims(self, count):
        """Up to that many nodes that are awake. Half the time, the primary is sure to be one."""
        nodes = self.stage.awake()
        self.rng.shuffle(nodes)
        if self.rng.random() < 0.5:
            primary = self.stage.primary()
            nodes.sort(key=lambda node: node != primary)
        return sorted(nodes[:count])

    def announce(self, description):
        self.log.faults[self._striking] += 1
        self.log.note(f"FAULT {self._striking}: {description}")

    def claim_membership(self):
        """Whether this is the first fault of the bout to change who votes."""
        claimed, self._membership_is_claimed = self._membership_is_claimed, True
        return not claimed

    def record_until_whole(self, kind, nodes):
        self._until_whole.append(self._history.invoke("faults", "nemesis", None, kind, None, nodes))

    def _strike(self, stack):
        faults, weights = [], dict(self._weights)
        wanted = self.rng.choice(_FAULTS_IN_A_BOUT)
        while weights and len(faults) < wanted:
            [self._striking] = self.rng.choices(list(weights), list(weights.values()))
            del weights[self._striking]
            fault = stack.enter_context(closing(kinds.ALL[self._striking][0](self)))
            if next(fault, _DONE) is not _DONE:
                faults.append(fault)
                time.sleep(self.rng.choice([0, self.rng.uniform(0, 0.8)]))
        return faults

    def _heal(self, faults):
        stage, log = self.stage, self.log
        stage.check_alive()
        log.note("HEAL" + (f", and start nodes {sorted(stage.down)}" if stage.down else ""))
        for fault in faults:
            next(fault, None)
        if stage.down:
            began = time.monotonic()
            stage.start_all()
            log.starts_s.append(time.monotonic() - began)
            log.note("all nodes listen")
        healed = time.monotonic()
        # An empty node first copies the data, and how long that takes depends on the data.
        self.operator.await_service([node for node in stage.members if node not in stage.wiped])
        log.served_after(time.monotonic() - healed)
        for fault in faults:
            next(fault, None)
        self.operator.await_whole()
        if self._membership_is_claimed:
            stage.members = list(stage.cluster.ids)
            stage.wiped.clear()
            self.operator.await_service(stage.members)  # That also commits the last change.
            log.rebuilds_s.append(time.monotonic() - healed)
            log.note(f"whole again, with nodes {stage.members}")
        while self._until_whole:
            self._until_whole.pop().complete(Outcome.OK)
        self._membership_is_claimed = False
