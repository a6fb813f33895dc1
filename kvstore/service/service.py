"""The one object that the front ends and the simulator's clients call.

Each call takes a `RequestContext`, checks the caller's access, waits as long as it must, and
returns a typed result or raises a `KVError`.
"""

from math import inf

from kvstore.node.node import Node
from kvstore.service.activity import ActivityService
from kvstore.service.core import Core, Runner
from kvstore.service.keys import KeyService
from kvstore.service.leases import LeaseService
from kvstore.service.locks import LockService
from kvstore.service.members import MemberService
from kvstore.service.queues import QueueService
from kvstore.service.quotas import QuotaService
from kvstore.service.sessions import SessionService
from kvstore.service.tokens import TokenService
from kvstore.service.top import TopService
from kvstore.service.transactions import TransactionService
from kvstore.service.watches import WatchService


class Service(Core):
    def __init__(self, node: Node, runner: Runner) -> None:
        super().__init__(node, runner)
        self.keys = KeyService(self)
        self.transactions = TransactionService(self, self.keys)
        self.leases = LeaseService(self)
        self.locks = LockService(self, self.leases)
        self.queues = QueueService(self)
        self.watches = WatchService(self)
        self.members = MemberService(self)
        self.sessions = SessionService(self, self.members)
        self.tokens = TokenService(self)
        self.quotas = QuotaService(self)
        self.top = TopService(self)
        self.activity = ActivityService(self)

    def close(self) -> None:
        """End the requests that would otherwise last, so that their clients move on."""
        self.closing = True
        self.watches.end_all()
        self.node.apply_loop.lock_waiters.wake()
        self.node.apply_loop.take_waiters.expire(inf)
