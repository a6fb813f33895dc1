"""Bring a restored state's access tokens up to the end of the archive, wherever its keys stop.

A full backup knows of every earlier change to tokens, even one that was made during a gap. So of
each span this reads only the newest full backup and the log after it, and it skips whatever a state
that it has already seen was built from.
"""

from contextlib import closing
from pathlib import Path

from kvstore.api.operations import Command, RevokeToken
from kvstore.backup.archive.layout import FullBackup, Mark, Pruned, Start
from kvstore.backup.archive.reader import Archive, BadFile
from kvstore.backup.archive.spans import Link, Span, find_missing
from kvstore.backup.building import temporary
from kvstore.backup.manifest import time_text
from kvstore.backup.replay import apply_token_change
from kvstore.state.machine import Machine, decode_command
from kvstore.storage.database import Database
from kvstore_cluster.records import Entry, epoch_id_at
from kvstore_cluster.total_order.forwarder import takes_effect


def carry_tokens(archive: Archive, machine: Machine, scratch: Path) -> list[str]:
    """Returns what may hide a revocation: each bad file or gap that nothing else makes up for."""
    carrier = _Carrier(archive, machine, scratch)
    for span in archive.spans:
        carrier.take_span(span)
    seen_index = max(position.index for position in carrier.seen)
    missing = [
        archive.describe_missing(first, last)
        for first, last in find_missing(archive.listing, archive.spans)
        if last > seen_index
    ]
    gap_ends: list[Start | Pruned] = [*archive.listing.starts, *archive.listing.pruned]
    gaps = [
        f"the archive has a gap up to {time_text(end.ms)}, and no good full backup after it"
        for end in gap_ends
        if end.last.index > seen_index
    ]
    return carrier.problems + missing + gaps


class _Carrier:
    def __init__(self, archive: Archive, machine: Machine, scratch: Path) -> None:
        self.seen = [machine.position]  # Of the states whose tokens have been taken.
        self.problems: list[str] = []
        self._archive = archive
        self._machine = machine
        self._scratch = scratch

    def take_span(self, span: Span) -> None:
        bad_fulls = []
        for full in reversed(span.fulls):
            try:
                if not self._has_seen(full.last):
                    self._take_full_backup(full)
            except BadFile as error:
                bad_fulls.append(str(error))
                continue
            for problem in bad_fulls:
                self._archive.warn(f"{problem}. Its tokens are read from the log instead")
            return self._take_log(span.links_after(full))
        self.problems += bad_fulls
        return self._take_log(span.links)

    def _has_seen(self, mark: Mark) -> bool:
        return any(
            mark.index <= it.index and epoch_id_at(it.epoch_starts, mark.index) == mark.epoch_id
            for it in self.seen
        )

    def _take_full_backup(self, full: FullBackup) -> None:
        with temporary(self._scratch) as directory:
            self._archive.unpack(full, directory)
            with closing(Database(directory.ordered.state)) as database:
                later = Machine(database.snapshot())
                self._machine.access.merge(later.access)
        self.seen.append(later.position)

    def _take_log(self, links: list[Link]) -> None:
        links = [
            it for it in links if not self._has_seen(Mark(it.last_index, it.file.last.epoch_id))
        ]
        with closing(self._archive.read_logs(link.file for link in links)) as files:
            for (file, last_index), contents in zip(links, files, strict=True):
                if isinstance(contents, BadFile):
                    self.problems.append(str(contents))
                    continue
                for entry in contents[1]:
                    mark = Mark(entry.index, file.last.epoch_id)
                    if entry.index <= last_index and not self._has_seen(mark):
                        self._take_entry(entry)

    def _take_entry(self, entry: Entry) -> None:
        for batch in entry.batches:
            for payload in batch.payloads if takes_effect(batch, entry) else ():
                command = decode_command(payload)
                if isinstance(command, Command) and isinstance(command.action, RevokeToken):
                    # Whoever sent it may be unknown here, having been made during a gap.
                    self._machine.access.forbid(command.action.id)
                else:
                    apply_token_change(self._machine, payload, entry.hlc)
