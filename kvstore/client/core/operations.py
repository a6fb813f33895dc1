"""The calls that both clients offer, outside interactive transactions.

Reads and writes of keys, but for `txn` and the largest puts, travel as operations of `/v1/batch`,
so that a call is encoded and decoded the same way whether it goes alone or in a batch.
"""

import builtins
from collections.abc import Iterable
from typing import Any, Literal
from urllib.parse import urlencode

from kvstore.api.errors import InvalidRequest, KVError
from kvstore.api.limits import MIB
from kvstore.api.paths import path_of
from kvstore.client import results
from kvstore.client.core import encoding
from kvstore.client.core.effects import Kind, Plan, SendInBatch
from kvstore.client.core.encoding import Fence, Form, Json, Key, LeaseRef, encode
from kvstore.client.core.paging import HistoryPages, Pages
from kvstore.client.core.sender import Sender
from kvstore.client.core.tokens import TokenPlans
from kvstore.client.core.watch_stream import WatchStream
from kvstore.client.mirror import Mirror
from kvstore.client.results import Entry, Result, TxnResult, WireEntry, decode_result

Consistency = Literal["linearizable", "causal"]

_READS = {"linearizable": Kind.READ, "causal": Kind.CAUSAL_READ}
_INLINE_VALUE_MAX = MIB  # A longer one goes as a body: escaped, it might not fit in a request.


class Operations(TokenPlans):
    def __init__(self, sender: Sender, batches: bool) -> None:
        self.sender = sender
        self._batches = batches

    def get(
        self,
        key: Key,
        default: Any = None,
        *,
        revision: int | None = None,
        consistency: Consistency = "linearizable",
    ) -> Plan[Any]:
        """The key's value, now or at `revision`; or `default` if there is no such key.

        A causal read needs no majority, and is no older than anything this client has seen.
        """
        found = yield from self._find(key, revision, consistency)
        return default if found is None else found.to_value()

    def entry(
        self, key: Key, *, revision: int | None = None, consistency: Consistency = "linearizable"
    ) -> Plan[Entry | None]:
        """Like `get`, but with the key's revisions, version and timestamp."""
        found = yield from self._find(key, revision, consistency)
        return None if found is None else found.to_entry()

    def put(
        self,
        key: Key,
        value: Any,
        *,
        if_revision: int | None = None,
        ttl: float | None = None,
        lease: LeaseRef | None = None,
        keep_ttl: bool = False,
        fence: Fence | None = None,
    ) -> Plan[int]:
        """Store a `str`, `bytes` or JSON value, and return the new revision.

        With `if_revision`, raises `ConditionFailed` unless that is the revision of the key's last
        change. 0 means that the key must not exist. With `fence`, likewise unless it still holds.

        The key ends after `ttl` seconds, or with its `lease`. With neither it is permanent, unless
        `keep_ttl` keeps what it had.
        """
        expiry = encoding.expiry(ttl, lease, keep_ttl)
        if isinstance(value, str | bytes) and len(value) > _INLINE_VALUE_MAX:
            return (yield from self._put_as_body(key, value, expiry, if_revision, fence))
        conditions = encoding.conditions(fence, key, if_revision)
        return (yield from self._write(encoding.put(key, value, expiry), conditions))["revision"]

    def delete(
        self,
        key: Key | None = None,
        *,
        prefix: Key | None = None,
        start: Key | None = None,
        end: Key | None = None,
        all: bool = False,
        if_revision: int | None = None,
        fence: Fence | None = None,
    ) -> Plan[int]:
        """Delete a key, a prefix or a range, and return how many keys there were.

        An empty prefix, or a range without both ends, needs `all=True`.
        """
        operation = encoding.delete(key, prefix, start, end, all)
        conditions = encoding.conditions(fence, key, if_revision)
        return (yield from self._write(operation, conditions, batchable=key is not None))["deleted"]

    def add(
        self,
        key: Key,
        by: int = 1,
        *,
        if_revision: int | None = None,
        ttl: float | None = None,
        fence: Fence | None = None,
    ) -> Plan[int]:
        """Add to a 64-bit integer, and return the sum. A missing key is 0, and gets the `ttl`."""
        operation = encoding.add(key, by, encoding.expiry(ttl))
        conditions = encoding.conditions(fence, key, if_revision)
        return (yield from self._write(operation, conditions))["value"]

    def append(
        self,
        prefix: Key,
        value: Any,
        *,
        ttl: float | None = None,
        lease: LeaseRef | None = None,
        fence: Fence | None = None,
    ) -> Plan[Key]:
        """Store a value under a new key that sorts after all earlier appends. Returns the key."""
        operation = encoding.append(prefix, value, encoding.expiry(ttl, lease))
        return results.key_of((yield from self._write(operation, encoding.conditions(fence))))

    def list(
        self,
        prefix: Key | None = None,
        *,
        start: Key | None = None,
        end: Key | None = None,
        limit: int | None = None,
        reverse: bool = False,
        keys_only: bool = False,
        revision: int | None = None,
        consistency: Consistency = "linearizable",
    ) -> Pages:
        """Iterate over the entries of a prefix, or from `start` up to but not including `end`.

        Pages are fetched as they are needed, and all show one snapshot.
        """
        kind = _read_kind(consistency)

        def fetch(listing: Json) -> Plan[Result]:
            nonlocal revision
            page = yield from self._run(listing | encoding.options(revision=revision), kind, False)
            revision = page["revision"] if revision is None else revision
            return page

        return Pages(fetch, encoding.range_of(prefix, start, end), limit, reverse, keys_only)

    def count(
        self,
        prefix: Key | None = None,
        *,
        start: Key | None = None,
        end: Key | None = None,
        revision: int | None = None,
        consistency: Consistency = "linearizable",
    ) -> Plan[int]:
        """How many keys `list` would give."""
        counting = encoding.count(encoding.range_of(prefix, start, end))
        counting |= encoding.options(revision=revision)
        return (yield from self._run(counting, _read_kind(consistency), batchable=False))["count"]

    def txn(
        self,
        *,
        if_: Iterable[Form] = (),
        then: Iterable[Form] = (),
        else_: Iterable[Form] | None = None,
        fence: Fence | None = None,
    ) -> Plan[TxnResult]:
        """Run `then` if every condition holds, all at one revision.

        Conditions and operations are dicts, as in the HTTP API. If a condition is false, `else_`
        runs; without one, this raises `ConditionFailed`. A `fence` is one more condition, the last.
        """
        branches = {"then": encoding.from_forms(then)}
        if else_ is not None:
            branches["else"] = encoding.from_forms(else_)
        kind = Kind.WRITE if any(map(encoding.may_write, branches.values())) else Kind.READ
        body = encode({"if": [*encoding.from_forms(if_), *encoding.conditions(fence)], **branches})
        reply = yield from self.sender.request(kind, "POST", "/v1/txn", body, decode_result)
        done = [results.to_python(result) for result in reply["results"]]
        return TxnResult(reply["ok"], reply["revision"], done, reply.get("failed", []))

    def batch(self, operations: Iterable[Form]) -> Plan[builtins.list[Json | KVError]]:
        """Run independent operations in order, in one round trip.

        Each has its own result in the list, or its own error, which is not raised.
        """
        forms = encoding.from_forms(operations)
        kind = Kind.WRITE if encoding.may_write(forms) else Kind.READ
        done = yield from self._run_batch([encode(form) for form in forms], kind)
        return [
            results.to_error(it["error"]) if "error" in it else results.to_python(it) for it in done
        ]

    def status(self) -> Plan[Json]:
        """The cluster as one node sees it. This needs no majority."""
        return self.sender.status()

    def history(self, key: Key, *, limit: int | None = None) -> HistoryPages:
        """Iterate over a key's changes, newest first, as far back as they are kept."""
        return HistoryPages(self.sender, key, limit)

    def revision_at(self, time: float) -> Plan[int]:
        """The revision that the store had at a time, in Unix seconds on the cluster's clock."""
        path = f"/v1/history?at={time:.6f}"
        reply = yield from self.sender.request(Kind.READ, "GET", path, None, decode_result)
        return reply["revision"]

    def watch(
        self,
        key: Key | None = None,
        *,
        prefix: Key | None = None,
        start: Key | None = None,
        end: Key | None = None,
        after: int | None = None,
        initial: bool = False,
        previous: bool = False,
    ) -> WatchStream:
        """Iterate over the changes to a key, a prefix, a range or everything, as they happen.

        It starts now, or `after` a revision, and with `initial` first gives the entries of that
        moment. It resumes across failures with no gap and no repeat, for as long as that takes,
        and raises `HistoryTrimmed` if its place is no longer kept.
        """
        subject = encoding.query(key=key, prefix=prefix, start=start, end=end, previous=previous)
        return WatchStream(self.sender, subject, after, initial)

    def mirror(self, prefix: Key, *, consistency: Consistency = "linearizable") -> Plan[Mirror]:
        """Load a prefix into a read-only dict that follows it, until it or the client is closed.

        A causal load needs no majority. Without one, the mirror is `stale` until there is one.
        """
        subject, is_causal = (
            encoding.query(prefix=prefix),
            _read_kind(consistency) is Kind.CAUSAL_READ,
        )
        first = WatchStream(self.sender, subject, None, initial=True, starts_causal=is_causal)
        return Mirror(first, lambda: self.watch(prefix=prefix, initial=True))._start()

    def _run_batch(self, operations: Iterable[bytes], kind: Kind) -> Plan[builtins.list[Result]]:
        body = encoding.batch(operations)
        return self.sender.request(kind, "POST", "/v1/batch", body, results.decode_results)

    def _find(self, key: Key, revision: int | None, consistency: str) -> Plan[WireEntry | None]:
        operation = encoding.get(key)
        if revision is not None:
            operation["revision"] = revision
        return (yield from self._run(operation, _read_kind(consistency), revision is None))["entry"]

    def _write(
        self, operation: Json, conditions: builtins.list[Json], batchable: bool = True
    ) -> Plan[Result]:
        if not conditions:
            return (yield from self._run(operation, Kind.WRITE, batchable))
        guarded = {"op": "txn", "if": conditions, "then": [operation]}
        result = yield from self._run(guarded, Kind.WRITE, batchable)
        return result | result["results"][0]

    def _run(self, operation: Json, kind: Kind, batchable: bool = True) -> Plan[Result]:
        """An operation that may be slow is not `batchable`: the rest would wait for it."""
        if batchable and self._batches:
            return results.checked((yield SendInBatch(encode(operation), kind)))
        return results.checked((yield from self._run_batch((encode(operation),), kind))[0])

    def _put_as_body(
        self,
        key: Key,
        value: str | bytes,
        expiry: Json,
        if_revision: int | None,
        fence: Fence | None,
    ) -> Plan[int]:
        content_type, body = encoding.body(value)
        headers = {"Content-Type": content_type}
        if if_revision is not None:
            headers["If-Match"] = f'"{if_revision:d}"'
        path = path_of("kv", encoding.to_bytes(key))
        lock, number = (None, None) if fence is None else encoding.name_and_fence(fence)
        if query := encoding.query(**expiry, lock=lock, fence=number):
            path += "?" + urlencode(query)
        put = self.sender.request(Kind.WRITE, "PUT", path, body, decode_result, headers=headers)
        return (yield from put)["revision"]


def _read_kind(consistency: str) -> Kind:
    if consistency not in _READS:
        raise InvalidRequest(f"consistency is linearizable or causal, not {consistency!r}")
    return _READS[consistency]
