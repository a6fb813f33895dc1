"""The cluster as one node sees it. It asks nobody, so it works with no majority."""

from typing import Literal

from msgspec import Struct

from kvstore.api.version import __version__
from kvstore.state.machine import Machine
from kvstore_cluster.clocks import hybrid
from kvstore_cluster.member import Member

Role = Literal["primary", "replica", "electing", "joining"]


class MemberStatus(Struct):
    id: int
    url: str | None
    peer: str | None
    version: str | None
    voting: bool
    read_only: bool
    reachable: bool
    clock_offset: float | None
    clock_uncertainty: float | None
    lag: int | None
    disk_full: bool


class ArchiveStatus(Struct):
    lag: float  # The age in seconds of the oldest write that a restore from it would lack.
    writer: int | None
    error: str | None


class Status(Struct):
    id: int
    role: Role
    primary: int | None
    epoch: int
    revision: int
    oldest_revision: int
    cluster: str | None
    feature_level: int
    can_lose: int
    writes_refused: str | None  # Why, if the cluster takes no more data.
    members: list[MemberStatus]
    archive: ArchiveStatus | None


class LogStatus(Struct):
    committed: int  # This and the next are indexes of the log.
    applied: int
    history_bytes: int


class Time(Struct):
    hlc: str
    now: float
    earliest: float | None
    latest: float | None
    offset: float
    source: Literal["berkeley", "ntp", "unset"]


def describe(member: Member, machine: Machine, addresses: dict[int, str]) -> Status:
    context, hard_state = member.context, member.log.hard_state
    in_touch = member.detector.in_touch()
    applied = {node: heartbeat.applied for node, heartbeat in in_touch.items()} | {
        context.id: member.applied
    }
    newest = max(*applied.values(), member.log.commit)

    def describe_member(node: int) -> MemberStatus:
        if node == context.id:
            node_info, voting = member.node_info, context.voting
        elif (peer := member.detector.peers[node]).heartbeat:
            node_info, voting = peer.heartbeat.node_info, context.votes(node, peer.disk)
        else:  # Not met yet, or met with an empty disk.
            node_info, voting = None, not peer.disk and node in member.log.membership.disks
        return MemberStatus(
            id=node,
            url=node_info.url if node_info else None,
            peer=addresses.get(node),
            version=node_info.version if node_info else None,
            voting=voting,
            read_only=node in member.log.membership.read_only,
            reachable=node in applied,
            clock_offset=_seconds(node_info.clock_offset_ms) if node_info else None,
            clock_uncertainty=_seconds(node_info.clock_error_ms) if node_info else None,
            lag=newest - applied[node] if node in applied else None,
            disk_full=bool(node_info and not node_info.has_room),
        )

    return Status(
        id=context.id,
        role=role_of(member),
        primary=member.bully.primary,
        epoch=hard_state.epoch,
        revision=machine.revision,
        oldest_revision=machine.keys.counters.floor,
        cluster=f"{hard_state.cluster:016x}" if hard_state.cluster else None,
        feature_level=context.level,
        can_lose=max(0, member.detector.spare_voters()),
        writes_refused=lack_of_space(full) if (full := full_nodes(member)) else None,
        members=[describe_member(node) for node in sorted([context.id, *context.peers])],
        archive=_describe_archive(member),
    )


def _describe_archive(member: Member) -> ArchiveStatus | None:
    """The writer knows best. But it may not have applied all that this node has."""
    infos = {node: it.node_info.archive for node, it in member.detector.in_touch().items()}
    infos[member.id] = member.node_info.archive
    if not (known := {node: info for node, info in infos.items() if info}):
        return None
    node = max(known, key=lambda node: (known[node].is_writer, known[node].lag_ms))
    info = known[node]
    lag_ms = max(info.lag_ms, known.get(member.id, info).lag_ms)
    error = next((it.error for it in (info, *known.values()) if it.error), None)
    return ArchiveStatus(lag_ms / 1000, node if info.is_writer else None, error)


def describe_time(member: Member) -> Time:
    context = member.context
    earliest_ms, latest_ms = member.discipline.interval() or (None, None)
    return Time(
        hlc=hybrid.to_text(hybrid.after(member.log.tip.hlc, context.clock_ms)),
        now=round(context.clock_ms / 1000, 6),
        earliest=_seconds(earliest_ms),
        latest=_seconds(latest_ms),
        offset=round((context.clock_ms - context.wall_ms) / 1000, 6),
        source=member.discipline.source,
    )


def refresh_node_info(member: Member, url: str, has_room: bool) -> None:
    """Update what this node's heartbeats tell its peers."""
    context, interval = member.context, member.discipline.interval()
    member.update_node_info(
        url=url,
        version=__version__,
        has_room=has_room,
        clock_offset_ms=context.clock_ms - context.wall_ms if context.clock_is_set else None,
        clock_error_ms=(interval[1] - interval[0]) / 2 if interval else None,
    )


def _seconds(ms: float | None) -> float | None:
    return None if ms is None else round(ms / 1000, 6)


def role_of(member: Member) -> Role:
    if not (member.is_voter or member.id in member.log.membership.read_only):
        return "joining"
    if member.bully.primary is None:
        return "electing"
    return "primary" if member.leading else "replica"


def full_nodes(member: Member) -> list[int]:
    """The voters whose disks are nearly full, if those with space left are not a majority."""
    voters = member.detector.voters_in_touch()
    has_space = {node: heartbeat.node_info.has_room for node, heartbeat in voters.items()}
    if member.is_voter:
        has_space[member.id] = member.node_info.has_room
    if sum(has_space.values()) >= member.log.membership.majority:
        return []
    return sorted(node for node in has_space if not has_space[node])


def lack_of_space(full: list[int]) -> str:
    return f"the disks of nodes {full} are nearly full; deletes work"
