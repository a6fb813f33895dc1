"""The worker's loop, and jobs in transactions, with both clients."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from itertools import count

import pytest

from kvstore import ConditionFailed, InvalidRequest, QueueDepth, Unavailable
from tests.client.harness import dead_url, eventually

_names = count()


@dataclass
class Mail:
    to: str
    price: Decimal


@pytest.fixture
def q():
    return f"jobs//{next(_names)}%"  # A proxy would change this name if it were in a plain path.


def test_a_job_exists_exactly_if_its_transaction_commits(db, q):
    with pytest.raises(ZeroDivisionError), db.transaction() as tx:
        tx.enqueue(q, "never")
        raise ZeroDivisionError
    for value in {"id": 1}, "text", b"\xff":
        db.transact(lambda tx, value=value: tx.enqueue(q, value))
    db.enqueue(q, "later", delay=60)
    seen = []
    for job in db.jobs(q, wait=0):
        seen.append((job.value, job.attempt))
        with db.transaction() as tx:
            tx.put("done", tx.get("done", 0) + 1)
            tx.ack(job)
    assert seen == [({"id": 1}, 1), ("text", 1), (b"\xff", 1)] and db.get("done") == 3
    with pytest.raises(ConditionFailed):
        db.transact(lambda tx: (tx.put("done", tx.get("done") + 1), tx.ack(job)))
    assert db.get("done") == 3 and db.queue_depth(q) == QueueDepth(q, 0, 1, 0, 0)


def test_a_job_has_a_type_as_a_key_has(db, q):
    db.enqueue(q, Mail("ann", Decimal("1.50")), delay=timedelta(milliseconds=1))
    job = next(db.jobs(q, type=Mail, visibility=timedelta(minutes=1)))
    assert job.value == Mail("ann", Decimal("1.50"))


def test_a_job_that_does_not_fit_fails_its_attempt_and_the_loop_goes_on(db, q, caplog):
    db.enqueue(q, {"to": 7}, max_attempts=1)
    db.enqueue(q, b"\xff", max_attempts=1)
    db.enqueue(q, Mail("ann", Decimal(1)))
    assert [job.value.to for job in db.jobs(q, type=Mail, wait=0)] == ["ann"]
    assert db.queue_depth(q) == QueueDepth(q, 0, 0, 1, 2)
    first, _ = caplog.messages
    assert q in first and "$.to" in first


def test_a_validator_that_raises_does_not_end_the_loop_or_make_it_spin(db, q, caplog):
    @dataclass
    class Share:
        people: int

        def __post_init__(self):
            self.each = 100 / self.people

    db.enqueue(q + "/dead", {"people": 0})
    assert list(db.jobs(q + "/dead", type=Share, wait=0)) == []
    assert "ZeroDivisionError" in caplog.text


def test_a_job_is_extended_until_the_loop_ends(db, q):
    revision = db.enqueue(q, "slow")
    for job in db.jobs(q, visibility=0.2):  # noqa: B007
        eventually(lambda: db.status()["revision"] >= revision + 6)  # Each extension is a write.
        break
    again = next(db.jobs(q, wait=60))
    assert again.attempt == 2
    with pytest.raises(ConditionFailed):
        db.ack(job)
    db.ack(again)


def test_a_job_that_keeps_failing_becomes_a_dead_letter(db, q):
    db.enqueue(q, "bad", max_attempts=3)
    for attempt, job in zip((1, 2, 3), db.jobs(q), strict=False):
        assert job.attempt == attempt
        db.retry(job, delay=0.01)
    assert db.queue_depth(q) == QueueDepth(q, 0, 0, 0, 1)
    assert next(db.jobs(q + "/dead")).value == "bad"


def test_closing_the_client_ends_a_waiting_loop(db, q, monkeypatch):
    monkeypatch.setattr("kvstore.client.core.worker._ASK_EVERY_S", 0.05)
    with ThreadPoolExecutor() as pool:
        working = pool.submit(list, db.jobs(q))
        while not working.done():
            time.sleep(0.1)
            db.close()
    assert working.result() == []


def test_mistakes_are_refused_and_not_waited_out(db, connect, q):
    with pytest.raises(InvalidRequest, match="visibility"):
        next(db.jobs(q, visibility=0))
    with pytest.raises(InvalidRequest, match="name is empty"):
        next(db.jobs(""))
    with pytest.raises(InvalidRequest, match="delay"):
        db.enqueue(q, 1, delay=float("inf"))
    with pytest.raises(InvalidRequest, match="takes a job"):
        db.ack("1-1")
    with dead_url() as dead, pytest.raises(Unavailable):
        next(connect(dead).jobs(q))
