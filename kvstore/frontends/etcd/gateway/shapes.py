"""The parts of etcd's replies. Integers are strings, and what is zero or empty is left out."""

from binascii import b2a_base64
from typing import Any

import msgspec
from msgspec import UNSET, Struct, UnsetType

from kvstore.frontends.etcd.revisions import to_etcd
from kvstore.frontends.responses import json_response
from kvstore.net.http1.response import Response
from kvstore.service.service import Service
from kvstore.state.keys import Record

Json = dict[str, Any]

encode = msgspec.json.Encoder().encode  # It writes bytes in base64.


class Pair(Struct, gc=False):
    """etcd's `KeyValue`."""

    key: bytes
    create_revision: str
    mod_revision: str
    version: str
    value: bytes | UnsetType
    lease: str | UnsetType


def header(service: Service, revision: int | None = None) -> Json:
    """By default, of this node's newest revision."""
    return {
        "cluster_id": str(service.cluster),
        "member_id": str(service.members.node_id),
        "revision": str(to_etcd(service.revision if revision is None else revision)),
        "raft_term": str(service.members.applied_epoch),
    }


def respond(service: Service, reply: Json, revision: int | None = None) -> Response:
    return json_response({"header": header(service, revision)} | reply)


def pair(record: Record, with_value: bool = True) -> Pair:
    return Pair(
        record.key,
        f"{to_etcd(record.created)}",
        f"{to_etcd(record.revision)}",
        f"{record.version}",
        record.value if with_value and record.value else UNSET,
        f"{record.lease}" if record.lease else UNSET,
    )


def base64(data: bytes) -> str:
    return b2a_base64(data, newline=False).decode()
