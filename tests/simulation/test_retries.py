"""A one-shot transaction that is sent again under its idempotency key takes effect once."""

import pytest

from kvstore.api.operations import Add, Command, Txn
from kvstore_cluster.waiting import Failure
from tests.simulation.story import add, cluster, get

COUNT = Command(Txn([], [Add(b"count", 1)]), b"once")


@pytest.mark.parametrize("fail_over", [False, True])
def test_a_repeat_after_a_lost_reply_gets_the_first_result(fail_over):
    sim, one, two, three = cluster()
    with sim.network.drop(lambda packet: packet.receiver == one.id):
        assert sim.wait(one.write(COUNT, timeout_ms=200)) is Failure.UNKNOWN
    assert get(two, b"count") == b"1"
    if fail_over:
        three.kill()
    again = sim.wait(one.write(COUNT))
    assert (again.status, again.revision, again.replayed) == (200, 1, True)
    assert add(two, b"count") == 2
