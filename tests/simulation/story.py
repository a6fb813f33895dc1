"""Short ways to say things in a scripted test. Each `send_` returns at once; the others wait."""

import orjson

from kvstore.api.operations import Add, Command, Put, ValueType
from kvstore.storage.settings import StorageSettings
from kvstore_cluster import levels
from kvstore_cluster.waiting import Failure
from tests.simulation.simulation import Simulation

# Flushes all the time and keeps no log, so that a node that falls behind needs a state transfer.
FORGETFUL = StorageSettings(flush_ms=10, segment_bytes=1, log_keep_bytes=0, log_bytes_max=0)


def cluster(size=3, **options):
    """A cluster that has elected its highest id, followed by its nodes in order."""
    sim = Simulation(size=size, **options).start().settle()
    assert sim.primary.id == size
    return sim, *sim


def old_cluster(size=3, **options):
    """Likewise, of nodes that can follow only the first feature level."""
    sim = Simulation(size=size, **options)
    for server in sim:
        server.level_max = levels.FIRST
    return sim.start().settle(), *sim


def upgrade(*nodes):
    for node in nodes:
        node.kill()
        node.level_max = levels.NEWEST
        node.sim.start().settle().run_for(2 * node.sim.timers.heartbeat_ms)  # All are in touch.


def send_put(node, key, value, **options):
    return node.write(Command(Put(key, value, ValueType.TEXT)), **options)


def send_add(node, key, idempotency_key=b"", **options):
    return node.write(Command(Add(key, 1), idempotency_key), **options)


def send_get(node, key, token=None, **options):
    async def look(service, context):
        record = await service.keys.get(context, key)
        return record and record.value

    return node.read(look, causal_from=token, **options)


def put(node, key, value):
    _succeeded(node.sim.wait(send_put(node, key, value)))


def add(node, key, idempotency_key=b""):
    """Add one, and return the sum."""
    return _succeeded(node.sim.wait(send_add(node, key, idempotency_key)))["value"]


def get(node, key):
    return node.sim.wait(send_get(node, key))


def said(node, words):
    return any(words in note for note in node.notes)


def _succeeded(reply):
    assert not isinstance(reply, Failure) and reply.status == 200, reply
    return orjson.loads(reply.body)
