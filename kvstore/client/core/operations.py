"""The calls that both clients offer, outside interactive transactions.

Reads and writes of keys, but for `txn` and the largest puts, travel as operations of `/v1/batch`,
so that a call is encoded and decoded the same way whether it goes alone or in a batch.
"""

import builtins
from collections.abc import Iterable
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal
from urllib.parse import urlencode

from msgspec import Raw

from kvstore.api.errors import InvalidRequest, KVError
from kvstore.api.limits import MIB
from kvstore.api.paths import path_of
from kvstore.client import results
from kvstore.client.core import encoding, paging, queues
from kvstore.client.core.effects import Kind, Lane, Plan, SendInBatch
from kvstore.client.core.encoding import Duration, Fence, Json, Key, LeaseRef, StoredKey, encode
from kvstore.client.core.folders import LevelPages
from kvstore.client.core.paging import Fetch, HistoryPages, Paged, Pages
from kvstore.client.core.queues import Job, QueueDepth
from kvstore.client.core.sender import Sender, idempotency_header
from kvstore.client.core.tokens import TokenPlans
from kvstore.client.core.typed_values import TypeForm, V, reader_of
from kvstore.client.core.usage import UsagePlans
from kvstore.client.core.watch_stream import WatchStream
from kvstore.client.mirror import Mirror
from kvstore.client.results import (
    Change,
    Entry,
    Folder,
    Page,
    Result,
    TxnResult,
    WireEntry,
    decode_result,
)

if TYPE_CHECKING:
    from kvstore.client.forms import Condition, Operation

Consistency = Literal["linearizable", "causal"]

_READS = {"linearizable": Kind.READ, "causal": Kind.CAUSAL_READ}
_WRITE = Kind.WRITE  # Looking up a member of an enum is slow.
_GETS_MAX = 2000  # In one request. So many of the longest keys fit in its body.
_INLINE_VALUE_MAX = MIB  # A longer one goes as a body: escaped, it might not fit in a request.


class Operations(TokenPlans, UsagePlans):
    def __init__(self, sender: Sender, batches: bool) -> None:
        self.sender = sender
        self._batches = batches

    def get(
        self,
        key: Key,
        default: Any = None,
        *,
        type: Any = None,
        revision: int | None = None,
        consistency: Consistency = "linearizable",
    ) -> Plan[Any]:
        """The key's value, or `default` if there is no such key.

        Args:
            key: A `str`, `bytes`, or a tuple such as `("orders", 42)`.
            type: What to make of the value, such as a dataclass or `list[int]`. A value that does
                not fit raises `WrongType`.
            revision: Read the key as it was then.
            consistency: A "causal" read needs no majority, and is no older than anything that
                this client has seen.
        """
        reader = reader_of(type)
        found = yield from self._find(key, revision, consistency)
        return default if found is None else found.to_value(reader)

    def get_many(
        self,
        keys: Iterable[Key],
        default: Any = None,
        *,
        type: Any = None,
        revision: int | None = None,
        consistency: Consistency = "linearizable",
    ) -> Plan[builtins.list[Any]]:
        """Like `get` for a list of keys. The values are in their order, and of one snapshot.

        The values of each 2,000 keys may take up to 32 MiB.
        """
        reader, kind, wanted = reader_of(type), _read_kind(consistency), encoding.key_list(keys)
        found: builtins.list[WireEntry | None] = []
        for start in range(0, len(wanted), _GETS_MAX):
            at = encoding.options(revision=revision)
            gets = [encoding.get(key) | at for key in wanted[start : start + _GETS_MAX]]
            reply = yield from self._run({"op": "txn", "then": gets}, kind, lane=None)
            revision = reply["revision"] if revision is None else revision
            found += [result["entry"] for result in reply["results"]]
        return [default if entry is None else entry.to_value(reader) for entry in found]

    def entry(
        self,
        key: Key,
        *,
        type: TypeForm[V] | None = None,
        revision: int | None = None,
        consistency: Consistency = "linearizable",
    ) -> Plan[Entry[V] | None]:
        """Like `get`, but with the key's revisions, version and timestamp."""
        reader = reader_of(type)
        found = yield from self._find(key, revision, consistency)
        return None if found is None else found.to_entry(reader)

    def put(
        self,
        key: Key,
        value: Any,
        *,
        if_revision: int | None = None,
        ttl: Duration | None = None,
        lease: LeaseRef | None = None,
        keep_ttl: bool = False,
        fence: Fence | None = None,
        idempotency_key: str | None = None,
    ) -> Plan[int]:
        """Store a `str`, `bytes`, JSON value or model, and return the new revision.

        With `if_revision`, raises `ConditionFailed` unless that is the revision of the key's last
        change. 0 means that the key must not exist. With `fence`, likewise unless it still holds.

        The key ends after `ttl` seconds, or with its `lease`. With neither it is permanent, unless
        `keep_ttl` keeps what it had.

        A repeat of the call with the same `idempotency_key` changes nothing, and gives the first
        outcome. It has 1 to 255 printable ASCII characters, and is remembered for ten minutes.

        A `str` is stored as text and `bytes` as bytes. Anything else is stored as JSON, so a tuple
        comes back as a list, and a dict's keys as strings. `msgspec.Raw` is stored as it is. NaN,
        infinities, unknown types, and sets or nested bytes outside a model raise `InvalidRequest`.
        """
        expiry = encoding.expiry(ttl, lease, keep_ttl)
        if isinstance(value, str | bytes) and len(value) > _INLINE_VALUE_MAX:
            return (
                yield from self._put_as_body(
                    key, value, expiry, if_revision, fence, idempotency_key
                )
            )
        conditions = encoding.conditions(fence, key, if_revision)
        operation = encoding.put(key, value, expiry)
        return (yield from self._write(operation, conditions, idempotency_key))["revision"]

    def touch(
        self,
        key: Key,
        ttl: Duration | None,
        *,
        if_revision: int | None = None,
        fence: Fence | None = None,
        idempotency_key: str | None = None,
    ) -> Plan[int]:
        """Make a key end `ttl` from now, or never, and keep its value. Returns the new revision.

        Raises `KeyNotFound` if there is no such key.
        """
        operation, conditions = (
            encoding.touch(key, ttl),
            encoding.conditions(fence, key, if_revision),
        )
        return (yield from self._write(operation, conditions, idempotency_key))["revision"]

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
        idempotency_key: str | None = None,
    ) -> Plan[int]:
        """Delete a key, a prefix or a range, and return how many keys there were.

        An empty prefix, or a range without both ends, needs `all=True`.
        """
        operation = encoding.delete(key, prefix, start, end, all)
        conditions = encoding.conditions(fence, key, if_revision)
        lane: Lane | None = None if key is None else "keys"
        result = yield from self._write(operation, conditions, idempotency_key, lane)
        return result["deleted"]

    def add(
        self,
        key: Key,
        by: int = 1,
        *,
        if_revision: int | None = None,
        ttl: Duration | None = None,
        fence: Fence | None = None,
        idempotency_key: str | None = None,
    ) -> Plan[int]:
        """Add to a 64-bit integer, and return the sum. A missing key is 0, and gets the `ttl`."""
        operation = encoding.add(key, by, encoding.expiry(ttl))
        conditions = encoding.conditions(fence, key, if_revision)
        return (yield from self._write(operation, conditions, idempotency_key))["value"]

    def append(
        self,
        prefix: Key,
        value: Any,
        *,
        ttl: Duration | None = None,
        lease: LeaseRef | None = None,
        fence: Fence | None = None,
        idempotency_key: str | None = None,
    ) -> Plan[StoredKey]:
        """Store a value under a new key that sorts after all earlier appends. Returns the key."""
        operation = encoding.append(prefix, value, encoding.expiry(ttl, lease))
        result = yield from self._write(operation, encoding.conditions(fence), idempotency_key)
        return results.key_of(result)

    def enqueue(
        self,
        queue: str,
        value: Any,
        *,
        delay: Duration | None = None,
        max_attempts: int | None = None,
        idempotency_key: str | None = None,
    ) -> Plan[int]:
        """Add a job, which is due after `delay`, and return the new revision.

        After `max_attempts`, 10 by default, it moves to the queue `QUEUE/dead`.
        """
        operation = queues.enqueue(queue, value, delay, max_attempts)
        return (yield from self._write(operation, [], idempotency_key))["revision"]

    def ack(self, job: Job) -> Plan[None]:
        """Finish a job. Raises `ConditionFailed` if it has passed to another worker."""
        yield from self._run(queues.on_job("ack", job), _WRITE, "jobs")

    def retry(self, job: Job, *, delay: Duration | None = None) -> Plan[None]:
        """Give a job back, for another attempt after `delay`. It raises as `ack` does."""
        yield from self._run(queues.retry(job, delay), _WRITE, "jobs")

    def queue_depth(self, queue: str) -> Plan[QueueDepth]:
        """How many of a queue's jobs are `ready`, `delayed`, `taken` and `dead`."""
        return queues.depth(self.sender, queue)

    def list(
        self,
        prefix: Key | None = None,
        *,
        start: Key | None = None,
        end: Key | None = None,
        limit: int | None = None,
        reverse: bool = False,
        keys_only: bool = False,
        type: TypeForm[V] | None = None,
        revision: int | None = None,
        consistency: Consistency = "linearizable",
    ) -> Paged[Entry[V]]:
        """Iterate over the entries of a prefix, or from `start` up to but not including `end`.

        Pages are fetched as they are needed, and all show one snapshot.
        """
        fetch, keys = (
            self._fetch_pages(revision, consistency),
            encoding.range_of(prefix, start, end),
        )
        return Pages(fetch, keys, limit, reverse, keys_only, reader_of(type))

    def children(
        self,
        prefix: Key = "",
        delimiter: str | bytes = "/",
        *,
        limit: int | None = None,
        reverse: bool = False,
        keys_only: bool = False,
        min_bytes: int | None = None,
        revision: int | None = None,
        consistency: Consistency = "linearizable",
    ) -> Paged[Entry | Folder]:
        """Iterate over one level of a prefix, in order and in one snapshot.

        A key with no `delimiter` after the prefix is an `Entry`. The others are summed up in a
        `Folder` for each name that they have up to that delimiter. `min_bytes` leaves out the
        smaller ones, and is quick however many those are.
        """
        query = encoding.query(
            prefix=encoding.to_prefix(prefix),
            delimiter=delimiter,
            min_bytes=min_bytes,
            reverse=reverse,
            keys_only=keys_only,
            revision=revision,
        )
        return LevelPages(self.sender, _read_kind(consistency), query, limit)

    def page(
        self,
        prefix: Key,
        *,
        after: str | None = None,
        limit: int = 100,
        reverse: bool = False,
        type: TypeForm[V] | None = None,
        revision: int | None = None,
        consistency: Consistency = "linearizable",
    ) -> Plan[Page[V]]:
        """Up to `limit` entries of a prefix. `after` is the `next` of the page before.

        Each page shows the keys as they are when it is asked for.
        """
        fetch, keys = (
            self._fetch_pages(revision, consistency),
            encoding.range_of(prefix, None, None),
        )
        return paging.page(fetch, keys, after, limit, reverse, reader_of(type))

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
        return (yield from self._run(counting, _read_kind(consistency), lane=None))["count"]

    def txn(
        self,
        *,
        if_: Iterable["Condition | Raw"] = (),
        then: Iterable["Operation"] = (),
        else_: Iterable["Operation"] | None = None,
        fence: Fence | None = None,
        idempotency_key: str | None = None,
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
        headers = idempotency_header(idempotency_key)
        reply = yield from self.sender.request(
            kind, "POST", "/v1/txn", body, decode_result, headers=headers
        )
        done = [results.to_python(result) for result in reply["results"]]
        return TxnResult(reply["ok"], reply["revision"], done, reply.get("failed", []))

    def batch(
        self, operations: Iterable["Operation"], *, idempotency_key: str | None = None
    ) -> Plan[builtins.list[Json | KVError]]:
        """Run independent operations in order, in one round trip.

        Each has its own result in the list, or its own error, which is not raised.
        """
        forms = encoding.from_forms(operations)
        kind = Kind.WRITE if encoding.may_write(forms) else Kind.READ
        done = yield from self._run_batch([encode(form) for form in forms], kind, idempotency_key)
        return [
            results.to_error(it["error"]) if "error" in it else results.to_python(it) for it in done
        ]

    def status(self) -> Plan[Json]:
        """The cluster as one node sees it. This needs no majority."""
        return self.sender.status()

    def history(self, key: Key, *, limit: int | None = None) -> Paged[Change]:
        """Iterate over a key's changes, newest first, as far back as they are kept."""
        return HistoryPages(self.sender, key, limit)

    def revision_at(self, time: float | datetime) -> Plan[int]:
        """The revision that the store had at a time on its clock. A number is Unix seconds."""
        path = f"/v1/history?at={time.timestamp() if isinstance(time, datetime) else time:.6f}"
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
        type: TypeForm[V] | None = None,
    ) -> WatchStream[V]:
        """Iterate over the changes to a key, a prefix, a range or everything, as they happen.

        It starts now, or `after` a revision, and with `initial` first gives the entries of that
        moment. It resumes across failures with no gap and no repeat, for as long as that takes,
        and raises `HistoryTrimmed` if its place is no longer kept. A change that does not fit
        `type` raises `WrongType` in its turn, and the watch can go on after it.

        A watch that cannot start raises `Unavailable`. If another cluster comes to answer at its
        URLs, it raises `ForeignToken`. After that or a trim, start again with `initial=True`.
        Initial entries are held in memory until they are complete. A connection that is silent for
        15 s counts as dead.
        """
        subject = encoding.query(key=key, prefix=prefix, start=start, end=end, previous=previous)
        return WatchStream(self.sender, subject, after, initial, reader_of(type))

    def mirror(
        self,
        prefix: Key,
        *,
        type: TypeForm[V] | None = None,
        consistency: Consistency = "linearizable",
    ) -> Plan[Mirror[V]]:
        """Load a prefix into a read-only dict that follows it, until it or the client is closed.

        A causal load needs no majority. Without one, the mirror is `stale` until there is one.
        """
        subject, reader = encoding.query(prefix=prefix), reader_of(type)
        is_causal = _read_kind(consistency) is Kind.CAUSAL_READ
        first: WatchStream[V] = WatchStream(self.sender, subject, None, True, reader, is_causal)
        return Mirror(first, lambda: self.watch(prefix=prefix, initial=True, type=type))._start()

    def _fetch_pages(self, revision: int | None, consistency: str) -> Fetch:
        kind = _read_kind(consistency)

        def fetch(listing: Json) -> Plan[Result]:
            nonlocal revision
            if revision is not None:  # A read of the past may be slow.
                return (yield from self._run(listing | {"revision": revision}, kind, lane=None))
            page = yield from self._run(listing, kind, "lists")
            revision = page["revision"]
            return page

        return fetch

    def _run_batch(
        self, operations: Iterable[bytes], kind: Kind, idempotency_key: str | None
    ) -> Plan[builtins.list[Result]]:
        body, decode = encoding.batch(operations), results.decode_results
        headers = idempotency_header(idempotency_key)
        return self.sender.request(kind, "POST", "/v1/batch", body, decode, headers=headers)

    def _find(self, key: Key, revision: int | None, consistency: str) -> Plan[WireEntry | None]:
        operation = encoding.get(key)
        if revision is not None:
            operation["revision"] = revision
        lane: Lane | None = "keys" if revision is None else None
        return (yield from self._run(operation, _read_kind(consistency), lane))["entry"]

    def _write(
        self,
        operation: Json,
        conditions: builtins.list[Json],
        idempotency_key: str | None,
        lane: Lane | None = "keys",
    ) -> Plan[Result]:
        if not conditions:
            return (yield from self._run(operation, _WRITE, lane, idempotency_key))
        guarded = {"op": "txn", "if": conditions, "then": [operation]}
        result = yield from self._run(guarded, _WRITE, lane, idempotency_key)
        return result | result["results"][0]

    def _run(
        self,
        operation: Json,
        kind: Kind,
        lane: Lane | None = "keys",
        idempotency_key: str | None = None,
    ) -> Plan[Result]:
        """An operation that may be slow has no `lane`: the rest of a batch would wait for it."""
        if lane and self._batches and idempotency_key is None:
            return results.checked((yield SendInBatch(encode(operation), kind, lane)))
        [result] = yield from self._run_batch((encode(operation),), kind, idempotency_key)
        return results.checked(result)

    def _put_as_body(
        self,
        key: Key,
        value: str | bytes,
        expiry: Json,
        if_revision: int | None,
        fence: Fence | None,
        idempotency_key: str | None,
    ) -> Plan[int]:
        content_type, body = encoding.body(value)
        headers = {"Content-Type": content_type} | idempotency_header(idempotency_key)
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
