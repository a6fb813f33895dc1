"""One run of an interactive transaction.

Nothing is sent until the first read. Writes are buffered until the commit, or until a read depends
on one in a way that only the server can work out. Steps are numbered, so any of them may be resent.
After an error the attempt is over, even if the user's code catches it.
"""

import builtins
from collections.abc import Container, Iterable, Mapping
from contextlib import suppress
from time import monotonic
from typing import Any

from msgspec import Raw

from kvstore.api.errors import Conflict, InvalidRequest, KVError
from kvstore.api.operations import Range
from kvstore.client import results
from kvstore.client.core import clean_up, encoding, paging, queues
from kvstore.client.core.effects import Job, Kind, Plan, RunOrUndo, WaitForJob
from kvstore.client.core.encoding import (
    Duration,
    Fence,
    Json,
    Key,
    LeaseRef,
    StoredKey,
    encode,
    to_bytes,
)
from kvstore.client.core.footprint import Footprint
from kvstore.client.core.paging import Fetch, Paged, Pages
from kvstore.client.core.sender import Sender
from kvstore.client.core.typed_values import TypeForm, V, reader_of
from kvstore.client.core.write_buffer import WriteBuffer
from kvstore.client.results import Entry, Page, Result, WireEntry

_PATH = "/v1/transactions"
_STEP_S_MIN = 1  # Even past the deadline, each step gets this long.


class Attempt:
    """`begin` has the fields of the first request. `expected` is what an earlier run touched.

    A key in `hot` is read for update, and if it is in the first read, the mode becomes 2pl.
    """

    def __init__(
        self,
        sender: Sender,
        begin: Json,
        deadline: float | None = None,
        expected: Footprint | None = None,
        hot: Container[bytes] = (),
    ) -> None:
        self.touched = Footprint()
        self.failure: KVError | None = None
        self.revision: int | None = None
        self.appended: builtins.list[StoredKey] = []
        self._sender = sender
        self._deadline = deadline
        self._may_release = _takes_locks(begin)
        self._begin = begin | expected.begin_fields() if expected else begin
        self._prefetch = expected.worth_fetching() if expected else []
        self._exclusive = expected.locked_exclusively() if expected else set()
        self._hot = hot
        self._takes_locks = _takes_locks(self._begin)
        self._id: str | None = None
        self._steps = 0
        self._ended = False
        self._has_sent_writes = False
        self._write_buffer = WriteBuffer()
        self._fences: builtins.list[Json] = []
        self._fetched: dict[bytes, WireEntry | None] = {}

    def get(
        self, key: Key, default: Any = None, *, type: Any = None, for_update: bool = False
    ) -> Plan[Any]:
        """The key's value as a `type`, or `default`.

        `for_update` claims the key for a write that is to follow.
        """
        reader = reader_of(type)
        [found] = yield from self._find([to_bytes(key)], for_update)
        return default if found is None else found.to_value(reader)

    def get_many(
        self,
        keys: Iterable[Key],
        default: Any = None,
        *,
        type: Any = None,
        for_update: bool = False,
    ) -> Plan[builtins.list[Any]]:
        """The values of several keys, in their order and in one round trip."""
        reader = reader_of(type)
        found = yield from self._find(encoding.key_list(keys), for_update)
        return [default if entry is None else entry.to_value(reader) for entry in found]

    def entry(
        self, key: Key, *, type: TypeForm[V] | None = None, for_update: bool = False
    ) -> Plan[Entry[V] | None]:
        """Like `get`, but with the key's revisions, version and timestamp."""
        reader = reader_of(type)
        [found] = yield from self._find([to_bytes(key)], for_update, with_revisions=True)
        return None if found is None else found.to_entry(reader)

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
        for_update: bool = False,
    ) -> Paged[Entry[V]]:
        """Iterate over a prefix or a range. The gaps between its keys count as read too."""
        keys = encoding.range_of(prefix, start, end)
        fetch = self._fetch_pages(keys, for_update)
        return Pages(fetch, keys, limit, reverse, keys_only, reader_of(type))

    def page(
        self,
        prefix: Key,
        *,
        after: str | None = None,
        limit: int = 100,
        reverse: bool = False,
        type: TypeForm[V] | None = None,
        for_update: bool = False,
    ) -> Plan[Page[V]]:
        """Up to `limit` entries of a prefix. `after` is the `next` of the page before."""
        keys = encoding.range_of(prefix, None, None)
        fetch = self._fetch_pages(keys, for_update)
        return paging.page(fetch, keys, after, limit, reverse, reader_of(type))

    def count(
        self, prefix: Key | None = None, *, start: Key | None = None, end: Key | None = None
    ) -> Plan[int]:
        """How many keys `list` would give."""
        keys = encoding.range_of(prefix, start, end)
        return (yield from self._scan(encoding.count(keys), keys, False))["count"]

    def check(self, fence: Fence) -> None:
        """Commit only if this lock is still held then. If not, `ConditionFailed` is raised."""
        if not (conditions := encoding.conditions(fence)):
            raise InvalidRequest("check takes a held lock, or (name, number), not None")
        self._check_open()
        self._fences += [it for it in conditions if it not in self._fences]

    def put(
        self,
        key: Key,
        value: Any,
        *,
        ttl: Duration | None = None,
        lease: LeaseRef | None = None,
        keep_ttl: bool = False,
        fence: Fence | None = None,
    ) -> None:
        """Store a value when the transaction commits."""
        self._check_write(fence)
        self._write_buffer.put(key := to_bytes(key), value, encoding.expiry(ttl, lease, keep_ttl))
        self.touched.keys[key] = True

    def touch(self, key: Key, ttl: Duration | None, *, fence: Fence | None = None) -> None:
        """Give a key a new `ttl`. If there is no such key, the transaction raises `KeyNotFound`."""
        self._check_write(fence)
        self._write_buffer.modify(key := to_bytes(key), encoding.touch(key, ttl))
        self.touched.keys[key] = True

    def delete(
        self,
        key: Key | None = None,
        *,
        prefix: Key | None = None,
        start: Key | None = None,
        end: Key | None = None,
        all: bool = False,
        fence: Fence | None = None,
    ) -> None:
        """Delete a key, a prefix or a range when the transaction commits."""
        self._check_write(fence)
        operation = encoding.delete(key, prefix, start, end, all)
        if key is not None:
            self._write_buffer.delete(key := to_bytes(key), operation)
            self.touched.keys[key] = True
        else:
            keys = encoding.range_of(prefix, start, end)
            self._write_buffer.delete_range(keys, operation)
            self.touched.ranges[keys] = True

    def add(
        self, key: Key, by: int = 1, *, ttl: Duration | None = None, fence: Fence | None = None
    ) -> None:
        """Add to an integer when the transaction commits. This does not count as a read."""
        self._check_write(fence)
        self._write_buffer.modify(key := to_bytes(key), encoding.add(key, by, encoding.expiry(ttl)))
        self.touched.keys[key] = True

    def append(
        self,
        prefix: Key,
        value: Any,
        *,
        ttl: Duration | None = None,
        lease: LeaseRef | None = None,
        fence: Fence | None = None,
    ) -> None:
        """Store a value under a new key. After the commit, that key is in `appended`.

        The key is chosen at the commit, so list a prefix before you append to it, not after.
        """
        self._check_write(fence)
        self._write_buffer.append(encoding.to_prefix(prefix), value, encoding.expiry(ttl, lease))

    def enqueue(
        self,
        queue: str,
        value: Any,
        *,
        delay: Duration | None = None,
        max_attempts: int | None = None,
    ) -> None:
        """Add a job when the transaction commits."""
        self._check_open()
        self._write_buffer.on_queue(queues.enqueue(queue, value, delay, max_attempts))

    def ack(self, job: queues.Job) -> None:
        """Finish a job. If it has passed to another worker, the commit raises `ConditionFailed`."""
        self._check_open()
        self._write_buffer.on_queue(queues.on_job("ack", job))

    def retry(self, job: queues.Job, *, delay: Duration | None = None) -> None:
        """Give a job back, for another attempt after `delay`. It fails as `ack` does."""
        self._check_open()
        self._write_buffer.on_queue(queues.retry(job, delay))

    def release(self, *keys: Key | Mapping[str, Any]) -> Plan[None]:
        """Unlock keys or ranges that were only read. No further lock can be taken afterwards.

        It does nothing unless the transaction was asked to take locks.
        """
        self._check_open()
        if self._may_release and keys:
            yield from self._step([], flush=True, release=encoding.spans(keys))

    def commit(self) -> Plan[None]:
        """Raises `Conflict` if it is safe to run again, and `OutcomeUnknown` if it is not."""
        try:
            self._check_open()
        except KVError:
            yield from self.abort()
            raise
        self._ended = self.touched.complete = True
        writes = self._write_buffer.take()
        changes = bool(writes) or self._has_sent_writes
        if self._id is None:
            if changes or self._fences:  # It has read nothing, so no transaction need be open.
                kind = Kind.WRITE if changes else Kind.READ
                yield from self._commit(kind, _PATH, {"ops": writes})
        elif changes or self._takes_locks or self._fences:
            kind, step = Kind.COMMIT if changes else Kind.READ, self._steps + 1
            yield from self._commit(kind, f"{_PATH}/{self._id}", {"step": step, "ops": writes})
        else:  # It has read one snapshot, which is valid whatever happens now.
            yield from self.abort()

    def abort(self) -> Plan[None]:
        self._ended = True
        if self._id is not None:
            path, self._id = f"{_PATH}/{self._id}", None
            yield from self._sender.notify("DELETE", path)

    def _find(
        self, keys: builtins.list[bytes], for_update: bool, with_revisions: bool = False
    ) -> Plan[builtins.list[WireEntry | None]]:
        """Answer from the write buffer or from earlier reads where possible, and fetch the rest.

        `flush` sends the buffered writes first. That is needed when only the server can work out
        their result: a sum, a deleted range, or an entry's revisions.
        """
        self._check_open()
        buffer, touched = self._write_buffer, self.touched
        found: dict[bytes, WireEntry | None] = {}
        if self._hot and self._id is None and any(key in self._hot for key in keys):
            self._begin, self._takes_locks = self._begin | {"mode": "2pl"}, True
        to_lock, flush = set(), False
        for key in keys:
            is_claimed = for_update or key in self._hot
            touched.keys[key] = is_claimed or touched.keys.get(key, False)
            if is_claimed and self._takes_locks and key not in self._exclusive:
                to_lock.add(key)
                flush |= buffer.affects(key)
            elif key in buffer.values and not with_revisions:
                found[key] = buffer.entry(key)
            elif buffer.affects(key):
                flush = True
            elif key in self._fetched:
                found[key] = self._fetched[key]
        if wanted := [key for key in dict.fromkeys(keys) if key not in found]:
            found = (yield from self._fetch(wanted, to_lock, flush)) | found
        touched.note_reads(keys, found)
        return [found[key] for key in keys]

    def _fetch(
        self, keys: builtins.list[bytes], to_lock: set[bytes], flush: bool
    ) -> Plan[dict[bytes, WireEntry | None]]:
        gets = [encoding.get(key) for key in keys]
        if to_lock:
            for key, get in zip(keys, gets, strict=True):
                get["for_update"] = key in to_lock
            self._exclusive |= to_lock
        if self._prefetch:  # The first fetch also gets the keys that an earlier run read.
            extra, self._prefetch = [key for key in self._prefetch if key not in keys], []
            keys, gets = keys + extra, gets + [encoding.get(key) for key in extra]
        done = yield from self._step(gets, flush)
        fetched = {key: result["entry"] for key, result in zip(keys, done, strict=True)}
        self._fetched |= fetched
        return fetched

    def _fetch_pages(self, keys: Range, for_update: bool) -> Fetch:
        return lambda listing: self._scan(listing, keys, for_update)

    def _scan(self, listing: Json, keys: Range, for_update: bool) -> Plan[Result]:
        self._check_open()
        self.touched.ranges[keys] = for_update or self.touched.ranges.get(keys, False)
        listing |= encoding.options(for_update=for_update and self._takes_locks)
        return (yield from self._step([listing], self._write_buffer.overlaps(keys)))[0]

    def _step(
        self, reads: builtins.list[Json], flush: bool, **fields: Any
    ) -> Plan[builtins.list[Result]]:
        """Returns the results of the `reads`. With `flush`, the buffered writes go before them."""
        writes: builtins.list[Raw] = []
        if flush and (writes := self._write_buffer.take()):
            self._has_sent_writes = True
            self._fetched = {}
        if self._id is None:
            path, fields = _PATH, self._begin | fields
        else:
            self._steps += 1
            path, fields["step"] = f"{_PATH}/{self._id}", self._steps
        reply = yield from self._request(Kind.READ, path, fields | {"ops": [*writes, *reads]})
        self._id = self._id or reply["id"]
        return reply["results"][len(writes) :]

    def _commit(self, kind: Kind, path: str, fields: Json) -> Plan[None]:
        if self._fences:
            fields["if"] = self._fences
        reply = yield from self._request(kind, path, fields | {"commit": True})
        self.revision = reply["revision"]
        self.appended = results.appended_by(reply)

    def _request(self, kind: Kind, path: str, fields: Json) -> Plan[Result]:
        deadline = self._deadline and max(self._deadline, monotonic() + _STEP_S_MIN)
        try:
            body, decode = encode(fields), results.decode_result
            sending = self._sender.request(kind, "POST", path, body, decode, deadline=deadline)
            if path == _PATH and "commit" not in fields:
                begun: Result = yield RunOrUndo(sending, self._abort_once_begun)
                return begun
            return (yield from sending)
        except KVError as error:
            self.failure = error
            if isinstance(error, Conflict):
                self._id = None  # The server has ended it, so there is nothing to abort.
            raise
        except BaseException:
            self.failure = InvalidRequest("a step of this transaction was interrupted")
            raise

    def _abort_once_begun(self, beginning: Job) -> Plan[None]:
        """Only the first reply has the id. If that is slow, hanging up makes the node abort."""
        yield WaitForJob(beginning, clean_up.WAIT_S)
        if not beginning.done():
            beginning.cancel()
            return
        with suppress(KVError):
            self._id = beginning.result()["id"]
            yield from self.abort()

    def _check_write(self, fence: Fence | None) -> None:
        self._check_open()
        if fence is not None:
            self.check(fence)

    def _check_open(self) -> None:
        if self.failure:
            raise self.failure
        if self._ended:
            raise InvalidRequest("this transaction has ended")


def _takes_locks(begin: Json) -> bool:
    return begin["mode"] != "optimistic" if "mode" in begin else "lock" in begin
