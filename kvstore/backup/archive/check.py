"""Check every file of an archive, and work out what the good ones can restore."""

from contextlib import closing
from pathlib import Path

from msgspec import Struct

from kvstore.backup.archive.layout import FullBackup, Listing, Start, list_archive
from kvstore.backup.archive.reader import Archive, BadFile
from kvstore.backup.archive.spans import find_missing, find_spans
from kvstore.backup.building import temporary
from kvstore.backup.manifest import Manifest

_REASON_BYTES_MAX = 1000


class Restorable(Struct):
    """Any point from the oldest to the newest can be restored."""

    oldest_revision: int
    oldest_ms: int  # As in a `Manifest`.
    newest_revision: int
    newest_ms: int


class Gap(Struct):
    """The log begins again after this point."""

    revision: int
    ms: int
    reason: str


class Report(Struct):
    cluster: str
    full_backups: int
    log_files: int
    spans: list[Restorable]  # Oldest first.
    gaps: list[Gap]
    problems: list[str]  # Each names a file.


def check(archive: Archive, scratch: Path) -> Report:
    listing, manifests, bad = archive.listing, dict[FullBackup, Manifest](), dict[object, str]()
    for full in listing.fulls:
        try:
            with temporary(scratch) as directory:
                manifests[full] = archive.unpack(full, directory, thorough=True)
        except BadFile as error:
            bad[full] = str(error)
    with closing(archive.read_logs(listing.logs)) as files:
        for log, contents in zip(listing.logs, files, strict=True):
            if isinstance(contents, BadFile):
                bad[log] = str(contents)

    # A running cluster may have pruned some files meanwhile.
    now = list_archive(archive.place, archive.cluster)
    kept = {*now.fulls, *now.logs}
    problems = [problem for file, problem in bad.items() if file in kept]
    problems += map(archive.describe_foreign, now.foreign)
    problems += _find_missing_files(archive, now, set(bad))
    fulls = [full for full in manifests if full in kept]
    logs = [log for log in listing.logs if log in kept and log not in bad]
    good = find_spans(now._replace(fulls=fulls, logs=logs))
    spans = [
        Restorable(first.oldest_revision, first.oldest_ms, span.end_revision, span.end_ms)
        for span in reversed(good)
        if span.fulls and (first := manifests[span.fulls[0]])
    ]
    gaps = [
        Gap(it.revision, it.ms, "it was older than --archive-keep")
        for it in now.pruned[-1:]
        if any(span.fulls and span.ends_before(it) for span in good)
    ]
    gaps += [
        Gap(start.revision, start.ms, _read_reason(archive, start))
        for start in now.starts
        if any(full.last.index < start.last.index for full in fulls)
    ]
    return Report(archive.cluster, len(fulls), len(logs), spans, gaps, problems)


def _find_missing_files(archive: Archive, listing: Listing, bad: set[object]) -> list[str]:
    spans = [  # Another cluster's file makes a span of its own, and has been named already.
        span
        for span in find_spans(listing)
        if not bad.issuperset([*span.fulls, *(link.file for link in span.links)])
    ]
    if missing := find_missing(listing, spans):
        return [archive.describe_missing(first, last) for first, last in missing]
    if not (spans[0].fulls if spans else bad):
        return [
            f"{archive.place}/{archive.cluster}/full: the backup that the newest log needs is "
            "missing, or is still being written"
        ]
    return []


def _read_reason(archive: Archive, start: Start) -> str:
    with archive.place.open(start.name) as file:
        return file.read(_REASON_BYTES_MAX).decode(errors="replace").strip()
