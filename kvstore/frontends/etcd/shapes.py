"""The parts of etcd's replies. Integers are strings, and what is zero or empty is left out."""

from base64 import b64encode

from kvstore.node.node import Node
from kvstore.state.keys import Record
from kvstore.state.replies import Json
from kvstore.state.scans import Row, row_of


class Headers:
    def __init__(self, node: Node) -> None:
        self._apply_loop = node.apply_loop
        self._service = node.service
        self._member_id = str(node.member.context.id)

    def at(self, revision: int) -> Json:
        return {
            "cluster_id": str(self._service.cluster),
            "member_id": self._member_id,
            "revision": str(revision + 1),
            # Not the epoch that was promised: that one may never begin, and a term must not fall.
            "raft_term": str(self._apply_loop.machine.position.epoch),
        }

    def now(self) -> Json:
        return self.at(self._service.revision)


def pair(row: Row, with_value: bool = True) -> Json:
    key, created, revision, version, value, lease = row
    shown = {
        "key": key,
        "create_revision": str(created + 1),
        "mod_revision": str(revision + 1),
        "version": str(version),
    }
    if value and with_value:
        shown["value"] = value
    if lease:
        shown["lease"] = str(lease)
    return shown


def pair_of(record: Record) -> Json:
    return pair(row_of(record.key, record, record.value))


def base64(data: bytes) -> str:
    return b64encode(data).decode()
