"""Apply a stopped node's log, or an archive's, up to the point that a restore stops at.

Past that point no command is run, not even a later one of the same entry: it may be the very one
that stopped the cluster. Only changes to tokens are read out, because those are never rewound.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from kvstore.api.errors import KVError
from kvstore.api.operations import Command, SeedToken, TokenChange
from kvstore.backup.building import RestoreError
from kvstore.backup.manifest import time_text
from kvstore.backup.new_cluster import rewind
from kvstore.state import history
from kvstore.state.lease_commands import Expire
from kvstore.state.machine import Machine, administer, decode_command, token_of
from kvstore.state.steps import Steps
from kvstore_cluster.clocks import hybrid
from kvstore_cluster.records import Entry


class At(NamedTuple):
    """Where to rewind the keys to: a revision, or else a Unix time."""

    revision: int | None = None
    seconds: float | None = None

    @classmethod
    def of(cls, moment: int | float) -> "At":
        """An `int` is a revision, and a `float` is a Unix time."""
        return cls(revision=moment) if isinstance(moment, int) else cls(seconds=moment)

    @property
    def ms(self) -> int:
        """The millisecond that holds that time. A float can fall just short of its start."""
        assert self.seconds is not None
        return round(self.seconds * 1_000_000) // 1000

    def __str__(self) -> str:
        return time_text(self.ms) if self.revision is None else f"revision {self.revision}"

    def minus(self, revision: int, ms: int) -> int:
        """How far this is after a point of the history. It is negative if this is before it."""
        return self.ms - ms if self.revision is None else self.revision - revision


def check_reach(at: At | None, revision: int, newest_ms: int, note: str = "") -> None:
    """Refuse a point after the newest that the source holds: writes in between may be missing."""
    if at and at.minus(revision, newest_ms) > 0:
        newest = time_text(newest_ms) if at.revision is None else f"revision {revision}"
        raise RestoreError(
            f"{at} is ahead of the source, which holds nothing after {newest}; "
            f"ask for that point or an earlier one, or use a later source{note}"
        )


def rewind_to(machine: Machine, at: At | None) -> Steps[None]:
    if at:
        revision = history.revision_at(machine.keys, at.ms) if at.revision is None else at.revision
        yield from rewind(machine, revision)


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
    machine.jobs.filled.clear()
    machine.audit.clear()


def _up_to(at: At, payloads: list[bytes], machine: Machine, entry: Entry) -> Iterator[bytes]:
    """Yield the commands up to `at`. Apply runs each before it takes the next, so this always
    sees the current revision."""
    for payload in payloads:
        if at.revision is None:
            is_past = hybrid.wall_ms(entry.hlc) > at.ms
        else:
            is_past = machine.revision >= at.revision
        if is_past:
            apply_token_change(machine, payload, entry.hlc)
        else:
            yield payload


def apply_token_change(machine: Machine, payload: bytes, hlc: int) -> None:
    """Apply a command only so far as it changes the access tokens."""
    access, command = machine.access, decode_command(payload)
    if isinstance(command, Expire):
        access.expire(command.clock_ms)
    elif isinstance(command, Command) and isinstance(change := command.action, TokenChange):
        sender_token = token_of(payload)
        if isinstance(change, SeedToken) or access.admits(sender_token):
            with suppress(KVError):  # The cluster refused it too.
                administer(change, machine, hybrid.wall_ms(hlc))
