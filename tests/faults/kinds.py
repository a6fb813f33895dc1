"""The faults. Each is a generator that is given the `Nemesis`, and runs in up to three parts.

It announces itself, does its harm and yields. Then it undoes the harm, and may yield again, to wait
for what it began once the cluster serves. If it cannot strike now it returns at once. Nodes that
it leaves down are started by the nemesis, all together.
"""

import threading
from itertools import permutations, product
from random import Random

from tests.faults.workloads import DISK_LOST


def kill(nemesis):
    return _kill(nemesis, nemesis.victims(1))


def kill_minority(nemesis):
    return _kill(nemesis, nemesis.victims(nemesis.minority))


def kill_all(nemesis):
    return _kill(nemesis, nemesis.stage.running())


def sigterm(nemesis):
    for node in nemesis.victims(1):
        nemesis.announce(f"node {node}")
        nemesis.stage.terminate(node)
        yield


def pause(nemesis):
    stage = nemesis.stage
    for node in nemesis.victims(1):
        nemesis.announce(f"node {node}")
        stage.paused.add(node)
        stage.cluster.pause(node)
        yield
        stage.paused.discard(node)
        stage.cluster.resume(node)


def partition(nemesis):
    few, rest = _sides(nemesis)
    return _cut(nemesis, f"{few} from {rest}", _between(few, rest))


def one_way(nemesis):
    senders, receivers = nemesis.rng.sample(_sides(nemesis), 2)
    return _cut(nemesis, f"{senders} cannot send to {receivers}", set(product(senders, receivers)))


def partial(nemesis):
    few, rest = _sides(nemesis)
    bridge = rest.pop(nemesis.rng.randrange(len(rest)))
    return _cut(nemesis, f"{few} from {rest}, while {bridge} reaches both", _between(few, rest))


def flapping(nemesis):
    few, rest = _sides(nemesis)
    if not few:
        return
    cut_s, open_s = nemesis.rng.uniform(0.1, 0.7), nemesis.rng.uniform(0.02, 0.3)
    healed = threading.Event()

    def flap():
        while not healed.is_set():
            with nemesis.stage.cutting(_between(few, rest)):
                healed.wait(cut_s)
            healed.wait(open_s)

    nemesis.announce(f"{few} from {rest}, cut for {cut_s:.2f} s and open for {open_s:.2f} s")
    flaps = nemesis.threads.submit(flap)
    try:
        yield
    finally:
        healed.set()
        flaps.result()


def slow(nemesis):
    rng, cluster = nemesis.rng, nemesis.stage.cluster
    links = list(permutations(cluster.ids, 2))
    most_s = rng.choice([0.02, 0.1, 0.3])
    delays_s = {it: rng.uniform(0, most_s) for it in rng.sample(links, rng.randint(1, len(links)))}
    nemesis.announce(
        ", ".join(f"{a}>{b} {s * 1000:.0f} ms" for (a, b), s in sorted(delays_s.items()))
    )
    cluster.links.delay_only(delays_s)
    yield
    cluster.links.delay_only({})


def narrow(nemesis):
    """Every link is long and narrow, and has bulk data to carry."""
    rng, cluster = nemesis.rng, nemesis.stage.cluster
    for node in nemesis.victims(1):
        megabits, size = rng.choice([5, 20, 100]), rng.choice([100_000, 1_000_000])
        nemesis.announce(f"60 ms and {megabits} Mbit/s, with {size:,} bytes put through {node}")
        links = list(permutations(cluster.ids, 2))
        cluster.links.delay_only(dict.fromkeys(links, 0.03))
        cluster.links.limit_only(dict.fromkeys(links, megabits * 125_000))
        written = nemesis.threads.submit(nemesis.operator.put_large, node, rng.randbytes(size))
        yield
        cluster.links.delay_only({})
        cluster.links.limit_only({})
        yield
        written.result()


def clock(nemesis):
    rng, stage = nemesis.rng, nemesis.stage
    nodes = nemesis.victims(rng.choice([1, len(stage.members)]))
    offsets_s = {node: rng.choice([-1, 1]) * rng.choice([0.5, 5, 60, 3600]) for node in nodes}
    if offsets_s:
        nemesis.announce(", ".join(f"node {node} by {s:+} s" for node, s in offsets_s.items()))
        for node, offset_s in offsets_s.items():
            stage.set_clock(node, offset_s)
        yield
        for node in nodes:
            stage.set_clock(node, 0)


def wipe(nemesis):
    stage = nemesis.stage
    nodes = nemesis.victims(min(nemesis.rng.choice([1, 1, 2]), nemesis.minority))
    if nodes and nemesis.claim_membership():
        nemesis.announce(f"nodes {nodes}")
        nemesis.record_until_whole(DISK_LOST, nodes)
        stage.wipe(nodes)
        yield


def join(nemesis):
    stage = nemesis.stage
    for through in nemesis.victims(1):
        if len(stage.members) <= stage.size and nemesis.claim_membership():
            nemesis.announce(f"node {stage.everyone[-1] + 1}, through node {through}")
            stage.join(through)
            yield


def remove(nemesis):
    stage = nemesis.stage
    for node in nemesis.victims(1):
        if len(stage.members) >= stage.size and nemesis.claim_membership():
            nemesis.announce(f"node {node}")
            nemesis.record_until_whole(DISK_LOST, [node])
            stage.leaving = node
            stage.members.remove(node)
            rng = Random(nemesis.rng.random())
            removal = nemesis.threads.submit(nemesis.operator.remove, node, rng)
            yield
            yield
            removal.result()
            nemesis.operator.await_exit(node)
            stage.cluster.ids.remove(node)
            stage.leaving = None


def backup(nemesis):
    for node in nemesis.victims(1):
        nemesis.announce(f"from node {node}")
        taken = nemesis.threads.submit(nemesis.operator.back_up, node)
        yield
        yield
        nemesis.log.backups["verified" if taken.result() else "refused or cut short"] += 1


def _kill(nemesis, nodes):
    if nodes:
        nemesis.announce(f"nodes {nodes}")
        nemesis.stage.kill(nodes)
        yield


def _cut(nemesis, description, links):
    if links:
        nemesis.announce(description)
        with nemesis.stage.cutting(links):
            yield


def _sides(nemesis):
    """Up to half of the nodes, and the rest."""
    nodes = nemesis.stage.cluster.ids
    few = nemesis.victims(nemesis.rng.randint(1, len(nodes) // 2))
    return few, [node for node in nodes if node not in few]


def _between(these, those):
    return {*product(these, those), *product(those, these)}


# With how often each is picked. Starting processes is what takes the time and the CPU.
_WEIGHTS = {
    kill: 2, kill_minority: 1, kill_all: 1, sigterm: 1, pause: 3,
    partition: 3, one_way: 2, partial: 2, flapping: 2, slow: 2, narrow: 2,
    clock: 2, wipe: 1, join: 1.5, remove: 1, backup: 1,
}  # fmt: skip
ALL = {fault.__name__.replace("_", "-"): (fault, weight) for fault, weight in _WEIGHTS.items()}
