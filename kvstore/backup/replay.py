"""Apply what is left of a stopped node's log, up to the point that a restore stops at.

Past that point no command is run, not even a later one of the same entry: it may be the very one
that stopped the cluster. Only changes to tokens are read out, because those are never rewound.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from kvstore.api.errors import KVError
from kvstore.api.operations import Command, SeedToken, TokenChange
from kvstore.state.access import AuthorizedCommand
from kvstore.state.lease_commands import Expire
from kvstore.state.machine import Machine, administer, decode_command
from kvstore.state.steps import Steps
from kvstore_cluster.clocks import hybrid
from kvstore_cluster.records import Entry

_decode_outer = msgspec.msgpack.Decoder(Command | AuthorizedCommand).decode


class At(NamedTuple):
    """Where to rewind the keys to: a revision, or else a Unix time."""

    revision: int | None = None
    seconds: float | None = None

    @property
    def ms(self) -> int:
        """The millisecond that holds that time. A float can fall just short of its start."""
        assert self.seconds is not None
        return round(self.seconds * 1_000_000) // 1000


def replay(machine: Machine, entry: Entry, at: At | None) -> Steps[None]:
    if at:
        batches = [
            replace(batch, payloads=_up_to(at, batch.payloads, machine, entry))
            for batch in entry.batches
        ]
        entry = replace(entry, batches=batches)
    yield from machine.apply(entry)
    machine.vanished.clear()
    machine.large_commits.clear()
    machine.locks.settled.clear()


def _up_to(at: At, payloads: list[bytes], machine: Machine, entry: Entry) -> Iterator[bytes]:
    """Yield the commands up to `at`. Apply runs each before it takes the next, so this always
    sees the current revision."""
    for payload in payloads:
        if at.revision is None:
            is_past = hybrid.wall_ms(entry.hlc) > at.ms
        else:
            is_past = machine.revision >= at.revision
        if is_past:
            _apply_token_change(machine, payload, entry.hlc)
        else:
            yield payload


def _apply_token_change(machine: Machine, payload: bytes, hlc: int) -> None:
    """Apply a command only so far as it changes the access tokens."""
    access, command = machine.access, decode_command(payload)
    if isinstance(command, Expire):
        access.expire(command.clock_ms)
    elif isinstance(command, Command) and isinstance(change := command.action, TokenChange):
        outer = _decode_outer(payload)
        sender_token = outer.token if isinstance(outer, AuthorizedCommand) else 0
        if isinstance(change, SeedToken) or access.admits(sender_token):
            with suppress(KVError):  # The cluster refused it too.
                administer(change, machine, hybrid.wall_ms(hlc))
