"""Leases, locks and expiry, through elections and pauses."""

import orjson
import pytest

from kvstore.api import limits
from kvstore.api import operations as ops
from kvstore.api.errors import LeaseNotFound, LockBusy
from kvstore.api.operations import Command, Expiry, Put, Txn, ValueType
from kvstore.state.leases import GRACE_MS
from kvstore.state.results import Claimed
from kvstore.transactions import calls, coordinator
from kvstore_cluster.waiting import Failure
from tests.simulation.story import FORGETFUL, cluster, get, put, said

LOCK, LONG_MS = b"nightly", 60_000


def ask(node, action, *conditions):
    """The reply's JSON, or its error's code."""
    return _outcome(node.sim.wait(node.write(Command(action, b"", conditions))))


def grant(node, ttl_ms=LONG_MS):
    return int(ask(node, ops.Grant(ttl_ms))["id"])


def acquire(node, lease, wait_ms=LONG_MS):
    return ask(node, ops.Acquire(LOCK, lease, wait_ms=wait_ms))["fence"]


def await_lock(node, fence, lease, timeout_ms=5000):
    """How a claim that had to wait ends: a grant, or an error."""

    async def wait(service, context):
        await service.read_barrier(context)
        queued = Claimed(fence, lease, give_up_ms=1)
        granted = await service.locks.wait(context, ops.Acquire(LOCK, lease), queued)
        return {"fence": granted.fence, "lease": str(granted.lease)}

    return node.ask(wait, timeout_ms)


def text(key, expiry=None):
    return Put(key, b"v", ValueType.TEXT, expiry)


def begin(node, mode, work):
    call = calls.Begin(1, mode, calls.TransactionStep(1, work))
    return calls.TransactionId.parse(_outcome(node.sim.wait(node.call(call)))["id"])


def commit(node, transaction, *operations):
    step = calls.TransactionStep(2, Txn([], list(operations)), commit=True)
    return _outcome(node.sim.wait(node.call(calls.Continue(transaction, step))))


def change_primary(sim):
    (old := sim.primary).kill()
    sim.run_until(lambda: sim.primary)
    old.start()
    sim.settle()


def _outcome(reply):
    assert not isinstance(reply, Failure), reply
    body = orjson.loads(reply.body)
    return body if reply.status == 200 else body["error"]["code"]


def test_a_waiter_whose_lease_ends_gets_an_error_and_the_next_gets_the_lock():
    sim, one, two, three = cluster()
    held = acquire(one, grant(one))
    b = await_lock(two, acquire(two, short := grant(two, 500)), short)
    c = await_lock(three, fence := acquire(three, long := grant(three)), long)
    sim.run_for(1000)
    assert isinstance(b.result, LeaseNotFound) and not c.done
    assert ask(one, ops.Release(LOCK, held)) == {"released": True}
    assert sim.wait(c) == {"fence": fence, "lease": str(long)}


def test_a_lease_that_ends_with_the_holders_never_gets_the_lock():
    sim, one, *_ = cluster()
    grants = [one.write(Command(ops.Grant(500))) for _ in range(2)]
    first, second = sorted(int(_outcome(sim.wait(reply))["id"]) for reply in grants)
    acquire(one, first)
    waiting = await_lock(one, acquire(one, second), second)
    assert isinstance(sim.wait(waiting), LeaseNotFound)


def test_a_holder_that_was_paused_cannot_write_and_fences_rise_across_elections():
    sim, one, *_ = cluster()
    old = acquire(one, grant(one, 300))
    for _ in range(3):
        change_primary(sim)
        lease = grant(one)
        new = sim.wait(await_lock(one, acquire(one, lease), lease))["fence"]
        assert new > old
        assert "revision" in ask(one, text(b"report"), ops.FenceCondition(LOCK, new))
        assert ask(one, text(b"report"), ops.FenceCondition(LOCK, old)) == "condition_failed"
        ask(one, ops.Revoke(lease))
        old = new


@pytest.mark.parametrize("reign_ms", [100, 700])
def test_a_lease_ends_though_primaries_change_more_often_than_its_ttl(reign_ms):
    sim, one, *_ = cluster()
    sent_ms, lease = sim.scheduler.now_ms, grant(one, 3000)
    revision = ask(one, Txn([], [text(key, Expiry(lease=lease)) for key in (b"a", b"b")]))[
        "revision"
    ]
    while get(one, b"a"):
        assert sim.scheduler.now_ms < sent_ms + 30_000
        sim.run_for(reign_ms)
        change_primary(sim)
    a, _ = sim.referee.changes[revision + 1]
    assert a.record.expired and len(sim.referee.primaries) > 3
    assert 3000 <= a.committed_ms - sent_ms <= 3000 + GRACE_MS + 1000
    assert ask(one, ops.Renew(lease)) == "lease_not_found"


def test_a_lease_that_fell_due_with_no_primary_can_still_be_renewed():
    sim, one, two, three = cluster()
    lease = grant(one, 1000)
    with sim.network.isolate(one.id), sim.network.isolate(two.id):
        sim.run_until(lambda: not three.leading)
        sim.run_for(5000)
    sim.settle().run_for(GRACE_MS / 2)
    assert ask(one, ops.Renew(lease))["remaining"] == 1


def test_no_wall_clock_ends_a_lease():
    sim, one, _, three = cluster()
    ask(one, text(b"door", Expiry(lease=grant(one, 2000))))
    three.clock.wall_offset_ms += 1e9
    sim.run_for(1900)
    assert get(one, b"door") == b"v"
    sim.run_for(350)
    assert get(one, b"door") is None


def test_a_ttl_counts_downtime_and_is_never_early():
    sim, one, *_ = cluster()
    ask(one, Txn([], [text(b"short", Expiry(2000)), text(b"long", Expiry(8000))]))
    due_ms = sim.scheduler.now_ms + 8000
    for node in sim:
        node.cut_power()
    sim.run_for(3000)
    sim.start().settle().run_for(250)
    assert get(one, b"short") is None
    sim.run_for(due_ms - 50 - sim.scheduler.now_ms)
    assert get(one, b"long") == b"v"
    sim.run_for(300)
    assert get(one, b"long") is None


def test_a_waiter_keeps_its_place_across_a_failover():
    sim, one, two, three = cluster()
    held = acquire(one, grant(one))
    first, second = grant(one), grant(one)
    lost = await_lock(three, fence := acquire(three, first), first)
    behind = await_lock(one, acquire(one, second), second)
    three.kill()
    assert sim.wait(lost) is Failure.UNKNOWN
    assert acquire(two, first) == fence
    ask(one, ops.Release(LOCK, held))
    assert sim.wait(await_lock(two, fence, first))["fence"] == fence
    assert not behind.done
    ask(one, ops.Release(LOCK, fence))
    assert sim.wait(behind)["lease"] == str(second)


def test_a_waiter_that_has_asked_again_is_not_withdrawn_by_its_first_node():
    sim, one, two, _ = cluster()
    acquire(one, grant(one))
    lease = grant(one)
    queued = sim.wait(one.write(Command(ops.Acquire(LOCK, lease, wait_ms=1000)))).result
    waiting = await_lock(two, acquire(two, lease, wait_ms=2000), lease)
    ask(one, ops.Withdraw(LOCK, queued.fence, queued.give_up_ms))
    sim.run_for(1900)
    assert not waiting.done
    assert isinstance(sim.wait(waiting), LockBusy)


def test_a_waiter_hears_of_a_grant_that_came_by_state_transfer():
    sim, one, two, _ = cluster(storage=FORGETFUL)
    held = acquire(two, grant(two))
    waiting = await_lock(one, fence := acquire(one, lease := grant(one)), lease, LONG_MS)
    sim.run_for(10)
    with sim.network.isolate(one.id):
        ask(two, ops.Release(LOCK, held))
        for _ in range(20):
            put(two, b"door", b"open")
            sim.run_for(50)
    assert sim.wait(waiting)["fence"] == fence and said(one, "copied the state")


@pytest.mark.parametrize("mode", calls.Mode)
def test_a_commit_is_refused_if_the_lock_it_checked_has_passed_on(mode):
    _, one, two, _ = cluster()
    held = acquire(one, grant(one))
    transaction = begin(one, mode, Txn([ops.FenceCondition(LOCK, held)], [text(b"report")]))
    acquire(two, grant(two))
    ask(two, ops.Release(LOCK, held))
    assert commit(one, transaction) == "condition_failed"
    assert get(one, b"report") is None


@pytest.mark.parametrize("by_lease", [False, True], ids=["ttl", "lease"])
def test_expiry_aborts_a_transaction_that_holds_the_key(by_lease):
    sim, one, two, _ = cluster()
    ask(one, text(b"door", Expiry(lease=grant(one, 300)) if by_lease else Expiry(300)))
    transaction = begin(one, calls.Mode.TWO_PHASE, Txn([], [ops.Get(b"door", for_update=True)]))
    sim.run_for(550)
    assert get(two, b"door") is None
    writing = two.write(Command(text(b"door")))
    sim.run_for(100)
    assert writing.done  # The transaction's locks have gone.
    assert commit(one, transaction, text(b"report")) == "conflict"


def test_the_keys_of_a_large_lease_are_looked_up_a_few_at_a_time(monkeypatch):
    sizes, on_vanished = [], coordinator.Coordinator.on_vanished
    monkeypatch.setattr(coordinator, "_VANISHED_MAX", 2)
    monkeypatch.setattr(
        coordinator.Coordinator,
        "on_vanished",
        lambda self, keys: sizes.append(len(keys)) or on_vanished(self, keys),
    )
    _, one, *_ = cluster()
    expiry = Expiry(lease=grant(one))
    ask(one, Txn([], [text(b"%d" % n, expiry) for n in range(5)]))
    transaction = begin(one, calls.Mode.TWO_PHASE, Txn([], [text(b"0")]))
    ask(one, ops.Revoke(expiry.lease))
    assert commit(one, transaction, text(b"report")) == "conflict" and sizes == [2, 2, 1]


def test_a_node_refuses_a_lease_or_a_waiter_past_the_limit(monkeypatch):
    monkeypatch.setattr(limits, "LEASES_MAX", 3)
    monkeypatch.setattr(limits, "LOCK_WAITERS_MAX", 1)
    _, one, *_ = cluster()
    holder, waiter, late = (grant(one) for _ in range(3))
    assert acquire(one, holder) < acquire(one, waiter)
    for start in (
        lambda service, it: service.leases.grant(it, ops.Grant(LONG_MS)),
        lambda service, it: service.locks.acquire(it, ops.Acquire(LOCK, late, wait_ms=LONG_MS)),
    ):
        assert one.sim.wait(one.ask(start)) is Failure.OVERLOADED
