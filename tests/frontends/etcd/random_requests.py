"""Seeded requests, valid and not. They avoid the differences that docs/reference/etcd.md lists."""

import json
import re
from random import Random

from tests.frontends.etcd.wire import b64

# Few enough that etcd's sort, which is not stable on long lists, keeps ties in order.
KEYS = [b"a", b"a/1", b"a/\xff", b"b", b"b\0", b"\xc3\xa9"]
BOUNDS = [*KEYS, b"\0", b"a/", b"a0", b"c", b"\xf0", b"a" * 600]
VALUES = [b"", b"1", b"10", b"2", b"\xff\x00", b'{"a":\n1}', b"long " * 40]
LEASES = [7, 1000, (1 << 63) - 1]
UNKNOWN_LEASE = 12345

_MALFORMED = [
    b"{",
    b"[]",
    b'{"key":"YQ"}',
    b'{"key":"_-8="}',
    b'{"key":7}',
    b'{"key":"YQ==","limit":1.0,"lease":1.0,"prev_kv":1}',
    b'{"key":"YQ==","limit":"x","lease":"9223372036854775808","prev_kv":"true"}',
    b'{"key":"YQ==","sort_order":"ascend","ignore_value":0,"range_end":{}}',
    b'{"key":"YQ==","sort_target":"1","value":false,"range_end":true}',
]


class Requests:
    def __init__(self, seed, malformed):
        self.random = Random(seed)
        self.revision = 1  # The caller keeps these two up to date.
        self.compacted = 0
        self._malformed = malformed
        self._may_fail = True

    def next(self):
        """A path and a body."""
        self._may_fail = True
        makers = {
            "kv/put": (20, self._put),
            "kv/range": (20, self._range),
            "kv/deleterange": (5, self._delete),
            "kv/txn": (35, self._txn),
            "kv/compaction": (1, lambda: {"revision": self._some_revision()}),
            "lease/grant": (5, self._grant),
            "lease/revoke": (1, self._of_lease),
            "lease/keepalive": (1, self._of_lease),
            "kv/lease/timetolive": (2, lambda: self._of_lease() | {"keys": self._chance(0.7)}),
            "lease/leases": (1, dict),
        }
        if self._malformed and self._chance(0.02):
            return self._pick("kv/put", "kv/range", "kv/deleterange"), self._pick(b"", *_MALFORMED)
        [path] = self.random.choices(list(makers), [weight for weight, _ in makers.values()])
        return path, json.dumps(self._respell(makers[path][1]())).encode()

    def watch(self):
        start = self.random.randint(self.compacted + 1, self.revision + 3)
        filters = self._pick(["NOPUT"], [1], [])
        key = self._pick(*KEYS)
        ends = [end for end in BOUNDS if end > key] + [b"\0"]
        return {"key": b64(key)} | self._some(
            0.6,
            range_end=b64(self._pick(*ends)),
            start_revision=start,
            prev_kv=True,
            filters=filters,
        )

    def _put(self):
        put = {"key": self._key(), "value": b64(self._pick(*VALUES))}
        put |= self._some(0.3, prev_kv=True)
        if self._risk(0.3):
            put["lease"] = self._pick(*LEASES, UNKNOWN_LEASE)
        elif self._risk(0.2):
            put |= self._pick(
                {"ignore_value": True, "value": ""},
                {"ignore_lease": True},
                {"ignore_value": True, "ignore_lease": True, "value": None},
                {"ignore_value": True},
                {"ignore_lease": True, "lease": 7},
            )
        return put

    def _range(self):
        asked = self._span() | self._some(0.15, keys_only=True, count_only=True, serializable=False)
        asked |= self._some(0.3, limit=self._pick(-1, 0, 1, 2, 3))
        if self._chance(0.4):
            asked["sort_target"] = self._pick("KEY", "VERSION", "CREATE", "MOD", "VALUE", 2)
            asked["sort_order"] = self._pick("ASCEND", "DESCEND", 2, 1, 0)
        for bound in ("min_mod", "max_mod", "min_create", "max_create"):
            asked |= self._some(0.08, **{f"{bound}_revision": self._some_revision()})
        return asked | ({"revision": self._some_revision()} if self._risk(0.25) else {})

    def _delete(self, bounded=False):
        return self._span(bounded) | self._some(0.5, prev_kv=True)

    def _txn(self, depth=0):
        def branch():
            makers = [
                ("request_put", self._put),
                ("request_range", self._range),
                ("request_delete_range", lambda: self._delete(bounded=True)),
            ]
            chosen = self.random.choices(makers, [4, 4, 1], k=self.random.randrange(4))
            if depth < 2 and self._chance(0.3):
                chosen.append(("request_txn", lambda: self._txn(depth + 1)))
                self.random.shuffle(chosen)
            return [{name: make()} for name, make in chosen]

        compares = [self._compare() for _ in range(self._pick(0, 1, 1, 1, 2))]
        return {"compare": compares, "success": branch(), "failure": branch()}

    def _compare(self):
        revision = self._pick(-1, 0, 0, 1, 1, 2, self.revision, self._some_revision())
        operands = {
            "VERSION": {"version": self._pick(0, 1, 2, 3)},
            "CREATE": {"create_revision": revision},
            "MOD": {"mod_revision": revision},
            "VALUE": {"value": b64(self._pick(*VALUES))},
            "LEASE": {"lease": self._pick(0, -1, *LEASES)},
        }
        target = self._pick(*operands)
        operand = operands[self._pick(*operands) if self._chance(0.1) else target]
        result = self._pick("EQUAL", "GREATER", "LESS", "NOT_EQUAL", None, 3)
        return self._span() | {"target": target, "result": result} | operand

    def _grant(self):
        return {"ID": self._pick(*LEASES), "TTL": self._pick(3600, 9_000_000_000, 9_000_000_001)}

    def _of_lease(self):
        return {"ID": self._pick(*LEASES, UNKNOWN_LEASE, 0, -5)}

    def _span(self, bounded=False):
        if self._chance(0.5):
            return {"key": self._key()}
        start, end = self._pick(*BOUNDS), self._pick(*BOUNDS)
        if bounded:
            start, end = sorted([start, b"c" if end == b"\0" else end])
            end += b"!"
        return {"key": b64(start), "range_end": b64(end)}

    def _key(self):
        return "" if self._risk(0.01) else b64(self._pick(*KEYS))

    def _some_revision(self):
        return max(1, self.revision - self._pick(-2, -1, 0, 0, 1, 2, 3, 5, 8, 30, 200))

    def _respell(self, value):
        """The same request as another client might write it."""
        if isinstance(value, list):
            return [self._respell(item) for item in value]
        if not isinstance(value, dict):
            return value
        spelled = self._some(0.02, stranger=[1, {}])
        for name, item in value.items():
            if type(item) is int and name not in ("result", "sort_order", "sort_target"):
                item = self._pick(item, str(item))
            if self._chance(0.2):
                name = re.sub("_(.)", lambda found: found[1].upper(), name)
            spelled[name] = self._respell(item)
        return spelled

    def _risk(self, chance):
        """At most once in a request: of two faults, the stores may name different ones."""
        taken = self._may_fail and self._chance(chance)
        self._may_fail &= not taken
        return taken

    def _some(self, chance, **fields):
        return {name: value for name, value in fields.items() if self._chance(chance)}

    def _chance(self, chance):
        return self.random.random() < chance

    def _pick(self, *choices):
        return self.random.choice(choices)
