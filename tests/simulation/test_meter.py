"""Rates, the busiest keys, and the log of slow requests."""

from hashlib import sha256

import pytest

from kvstore.api import operations as ops
from kvstore.api.errors import NeedsUpgrade, RateLimited
from kvstore.api.operations import Batch, Command, CreateToken, Permit, SeedToken, Txn
from kvstore.state.access import id_of
from kvstore.transactions.calls import Abort, Mode, TransactionId
from kvstore.usage.sampler import Measure
from kvstore_cluster.waiting import Failure
from tests.simulation.scripting import Tx, ask, read, write
from tests.simulation.story import cluster, old_cluster, said

RATES = {"admin": [], "shop": [], "batch": [100.0]}
HASHES = {name: sha256(name.encode()).digest() for name in RATES}
ADMIN, SHOP, BATCH = map(id_of, HASHES.values())


@pytest.fixture
def nodes():
    sim, *nodes = cluster()
    sim.wait(nodes[0].write(Command(SeedToken(HASHES["admin"]))))
    for name in "shop", "batch":
        permits = [Permit(f"{name}/".encode(), writes) for writes in (False, True)]
        send(nodes[0], CreateToken(HASHES[name], name, False, permits + RATES[name]), ADMIN)
    sim.settle()
    return nodes


def send(node, action, token):
    return node.sim.wait(node.write(Command(action), token=token))


def top(node, token, seconds=10):
    return node.sim.wait(node.ask(lambda service, it: service.top.gather(it, seconds), token=token))


def puts(count):
    return [write(f"batch/{n}") for n in range(count)]


@pytest.mark.parametrize("action", [puts(1)[0], Batch(puts(7)), Txn([], puts(2), puts(30))])
def test_a_token_gets_its_rate_on_each_node_however_it_groups_its_operations(nodes, action):
    sim, sent = nodes[0].sim, []
    size = len(getattr(action, "operations", None) or getattr(action, "otherwise", [action]))
    for _ in range(600):  # Three seconds at twice the rate, or more.
        sent += [node.write(Command(action), token=BATCH) for node in nodes[:2]]
        sim.run_for(5)
    others = send(nodes[0], Batch([write("shop/a")] * 1000), SHOP)
    for futures in sent[::2], sent[1::2]:
        admitted = sum(sim.wait(it) is not Failure.OVERLOADED for it in futures)
        assert 395 <= admitted * size <= 400 + size  # It began with a second's worth.
    assert others.status == 200


def test_renewals_releases_and_aborts_pass_the_rate(nodes):
    node = nodes[0]
    claim = send(node, ops.Acquire(b"batch/lock", 0, ttl_ms=60_000), BATCH).result
    open_ = Tx(node, Mode.TWO_PHASE, read("batch/a"), token=BATCH)
    send(node, Batch(puts(5000)), BATCH)

    async def refusal(service, context):
        with pytest.raises(RateLimited, match="max_rate of 100 operations") as raised:
            await service.keys.get(context, b"batch/a")
        return raised.value

    assert 48 < node.sim.wait(node.ask(refusal, token=BATCH)).retry_after < 50
    for action in ops.Grant(1000), ops.Delete(b"batch/a"), ops.Acquire(b"batch/b", claim.lease):
        assert send(node, action, BATCH) is Failure.OVERLOADED
    release = ops.Release(b"batch/lock", claim.fence)
    for action in ops.Renew(claim.lease), release, ops.Revoke(claim.lease):
        assert send(node, action, BATCH).status == 200
    assert ask(node, Abort(TransactionId.parse(open_.id), BATCH)).ok["aborted"]


def test_conditions_are_not_free_beside_an_ack(nodes):
    send(nodes[0], Batch(puts(5000)), BATCH)
    ack = ops.Ack(b"batch/jobs", 1, 1)
    assert send(nodes[0], Txn([], [ack]), BATCH).status == 412
    probe = Txn([ops.KeyCondition(b"batch/1", exists=False)], [ack], [])
    assert send(nodes[0], probe, BATCH) is Failure.OVERLOADED


def test_top_adds_up_the_nodes_and_finds_a_hot_key_in_a_repeating_pattern(nodes):
    sim = nodes[0].sim
    sim.run_for(3000)
    for turn in range(40):  # 2,000 operations a second on each node, a tenth of them on one key.
        for node in nodes:
            keys = ["shop/hot" if n % 10 == 3 else f"shop/{turn}-{n}" for n in range(200)]
            batch = Batch(list(map(read, keys)))
            node.ask(lambda service, it, batch=batch: service.keys.read(it, batch), token=SHOP)
        sim.run_for(100)
    found = top(nodes[0], ADMIN, seconds=3)
    reads = found.figures[Measure.READS]
    assert (found.nodes, found.missing, max(reads, key=reads.get)) == ([1, 2, 3], [], b"shop/hot")
    assert reads[b"shop/hot"] == pytest.approx(600, rel=0.25)
    assert found.figures[Measure.OPERATIONS][SHOP] == pytest.approx(6000, rel=0.1)

    for node in nodes[1:]:
        node.cut_power()
    alone = top(nodes[0], ADMIN)
    assert (alone.nodes, alone.missing) == ([1], [2, 3]) and alone.figures[Measure.READS]
    sim.run_for(62_000)
    assert not top(nodes[0], ADMIN, seconds=60).figures[Measure.READS]


def test_a_blocked_write_is_listed_counted_and_logged_without_its_value(nodes):
    replica, primary = nodes[0], nodes[-1]
    holder = Tx(replica, Mode.TWO_PHASE, write("shop/a"), token=ADMIN)
    secret = ops.Put(b"shop/a", b"hunter2", ops.ValueType.TEXT)
    blocked = replica.write(Command(secret), token=SHOP)
    replica.sim.run_for(700)
    listed = replica.ask(lambda service, it: service.transactions.inspect(it), token=ADMIN)
    [waiting] = replica.sim.wait(listed).result.waiting_writes
    assert (waiting.waits_for, waiting.owner) == ([(b"shop/a", holder.id)], (SHOP, "shop"))
    ask(replica, Abort(TransactionId.parse(holder.id), ADMIN))
    assert replica.sim.wait(blocked).status == 200
    guarded = Txn([ops.KeyCondition(b"shop/a", exists=False)], [write("shop/b")], [])
    for action in guarded, Batch([guarded, secret]):
        send(replica, action, SHOP)

    for token in ADMIN, SHOP:
        figures = top(nodes[1], token).figures
        assert figures[Measure.WAITS] == {b"shop/a": 1}
        assert figures[Measure.CONFLICTS] == {b"shop/a": 2}
        assert 700 <= figures[Measure.WAITED_MS][b"shop/a"] < 800
    seen_by_another = top(nodes[1], BATCH).figures.values()
    assert {name for table in seen_by_another for name in table} == {BATCH}
    by = f"by token 'shop' ({SHOP:016x}) waited 0.7"
    assert said(replica, f"slow request: Put 'shop/a' {by}")
    assert said(primary, f"slow request: a plain write {by}")
    assert said(primary, f"for the lock on 'shop/a', behind transaction {holder.id}")
    assert not any(said(node, "hunter2") for node in nodes)


def test_slow_requests_cannot_flood_the_log(nodes):
    node = nodes[0]
    for other in nodes[1:]:
        other.kill()
    for count in 50, 1:
        for _ in range(count):
            node.ask(lambda service, it: service.keys.get(it, b"shop/a"), token=SHOP)
        node.sim.run_for(6000)
    lines = [note for note in node.notes if "slow request: Get 'shop/a'" in note]
    assert len(lines) == 11 and "for a majority to confirm" in lines[0]
    assert lines[-1].endswith("(40 earlier slow requests were not logged)")


def test_top_rates_and_quotas_wait_for_the_whole_cluster_to_be_upgraded():
    sim, node, *_ = old_cluster()

    async def refused(service, context):
        for call in (
            service.top.gather(context, 10),
            service.tokens.create(context, CreateToken(HASHES["batch"], "batch", False, [1.0])),
            service.quotas.set(context, ops.SetQuota(b"", 1)),
        ):
            with pytest.raises(NeedsUpgrade):
                await call
        return True

    assert sim.wait(node.ask(refused)) is True


def test_a_burst_on_distinct_keys_makes_none_of_them_look_busy(nodes):
    send(nodes[0], Batch([write(f"shop/{n}") for n in range(5000)]), SHOP)
    figures = top(nodes[0], SHOP).figures
    assert len(set(figures[Measure.WRITES].values())) == 1
    seconds = 1 / max(figures[Measure.WRITES].values())  # Each key was written once.
    assert figures[Measure.OPERATIONS][SHOP] * seconds == pytest.approx(5000, rel=0.25)


def test_a_client_that_ignores_refusals_is_slowed_down_and_still_gets_its_rate(nodes):
    node, replies = nodes[0], []
    asked = [node.write(Command(put), token=BATCH) for put in puts(20)]
    for _ in range(3000):  # For three seconds, 20 connections each ask again at once.
        node.sim.run_for(1)
        for at, future in enumerate(asked):
            if future.done:
                replies.append(future.result)
                asked[at] = node.write(Command(puts(1)[0]), token=BATCH)
    refused = replies.count(Failure.OVERLOADED)
    assert refused < 550 and 340 < len(replies) - refused <= 400
