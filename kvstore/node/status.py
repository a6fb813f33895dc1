"""The cluster as one node sees it. It asks nobody, so it works with no majority."""

from msgspec.structs import replace

from kvstore import __version__
from kvstore.state.machine import Machine
from kvstore.state.replies import Json
from kvstore_cluster.clocks import hybrid
from kvstore_cluster.member import Member
from kvstore_cluster.messages import NodeInfo


def describe(member: Member, machine: Machine, addresses: dict[int, str]) -> Json:
    context, hard_state = member.context, member.log.hard_state
    in_touch = member.detector.in_touch()
    applied = {node: heartbeat.applied for node, heartbeat in in_touch.items()} | {
        context.id: member.applied
    }
    newest = max(*applied.values(), member.log.commit)

    def describe_member(node: int) -> Json:
        if node == context.id:
            profile, voting = member.profile, context.voting
        elif (peer := member.detector.peers[node]).heartbeat:
            profile, voting = peer.heartbeat.profile, context.votes(node, peer.disk)
        else:  # Not met yet, or met with an empty disk.
            profile, voting = None, not peer.disk and node in member.log.membership.disks
        return {
            "id": node,
            "url": profile and profile.url,
            "peer": addresses.get(node),
            "version": profile and profile.version,
            "voting": voting,
            "read_only": node in member.log.membership.read_only,
            "reachable": node in applied,
            "clock_offset": profile and _seconds(profile.clock_offset_ms),
            "clock_uncertainty": profile and _seconds(profile.clock_error_ms),
            "lag": newest - applied[node] if node in applied else None,
        }

    return {
        "id": context.id,
        "role": role_of(member),
        "primary": member.bully.primary,
        "epoch": hard_state.epoch,
        "revision": machine.revision,
        "oldest_revision": machine.keys.counters.floor,
        "cluster": f"{hard_state.cluster:016x}" if hard_state.cluster else None,
        "feature_level": context.level,
        "can_lose": max(0, member.detector.spare_voters()),
        "members": [describe_member(node) for node in sorted([context.id, *context.peers])],
    }


def describe_time(member: Member) -> Json:
    context = member.context
    earliest_ms, latest_ms = member.discipline.interval() or (None, None)
    return {
        "hlc": hybrid.to_text(hybrid.after(member.log.tip.hlc, context.clock_ms)),
        "now": _seconds(context.clock_ms),
        "earliest": _seconds(earliest_ms),
        "latest": _seconds(latest_ms),
        "offset": _seconds(context.clock_ms - context.wall_ms),
        "source": member.discipline.source,
    }


def profile_of(member: Member, url: str, has_room: bool) -> NodeInfo:
    context, interval = member.context, member.discipline.interval()
    offset_ms = context.clock_ms - context.wall_ms if context.clock_is_set else None
    error_ms = interval and (interval[1] - interval[0]) / 2
    return replace(
        member.profile,
        url=url,
        version=__version__,
        has_room=has_room,
        clock_offset_ms=offset_ms,
        clock_error_ms=error_ms,
    )


def _seconds(ms: float | None) -> float | None:
    return None if ms is None else round(ms / 1000, 6)


def role_of(member: Member) -> str:
    if not (member.context.voting or member.context.id in member.log.membership.read_only):
        return "joining"
    if member.bully.primary is None:
        return "electing"
    return "primary" if member.leading else "replica"
