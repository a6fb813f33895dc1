"""The parts of etcd's replies. Integers are strings, and what is zero or empty is left out."""

from binascii import b2a_base64
from typing import Any

from kvstore.frontends.etcd.revisions import to_etcd
from kvstore.frontends.responses import json_response
from kvstore.net.http1.response import Response
from kvstore.service.service import Service
from kvstore.state.keys import Record

Json = dict[str, Any]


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


def pair(record: Record, with_value: bool = True) -> Json:
    shown = {
        "key": base64(record.key),
        "create_revision": str(to_etcd(record.created)),
        "mod_revision": str(to_etcd(record.revision)),
        "version": str(record.version),
    }
    if record.value and with_value:
        shown["value"] = base64(record.value)
    if record.lease:
        shown["lease"] = str(record.lease)
    return shown


def base64(data: bytes) -> str:
    return b2a_base64(data, newline=False).decode()
