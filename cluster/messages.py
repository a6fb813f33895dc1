"""What nodes say to each other. The network may drop, delay, reorder and repeat any of it."""

from enum import IntEnum

from msgspec import Struct

from kvstore_cluster import levels
from kvstore_cluster.clocks.vector import Vector
from kvstore_cluster.records import CommandBatch, Entry, EpochStart, Membership, Rollback, Watermark

PROTOCOL_VERSION = 1

Rank = tuple[int, int, int]  # Epoch of the last entry, last index, node id.
CommandId = tuple[int, int, int]  # Origin, boot, number.


class _Message(Struct, array_like=True, gc=False, tag=True):
    pass


class ArchiveInfo(Struct, array_like=True, frozen=True):
    """What a node that was given an archive knows of it."""

    is_writer: bool
    archived: int | None  # The index up to which the log is there.
    restorable: int | None  # Likewise, with a full backup to replay it on.
    can_continue: bool  # The node's own log reaches back to `archived`.
    stalls: int  # How often it has lately got nowhere as the writer.
    lag_ms: int
    error: str


class NodeInfo(Struct, array_like=True, frozen=True):
    """What the application tells its peers about this node. The protocols only carry it."""

    url: str = ""
    version: str = ""
    has_room: bool = True
    clock_offset_ms: float | None = None  # The cluster's time less its wall clock's.
    clock_error_ms: float | None = None
    needs_tokens: bool = False
    tokens_synced: int = 0  # Revocations up to this index hold there, even after a power cut.
    is_shrinking: bool = False  # Or it asks to be next. It is never set below feature level 2.
    peer: str = ""  # Where its flags now put its peer port. The membership's address may be older.
    archive: ArchiveInfo | None = None


class HistorySummary(Struct, array_like=True, gc=False):
    """What the sender knows about its own disk and the receiver's. See `rollback_guard`."""

    run: int  # The id of the sender's run.
    replies_to: int  # The id of the receiver's run, from the last summary that the sender read.
    runs: list[Watermark]  # The sender's newest; or all, if the receiver remembers an earlier one.
    yours: Watermark | None  # What the sender has stored about the receiver's disk.
    commit: int
    tip: int
    # By index, of the sender's committed entries: its last, and at the receiver's commit and tip.
    epoch_ids: dict[int, int]
    epoch_starts: tuple[EpochStart, ...]  # Sent only across a fork, to find where it began.
    forked_peers: list[int]
    rollback: Rollback


class SessionTraffic(Struct, array_like=True, gc=False):
    """The causal messages that are under way, which the sender's vector does not show."""

    suppliers: list[int]  # The nodes that are sending it some.
    waiting: list[int]  # The slots whose next message it has, held back or not yet durable.
    is_backed_up: bool  # Some that it sends wait for a slow link.


class Heartbeat(_Message, tag="Pulse"):
    """Sent by every node to every other, each heartbeat."""

    hears_you: bool
    leading: bool
    eligible: bool  # It could stand for primary now.
    membership: Membership
    applied: int
    digest: int
    node_info: NodeInfo
    vector: Vector
    level_max: int = levels.FIRST  # The highest feature level that the sender can follow.
    # Those with whom the sender would bootstrap on an empty disk. Release 0.2.0 does not say.
    founders: tuple[int, ...] | None = None
    history: HistorySummary | None = None
    traffic: SessionTraffic | None = None


class LevelNotice(_Message, tag="this cluster needs a later release of kvstore"):
    """Goes ahead of all else on a connection, once the feature level has risen.

    Release 0.2.0 cannot decode it, so it logs the tag, hangs up, and reads nothing that follows.
    """

    level: int


class Verdict(IntEnum):
    YIELD = 0
    OK = 1  # "Leave it to me."
    PRIMARY_ALIVE = 2


class Election(_Message):
    rank: Rank


class Answer(_Message):
    verdict: Verdict


class PromiseRequest(_Message):
    rank: Rank
    epoch_starts: tuple[EpochStart, ...] = ()


class Promise(_Message):
    granted: bool


class Coordinator(_Message):
    pass


class TakeOver(_Message):
    """From a drained primary to its successor: stand now, without asking around."""


class Forward(_Message):
    batch: CommandBatch


class Append(_Message):
    """Entries that follow `(previous_index, previous_epoch)`. With none, it asks for an answer."""

    previous_index: int
    previous_epoch: int
    entries: list[Entry]
    commit: int
    primary_synced: int  # As in `CommitIndex`.
    time_ms: int
    base: int  # The primary's log holds nothing up to here; only its state does.
    acked_disk: int
    acked: int  # What that disk has acknowledged in this epoch.
    ack_may_wait: bool  # Only the receiver's own clients wait for these entries.
    previous_epoch_id: int = 0


class Preload(_Message):
    """Commands that a later `Abridged` will only name. See `preloads`."""

    batch: CommandBatch


class Abridged(_Message):
    append: Append
    omitted: list[CommandId]  # Their payloads are empty in its entries.


class Ack(_Message):
    index: int  # The sender's disk matches the primary's log up to here.


class Reject(_Message):
    index: int  # Where the logs may last agree.


class CommitIndex(_Message, tag="Commit"):
    index: int
    primary_synced: int  # Entries up to here lack only the receiver's copy to be committed.


class ReadIndexRequest(_Message, tag="AskBarrier"):
    number: int


class ReadIndexReply(_Message, tag="Barrier"):
    number: int
    index: int


class Probe(_Message):
    number: int


class Confirm(_Message):
    number: int


class PrimaryCall(_Message, tag="Call"):
    number: int
    wait_ms: float  # How much longer the caller will wait.
    payload: bytes
    about_members: bool = False  # Or else it is for the application.


class PrimaryReply(_Message, tag="Return"):
    number: int
    payload: bytes


class Poll(_Message):
    number: int
    question: bytes


class PollReply(_Message):
    number: int
    answer: bytes


class Inquiry(_Message):
    """Asks the primary which of these unanswered requests it lacks, in place of repeating them."""

    boot: int  # Of the commands.
    commands: list[int]
    calls: list[int]


class Missing(_Message):
    commands: list[int]
    calls: list[int]


class Fragment(_Message):
    """A piece of an encoded `Envelope`. See `lanes`."""

    lane: int
    number: int  # The same for all the pieces of one.
    offset: int
    is_last: bool
    data: bytes


class AskReceipt(_Message):
    """Follows bulk data. Its fields mean something only to the sender, who gets them back."""

    run: int
    sent: int
    in_flight: int
    now_ms: float


class Receipt(_Message):
    ask: AskReceipt


class Stamped(Struct, array_like=True, gc=False):
    """A causal multicast. It is also stored, so the order of fields is part of the disk format."""

    sender: int  # A disk id.
    clock: Vector  # Counts this message and all its causes.
    payload: bytes

    @property
    def count(self) -> int:
        return self.clock[self.sender]


class Gossip(_Message):
    number: int  # One more than the last on this channel.
    vector: Vector
    messages: list[Stamped]
    # Of each message whose end was preloaded: its position here, and the preload's number.
    ends: tuple[tuple[int, int], ...] = ()


class SessionPreload(_Message):
    """The end of a payload, which a later `Gossip` will only name. See `causal.preloads`."""

    number: int
    end: bytes


class Gap(_Message):
    """The receiver lacks this message, and the sender has only its effects."""

    sender: int
    count: int


class Marker(_Message):
    cut: int
    initiator: int
    nodes: list[int]
    vector: Vector  # The initiator's.
    last_gossip: int  # The number of the last that went before it on this channel.


class NodeRecord(Struct, array_like=True):
    """One node's part of a cut."""

    index: int
    digest: int
    vector: Vector  # The causal messages that are durable there.
    received: tuple[Vector, list[tuple[int, int]]]  # All let through, and those held back.
    channels: dict[int, list[tuple[int, int]]]  # By peer: those in flight, by sender and count.


class Report(_Message):
    cut: int
    record: NodeRecord | None  # None if one of its channels broke.


class AskTime(_Message):
    nonce: int


class TellTime(_Message):
    """The sender's monotonic clock, and its other clocks as offsets from that."""

    nonce: int
    now_ms: float
    wall_offset_ms: float
    clock_offset_ms: float | None
    reference: tuple[float, float] | None  # Offset and error.
    by_ntp: bool


Message = (
    Heartbeat
    | LevelNotice
    | Election
    | Answer
    | PromiseRequest
    | Promise
    | Coordinator
    | TakeOver
    | Forward
    | Append
    | Preload
    | Abridged
    | Ack
    | Reject
    | CommitIndex
    | ReadIndexRequest
    | ReadIndexReply
    | Probe
    | Confirm
    | PrimaryCall
    | PrimaryReply
    | Poll
    | PollReply
    | Inquiry
    | Missing
    | Fragment
    | AskReceipt
    | Receipt
    | Gossip
    | SessionPreload
    | Gap
    | Marker
    | Report
    | AskTime
    | TellTime
)


class Envelope(Struct, array_like=True, gc=False):
    """A message, and its sender's cluster, disk and epoch at the moment it was made."""

    cluster: int
    disk: int
    epoch: int
    message: Message
    trace: Vector | None = None  # A driver that traces events puts its vector clock here.
