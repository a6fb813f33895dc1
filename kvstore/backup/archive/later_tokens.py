"""Bring a restored state's access tokens up to the end of the archive, wherever its keys stop.

A full backup knows of every earlier change to tokens, even one that was made during a gap. So of
each span this reads only the newest full backup and the log after it, and it skips whatever a state
that it has already seen was built from.
"""

from contextlib import closing
from pathlib import Path

from kvstore.api.operations import Command, RevokeToken
from kvstore.backup.archive.layout import FullBackup, Mark
from kvstore.backup.archive.reader import Archive, BadFile
from kvstore.backup.archive.spans import Link, Span, find_missing
from kvstore.backup.building import temporary
from kvstore.backup.replay import apply_token_change
from kvstore.state.machine import Machine, decode_command
from kvstore.storage.database import Database
from kvstore_cluster.records import Entry, epoch_id_at
from kvstore_cluster.total_order.forwarder import takes_effect


def carry_tokens(archive: Archive, machine: Machine, scratch: Path) -> None:
    carrier = _Carrier(archive, machine, scratch)
    for span in archive.spans:
        carrier.take_span(span)
    for first, last in find_missing(archive.listing, archive.spans):
        if last > max(position.index for position in carrier.seen):
            carrier.warn(archive.describe_missing(first, last))


class _Carrier:
    def __init__(self, archive: Archive, machine: Machine, scratch: Path) -> None:
        self.seen = [machine.position]  # Of the states whose tokens have been taken.
        self._archive = archive
        self._machine = machine
        self._scratch = scratch

    def take_span(self, span: Span) -> None:
        for full in reversed(span.fulls):
            if self._has_seen(full.last) or self._take_full_backup(full):
                return self._take_log(span.links_after(full))
        return self._take_log(span.links)

    def warn(self, problem: object) -> None:
        self._archive.warn(f"{problem}. A revocation that only this file had is not honoured")

    def _has_seen(self, mark: Mark) -> bool:
        return any(
            mark.index <= it.index and epoch_id_at(it.epoch_starts, mark.index) == mark.epoch_id
            for it in self.seen
        )

    def _take_full_backup(self, full: FullBackup) -> bool:
        with temporary(self._scratch) as directory:
            try:
                self._archive.unpack(full, directory)
            except BadFile as error:
                self.warn(error)
                return False
            with closing(Database(directory.ordered.state)) as database:
                later = Machine(database.snapshot())
                self._machine.access.merge(later.access)
        self.seen.append(later.position)
        return True

    def _take_log(self, links: list[Link]) -> None:
        links = [
            it for it in links if not self._has_seen(Mark(it.last_index, it.file.last.epoch_id))
        ]
        with closing(self._archive.read_logs(link.file for link in links)) as files:
            for (file, last_index), contents in zip(links, files, strict=True):
                if isinstance(contents, BadFile):
                    self.warn(contents)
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
