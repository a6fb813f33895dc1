"""Random commands, flushes, restarts, trims and paused reads, against a dict for each revision."""

import json
from base64 import b64decode
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from kvstore.api import operations as ops
from kvstore.api.errors import HistoryTrimmed
from kvstore.api.operations import END, Range, ValueType
from kvstore.state import reader, view
from kvstore.state.machine import Trim
from kvstore.state.steps import finish
from tests.state.rig import EVERYTHING, LmdbDisk, MemoryDisk, Rig, read

KEYS = [b"a", b"a\0", b"a/1", b"a/2", b"b", b"c", b"z" * 511]
KEYS += [b"z" * 512, b"z" * 4096, b"\xff" * 512, b"\xff" * 4096]

keys, small = st.sampled_from(KEYS), st.integers(0, 3)
bounds = st.sampled_from([b"", *KEYS, b"a0", KEYS[-1] + b"\0", END])
ranges = st.lists(bounds, min_size=2, max_size=2).map(lambda ends: Range(*sorted(ends)))
ranges |= st.just(EVERYTHING)
revisions = st.integers(0, 14)
puts = st.builds(ops.Put, keys, st.sampled_from([b"1", b"2", b"x"]), st.just(ValueType.TEXT))
conditions = st.one_of(
    st.builds(ops.KeyCondition, keys, exists=st.booleans()),
    st.builds(ops.KeyCondition, keys, revision=revisions),
    st.builds(ops.RangeCondition, ranges, unchanged_since=revisions),
    st.builds(ops.RangeCondition, ranges, count_at_most=small),
)
plain = st.one_of(
    puts,
    st.builds(ops.Add, keys, small),
    st.builds(ops.Delete, keys),
    st.builds(ops.DeleteRange, ranges),
    st.builds(ops.Get, keys, st.none() | revisions),
    st.builds(ops.List, ranges, st.integers(1, 8), st.booleans(), revision=st.none() | revisions),
)


def txns(inner):
    branch = st.lists(inner, max_size=5)
    return st.builds(ops.Txn, st.lists(conditions, max_size=1), branch, st.none() | branch)


bulk = st.builds(ops.Txn, st.just([]), st.lists(puts, min_size=3, max_size=7))
commands = st.one_of(puts, bulk, plain, txns(plain), txns(txns(plain)))
chores = st.sampled_from(["freeze", "flush", "restart", "trim"])


class Refusal(Exception):
    pass


class Model:
    def __init__(self):
        self.states = [{}]  # By revision: key -> (value, revision, created, version).
        self.changed = {}  # The revision at which each key was last written or deleted.
        self.put_keys = []  # By the running command, even if it has deleted them again.
        self.floor = 0

    @property
    def revision(self):
        return len(self.states) - 1

    def command(self, operation):
        state, self.put_keys = dict(self.states[-1]), []
        try:
            result = self.run(operation, state)
        except Refusal as refusal:
            return refusal.args[0]
        if state != self.states[-1]:
            self.changed |= dict.fromkeys(self.touched(state), self.revision + 1)
            self.states.append(state)
        return result | {"revision": self.revision}

    def touched(self, state):
        return [key for key in KEYS if state.get(key) != self.states[-1].get(key)]

    def run(self, op, state):
        match op:
            case ops.Put():
                _, _, created, version = state.get(op.key, (0, 0, self.revision + 1, 0))
                state[op.key] = op.value, self.revision + 1, created, version + 1
                self.put_keys.append(op.key)
                return {}
            case ops.Add():
                if not (old := state.get(op.key, [b"0"])[0]).isdigit():
                    raise Refusal("not_a_number")
                self.run(ops.Put(op.key, b"%d" % (int(old) + op.by), ValueType.JSON), state)
                return {"value": int(old) + op.by}
            case ops.Delete():
                return {"deleted": int(state.pop(op.key, None) is not None)}
            case ops.DeleteRange():
                return {"deleted": len([state.pop(key) for key in within(op.range, state)])}
            case ops.Get():
                state = self.at(op.revision, state)
                return {"entry": (op.key, *state[op.key]) if op.key in state else None}
            case ops.List():
                state = self.at(op.revision, state)
                found = [(key, *state[key]) for key in within(op.range, state, op.reverse)]
                return {"entries": found[: op.limit], "more": len(found) > op.limit}
        failed = [
            n for n, condition in enumerate(op.conditions) if not self.holds(condition, state)
        ]
        if failed and op.otherwise is None:
            raise Refusal("condition_failed")
        results = [self.run(inner, state) for inner in (op.otherwise if failed else op.then)]
        return {"ok": not failed, "results": results} | ({"failed": failed} if failed else {})

    def holds(self, condition, state):
        if isinstance(condition, ops.KeyCondition):
            if condition.exists is not None:
                return condition.exists == (condition.key in state)
            return condition.revision == state.get(condition.key, (0, 0))[1]
        if (since := condition.unchanged_since) is None:
            return len(within(condition.range, state)) <= condition.count_at_most
        self.at(since, state)
        changed = [key for key, revision in self.changed.items() if revision > since]
        return not within(condition.range, changed + self.touched(state) + self.put_keys)

    def at(self, revision, present):
        if revision is None:
            return present
        if not self.floor <= revision <= self.revision:
            raise Refusal("history_trimmed" if revision < self.floor else "invalid_request")
        return self.states[revision]


def within(keys, among, reverse=False):
    return sorted((key for key in among if keys.start <= key < keys.end), reverse=reverse)


def as_in_model(found):
    if "error" in found:
        return found["error"]
    if "code" in found:
        return found["code"]
    if "version" in found:
        numbers = found["revision"], found["created"], found["version"]
        key = found["key"].encode() if "key" in found else b64decode(found["key_base64"])
        return key, str(found["value"]).encode(), *numbers
    return found


class Story:
    """Every pause of an apply starts a reader, and moves the older readers on by one step."""

    def __init__(self, disk):
        self.rig, self.model, self.readers = Rig(disk), Model(), []
        self.hlcs = [0]  # By revision.

    def command(self, operation):
        expected = self.model.command(operation)
        reply = self.rig.apply(ops.Command(operation), self.pause)
        assert json.loads(reply.body, object_hook=as_in_model) == expected
        self.hlcs += [self.rig.machine.position.hlc] * (len(self.model.states) - len(self.hlcs))

    def trim(self, kept):
        model = self.model
        model.floor = max(model.floor, model.revision - kept)
        self.rig.apply(Trim(self.hlcs[model.floor] + 1, 1 << 40), self.pause)
        assert self.rig.machine.keys.counters.floor == model.floor

    def chore(self, name, kept):
        if name == "trim":
            return self.trim(kept)
        if name == "restart":
            self.readers = []
        getattr(self.rig, name)()

    def pause(self):
        self.readers = [reader for reader in self.readers[-3:] if next(reader, None) is not None]
        self.readers.append(self.reader(self.rig.machine.revision, len(self.readers) % 2 == 0))
        next(self.readers[-1], None)

    def reader(self, revision, reverse):
        state = self.model.states[revision]
        try:
            found = yield from read(self.rig.machine, revision, reverse)
        except HistoryTrimmed:
            assert revision < self.model.floor
        else:
            assert found == [(key, *state[key]) for key in sorted(state, reverse=reverse)]

    def check_every_revision(self):
        for revision in range(self.model.floor, self.model.revision + 1):
            finish(self.reader(revision, reverse=revision % 2 == 0))


stories = st.lists(st.tuples(commands, st.none() | chores, small), min_size=8, max_size=24)
seeded = settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)


@patch.multiple(reader, _CHUNK_FIRST=2, _CHUNK_MAX=2)
@patch.object(view, "_CHUNK_MAX", 2)  # So that a few keys are enough to pause it.
def play(steps, disk):
    story = Story(disk)
    for command, chore, kept in steps:
        story.command(command)
        if chore:
            story.chore(chore, kept)
            story.check_every_revision()
    story.check_every_revision()

    story.command(ops.DeleteRange(EVERYTHING))
    story.trim(kept=0)
    assert [story.rig.rows(table) for table in ("keys", "graves", "history")] == [0, 0, 0]
    assert story.rig.machine.keys.counters.history_bytes == 0


@settings(seeded, max_examples=150)
@given(stories)
def test_the_machine_behaves_like_a_dict_for_each_revision(steps):
    play(steps, MemoryDisk())


@settings(seeded, max_examples=20)
@given(stories)
def test_it_behaves_the_same_on_lmdb(steps):
    with TemporaryDirectory() as directory, closing(LmdbDisk(Path(directory))) as disk:
        play(steps, disk)
