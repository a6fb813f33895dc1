"""Delete what no restore to a moment after the cutoff needs. It reads only the files' names.

Each span keeps its last full backup from before the cutoff, and all that follows it. A span goes
altogether only when a backup from before the cutoff is later than its end, both in time and in the
log. So the newest state stays restorable, however old it is and whatever the clocks did.
"""

from contextlib import suppress

from kvstore.backup.archive import layout
from kvstore.backup.archive.layout import FullBackup, Listing, LogFile, Pruned, Start
from kvstore.backup.archive.spans import find_spans
from kvstore.backup.place import Place

_File = FullBackup | LogFile | Start | Pruned


def prune(place: Place, cluster: str, cutoff_ms: int) -> None:
    """If this stops halfway, no backup is left without its log, and no file seems lost."""
    hours = [it for it in layout.list_hours(place, cluster) if it <= layout.hour_of(cutoff_ms)]
    listing = layout.list_archive(place, cluster, hours)
    kept = _needed(listing, cutoff_ms)

    def obsolete(*files: _File) -> list[str]:
        return [file.name for file in files if file.ms <= cutoff_ms and file not in kept]

    fulls = obsolete(*listing.fulls)
    others = obsolete(*listing.logs, *listing.starts, *listing.pruned)
    if not (fulls or others):
        return
    place.delete(fulls)
    try:
        for full in listing.fulls:
            if full.ms <= cutoff_ms and full in kept:
                with suppress(FileExistsError):
                    place.create(Pruned(cluster, full.last, full.revision, full.ms).name, [])
    finally:  # A place that is too full to take the record would otherwise stay full for ever.
        place.delete(others)


def _needed(listing: Listing, cutoff_ms: int) -> set[_File]:
    old_fulls = [full for full in listing.fulls if full.ms <= cutoff_ms]
    kept: set[_File] = set()
    for span in find_spans(listing):
        if any(map(span.ends_before, old_fulls)):
            continue
        base = max((full for full in span.fulls if full.ms <= cutoff_ms), default=None)
        kept.update(full for full in span.fulls if not base or full >= base)
        kept.update(it.file for it in span.links if not base or it.last_index >= base.last.index)
    first_index = min(
        ((it.after if isinstance(it, LogFile) else it.last).index for it in kept), default=0
    )
    first_ms = min((full.ms for full in listing.fulls if full in kept), default=0)
    kept.update(record for record in listing.pruned if record.ms >= first_ms)
    kept.update(start for start in listing.starts if start.last.index >= first_index)
    kept.update(listing.starts[-1:])  # An archiver that has no log file yet goes on from it.
    return kept
