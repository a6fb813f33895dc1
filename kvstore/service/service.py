"""What a node offers its clients. The HTTP handlers and the simulator's clients both call this.

A call that waits takes a `Waiter`, which is told the result or a `Failure`. A read is two calls:
wait for `barrier` or `reach`, then look.
"""

from collections.abc import Iterable

import orjson
from msgspec import Raw

from kvstore.api.errors import DiskFull, KVError, NeedsUpgrade, Unavailable
from kvstore.api.operations import (
    Acquire,
    Action,
    Batch,
    Command,
    Grant,
    List,
    Operation,
    Scan,
    may_grow,
)
from kvstore.api.rest.positions import (
    Cursor,
    read_history_cursor,
    write_cursor,
    write_history_cursor,
)
from kvstore.auth.authenticator import Authenticator
from kvstore.metrics.measures import Histogram
from kvstore.node.apply_loop import ApplyLoop
from kvstore.state import history, lease_commands
from kvstore.state.access import AuthorizedCommand
from kvstore.state.budget import Budget
from kvstore.state.evaluation import Evaluation, evaluate
from kvstore.state.keys import Record
from kvstore.state.machine import encode_command
from kvstore.state.replies import Json, Reply, event_json
from kvstore.state.steps import Steps
from kvstore.state.view import View
from kvstore.transactions import calls
from kvstore.watches.hub import Hub
from kvstore.watches.watcher import Watcher
from kvstore_cluster import levels
from kvstore_cluster.member import Member
from kvstore_cluster.waiting import Failure, Waiter

_CLOSING = "this node is shutting down; resume on another"


class Service:
    def __init__(self, member: Member, apply_loop: ApplyLoop, authenticator: Authenticator) -> None:
        self.authenticator = authenticator
        self._member = member
        self._apply_loop = apply_loop
        self._full_nodes: list[int] = []
        self.hub = Hub(lambda: apply_loop.machine)
        self.lock_waits = Histogram()
        self.closing = False

    @property
    def cluster(self) -> int:
        return self._member.log.hard_state.cluster

    @property
    def revision(self) -> int:
        return self._apply_loop.machine.keys.counters.revision

    def write(
        self,
        command: Command,
        deadline_ms: float,
        waiter: Waiter,
        token: int = 0,
        leases: tuple[int, ...] = (),
    ) -> None:
        """Put a command through the log. The result is a `Reply`. See `Signed` for the rest."""
        self.refuse_growth_if_full(command.action)
        if isinstance(command.action, (Grant, Acquire)):
            lease_commands.check_room(command.action, self._apply_loop.machine)
        payload = encode_command(command)
        if token:
            payload = encode_command(AuthorizedCommand(token, Raw(payload), leases))
        self._member.forwarder.submit(payload, deadline_ms, waiter)

    def require_level(self, what: str) -> None:
        """Refuse a feature of this release until the whole cluster has it."""
        member = self._member
        if member.context.level >= levels.NEWEST:
            return
        reasons = []
        for node in member.detector.below_level(levels.NEWEST):
            heartbeat = member.detector.in_touch().get(node)
            state = (
                f"runs {heartbeat.profile.version or 'an older one'}"
                if heartbeat
                else "is unreachable"
            )
            reasons.append(f"node {node} {state}")
        reason = ", and ".join(reasons) or "this node has not heard yet that they all do"
        raise NeedsUpgrade(f"{what} needs every member to run this release, but {reason}")

    def call(self, call: calls.TransactionCall, deadline_ms: float, waiter: Waiter) -> None:
        """Relay a call about a transaction. The result is for `calls.decode_reply`."""
        self._member.caller.call(calls.encode(call), deadline_ms, waiter)

    def refuse_growth_if_full(self, action: Action) -> None:
        if self._full_nodes and may_grow(action):
            raise DiskFull(f"the disks of nodes {self._full_nodes} are nearly full; deletes work")

    def barrier(self, deadline_ms: float, waiter: Waiter) -> None:
        """Wait until this node has every write that was acknowledged before the call."""
        self._member.readers.wait(deadline_ms, waiter)

    def reach(self, revision: int, deadline_ms: float, waiter: Waiter) -> None:
        """Wait until this node has `revision`. It asks no other node."""
        waiters = self._apply_loop.revision_waiters
        if waiters.size >= self._member.context.timers.waiters_max:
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
        evaluation = Evaluation(view)
        revision = view.revision if listing.revision is None else listing.revision
        page = {"revision": revision} | (yield from evaluation.run(listing))
        if page.pop("more", False):
            rest = listing.range.beyond(evaluation.last_listed, listing.reverse)
            page["cursor"] = write_cursor(Cursor(self.cluster, revision, rest, listing.reverse))
        elif not listing.count_only:
            page["cursor"] = None
        return Reply(200, view.revision, orjson.dumps(page))

    def read(self, action: Operation | Batch) -> Steps[Reply]:
        """Evaluate a request that writes nothing."""
        budget = Budget(limited=not isinstance(action, Scan))
        try:
            result = yield from evaluate(action, self._apply_loop.machine, budget)
        except KVError as error:
            return Reply.of_error(error, self.revision)
        return Reply(200, self.revision, orjson.dumps(result))

    def history(self, key: bytes, limit: int, cursor: str | None) -> Steps[Reply]:
        after = None if cursor is None else read_history_cursor(cursor, self.cluster)
        keys = self._apply_loop.machine.keys
        records, last, complete = yield from history.versions(keys, key, limit, after)
        versions = []
        for record in records:
            versions.append(event_json(record))
            yield 1
        cursor = None if last is None else write_history_cursor(self.cluster, last)
        page = {"versions": versions, "cursor": cursor, "complete": complete}
        return Reply(200, self.revision, orjson.dumps(page))

    def revision_at(self, wall_ms: float) -> Reply:
        revision = history.revision_at(self._apply_loop.machine.keys, wall_ms)
        return Reply(200, self.revision, orjson.dumps({"revision": revision}))

    def watch(self, watcher: Watcher) -> None:
        if self.closing:
            raise Unavailable(_CLOSING)
        self.hub.add(watcher, self._member.context.now_ms)

    def lease(self, lease_id: int) -> Json:
        return lease_commands.lease_json(
            self._apply_loop.machine.leases.get(lease_id), self._member.time_ms
        )

    def lease_ids(self) -> Iterable[int]:
        return self._apply_loop.machine.leases.ids()

    def keys_of_lease(self, lease_id: int) -> Iterable[bytes]:
        return self._apply_loop.machine.keys.of_lease(lease_id)

    def check_owner(self, lease_id: int, token: int) -> None:
        self._apply_loop.machine.leases.check_owner([lease_id], token)

    def lock(self, name: bytes) -> Json:
        return lease_commands.lock_json(self._apply_loop.machine, name)

    def grant_of(self, name: bytes, fence: int, lease: int) -> Json | None:
        """How a claim that had to wait has ended, or None if it still waits."""
        return lease_commands.grant_of(self._apply_loop.machine, name, fence, lease)

    def await_lock(self, fence: int, deadline_ms: float, waiter: Waiter) -> None:
        """Wait until `grant_of` may have another answer."""
        self._apply_loop.lock_waiters.add(fence, deadline_ms, waiter)

    def close(self) -> None:
        """End the requests that would otherwise last, so that their clients move on."""
        self.closing = True
        self.hub.end(list(self.hub.watchers), Unavailable(_CLOSING))
        self._apply_loop.lock_waiters.wake()

    def check_room(self) -> None:
        """Refuse growth once the nodes with room on their disks are not a majority."""
        member = self._member
        rooms = {node: p.profile.has_room for node, p in member.detector.voters_in_touch().items()}
        if member.context.voting:
            rooms[member.context.id] = member.profile.has_room
        enough = sum(rooms.values()) >= member.log.membership.majority
        self._full_nodes = [] if enough else sorted(node for node in rooms if not rooms[node])

    def _view(self) -> View:
        return View(self._apply_loop.machine, Budget(limited=False))
