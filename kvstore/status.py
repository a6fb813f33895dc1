"""The cluster as one node sees it. It asks nobody, so it works with no majority."""

from cluster.member import Member
from kvstore.state.machine import Machine
from kvstore.state.replies import Json


def describe(member: Member, machine: Machine, addresses: dict[int, str]) -> Json:
    local, standing = member.local, member.log.standing
    in_touch = member.presence.in_touch()
    applied = {node: pulse.applied for node, pulse in in_touch.items()} | {local.id: member.applied}
    newest = max(*applied.values(), member.log.commit)

    def describe_member(node: int) -> Json:
        if node == local.id:
            profile, voting = member.profile, local.voting
        elif (peer := member.presence.peers[node]).pulse:
            profile, voting = peer.pulse.profile, local.votes(node, peer.disk)
        else:  # Not met yet, or met with an empty disk.
            profile, voting = None, not peer.disk and node in member.log.membership.disks
        return {
            "id": node,
            "url": profile and profile.url,
            "peer": addresses.get(node),
            "version": profile and profile.version,
            "voting": voting,
            "reachable": node in applied,
            "lag": newest - applied[node] if node in applied else None,
        }

    return {
        "id": local.id,
        "role": _role(member),
        "primary": member.bully.primary,
        "epoch": standing.epoch,
        "revision": machine.revision,
        "oldest_revision": machine.keys.counters.floor,
        "cluster": f"{standing.cluster:016x}" if standing.cluster else None,
        "can_lose": max(0, member.presence.spare_voters()),
        "members": [describe_member(node) for node in sorted([local.id, *local.peers])],
    }


def _role(member: Member) -> str:
    if not member.local.voting:
        return "joining"
    if member.bully.primary is None:
        return "electing"
    return "primary" if member.leading else "replica"
