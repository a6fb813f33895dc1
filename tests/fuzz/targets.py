"""Every fuzz target: a function of bytes that raises only if the product is wrong."""

import tracemalloc
from collections.abc import Callable
from typing import NamedTuple

from kvstore.api.limits import MIB
from tests.fuzz import http2, inputs, network, stored


class Target(NamedTuple):
    check: Callable[[bytes], None]
    seeds: list[bytes]
    memory_max: int | None = 4 * MIB  # Whatever lengths an input of a few kilobytes claims.

    def run(self, data):
        tracemalloc.start()
        try:
            self.check(data)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        assert self.memory_max is None or peak <= self.memory_max, f"it took {peak:,} bytes"


TARGETS = {
    target.check.__name__: target
    for target in (
        Target(stored.log_segment, stored.LOG_SEEDS),
        Target(stored.log_records, stored.LOG_RECORD_SEEDS),
        Target(stored.backup_file, stored.BACKUP_SEEDS),
        # Each of four frames may inflate to 32 MiB, and the check inflates them again.
        Target(stored.backup_frames, stored.BACKUP_FRAME_SEEDS, 256 * MIB),
        Target(network.peer_greeting, network.GREETING_SEEDS),
        Target(network.peer_stream, network.STREAM_SEEDS),
        Target(network.peer_message, network.MESSAGE_SEEDS),
        Target(network.ntp_packets, network.NTP_SEEDS),
        # Python reserves the `Content-Length` at once, though it touches only what arrives.
        Target(network.http_reply, network.REPLY_SEEDS, None),
        Target(http2.http2_frames, http2.FRAME_SEEDS),
        Target(http2.grpc_messages, http2.MESSAGE_SEEDS),
        Target(inputs.token, inputs.TOKEN_SEEDS),
        Target(inputs.cursor, inputs.CURSOR_SEEDS),
        Target(inputs.transaction_id, inputs.TRANSACTION_ID_SEEDS),
        Target(inputs.request_body, inputs.BODY_SEEDS),
        Target(inputs.json_value, inputs.VALUE_SEEDS),
    )
}

# What a fuzzer is slow to invent: huge lengths, deep nesting, and numbers and text at their edges.
SPLINTERS = [
    *(bytes([kind]) + b"\x7f\xff\xff\xff" for kind in b"\xc6\xdb\xdd\xdf"),
    b"\xcf" + b"\xff" * 8,
    b"\xd3\x80" + bytes(7),
    b"\xa1\xff",
    b"\x91" * 1500,
    b"[" * 1500,
    b'"x":' + b"[" * 1500,
    b"9" * 20,
    b"1e999",
    b"NaN",
    b"\\ud800",
    b"\xed\xa0\x80",
    b"\r\n",
    stored.CUT,
]
