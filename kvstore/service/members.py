"""Look at the cluster, and change its members."""

from msgspec.structs import replace

from kvstore.api.errors import (
    InvalidRequest,
    OutcomeUnknown,
    Unavailable,
    WouldLoseMajority,
)
from kvstore.auth.authenticator import Credential
from kvstore.node.status import LogStatus, MemberStatus, Status, Time, describe, describe_time
from kvstore.service.context import RequestContext
from kvstore.service.core import Core, error_for
from kvstore.service.futures import pause
from kvstore_cluster.membership import reconfiguration
from kvstore_cluster.membership.reconfiguration import Add, Remove
from kvstore_cluster.records import Membership
from kvstore_cluster.waiting import Failure


class MemberService:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._member = core.node.member
        self._apply_loop = core.node.apply_loop

    def identify(self) -> tuple[int, int, int]:
        """The cluster, this node, and the epoch of the last entry that it has applied."""
        member = self._member
        return member.log.hard_state.cluster, member.id, self._apply_loop.machine.position.epoch

    @property
    def has_primary(self) -> bool:
        """Whether this node hears from a primary, and can apply what that commits."""
        return self._member.is_keeping_up()

    def status(self) -> Status:
        return describe(self._member, self._core.state, self._core.runner.peer_addresses())

    def list_for(self, credential: Credential) -> list[MemberStatus]:
        """Anyone may ask, but the peer addresses are shown only to a caller who has access."""
        self.require_membership()
        authenticator, members = self._core.node.authenticator, self.status().members
        if authenticator.is_on and not authenticator.find(credential):
            return [replace(member, peer=None) for member in members]
        return members

    def progress(self) -> LogStatus:
        applied, history_bytes = self._member.applied, self._core.state.keys.counters.history_bytes
        return LogStatus(max(self._member.log.commit, applied), applied, history_bytes)

    async def time(self) -> Time:
        self._core.runner.wake()
        await pause()  # The node advances, and so reads its clocks.
        return describe_time(self._member)

    async def check_health(self, context: RequestContext, needs_majority: bool) -> None:
        if self._member.leaving:
            raise Unavailable("this node is shutting down")
        if not needs_majority:
            self.require_membership()
        elif failure := await self._core.read_index(context.deadline_ms):
            raise error_for(failure)

    async def add_member(self, context: RequestContext, add: Add, its_level: int) -> Membership:
        if its_level < (level := self._member.level):
            raise InvalidRequest(
                f"the cluster is at feature level {level}, which the release of node {add.node} "
                "cannot follow; upgrade that node first"
            )
        return await self._change(context, add)

    async def remove_member(self, context: RequestContext, node: int) -> Membership:
        return await self._change(context, Remove(node))

    def require_membership(self) -> None:
        if not self._core.cluster:
            raise Unavailable("this node has not joined a cluster yet")

    async def _change(self, context: RequestContext, change: Add | Remove) -> Membership:
        """Ask the primary for a change. The addresses in the result are those in use here."""
        context.caller.check_admin()
        await self._core.confirm_token(context)
        before = self._member.log.membership
        answer = await self._core.start(self._member.change_members, change, context.deadline_ms)
        if answer is Failure.UNKNOWN:
            self._core.audit(context, f"may have {_deed(change)}; that was not confirmed in time")
            raise OutcomeUnknown("the change was not confirmed in time; it is safe to ask again")
        if isinstance(answer, Failure):
            raise error_for(answer)
        outcome = reconfiguration.decode_result(answer)
        if refusal := outcome.refusal:
            raise (WouldLoseMajority if refusal.for_safety else InvalidRequest)(refusal.reason)
        if _place_of(change.node, outcome.membership) != _place_of(change.node, before):
            self._core.audit(context, _deed(change))
        known, logged = self._core.runner.peer_addresses(), outcome.membership.addresses
        if isinstance(change, Add):
            known[change.node] = change.address
        addresses = {node: known.get(node) or address for node, address in logged.items()}
        return replace(outcome.membership, addresses=addresses)


def _place_of(node: int, membership: Membership) -> tuple[str | None, bool]:
    return membership.addresses.get(node), node in membership.read_only


def _deed(change: Add | Remove) -> str:
    if isinstance(change, Remove):
        return f"removed node {change.node}"
    return f"added {'read-only ' * change.read_only}node {change.node} at {change.address!r}"
