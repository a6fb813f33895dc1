"""Tell who is asking, by this node's copy of the tokens, and notice when they no longer may.

That copy can lag. So a linearizable read asks `check` again after its barrier, and a write names
its token in the log, where apply has the last word.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from hashlib import sha256
from hmac import compare_digest

from kvstore.api import limits
from kvstore.api.errors import KVError
from kvstore.api.operations import Command, RevokeToken, SeedToken
from kvstore.auth.caller import Caller
from kvstore.state.access import Access, AccessToken, id_of, refusal
from kvstore.state.machine import decode_command, encode_command
from kvstore.state.state import StateOwner
from kvstore_cluster.member import Member

_PROPOSE_TIMEOUT_MS = 2000
_EXPIRY_CHECK_MS = 50

End = Callable[[KVError], None]
# A token's secret, or the id of the token that a verified client certificate names.
Credential = bytes | int


def _is_for(credential: Credential, token_hash: bytes) -> bool:
    if isinstance(credential, int):
        return credential == id_of(token_hash)
    return compare_digest(sha256(credential).digest(), token_hash)


def _unapplied_actions(member: Member) -> Iterator[tuple[int, object]]:
    """Each with the index of its entry."""
    for index in range(member.applied + 1, member.log.tip.index + 1):
        for batch in member.log.entry(index).batches:
            for command in map(decode_command, batch.payloads):
                if isinstance(command, Command):
                    yield index, command.action


class Authenticator:
    def __init__(self, member: Member, apply_loop: StateOwner, admin_hash: str | None) -> None:
        self._member = member
        self._context = member.context
        self._detector = member.detector
        self._heartbeats_seen = 0
        self._apply_loop = apply_loop
        self._admin_hash = bytes.fromhex(admin_hash) if admin_hash else None
        self._propose_at_ms = 0.0
        # Whether the setting, a peer or the log says that tokens are in use, before the state does.
        self._tokens_expected = bool(admin_hash)
        self._callers: dict[Credential, Caller] = {}
        self._streams: dict[Caller, dict[End, None]] = {}  # How to end each caller's streams.
        self._reviewed: object = None  # What the streams were last checked against.
        # A restart takes the state back to its last flush, perhaps to before a revocation, or to
        # before there were any tokens. So look for those in the part of the log yet to be applied.
        self._maybe_revoked: set[int] = set()
        self._admin_token_index = 0
        for index, action in _unapplied_actions(member):
            if isinstance(action, RevokeToken):
                self._maybe_revoked.add(action.id)
            elif isinstance(action, SeedToken):
                self._admin_token_index, self._tokens_expected = index, True

    @property
    def is_on(self) -> bool:
        return self._tokens_expected or bool(self._apply_loop.machine.access.seeded)

    @property
    def is_seeded(self) -> bool:
        """Whether the first admin token has been applied here."""
        return bool(self._access.seeded)

    def tokens(self) -> list[AccessToken]:
        stored = self._access.tokens.values()
        live = (token for token in stored if not token.has_expired(self._context.clock_ms))
        return sorted(live, key=lambda token: (token.created_ms, token.hash))

    @property
    def committed(self) -> int:
        """An index of the log that covers every change that this node has answered."""
        return self._member.log.commit

    @property
    def _synced(self) -> int:
        """A node can apply an entry that others committed before its own copy is on disk."""
        return min(self._member.applied, self._member.log.durable)

    def unconfirmed(self, index: int) -> dict[int, bool]:
        """The members not known to have applied and synced that far, and whether each is heard."""
        detector, behind = self._member.detector, {}
        for node in sorted(self._member.log.membership.addresses):
            peer = detector.peers.get(node)
            if node == self._context.id:
                if self._synced < index:
                    behind[node] = True
            elif not (peer and peer.heartbeat and peer.heartbeat.node_info.tokens_synced >= index):
                behind[node] = detector.hears(node)
        return behind

    def find(self, credential: Credential) -> Caller | None:
        """None if the token is unknown, has expired, or has a revocation yet to be replayed."""
        tokens, cached = self._apply_loop.machine.access.tokens, self._callers.get(credential)
        is_current = cached and tokens.get(cached.id) is cached.token
        caller = cached if is_current else self._look_up(credential)
        if caller and caller.token and caller.token.has_expired(self._context.clock_ms):
            return None
        return caller

    def on_read_barrier(self) -> None:
        """After a read barrier, the state has every revocation that was committed."""
        self._maybe_revoked.clear()

    def allows(self, caller: Caller) -> bool:
        """Whether a caller that was authenticated earlier still would be."""
        if (token := caller.token) is None:
            return not self.is_on
        stored = self._apply_loop.machine.access.tokens.get(caller.id)
        is_unchanged = stored is token or stored == token
        return is_unchanged and not token.has_expired(self._context.clock_ms)

    def check(self, caller: Caller) -> None:
        if not self.allows(caller):
            raise refusal(caller.id)

    def unseeded_admin(self, credential: Credential) -> Caller | None:
        """A caller with no grants, if that is the setting's admin token and not yet stored here."""
        admin_hash = self._admin_hash
        if admin_hash and admin_hash not in self._access.seeded and _is_for(credential, admin_hash):
            return Caller(AccessToken(admin_hash, "admin", False, [], 0))
        return None

    @contextmanager
    def following(self, caller: Caller, end: End) -> Iterator[None]:
        """Call `end`, once, if the caller's token ends during the block."""
        (ends := self._streams.setdefault(caller, {}))[end] = None
        if not self.allows(caller):
            self._reviewed = None  # So that the next `advance` ends it.
        try:
            yield
        finally:
            ends.pop(end, None)
            if not ends and self._streams.get(caller) is ends:
                del self._streams[caller]

    def advance(self) -> None:
        """Call this after apply, and before watchers are told of what was applied."""
        if self._tokens_expected or self._heartbeats_seen != self._detector.heartbeats_received:
            self._heartbeats_seen = self._detector.heartbeats_received
            self._tokens_expected = self._expects_tokens()
        if self._streams:
            access, clock_ms = self._apply_loop.machine.access, self._context.clock_ms
            # Check again when the tokens change; and every so often while one of them has expired.
            expiry_round = clock_ms // _EXPIRY_CHECK_MS if access.next_expiry_ms <= clock_ms else 0
            inputs = access, access.changes, self._tokens_expected, expiry_round
            if inputs != self._reviewed:
                self._reviewed = inputs
                self._end_refused_streams()

    def on_tick(self) -> None:
        """Tell peers how far the tokens here have got, and propose the setting's admin token."""
        member, admin_hash, seeded = self._member, self._admin_hash, self._access.seeded
        if (admin_hash or seeded) and not member.node_info.needs_tokens:
            member.update_node_info(needs_tokens=True)
        if member.node_info.tokens_synced != self._synced:
            member.update_node_info(tokens_synced=self._synced)
        if admin_hash and admin_hash not in seeded and member.now_ms >= self._propose_at_ms:
            self._propose_admin_token(admin_hash)

    def set_result(self, result: object) -> None:
        """The admin token's proposal is over. The next tick sees whether it took effect."""
        self._propose_at_ms = 0

    @property
    def _access(self) -> Access:
        """What runs for every request spells this out, to save the call."""
        return self._apply_loop.machine.access

    def _expects_tokens(self) -> bool:
        if self._admin_hash or self._member.applied < self._admin_token_index:
            return True
        # Sessions can reach a new node before the tokens do.
        for peer in self._detector.peers.values():
            if peer.heartbeat and peer.heartbeat.node_info.needs_tokens:
                return True
        return False

    def _look_up(self, credential: Credential) -> Caller | None:
        """Find a credential's token, and cache the caller."""
        token_id = credential if isinstance(credential, int) else id_of(sha256(credential).digest())
        token = self._access.tokens.get(token_id)
        if token is None or not _is_for(credential, token.hash) or token_id in self._maybe_revoked:
            return None
        if len(self._callers) >= limits.TOKENS_MAX:
            self._callers.clear()
        caller = self._callers[credential] = Caller(token)
        return caller

    def _end_refused_streams(self) -> None:
        for caller in [caller for caller in self._streams if not self.allows(caller)]:
            for end in list(self._streams.pop(caller)):
                end(refusal(caller.id))

    def _propose_admin_token(self, admin_hash: bytes) -> None:
        if not self._member.is_keeping_up():
            return
        self._propose_at_ms = self._context.now_ms + _PROPOSE_TIMEOUT_MS
        command = encode_command(Command(SeedToken(admin_hash)))
        self._member.forwarder.submit(command, self._propose_at_ms, self)
