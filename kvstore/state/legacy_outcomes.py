"""Outcomes in the form that release 0.2.0 stores and sends: an HTTP status and a JSON body.

They are written in this form until the feature level rises, and read for as long as one is kept.
The form is frozen, so it shares no code with the REST front end, whose replies may gain fields.
Nothing else below the front ends knows a status or a reply's JSON.
"""

from base64 import b64encode
from typing import Any

import orjson

from kvstore.api.errors import ConditionFailed
from kvstore.api.operations import END, Range, ValueType
from kvstore.state import results
from kvstore.state.access import id_of
from kvstore.state.keys import Record
from kvstore.state.results import Outcome, Result
from kvstore_cluster.clocks import hybrid

_Json = dict[str, Any]


def encode(outcome: Outcome) -> tuple[int, bytes]:
    result = outcome.result
    if isinstance(result, results.Verbatim):
        return 200, result.body
    status = result.error().status if isinstance(result, results.Failed) else 200
    return status, orjson.dumps(_whole(outcome))


def decode(status: int, body: bytes) -> Result:
    """Only the results that a node acts on are parsed."""
    if status != 200:
        error = orjson.loads(body)["error"]
        del error["retryable"]
        return results.Failed(error.pop("code"), error.pop("message"), error)
    if body.startswith(b'{"fence":'):
        claim = orjson.loads(body)
        return results.Claimed(claim["fence"], int(claim["lease"]), claim.get("until", 0))
    if body.startswith(b'{"revoked":'):
        return results.TokenRevoked(orjson.loads(body)["revoked"])
    return results.Verbatim(body)


def _whole(outcome: Outcome) -> _Json:
    match result := outcome.result:
        case results.Failed():
            error = result.error()
            said = {"code": error.code, "message": error.message, "retryable": error.retryable}
            failed = {"failed": error.failed} if isinstance(error, ConditionFailed) else {}
            return {"error": said | error.details} | failed
        case results.BatchDone(outcomes):
            return {"results": list(map(_whole, outcomes))}
        case results.LeaseTime(id, ttl_ms, remaining_ms):
            return _lease(id, ttl_ms, remaining_ms)
        case results.LeaseEnded(id, ttl_ms):
            return _lease(id, ttl_ms, 0) | {"revision": outcome.revision}
        case results.Claimed(fence, lease, until):
            return {"fence": fence, "lease": str(lease)} | ({"until": until} if until else {})
        case results.Released(was_held):
            return {"released": was_held}
        case results.TokenCreated(token):
            grants = [
                _name("prefix", permit.prefix) | {"access": "write" if permit.write else "read"}
                for permit in token.prefix_permits
            ]
            named = {"id": f"{id_of(token.hash):016x}", "name": token.name, "admin": token.admin}
            times = {"created": token.created_ms / 1000, "expires": token.expires_ms / 1000 or None}
            return named | {"grants": grants} | times
        case results.TokenRevoked(existed):
            return {"revoked": existed}
        case results.StepDone(parts, id):
            return ({"id": id} if id else {}) | {"results": list(map(_part, parts))}
        case results.Committed(parts, keys):
            commit: _Json = {"committed": True, "revision": outcome.revision}
            appended = [name.get("key", name) for name in (_name("key", key) for key in keys)]
            commit["results"] = list(map(_part, parts))
            return commit | {"appended": appended} if keys else commit
        case results.Ended(committed):
            return {"aborted": not committed, "committed": committed}
        case results.TransactionList(count, oldest):
            return {"open": count, "transactions": list(map(_transaction, oldest))}
    return _part(result) | {"revision": outcome.revision}


def _part(result: Result) -> _Json:
    match result:
        case results.Got(record):
            return {"entry": record and _entry(record)}
        case results.Listed(records, more, keys_only):
            return {"entries": [_entry(record, keys_only) for record in records], "more": more}
        case results.Counted(count):
            return {"count": count}
        case results.Deleted(count):
            return {"deleted": count}
        case results.Added(value):
            return {"value": value}
        case results.Appended(key):
            return _name("key", key)
        case results.Branch(parts, failed, as_commit):
            done: _Json = {"committed" if as_commit else "ok": True}
            branch = {"ok": False, "failed": failed} if failed else done
            return branch | {"results": list(map(_part, parts))}
    return {}


def _entry(record: Record, key_only: bool = False) -> _Json:
    key, value = _name("key", record.key), record.value
    numbers = {"revision": record.revision, "created": record.created, "version": record.version}
    if key_only:
        return key | numbers
    if record.type is ValueType.BYTES:
        key["value_base64"] = b64encode(value).decode()
    else:
        key["value"] = value.decode() if record.type is ValueType.TEXT else orjson.Fragment(value)
    entry = key | {"type": record.type.name.lower()} | numbers
    entry["timestamp"] = hybrid.to_text(record.hlc)
    if record.lease:
        return entry | {"lease": str(record.lease)}
    return entry | {"expires": record.expires_ms / 1000} if record.expires_ms else entry


def _lease(id: int, *times_ms: int) -> _Json:
    ttl, remaining = (ms / 1000 if ms % 1000 else ms // 1000 for ms in times_ms)
    return {"id": str(id), "ttl": ttl, "remaining": remaining}


def _transaction(info: results.TransactionInfo) -> _Json:
    return {
        "id": info.id,
        "mode": info.mode,
        "age": round(info.age_ms / 1000, 3),
        "committing": info.committing,
        "holds": [_span(span) | {"lock": lock} for span, lock in info.holds],
        "waits_for": [_span(span) | {"transaction": other} for span, other in info.waits_for],
    }


def _span(span: bytes | Range) -> _Json:
    if isinstance(span, bytes):
        return _name("key", span)
    return _name("start", span.start) | ({} if span.end == END else _name("end", span.end))


def _name(field: str, data: bytes) -> _Json:
    try:
        return {field: data.decode()}
    except UnicodeDecodeError:
        return {f"{field}_base64": b64encode(data).decode()}
