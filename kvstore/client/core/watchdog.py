"""Decide whether a request that has had no reply for a while is worth waiting for.

Silence alone decides nothing, because a request may be slow for good reasons, and a copy of it
would only add to the node's load. It is given up when there is a sign that another try would do
better: its node does not answer a probe while another does, or its connection seems to be dead.

The probe goes out after 1 s, or an eighth of a shorter timeout. Without such a sign, the request
waits for 5 s or half the timeout, and for longer while its bytes are moving.
"""

from msgspec import Struct

from kvstore.client.core.effects import Link, NoAnswer, Plan, Send, TransportFailure
from kvstore.client.core.members import Members

_SMALL_BYTES_MAX = 16 * 1024  # A larger request may be slow because of its size.


class NodeWatchdog(Struct, gc=False):
    members: Members
    patience_s: float
    deadline: float

    def check(self, send: Send, link: Link) -> Plan[None]:
        members, url = self.members, send.url
        alternatives = members.others_than(url)
        if link in (Link.REPLACEABLE, Link.WAS_IDLE):
            alternatives.append(url)  # A probe that fails ends the use of all idle connections.
        if not alternatives:
            return
        if link is not Link.CONNECTING and (
            node := (yield from members.ping(url, self.patience_s))
        ):
            is_small = len(send.body or b"") <= _SMALL_BYTES_MAX
            if link is Link.WAS_IDLE and is_small and node.has_primary:
                raise _dead_connection(url)
            return
        for alternative in alternatives:
            if (yield from members.ping(alternative, self.patience_s)):
                raise _dead_connection(url) if alternative == url else link.timed_out(url)


def _dead_connection(url: str) -> NoAnswer:
    return NoAnswer(url, TransportFailure.STALLED, "it answers, but not on that connection")
