"""Our records as etcd's `KeyValue` and `Event`, and our leases' ids as etcd's."""

from kvstore.frontends.etcd.messages import Proto
from kvstore.frontends.etcd.revisions import to_etcd
from kvstore.state.keys import Record
from kvstore.state.steps import Steps
from kvstore.watches.messages import Event

_CHUNK = 512
_DELETE = 1


def lease_of(etcd_id: int) -> int:
    """etcd's ids have a sign and ours do not. They have the same 64 bits."""
    return etcd_id % (1 << 64)


def lease_id(lease: int) -> int:
    return lease - (1 << 64) if lease >> 63 else lease


def fill_pair(pair: Proto, record: Record) -> None:
    pair.key = record.key
    pair.create_revision = to_etcd(record.created)
    pair.mod_revision = to_etcd(record.revision)
    pair.version = record.version
    pair.value = record.value
    if record.lease:
        pair.lease = lease_id(record.lease)


def add_pairs(pairs: Proto, records: list[Record]) -> Steps[None]:
    add = pairs.add
    for start in range(0, len(records), _CHUNK):
        for record in (chunk := records[start : start + _CHUNK]):
            fill_pair(add(), record)
        yield len(chunk) // 4


def fill_event(shown: Proto, event: Event) -> None:
    if (record := event.record).version:
        fill_pair(shown.kv, record)
    else:
        shown.type = _DELETE
        shown.kv.key, shown.kv.mod_revision = record.key, to_etcd(record.revision)
    if event.previous:
        fill_pair(shown.prev_kv, event.previous)
