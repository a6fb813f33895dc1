"""What a node offers its clients. The HTTP handlers and the simulator's clients both call this.

A call that waits takes a `Waiter`, which is told the result or a `Failure`. A read is two calls:
wait for `barrier` or `reach`, then look.
"""

import orjson

from cluster.member import Member
from cluster.waiting import Failure, Waiter
from kvstore.api.errors import DiskFull, KVError
from kvstore.api.operations import Batch, Command, List, Operation, may_grow
from kvstore.api.tokens import Cursor, write_cursor
from kvstore.replica import Replica
from kvstore.state.evaluation import Budget, Evaluation, evaluate
from kvstore.state.keys import Record
from kvstore.state.machine import encode_command
from kvstore.state.replies import Reply
from kvstore.state.steps import Steps
from kvstore.state.view import View
from kvstore.transactions import calls


class Service:
    def __init__(self, member: Member, replica: Replica) -> None:
        self._member = member
        self._replica = replica
        self._full_nodes: list[int] = []

    @property
    def cluster(self) -> int:
        return self._member.log.standing.cluster

    @property
    def revision(self) -> int:
        return self._replica.machine.keys.counters.revision

    def write(self, command: Command, deadline_ms: float, waiter: Waiter) -> None:
        """Put a command through the log. The result is a `Reply`."""
        self.refuse_growth_if_full(command.action)
        self._member.forwarder.submit(encode_command(command), deadline_ms, waiter)

    def call(self, call: calls.Call, deadline_ms: float, waiter: Waiter) -> None:
        """Relay a call about a transaction. The result is for `calls.decode_reply`."""
        self._member.caller.call(calls.encode(call), deadline_ms, waiter)

    def refuse_growth_if_full(self, action: Operation | Batch) -> None:
        if self._full_nodes and may_grow(action):
            raise DiskFull(f"the disks of nodes {self._full_nodes} are nearly full; deletes work")

    def barrier(self, deadline_ms: float, waiter: Waiter) -> None:
        """Wait until this node has every write that was acknowledged before the call."""
        self._member.readers.wait(deadline_ms, waiter)

    def reach(self, revision: int, deadline_ms: float, waiter: Waiter) -> None:
        """Wait until this node has `revision`. It asks no other node."""
        waiters = self._replica.revision_waiters
        if waiters.size >= self._member.local.tuning.waiters_max:
            waiter.set_result(Failure.OVERLOADED)
        elif not self.cluster:
            waiter.set_result(Failure.UNAVAILABLE)
        else:
            waiters.add(revision, [(deadline_ms, waiter)])
            waiters.reach(self.revision)

    def get(self, key: bytes, revision: int | None = None) -> Steps[Record | None]:
        view = self._view().at(revision)
        found = yield from view.find(key)
        return view.load(found) if found else None

    def page(self, listing: List) -> Steps[Reply]:
        """One page of a list, with a cursor that carries on in the same snapshot."""
        view = self._view()
        evaluation = Evaluation(view, Budget())
        revision = view.revision if listing.revision is None else listing.revision
        page = {"revision": revision} | (yield from evaluation.run(listing))
        if page.pop("more", False):
            rest = listing.range.beyond(evaluation.last_listed, listing.reverse)
            page["cursor"] = write_cursor(Cursor(self.cluster, revision, rest, listing.reverse))
        elif not listing.count_only:
            page["cursor"] = None
        return Reply(200, view.revision, orjson.dumps(page))

    def read(self, command: Command) -> Steps[Reply]:
        """Evaluate a command that writes nothing."""
        try:
            result = yield from evaluate(command, self._replica.machine.keys)
        except KVError as error:
            return Reply.of_error(error, self.revision)
        return Reply(200, self.revision, orjson.dumps(result))

    def check_room(self) -> None:
        """Refuse growth once the nodes with room on their disks are not a majority."""
        member = self._member
        rooms = {node: p.profile.has_room for node, p in member.presence.voters_in_touch().items()}
        if member.local.voting:
            rooms[member.local.id] = member.profile.has_room
        enough = sum(rooms.values()) >= member.log.membership.majority
        self._full_nodes = [] if enough else sorted(node for node in rooms if not rooms[node])

    def _view(self) -> View:
        keys = self._replica.machine.keys
        return View(keys, keys.counters.revision)
