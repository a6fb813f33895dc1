"""No anomaly can happen, whichever modes meet, and whichever transaction began first.

Each script is an interleaving that would show one. A transaction that has to wait does its next
steps when it can. What commits must equal a serial replay in the order of revisions.
"""

from itertools import product

import pytest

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


@pytest.mark.parametrize("anomaly", SCRIPTS)
@pytest.mark.parametrize(("one", "other"), list(product(STYLES, STYLES)))
def test_an_anomaly_cannot_happen(anomaly, one, other):
    for order in (A, B), (B, A):
        _, node = cluster(1)
        runs = [Run("start", START, [], plain(node, *START).ok["revision"], wrote=True)]
        styles = STYLES[one], STYLES[other]
        players = {who: Player(Tx(node, styles[who][0], **styles[who][1])) for who in order}
        for who, *step in SCRIPTS[anomaly]:
            players[who].steps.append(step)
            while any([player.advance() for player in players.values()]):  # noqa: C419
                pass
        assert not any(player.asked for player in players.values()), "somebody still waits"
        runs += [player.run for player in players.values() if player.run.revision]
        assert len(runs) > 1 or (A, ABORT) in SCRIPTS[anomaly], "nobody committed"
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
