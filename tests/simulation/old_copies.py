"""Copy a node's data directory, and put the copy back later."""

from typing import NamedTuple

from kvstore_cluster.records import Membership
from kvstore_cluster.sim.disk import Disk
from tests.simulation.operator import can_spare
from tests.simulation.volume import OrderedVolume, SessionVolume


class Copy(NamedTuple):
    volumes: list  # Each one's files and snapshot.
    disk: int
    membership: Membership
    progress: tuple  # The copy has got no further than this.


def take_copy(server):
    """As a snapshot of its file system would, while it runs."""
    log = server.member.log
    starts = log.hard_state.runs[-1].starts if log.hard_state.runs else 0
    volumes = [(it.files.synced(), it.snapshot) for it in (server.ordered, server.sessions)]
    progress = starts, (log.hard_state.epoch, log.tip.index)
    return Copy(volumes, log.synced_hard_state.disk, log.membership, progress)


def put_back(server, copy):
    server.kill()
    server.note("its directory is put back from an older copy")
    server.sim.disks_lost += 1
    server.sim.disks_gone_back.add(copy.disk)
    server.ordered, server.sessions = volumes = OrderedVolume(server), SessionVolume(server)
    for volume, (files, snapshot) in zip(volumes, copy.volumes, strict=True):
        volume.files, volume.snapshot = Disk(files), snapshot


def knows_better(peer, server, copy):
    """Whether a node has stored that the disk got further than the copy."""
    mark = peer.up and peer.member.log.synced_hard_state.peers.get(server.id)
    return bool(mark) and mark.disk == copy.disk and (mark.starts, mark.position) > copy.progress


async def old_copy(sim):
    """Some nodes miss writes, and then meet only an old copy of a node that had them.

    It is done only when every other node can know, as nothing else can save those writes.
    """
    random, timeout_ms = sim.random, sim.timers.timeout_ms
    server = random.choice(list(sim))
    if not server.up or len(server.member.log.membership.disks) < 3:
        return
    copy = take_copy(server)

    def is_safe():
        others = [other for other in sim if other is not server]
        return (
            server.up
            and copy.membership == sim.referee.membership
            and all(knows_better(other, server, copy) for other in others)
            and can_spare(sim, server)
        )

    if random.random() < 0.5:
        server.kill()
        server.start()
    await sim.scheduler.when(is_safe, 4 * timeout_ms)
    if not is_safe():
        return
    others = [node for node in copy.membership.disks if node != server.id]
    behind = random.sample(others, copy.membership.majority - 1)
    with sim.network.isolate(*behind):
        await sim.sleep(random.uniform(0, 3 * timeout_ms))
        if not is_safe():
            return
        put_back(server, copy)
    with sim.network.isolate(server.id, *behind):
        server.start()
        await sim.sleep(random.uniform(0, 4 * timeout_ms))
