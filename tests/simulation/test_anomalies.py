"""No anomaly can happen, whichever modes meet, and whichever transaction began first.

Each script is an interleaving that would show one. A transaction that has to wait does its next
steps when it can. What commits must equal a serial replay in the order of revisions.
"""

from itertools import product

import pytest

from kvstore.api import operations as ops
from kvstore.api.operations import may_write
from tests.simulation.scripting import MODES, Tx, delete, plain, read, scan, stored, under, write
from tests.simulation.serial import Run, replay
from tests.simulation.story import cluster

A, B = 0, 1
COMMIT, ABORT = "commit", "abort"
START = [write("x", 10), write("y", 20), write("p/1", 1), write("p/2", 2)]
STYLES = {mode.value: (mode, {}) for mode in MODES} | {"up front": ("2pl", {"shared": [under("")]})}

# Each line is who takes a step, and its operations.
# fmt: off
SCRIPTS = {
    "dirty write": [
        (A, write("x", 1)), (B, write("x", 2)), (B, write("y", 2)), (A, write("y", 1)),
        (A, COMMIT), (B, COMMIT)],
    "dirty read of an aborted write": [
        (A, write("x", 1)), (B, read("x")), (A, ABORT), (B, read("x"), COMMIT)],
    "dirty read of an interim write": [
        (A, write("x", 1)), (B, read("x")), (A, write("x", 2), COMMIT), (B, COMMIT)],
    "lost update": [
        (A, read("x")), (B, read("x")), (A, write("x", 11)), (B, write("x", 12)),
        (A, COMMIT), (B, COMMIT)],
    "lost update on the commit": [
        (A, read("x")), (B, read("x")), (A, write("x", 11), COMMIT), (B, write("x", 12), COMMIT)],
    "read skew": [
        (A, read("x")), (B, write("x", 15), write("y", 15), COMMIT), (A, read("y")), (A, COMMIT)],
    "read skew on the commit": [
        (A, read("x")), (B, write("x", 15), write("y", 15), COMMIT), (A, read("y"), COMMIT)],
    "write skew": [
        (A, read("x"), read("y")), (B, read("x"), read("y")), (A, write("x", 0)),
        (B, write("y", 0)), (A, COMMIT), (B, COMMIT)],
    "write skew on missing keys": [
        (A, read("m")), (B, read("n")), (A, write("n"), COMMIT), (B, write("m"), COMMIT)],
    "phantom insert": [
        (A, scan("p/")), (B, write("p/3"), COMMIT), (A, scan("p/")), (A, write("x"), COMMIT)],
    "phantom delete": [
        (A, scan("p/")), (B, delete("p/1"), COMMIT), (A, scan("p/")), (A, write("x"), COMMIT)],
    "phantom write skew": [
        (A, scan("p/")), (B, scan("p/")), (A, write("p/3")), (B, delete("p/2")),
        (A, COMMIT), (B, COMMIT)],
}
# fmt: on


def when(condition):
    return ops.Txn([condition], [], [])


# Every way to learn that there is no key "c/1". Each is given that key, and a range that holds it.
READS = {
    "get": lambda key, keys: ops.Get(key),
    "list": lambda key, keys: ops.List(keys, 1),
    "list backwards": lambda key, keys: ops.List(keys, 1, reverse=True),
    "list keys": lambda key, keys: ops.List(keys, 1, keys_only=True),
    "count": lambda key, keys: ops.List(keys, 1, count_only=True),
    "scan a key": lambda key, keys: ops.Scan(key),
    "scan a range": lambda key, keys: ops.Scan(keys),
    "delete": lambda key, keys: ops.Delete(key),
    "delete a range": lambda key, keys: ops.DeleteRange(keys),
    "exists": lambda key, keys: when(ops.KeyCondition(key, exists=False)),
    "revision": lambda key, keys: when(ops.KeyCondition(key, revision=0)),
    "equals": lambda key, keys: when(ops.KeyCondition(key, equals=(b"1", ops.ValueType.JSON))),
    "at least": lambda key, keys: when(ops.KeyCondition(key, at_least=1)),
    "at most": lambda key, keys: when(ops.KeyCondition(key, at_most=0)),
    "count at most": lambda key, keys: when(ops.RangeCondition(keys, count_at_most=0)),
    "unchanged since": lambda key, keys: when(ops.RangeCondition(keys, unchanged_since=1)),
    "compare a key": lambda key, keys: when(ops.Compare(key, *IS_ABSENT)),
    "compare a range": lambda key, keys: when(ops.Compare(keys, *IS_ABSENT)),
}
IS_ABSENT = ops.Field.VERSION, ops.Relation.EQUAL, 0


@pytest.mark.parametrize("anomaly", SCRIPTS)
@pytest.mark.parametrize(("one", "other"), list(product(STYLES, STYLES)))
def test_an_anomaly_cannot_happen(anomaly, one, other):
    for order in (A, B), (B, A):
        play(SCRIPTS[anomaly], order, one, other)


@pytest.mark.parametrize("kind", READS)
def test_no_kind_of_read_allows_write_skew(kind):
    look_c, look_d = READS[kind](b"c/1", under("c/")), READS[kind](b"d/1", under("d/"))
    skew = [(A, look_c), (B, look_d), (A, write("d/1"), COMMIT), (B, write("c/1"), COMMIT)]
    for one, other in product(MODES, MODES):
        play(skew, (A, B), one, other)


def play(script, order, one, other):
    _, node = cluster(1)
    runs = [Run("start", START, [], plain(node, *START).ok["revision"], wrote=True)]
    styles = STYLES[one], STYLES[other]
    players = {who: Player(Tx(node, styles[who][0], **styles[who][1])) for who in order}
    for who, *step in script:
        players[who].steps.append(step)
        while any([player.advance() for player in players.values()]):  # noqa: C419
            pass
    assert not any(player.asked for player in players.values()), "somebody still waits"
    runs += [player.run for player in players.values() if player.run.revision]
    assert len(runs) > 1 or (A, ABORT) in script, "nobody committed"
    assert replay(runs) == {key.encode(): value for key, value in stored(node).items()}


class Player:
    def __init__(self, transaction):
        self.transaction = transaction
        self.run = Run(transaction.id)
        self.steps = []
        self.asked = None
        self.ended = False

    def advance(self):
        """Take a reply or a step, if it can. Returns whether it did."""
        if self.asked and not self.asked.waits:
            self._on_reply(self.asked.json)
            self.asked = None
        elif self.steps and not (self.asked or self.ended):
            self._take(self.steps.pop(0))
        else:
            return False
        return True

    def _take(self, step):
        work = [operation for operation in step if operation not in (COMMIT, ABORT)]
        self.run.operations += work
        self.run.wrote |= any(map(may_write, work))
        if ABORT in step:
            self.ended = self.transaction.abort().ok["aborted"]
        else:
            self.asked = self.transaction.do(*work, commit=COMMIT in step)

    def _on_reply(self, body):
        if "error" in body:
            assert body["error"]["code"] in ("conflict", "deadlock")
            self.ended = True
        else:
            self.run.results += body["results"]
            self.run.revision = body.get("revision", 0)


@pytest.mark.parametrize("reader", STYLES)
@pytest.mark.parametrize("writer", STYLES)
def test_a_transaction_reads_what_was_committed_before_it_began(writer, reader):
    sim, one, two, _ = cluster()
    assert plain(one, write("x", 1)).ok
    with sim.network.drop(lambda packet: packet[1:3] == (two.id, "Append")):
        mode, options = STYLES[writer]
        assert Tx(one, mode, write("x", 2), **options).commit().ok
        mode, options = STYLES[reader]
        assert Tx(two, mode, read("x"), **options).began.values == [2]


@pytest.mark.parametrize("mode", MODES)
def test_a_deposed_primary_starts_no_transaction_on_its_old_keys(mode):
    sim, _, two, three = cluster()
    assert plain(three, write("x", 1)).ok
    three.process.pause()
    with sim.network.isolate(three.id):
        sim.run_until(lambda: sim.primary is two)
        assert plain(two, write("x", 2)).in_the_end().ok
        three.process.resume()
        late = Tx(three, mode, read("x"))
        assert late.began.waits
    assert late.began.in_the_end().values == [2]
