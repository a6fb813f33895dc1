"""Pass jobs through one queue. Each has an order, which is written with it and deleted at its ack.

So a job whose order is gone has been acknowledged before, and an order with no job is a lost one.
"""

from typing import ClassVar
from uuid import uuid4

from bench.load.checks import expect, sealed, unsealed
from bench.load.dataset import VISIBILITY_S
from bench.load.user import CheckingUser
from kvstore import Operation

_JOB_BYTES = 100


class Queues(CheckingUser):
    mix: ClassVar = {"enqueue": 1, "work": 1}

    def enqueue(self) -> None:
        order = self.data.orders + uuid4().hex
        job = {"order": order, "seal": sealed(order, _JOB_BYTES)}
        put: Operation = {"op": "put", "key": order, "value": 1}
        self.db.txn(then=[put, {"op": "enqueue", "queue": self.data.queue, "value": job}])

    def work(self) -> None:
        for job in self.db.jobs(self.data.queue, visibility=VISIBILITY_S, wait=0):
            unsealed(job.value["order"], job.value["seal"])
            expect(self.data.finish(job), "a job was acknowledged twice", job=job)
            break
