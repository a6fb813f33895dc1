"""The JSON forms of requests, and their validation into operations.

Everything that can be refused without looking at the data is refused here, before it is sequenced.
"""

import math
import re
from collections.abc import Callable
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Raw, Struct, field

from kvstore.api import limits, values
from kvstore.api import operations as ops
from kvstore.api.errors import InvalidRequest, KVError, LeaseNotFound, TooLarge, quoted
from kvstore.api.operations import END, Range, ValueType
from kvstore.api.rest import outline, positions

T = TypeVar("T")
Integer = Annotated[int, Meta(ge=limits.INTEGER_MIN, le=limits.INTEGER_MAX)]
Natural = Annotated[int, Meta(ge=0, le=limits.INTEGER_MAX)]
Ttl = Annotated[float, Meta(gt=0, le=limits.TTL_S_MAX)]
Delay = Annotated[float, Meta(ge=0, le=limits.TTL_S_MAX)]
Visibility = Annotated[float, Meta(gt=0, le=limits.VISIBILITY_S_MAX)]

_RECEIPT = re.compile("([0-9a-f]{1,15})-([1-9a-f][0-9a-f]{0,14})")
_TEXT = ValueType.TEXT  # Looking up a member of an enum is slow.
_decode_text = msgspec.json.Decoder(str).decode


class Form(Struct, forbid_unknown_fields=True, kw_only=True, gc=False):
    pass


class CheckedJson(Struct, gc=False):
    """`large_bodies` puts this in place of a form's raw value."""

    value: bytes
    error: KVError | None


class Keys(Form, kw_only=True):
    """Names one key, a prefix, or a range. Each comes as text, or as base64 if it is not UTF-8."""

    key: str | None = None
    key_base64: bytes | None = None
    prefix: str | None = None
    prefix_base64: bytes | None = None
    start: str | None = None
    start_base64: bytes | None = None
    end: str | None = None
    end_base64: bytes | None = None

    def to_key(self) -> bytes | None:
        key = _either("key", self.key, self.key_base64)
        if key is not None and self.to_range() is not None:
            raise InvalidRequest("give a key or a range of keys, not both")
        return key if key is None else check_key(key)

    def to_range(self) -> Range | None:
        prefix = _either("prefix", self.prefix, self.prefix_base64)
        start = _either("start", self.start, self.start_base64)
        end = _either("end", self.end, self.end_base64)
        if prefix is None and start is None and end is None:
            return None
        if len(prefix or b"") > limits.KEY_BYTES_MAX:
            raise TooLarge(f"the prefix is longer than a key can be: {limits.KEY_BYTES_MAX} bytes")
        if max(len(start or b""), len(end or b"")) > limits.BOUND_BYTES_MAX:
            raise TooLarge(f"start and end are at most {limits.BOUND_BYTES_MAX} bytes")
        if prefix is not None:
            if start is not None or end is not None:
                raise InvalidRequest("give a prefix, or start and end, not both")
            return Range.of_prefix(prefix)
        if end is not None and (start or b"") > end:
            raise InvalidRequest("start is after end; to list backwards use reverse=true")
        return Range(start or b"", END if end is None else end)


class _Keyed(Form, kw_only=True):
    key: str | None = None
    key_base64: bytes | None = None

    def to_key(self) -> bytes:
        if self.key_base64 is None and self.key is not None:
            return check_key(self.key.encode())
        if (key := _either("key", self.key, self.key_base64)) is None:
            raise InvalidRequest("key is missing")
        return check_key(key)


class Get(_Keyed, tag="get", tag_field="op", kw_only=True):
    """An operation that reads a key. Its result has `entry`, which is null for a missing key."""

    revision: Natural | None = None
    for_update: bool = False


class List(Keys, tag="list", tag_field="op", kw_only=True):
    """An operation that reads a range. Its result has `entries` and `more`, or `count`."""

    limit: Annotated[int, Meta(ge=1)] = limits.PAGE_ENTRIES_DEFAULT
    cursor: str | None = None
    reverse: bool | None = None
    keys_only: bool = False
    count_only: bool = False
    revision: Natural | None = None
    for_update: bool = False

    def to_operation(self, cluster: int) -> ops.List:
        if self.to_key() is not None:
            raise InvalidRequest("a list takes a prefix, or start and end, not a key")
        keys, reverse, revision = self.to_range() or Range(b"", END), self.reverse, self.revision
        if self.cursor is not None:
            cursor = positions.read_cursor(self.cursor, cluster)
            if (
                cursor.remaining.start < keys.start
                or cursor.remaining.end > keys.end
                or reverse not in (None, cursor.reverse)
                or revision not in (None, cursor.revision)
            ):
                raise InvalidRequest(
                    "the cursor is from a list of another range, order or revision"
                )
            keys, reverse, revision = cursor.remaining, cursor.reverse, cursor.revision
        limit = min(self.limit, limits.PAGE_ENTRIES_MAX)
        return ops.List(
            keys, limit, bool(reverse), self.keys_only, self.count_only, revision, self.for_update
        )


class Put(_Keyed, tag="put", tag_field="op", kw_only=True):
    """An operation that writes a key. To store a string as JSON, add `"type": "json"`."""

    value: Raw = field(default_factory=Raw)
    value_base64: bytes | None = None
    type: Literal["text", "json", "bytes"] | None = None
    ttl: Ttl | None = None
    lease: str | None = None
    keep_ttl: bool = False


class Touch(_Keyed, tag="touch", tag_field="op", kw_only=True):
    """An operation that gives a key a new `ttl`, and keeps its value.

    With a null `ttl` the key becomes permanent. It gets a new revision, so watches see a put. A
    missing key is `key_not_found`, and the access token must both read and write the key.
    """

    ttl: Ttl | None

    def to_operation(self) -> ops.Touch:
        return ops.Touch(self.to_key(), to_expiry(self.ttl, None, False))


class Delete(Keys, tag="delete", tag_field="op", kw_only=True):
    """An operation that deletes a key or a range. Its result has `deleted`."""

    all: bool = False

    def to_operation(self) -> ops.Delete | ops.DeleteRange:
        if (key := self.to_key()) is not None:
            return ops.Delete(key)
        keys = self.to_range() or Range(b"", END)
        by_prefix = self.prefix or self.prefix_base64
        if not (self.all or by_prefix or (keys.start and keys.end != END)):
            raise InvalidRequest(
                "a delete needs a key, a prefix that is not empty, or both start and end; "
                "to delete without such a bound, add all=true"
            )
        return ops.DeleteRange(keys)


class Add(_Keyed, tag="add", tag_field="op", kw_only=True):
    """An operation that adds to an integer. Its result has the sum as `value`."""

    by: Integer
    ttl: Ttl | None = None


class Append(Form, tag="append", tag_field="op", kw_only=True):
    """An operation that writes a new key, which sorts after all earlier appends.

    Its result has the `key`.
    """

    prefix: str | None = None
    prefix_base64: bytes | None = None
    value: Raw = field(default_factory=Raw)
    value_base64: bytes | None = None
    type: Literal["text", "json", "bytes"] | None = None
    ttl: Ttl | None = None
    lease: str | None = None
    keep_ttl: bool = False

    def to_operation(self) -> ops.Append:
        if (prefix := _either("prefix", self.prefix, self.prefix_base64)) is None:
            raise InvalidRequest("prefix is missing")
        if len(prefix) > limits.APPEND_PREFIX_BYTES_MAX:
            raise TooLarge(f"an append's prefix is at most {limits.APPEND_PREFIX_BYTES_MAX} bytes")
        value = _value("value", self.value, self.value_base64, self.type)
        return ops.Append(prefix, *value, to_expiry(self.ttl, self.lease, self.keep_ttl))


class Enqueue(Form, tag="enqueue", tag_field="op", kw_only=True):
    """An operation that adds a job, which is due after `delay` seconds."""

    queue: str
    value: Raw = field(default_factory=Raw)
    value_base64: bytes | None = None
    type: Literal["text", "json", "bytes"] | None = None
    delay: Delay = 0
    max_attempts: Annotated[int, Meta(ge=1, le=limits.ATTEMPTS_MAX)] = limits.ATTEMPTS_DEFAULT

    def to_operation(self) -> ops.Enqueue:
        queue, delay_ms = check_queue(self.queue.encode()), to_ms(self.delay) if self.delay else 0
        value = _value("value", self.value, self.value_base64, self.type)
        return ops.Enqueue(queue, *value, self.max_attempts, delay_ms)


class _OnTakenJob(Form, kw_only=True):
    queue: str
    receipt: str

    def to_job(self) -> tuple[bytes, int, int]:
        if not (match := _RECEIPT.fullmatch(self.receipt)):
            raise InvalidRequest(f"{quoted(self.receipt)} is not a receipt that a take gave")
        return check_queue(self.queue.encode()), int(match[1], 16), int(match[2], 16)


class Ack(_OnTakenJob, tag="ack", tag_field="op", kw_only=True):
    """An operation that finishes a job."""

    def to_operation(self) -> ops.Ack:
        return ops.Ack(*self.to_job())


class Retry(_OnTakenJob, tag="retry", tag_field="op", kw_only=True):
    """An operation that gives a job back, to be due after `delay` seconds."""

    delay: Delay = 0

    def to_operation(self) -> ops.Retry:
        return ops.Retry(*self.to_job(), to_ms(self.delay))


class Extend(_OnTakenJob, tag="extend", tag_field="op", kw_only=True):
    """An operation that hides a job for `visibility` seconds from now."""

    visibility: Visibility = limits.VISIBILITY_S_DEFAULT

    def to_operation(self) -> ops.Extend:
        return ops.Extend(*self.to_job(), to_ms(self.visibility))


class Condition(Keys, kw_only=True):
    """A test of a key, a range or a lock.

    - `key` with `exists`: the key exists or, with false, does not.
    - `key` with `revision`: the key last changed then. 0 means that it is absent.
    - `key` with `equals`: it has the same bytes, or the same JSON value.
    - `key` with `at_least` or `at_most`: it is a number within the bound. A missing key is 0.
    - A range with `unchanged_since`: nothing in it was written or deleted after that revision.
    - A range with `count_at_most`: it has at most that many keys.
    - `lock` with `fence`: the lock is still held with that fence.
    """

    exists: bool | None = None
    revision: Natural | None = None
    equals: Raw = field(default_factory=Raw)
    equals_base64: bytes | None = None
    at_least: Integer | None = None
    at_most: Integer | None = None
    unchanged_since: Natural | None = None
    count_at_most: Natural | None = None
    lock: str | None = None
    lock_base64: bytes | None = None
    fence: Natural | None = None

    def to_condition(self) -> ops.Condition:
        equals = None
        if self.equals or self.equals_base64 is not None:
            equals = _value("equals", self.equals, self.equals_base64, None)
        of_key = self.exists, self.revision, equals, self.at_least, self.at_most
        of_range = self.unchanged_since, self.count_at_most
        tests_key = of_key.count(None) < len(of_key)
        tests_range = of_range.count(None) < len(of_range)
        if fence := to_fence(_either("lock", self.lock, self.lock_base64), self.fence):
            if not (tests_key or tests_range or self.to_key() or self.to_range()):
                return fence[0]
        elif tests_key and not tests_range and (key := self.to_key()) is not None:
            return ops.KeyCondition(key, *of_key)
        elif tests_range and not tests_key and not self.to_key() and (keys := self.to_range()):
            return ops.RangeCondition(keys, *of_range)
        raise InvalidRequest(
            "a condition is a key with exists, revision, equals, at_least or at_most, "
            "a prefix with unchanged_since or count_at_most, or a lock with its fence"
        )


class TxnBody(Form, kw_only=True):
    """`then` runs if every condition in `if` holds. Otherwise `else` runs."""

    conditions: list[Condition] = field(name="if", default_factory=list)
    then: list["Operation"] = []
    otherwise: list["Operation"] | None = field(name="else", default=None)


class Txn(TxnBody, tag="txn", tag_field="op", kw_only=True):
    """An operation that is a nested transaction. Its result has `ok` and `results`."""


Operation = Get | List | Put | Touch | Delete | Add | Append | Txn | Enqueue | Ack | Retry | Extend


class BatchBody(Form, kw_only=True):
    """The operations of a batch."""

    ops: list[Raw]


TXN = msgspec.json.Decoder(TxnBody)
BATCH = msgspec.json.Decoder(BatchBody)
OPERATION: msgspec.json.Decoder[Operation] = msgspec.json.Decoder(Operation)


def read_txn(body: bytes, cluster: int) -> ops.Txn:
    return Validator(cluster).txn(decode(TXN, body), depth=1)


def read_batch(body: bytes, cluster: int) -> ops.Batch:
    validator, forms = Validator(cluster), decode(BATCH, body).ops
    validator.count(operations=len(forms))
    operations: list[ops.Operation] = []
    for form in forms:
        try:
            operations.append(validator.operation(decode(OPERATION, form), depth=0))
        except KVError as error:
            operations.append(ops.Refused(error.code, error.message))
    validator.count()  # Too many nested parts fail the whole batch, though the loop caught that.
    return ops.Batch(operations)


def decode(decoder: msgspec.json.Decoder[T], body: bytes | Raw) -> T:
    if len(body) > outline.HARMLESS_COMMAS:
        decode_with(outline.check, body)
    return decode_with(decoder.decode, body)


def decode_with(read: Callable[[bytes | Raw], T], body: bytes | Raw) -> T:
    try:
        return read(body)
    except msgspec.ValidationError as error:
        raise InvalidRequest(str(error)[:500]) from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        reason = values.why_not_json(bytes(body), error)
        raise InvalidRequest(f"the body is not JSON: {reason}") from None
    except RecursionError:
        raise TooLarge(f"the body is nested more than {limits.JSON_DEPTH_MAX} deep") from None


def check_key(key: bytes, what: str = "key") -> bytes:
    if not key:
        raise InvalidRequest(f"the {what} is empty")
    if len(key) > limits.KEY_BYTES_MAX:
        raise TooLarge(f"the {what} is {len(key):,} bytes; the limit is {limits.KEY_BYTES_MAX}")
    return key


def check_queue(name: bytes) -> bytes:
    if not name:
        raise InvalidRequest("the queue's name is empty")
    if len(name.removesuffix(ops.DEAD_SUFFIX)) > (most := limits.QUEUE_BYTES_MAX):
        raise TooLarge(f"the queue's name is {len(name):,} bytes; the limit is {most}")
    try:
        name.decode()
    except UnicodeDecodeError:
        raise InvalidRequest(f"the queue's name {quoted(name)} is not UTF-8") from None
    return name


def write_receipt(job: int, receipt: int) -> str:
    return f"{job:x}-{receipt:x}"


def lease_id(text: str | bytes) -> int:
    digits = text.isascii() and text.isdigit() and len(text) <= 19
    if not (digits and 0 < int(text) <= limits.INTEGER_MAX):
        raise LeaseNotFound(f"{quoted(text)} is not a lease's id")
    return int(text)


def to_ms(seconds: float) -> int:
    return math.ceil(round(seconds * 1000, 6)) or int(seconds > 0)  # Up: nothing ends early.


def to_expiry(ttl: float | None, lease: str | None, keep: bool) -> ops.Expiry | None:
    if lease is None:
        return ops.Expiry(to_ms(ttl or 0), 0, keep) if ttl or keep else None
    if ttl:
        raise InvalidRequest("give ttl or lease, not both")
    return ops.Expiry(0, lease_id(lease), keep)


def to_fence(lock: bytes | None, fence: int | None) -> tuple[ops.FenceCondition, ...]:
    if lock is None and fence is None:
        return ()
    if lock is None or fence is None:
        raise InvalidRequest("lock and fence go together")
    return (ops.FenceCondition(check_key(lock, "lock's name"), fence),)


class Validator:
    """Turns the forms of one request into operations, and holds them to that request's limits."""

    def __init__(self, cluster: int) -> None:
        self._cluster = cluster
        self._operations = 0
        self._conditions = 0

    def count(self, operations: int = 0, conditions: int = 0) -> None:
        self._operations += operations
        self._conditions += conditions
        if self._operations > limits.OPERATIONS_MAX or self._conditions > limits.OPERATIONS_MAX:
            raise outline.too_many_parts()

    def txn(self, form: TxnBody, depth: int) -> ops.Txn:
        if depth > limits.TXN_DEPTH_MAX:
            raise TooLarge(f"transactions nest at most {limits.TXN_DEPTH_MAX} deep")
        return ops.Txn(
            self.conditions(form.conditions),
            self.operations("then", form.then, depth),
            None if form.otherwise is None else self.operations("else", form.otherwise, depth),
        )

    def conditions(self, forms: list[Condition]) -> list[ops.Condition]:
        self.count(conditions=len(forms))
        done: list[ops.Condition] = []
        try:
            for form in forms:
                done.append(form.to_condition())
        except InvalidRequest as error:
            raise type(error)(f"if[{len(done)}]: {error.message}") from None
        return done

    def operations(self, name: str, forms: list[Operation], depth: int) -> list[ops.Operation]:
        self.count(operations=len(forms))
        done: list[ops.Operation] = []
        try:
            for form in forms:
                done.append(self.operation(form, depth))
        except InvalidRequest as error:
            raise type(error)(f"{name}[{len(done)}]: {error.message}") from None
        return done

    def operation(self, form: Operation, depth: int) -> ops.Operation:
        if isinstance(form, Put):
            value, kind = _value("value", form.value, form.value_base64, form.type)
            put = ops.Put(form.to_key(), value, kind)
            if form.ttl or form.keep_ttl or form.lease is not None:
                put.expiry = to_expiry(form.ttl, form.lease, form.keep_ttl)
            return put
        if isinstance(form, Get):
            return ops.Get(form.to_key(), form.revision, form.for_update)
        if isinstance(form, Add):
            return ops.Add(form.to_key(), form.by, to_ms(form.ttl) if form.ttl else 0)
        if isinstance(form, List):
            return form.to_operation(self._cluster)
        if isinstance(form, Txn):
            return self.txn(form, depth + 1)
        return form.to_operation()


def _either(name: str, text: str | None, data: bytes | None) -> bytes | None:
    if text is None:
        return data
    if data is not None:
        raise InvalidRequest(f"give {name} or {name}_base64, not both")
    return text.encode()


def is_json(raw: bytes, wanted: str | None) -> bool:
    return wanted == "json" or not raw.startswith(b'"')


def _value(
    name: str, raw: Raw | CheckedJson, data: bytes | None, wanted: Any
) -> tuple[bytes, ValueType]:
    """A string is text, base64 is bytes, and the rest is JSON. `type` makes a string JSON too."""
    if (data is None) == (not raw):
        raise InvalidRequest(f"give exactly one of {name} and {name}_base64")
    if data is not None:
        kind = ValueType.BYTES
    elif isinstance(raw, CheckedJson):
        if raw.error:
            raise type(raw.error)(raw.error.message)
        data, kind = raw.value, ValueType.JSON
    elif not is_json(data := bytes(raw), wanted):
        try:
            data, kind = _decode_text(data).encode(), _TEXT
        except ValueError:
            raise InvalidRequest(f"{name} is not valid Unicode; use {name}_base64") from None
    else:
        data, kind = values.check_json(data), ValueType.JSON
    if wanted and wanted != values.TYPE_NAMES[kind]:
        raise InvalidRequest(f"type is {wanted}, but the value given is {values.TYPE_NAMES[kind]}")
    return values.check_size(data), kind
