"""Bugs to plant in real nodes, to show that a fault run can fail."""

from random import random
from unittest.mock import patch

_DROPPED = 0.02  # By chance: a count would start again with each kill, and seldom be reached.


def plant(target, replacement):
    """Unlike an assignment, this fails if the target has been renamed."""
    patch(target, replacement).start()


def local_read():
    """A linearizable read looks at its node's state without waiting for a barrier."""
    plant(
        "kvstore_cluster.total_order.read_index.ReadIndexRequests.wait",
        lambda self, deadline, waiter: waiter.set_result(None),
    )


def skipped_validation():
    """An interactive transaction commits without a check of what it read."""
    for module in ("kvstore.state.commits", "kvstore.transactions.transaction"):
        plant(f"{module}.validate", lambda observed, state: iter(()))


def dropped_event():
    """Now and then, a line of a watch lacks its last event."""
    from kvstore.frontends.etcd.streams import Watch
    from kvstore.frontends.rest.watch_lines import Format

    line, encode = Format.line, Watch._encode

    def lossy_line(self, revision, events):
        drops = events and random() < _DROPPED
        return line(self, revision, events[:-1] if drops else events)

    def lossy_encode(self, events):
        return encode(self, events[:-1] if random() < _DROPPED else events)

    plant("kvstore.frontends.rest.watch_lines.Format.line", lossy_line)
    plant("kvstore.frontends.etcd.streams.Watch._encode", lossy_encode)


def ignored_ack():
    """The ack of a job's first attempt succeeds, but leaves the job in its queue."""
    from kvstore.api.operations import Ack, Extend
    from kvstore.state.queues import Queues

    store = Queues.store

    def forgetful_store(self, operation):
        if isinstance(operation, Ack) and self._jobs.get(operation.job).attempts == 1:
            operation = Extend(operation.queue, operation.job, operation.receipt, 1)
        store(self, operation)

    plant("kvstore.state.queues.Queues.store", forgetful_store)


PLANTS = {
    "local-read": local_read,
    "skipped-validation": skipped_validation,
    "dropped-event": dropped_event,
    "ignored-ack": ignored_ack,
}
