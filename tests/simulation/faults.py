"""What goes wrong. Each fault is a task that does its harm, waits, and undoes it."""

from itertools import permutations

from kvstore_cluster.sim.network import Weather
from tests.simulation.old_copies import old_copy
from tests.simulation.operator import add_member, can_spare, remove_member

_MEMBERS_MAX = 6


async def bad_weather(sim):
    choice = sim.random.choice
    sim.network.weather = Weather(
        delay_ms_max=choice([1, 10, 60]),
        loss=choice([0, 0.05, 0.3, 0.5]),
        duplicates=choice([0, 0.3]),
        stragglers=choice([0, 0.1, 0.5]),
        straggle_ms_max=choice([10, 100, 1000]),
    )
    await _a_while(sim)
    sim.network.weather = Weather()


async def slow_links(sim):
    """Far apart, and so narrow that a run's short messages queue."""
    network, choice = sim.network, sim.random.choice
    delay_ms, bytes_per_ms = choice([5, 30, 60]), choice([15, 50, 2500])
    network.transit_ms, network.bytes_per_ms = (lambda *_: delay_ms), (lambda *_: bytes_per_ms)
    await _a_while(sim)
    network.transit_ms = network.bytes_per_ms = None


async def reconnects(sim):
    for _ in range(sim.random.randint(1, 5)):
        if (server := _victim(sim)).peers:
            sim.network.reconnect(server.id, sim.random.choice(server.peers))
        await sim.sleep(sim.random.uniform(0, sim.timers.heartbeat_ms))


async def partition(sim):
    side = [_victim(sim).id for _ in range(max(1, len(sim.servers) // 2))]
    with sim.network.isolate(*side):
        await _a_while(sim)


async def one_way_partition(sim):
    node, end = _victim(sim).id, sim.random.choice(["sender", "receiver"])
    with sim.network.drop(lambda packet: getattr(packet, end) == node):
        await _a_while(sim)


async def partial_partition(sim):
    links = [link for link in permutations(sim.servers, 2) if sim.random.random() < 0.3]
    with sim.network.cut(links + [link[::-1] for link in links if sim.random.random() < 0.5]):
        await _a_while(sim)


async def short_reigns(sim):
    """Cut off one primary after another, each before it can spread what it has in its log."""
    for _ in range(sim.random.randint(2, 4)):
        if not (old := sim.primary):
            return
        with sim.network.isolate(old.id):
            await sim.sleep(sim.random.uniform(0, sim.timers.heartbeat_ms))
            for peer in old.peers:
                sim.servers[peer].on_disconnected(old.id)
            await sim.scheduler.when(
                lambda old=old: sim.primary not in (old, None), 3 * sim.timers.timeout_ms
            )


async def pause(sim):
    (process := _victim(sim).process).pause()
    await _a_while(sim)
    process.resume()


async def hung_disk(sim):
    server = _victim(sim)
    (part := sim.random.choice([server.log_thread, server.state_writer])).pause()
    await sim.sleep(sim.timers.disk_timeout_ms * sim.random.uniform(0, 1.5))
    part.resume()


async def slow_disk(sim):
    server, speed = _victim(sim), sim.random.choice(["sync_ms_max", "flush_ms_max"])
    extra_ms = sim.random.choice([20, 100, 400])
    setattr(server, speed, getattr(server, speed) + extra_ms)
    await _a_while(sim)
    setattr(server, speed, getattr(server, speed) - extra_ms)


async def full_disks(sim):
    servers = [server for server in sim if sim.random.random() < 0.6]
    for server in servers:
        server.has_room = False
    await _a_while(sim)
    for server in servers:
        server.has_room = True


async def failed_sync(sim):
    """The node stops, and is started again with its page cache as the failure left it."""
    server = _victim(sim)
    (files := sim.random.choice([server.ordered, server.sessions]).files).failing = True
    await sim.scheduler.when(lambda: not server.up, sim.timers.timeout_ms)
    files.failing = False
    if not server.up:
        await _restart(sim, server)


async def clock_jump(sim):
    """Never undone: nothing may depend on the wall clocks."""
    _victim(sim).clock.wall_offset_ms += sim.random.choice([1e3, 1e6, 1e10]) * sim.random.gauss()


async def shutdown(sim):
    if (server := _victim(sim)).up:
        server.shut_down()
        await _restart(sim, server)


async def kill(sim):
    (server := _victim(sim)).kill()
    await _restart(sim, server)


async def power_cut(sim):
    await _cut_power(sim, _victim(sim))


async def blackout(sim):
    for outage in [sim.spawn(_cut_power(sim, server)) for server in list(sim)]:
        await outage


async def wipe(sim):
    if can_spare(sim, server := _victim(sim)):
        server.wipe()
        await _restart(sim, server)


async def damage(sim):
    server = _victim(sim)
    if server.up and server.member.applied and can_spare(sim, server):
        server.set_files_aside(keep_sessions=sim.random.random() < 0.7)
        await _restart(sim, server)


async def grow(sim):
    if sim.referee.membership and not sim.changing and len(sim.servers) < _MEMBERS_MAX:
        await add_member(sim, read_only=sim.random.random() < 0.25)


async def shrink(sim):
    if not sim.changing and can_spare(sim, server := _victim(sim), for_good=True):
        await remove_member(sim, server)


async def lose_the_founder(sim):
    """A lone node grows, loses its disk, and starts with its last flags while it is cut off."""
    (founder,), when, patience_ms = sim, sim.scheduler.when, 20 * sim.timers.timeout_ms
    for _ in range(2):
        await when(lambda: sim.referee.membership and not sim.changing, patience_ms)
        await grow(sim)
    await when(lambda: can_spare(sim, founder), patience_ms)
    if not founder.dismissed and can_spare(sim, founder):
        with sim.network.isolate(founder.id):
            founder.wipe()
            await _restart(sim, founder)
            await _a_while(sim)


FAULTS = [
    bad_weather,
    slow_links,
    reconnects,
    partition,
    one_way_partition,
    partial_partition,
    short_reigns,
    pause,
    hung_disk,
    slow_disk,
    full_disks,
    failed_sync,
    clock_jump,
    shutdown,
    kill,
    power_cut,
    blackout,
    wipe,
    damage,
    old_copy,
    grow,
    shrink,
]


async def make_trouble(sim, duration_ms):
    """Let faults overlap for a time, then wait for the last to end.

    Each run has only some kinds, so that those meet often and the harshest do not mask the rest.
    """
    random, end_ms = sim.random, sim.scheduler.now_ms + duration_ms
    kinds = random.sample(FAULTS, random.randint(2, 8))
    if random.random() < 0.2:
        kinds += [wipe, grow, shrink]
    gap_ms = sim.timers.timeout_ms * random.choice([0.7, 1.5, 3])
    faults = []
    if len(sim.servers) == 1 and random.random() < 0.5:
        faults.append(sim.spawn(lose_the_founder(sim)))
    while sim.scheduler.now_ms < end_ms:
        await sim.sleep(random.uniform(0, 2 * gap_ms))
        fault = random.choice(kinds)
        sim.record(f"fault: {fault.__name__}")
        faults.append(sim.spawn(fault(sim)))
    for fault in faults:
        await fault
    sim.record("the faults have ended")


def _victim(sim):
    return (sim.random.random() < 0.5 and sim.primary) or sim.random.choice(list(sim))


def _a_while(sim):
    """From a blink to many election timeouts."""
    timeouts = sim.random.choices([0.3, 2, 5, 14], weights=[3, 4, 4, 1])[0]
    return sim.sleep(sim.timers.timeout_ms * timeouts * sim.random.uniform(0.3, 1))


async def _cut_power(sim, server):
    """In the middle of a write to either log, if one comes soon."""
    server.ordered.files.fuse = server.sessions.files.fuse = sim.random.randrange(5)
    await sim.scheduler.when(lambda: not server.up, sim.timers.heartbeat_ms)
    server.cut_power()
    await _restart(sim, server)


async def _restart(sim, server):
    process = server.process
    await sim.scheduler.when(lambda: not process.alive)
    await _a_while(sim)
    if not server.up:
        if sim.random.random() < 0.1:
            volume = sim.random.choice([server.ordered, server.sessions])
            volume.files.fuse = sim.random.randrange(4)  # It dies again, as it recovers.
        server.start()
        server.ordered.files.fuse = server.sessions.files.fuse = None
        while not server.up:
            server.start()
            await sim.scheduler.when(lambda: server.up, sim.timers.heartbeat_ms)
