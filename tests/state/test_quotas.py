"""Leases and a lock's queue are bounded, and those who are already in lose nothing."""

import pytest

from kvstore.api import limits
from kvstore.api.errors import Overloaded
from kvstore.api.operations import Acquire, Command, Grant, Revoke
from kvstore.state.lease_commands import check_limits
from tests.state.rig import Rig


def send(rig, action):
    check_limits(action, rig.machine)
    assert rig.apply(Command(action)).status == 200


def test_no_lease_is_made_past_the_limit(monkeypatch):
    monkeypatch.setattr(limits, "LEASES_MAX", 2)
    send(rig := Rig(), Grant(1000))
    send(rig, Grant(1000))
    for action in Grant(1000), Acquire(b"door", 0, ttl_ms=1000):
        with pytest.raises(Overloaded, match="2 leases"):
            send(rig, action)
    send(rig, Acquire(b"door", 1))
    rig.apply(Command(Revoke(2)))
    send(rig, Grant(1000))


def test_a_full_queue_takes_no_newcomer_and_keeps_its_waiters(monkeypatch):
    monkeypatch.setattr(limits, "LOCK_WAITERS_MAX", 2)
    rig = Rig()
    for _ in range(4):
        send(rig, Grant(1000))
    for lease in 1, 2, 3, 3, 1:
        send(rig, Acquire(b"door", lease, wait_ms=1000))
    with pytest.raises(Overloaded, match="2 already wait"):
        send(rig, Acquire(b"door", 4, wait_ms=1000))
    send(rig, Acquire(b"window", 4, wait_ms=1000))
