"""Add and remove machines as a careful operator would: never beyond what a majority bears."""

import re

from kvstore_cluster.membership.reconfiguration import Add, Remove
from kvstore_cluster.waiting import Failure


async def add_member(sim, read_only=False):
    sim.changing = server = sim.new_server(read_only)
    await _insist(sim, Add(server.id, f"sim:{server.id}", read_only))
    sim.changing = None
    return server


async def remove_member(sim, server):
    """It is left running, to find out by itself."""
    sim.changing, server.dismissed = server, True
    await _insist(sim, Remove(server.id))
    del sim.servers[server.id]
    sim.disks_lost += 1
    sim.changing = None


def can_spare(sim, server, for_good=False):
    """Whether the other disks that vote are a majority, however the changes under way turn out."""
    if not (membership := sim.referee.membership):
        return False
    seats = [s for s in sim if not s.read_only and not (for_good and s is server)]
    sound = [
        s
        for s in seats
        if s not in (server, sim.changing)
        and s.up
        and s.member.log.durable
        and s.member.log.hard_state.disk not in sim.disks_gone_back
        and s.member.log.hard_state.disk == membership.disks.get(s.id)
    ]
    return len(sound) > len(seats) // 2


async def _insist(sim, change):
    while True:
        server = sim.random.choice(list(sim))
        outcome = await server.change_members(change, 4 * sim.timers.timeout_ms)
        if not isinstance(outcome, Failure):
            if not outcome.refusal:
                return
            if flag := re.search(r"--cluster (\w+)", outcome.refusal.reason):
                _name_the_cluster(sim, int(flag[1], 16))
            else:
                assert outcome.refusal.for_safety, outcome.refusal
        await sim.sleep(sim.timers.heartbeat_ms)


def _name_the_cluster(sim, cluster):
    """Give one more founder the flag. Nobody changes flags unless a refusal says to."""
    if server := next((server for server in sim if server.initial_peers.founders), None):
        server.initial_peers = server.initial_peers._replace(
            may_bootstrap=False, founders=(), wanted=cluster
        )
        if server.up:
            server.kill()
            server.start()
