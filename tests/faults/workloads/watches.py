"""Watchers that move from node to node are sent each committed write: once, whole and in order.

A write puts its own name in a few keys, and may delete another. A `watch` is one stream, whose
`value` is the revision that it starts after. Its `result` has its lines, as [revision, changes],
where the changes are each key's new value, or None.
"""

import asyncio
import json
from bisect import bisect_right
from collections import deque

import aiohttp

from kvstore.api.errors import HistoryTrimmed, KVError, OutcomeUnknown, error_class
from tests.faults.history import Violation
from tests.faults.workloads import receipts
from tests.faults.workloads.base import LIBRARY, ONCE, REPEATING, Workload

_KEYS = "a", "b", "c", "d", "e"
_WRITERS = 3  # The first clients. The rest watch.
_STAY_S = 0.2, 2
_REWIND_MAX = 200
_NO_LIMIT = aiohttp.ClientTimeout()


class Watches(Workload):
    name = "watches"
    kinds = "write", "watch"
    styles = ONCE, REPEATING, LIBRARY, ONCE, ONCE, ONCE, ONCE, LIBRARY
    pause_s = 0.05

    def __init__(self, history, urls, rng):
        super().__init__(history, urls, rng)
        self._places = {}  # By watcher: the revision that it has reached.
        self._recent = deque(maxlen=_REWIND_MAX)  # Revisions of writes.

    async def step(self, client):
        if client in self.clients[:_WRITERS]:
            await self._write(client)
            return
        if (place := self._places.get(client.name)) and self._recent and self.rng.random() < 0.3:
            self._places[client.name] = min(place, self.rng.choice(self._recent))  # From history.
        await self._watch(client, client.name)

    async def conclude(self, client):
        """Takes over each watcher's place, and goes on to a write that is after all others."""
        last = await self.insist(client, self._write)
        for watcher in list(self._places) if last.ok else ():
            await self.insist(client, self._watch, watcher, last.result["revision"])

    @staticmethod
    def judge(operations):
        writes = {op.key: op for op in operations if op.kind == "write"}
        streams = [op for op in operations if op.kind == "watch" and op.result]
        committed = {  # By revision: the changes, and the operation that says so.
            revision: (changes, op) for op in streams for revision, changes in op.result if changes
        }
        acknowledged = [op for op in writes.values() if op.ok]
        committed |= {op.result["revision"]: (op.result["changes"], op) for op in acknowledged}
        names = [name for changes, _ in committed.values() for name in {*changes.values()} - {None}]
        revisions = sorted(committed)
        flaws = (_check_stream(stream, committed, revisions) for stream in streams)
        return [*filter(None, flaws), *receipts.check(writes, names)]

    async def _write(self, client):
        doomed, *keys = self.rng.sample(_KEYS, self.rng.randint(2, 4))
        name = client.unique()
        then = [{"op": "put", "key": self.prefix + key, "value": name} for key in keys]
        with client.call("write", name, {"put": keys, "delete": doomed}) as op:
            done = await client.db.txn(then=[*then, {"op": "delete", "key": self.prefix + doomed}])
            deleted = {doomed: None} if done.results[-1]["deleted"] else {}
            op.result = {"revision": done.revision, "changes": dict.fromkeys(keys, name) | deleted}
            self._recent.append(done.revision)
        return op

    async def _watch(self, client, watcher, until=None):
        """Stays for a while. Given `until`, it succeeds only if it gets that far."""
        with client.call("watch", watcher, self._places.get(watcher)) as op:
            op.result = []

            def on_line(revision, events):
                changes = {key.removeprefix(self.prefix): value for key, value in events}
                if len(changes) < len(events):
                    raise KVError(f"revision {revision} has an event twice: {events}")
                op.result.append([revision, changes])
                self._places[watcher] = revision
                return until and revision >= until

            try:
                async with asyncio.timeout(self.rng.uniform(*_STAY_S)):
                    await self._follow(client, op.value, on_line)
            except TimeoutError:
                if until or not op.result:
                    raise OutcomeUnknown("the stream fell silent") from None
            except HistoryTrimmed:
                self._places[watcher] = until and until - 1
                raise
        return op

    async def _follow(self, client, after, on_line):
        follow = self._follow_over_http if client.raw else self._follow_with_library
        await follow(client.db, after, on_line)

    async def _follow_over_http(self, db, after, on_line):
        query = {"prefix": self.prefix} | ({} if after is None else {"after": after})
        query["previous"] = self.rng.choice(["true", "false"])  # A node serves these apart.
        async with db.open("GET", "/v1/watch", query, _NO_LIMIT) as reply:
            while (text := await reply.content.readline()).endswith(b"\n"):
                line = json.loads(text)
                if error := line.get("error"):
                    raise error_class(error["code"])(error["message"])
                events = [(event["key"], event.get("value")) for event in line["events"]]
                if on_line(line["revision"], events):
                    return
        raise OutcomeUnknown("the stream ended")

    async def _follow_with_library(self, db, after, on_line):
        async with db.watch(prefix=self.prefix, after=after) as watch:
            async for update in watch.updates():
                on_line(update.revision, [(change.key, change.value) for change in update.changes])


def _check_stream(stream, committed, revisions):
    first, has_changes = stream.result[0]
    place = first - bool(has_changes) if stream.value is None else stream.value
    for revision, changes in stream.result:
        if revision < place or (changes and revision == place):
            return Violation(f"a watch got revision {revision} after {place}", [stream])
        for due in revisions[bisect_right(revisions, place) : bisect_right(revisions, revision)]:
            expected, witness = committed[due]
            if (got := changes if due == revision else {}) != expected:
                message = f"a watch got {got} for revision {due}, and not {expected}"
                return Violation(message, [witness, stream])
        place = revision
    return None
