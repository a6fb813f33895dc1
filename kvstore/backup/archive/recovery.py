"""Rebuild the keys as they were at a point: unpack a full backup, then replay the log after it.

A point that no log leads to may still be in the history of the next full backup. The state then
ends up past the point, so the caller always rewinds it.
"""

import shutil
from contextlib import closing

from kvstore.backup.archive.layout import FullBackup
from kvstore.backup.archive.reader import Archive, BadFile
from kvstore.backup.archive.spans import Link, Span, find_missing
from kvstore.backup.building import Editor, RestoreError
from kvstore.backup.manifest import time_text
from kvstore.backup.replay import At, check_reach, replay
from kvstore.state.machine import Machine
from kvstore.storage.directory import DataDirectory
from kvstore_cluster.clocks import hybrid

_IF_IDLE = (
    ". If the cluster was idle, that point has every write: an idle cluster adds to its archive "
    "only every five minutes"
)


def unpack_full_backup(
    archive: Archive, at: At | None, directory: DataDirectory
) -> tuple[FullBackup, list[Link]]:
    """Unpack the latest good backup that leads to `at`. Returns it, and the log to replay on it."""
    for name in archive.listing.foreign:
        archive.warn(archive.describe_foreign(name))
    span = _choose_span(archive, at)
    for full in reversed(span.fulls):
        try:
            archive.unpack(full, directory)
            break
        except BadFile as error:
            if full is span.fulls[0]:
                raise
            archive.warn(f"{error}. The full backup before it is used instead")
            for volume in (directory.ordered, directory.sessions):
                shutil.rmtree(volume.state, ignore_errors=True)
    return full, span.links_after(full)


def replay_log(archive: Archive, links: list[Link], keys: Editor[Machine], at: At | None) -> None:
    """Stop at `at`. A command that makes several revisions may end just past it."""
    machine = keys.state
    revision = at.revision if at else None
    ms = at.ms if at and revision is None else None
    if revision is not None and machine.revision >= revision:
        return
    with closing(archive.read_logs(link.file for link in links)) as files:
        for (file, last_index), contents in zip(links, files, strict=True):
            if isinstance(contents, BadFile):
                reached_ms = hybrid.wall_ms(machine.position.hlc)
                if ms is not None and reached_ms >= ms:
                    return
                raise BadFile(f"{contents}. {_reach(machine.revision, reached_ms)}")
            header, entries = contents
            for entry in entries:
                if machine.position.index < entry.index <= last_index:
                    if ms is not None and hybrid.wall_ms(entry.hlc) > ms:
                        return
                    keys.run(replay(machine, entry, None if revision is None else at))
                    if revision is not None and machine.revision >= revision:
                        return
            entries.clear()  # Or they would stay in memory beside those of the next file.
            is_at_its_end = machine.position.index == file.last.index
            if is_at_its_end and header.digest not in (None, machine.digest):
                raise BadFile(
                    f"{archive.place}/{file.name}: replaying it gives other keys than the cluster "
                    "had. Restore with the release that the cluster ran"
                )
    if revision is not None:
        check_reach(at, machine.revision, 0)


def _choose_span(archive: Archive, at: At | None) -> Span:
    """A span that reaches the point, without the full backups that are of no use for that."""
    usable = [span for span in archive.spans if span.fulls]
    if not usable:
        raise RestoreError(f"{archive.place}/{archive.cluster}/full has no full backup")
    if at is None:
        newest = usable[0]
        ends_in_gap = any(map(newest.ends_before, archive.listing.starts))
        if ends_in_gap or not archive.spans[0].fulls:
            raise _break_after(archive, newest)
        return newest
    later = {full for full in archive.listing.fulls if at.minus(full.revision, full.ms) < 0}
    begun = [span for span in usable if span.fulls[0] not in later]
    for span in begun:
        if at.minus(span.end_revision, span.end_ms) <= 0:
            return Span([full for full in span.fulls if full not in later], span.links)
    if later:
        full = min(later, key=lambda full: full.ms)
        manifest = archive.read_manifest(full)
        if at.minus(manifest.oldest_revision, manifest.oldest_ms + 1) >= 0:
            return Span([full], [])
        if begun:
            raise _break_after(archive, begun[0])
        raise RestoreError(
            f"{at} is before the archive, which begins at revision {manifest.oldest_revision}, "
            f"{time_text(manifest.oldest_ms + 1)}"
        )
    newest = usable[0]
    if at.revision is not None and newest.links:
        header, _ = archive.read_log(newest.links[-1].file)
        if header.digest is None:  # Only a replay can tell its last revision.
            return newest
    if newest is archive.spans[0]:
        note = _IF_IDLE if at.revision is None else ""
        check_reach(at, newest.end_revision, newest.end_ms, note)
    raise _break_after(archive, newest)


def _break_after(archive: Archive, span: Span) -> RestoreError:
    """Say why nothing leads on from the end of a span."""
    later = [it for it in archive.spans if it.end_ms > span.end_ms]
    if later and later[-1].links:
        archive.read_log(later[-1].links[0].file)  # It may be another cluster's.
    missing = find_missing(archive.listing, archive.spans)
    if any(map(span.ends_before, archive.listing.pruned)):
        cause = "that part of the archive was deleted, because it was older than --archive-keep"
    elif lost := [(first, last) for first, last in missing if first > span.last.index]:
        cause = archive.describe_missing(*lost[0])
    else:
        cause = "the archive has a gap there, which `kvstore verify` shows"
    return RestoreError(f"{cause}. {_reach(span.end_revision, span.end_ms)}")


def _reach(revision: int, ms: int) -> str:
    return f"The last point before it is revision {revision}, at {time_text(ms)}"
