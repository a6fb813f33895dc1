"""The registers and the watches again, over etcd's gRPC API. The final reads use our own API."""

from itertools import groupby

from kvstore.api.errors import KVError
from kvstore.frontends.etcd.revisions import from_etcd
from tests.faults.workloads.base import GRPC
from tests.faults.workloads.registers import Registers
from tests.faults.workloads.watches import Watches


class EtcdRegisters(Registers):
    name = "etcd-registers"
    styles = (GRPC,) * 4

    async def _swap(self, client, key):
        """Values are unique, so to compare the revision of one is to compare the value."""
        if (read := await self._read(client, key)).ok:
            await client.move()
            with client.call("swap", key, [read.result, client.unique()]) as op:
                op.result = await client.db.swap(key, *op.value)


class EtcdWatches(Watches):
    """A report of progress is a line with no changes, so one that overtakes an event is caught."""

    name = "etcd-watches"
    styles = (GRPC,) * 6

    async def _follow(self, client, after, on_line):
        if client.style != GRPC:
            return await super()._follow(client, after, on_line)

        def on_response(create, response):
            if response.canceled:
                raise KVError(f"the watch was canceled: {response.cancel_reason}")
            for event in response.events:
                if event.HasField("prev_kv") != (create.prev_kv and event.kv.version != 1):
                    raise KVError(f"an event's prev_kv is wrong: {event}")
            for revision, events in groupby(response.events, lambda it: it.kv.mod_revision):
                pairs = [(it.kv.key.decode(), it.kv.value.decode() or None) for it in events]
                on_line(from_etcd(revision), pairs)
            if not response.events and (after is None or not response.created):
                on_line(from_etcd(response.header.revision), [])

        return await client.db.watch(self.prefix, after, on_response)
