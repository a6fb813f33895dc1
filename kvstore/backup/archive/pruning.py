"""Delete what no restore to a moment after the cutoff needs. It reads only the files' names.

Each span keeps its last full backup from before the cutoff, and all that follows it. A span goes
altogether only when a backup from before the cutoff is later than its end, both in time and in the
log. So the newest state stays restorable, however old it is and whatever the clocks did.
"""

from kvstore.backup.archive import layout
from kvstore.backup.archive.layout import FullBackup, Listing, LogFile, Start
from kvstore.backup.archive.spans import find_spans
from kvstore.backup.place import Place


def prune(place: Place, cluster: str, cutoff_ms: int) -> None:
    hours = [it for it in layout.list_hours(place, cluster) if it <= layout.hour_of(cutoff_ms)]
    place.delete(
        [it.name for it in obsolete(layout.list_archive(place, cluster, hours), cutoff_ms)]
    )


def obsolete(listing: Listing, cutoff_ms: int) -> list[FullBackup | LogFile | Start]:
    """In the order to delete them: if that stops halfway, no backup is left without its log."""
    old_fulls = [full for full in listing.fulls if full.ms <= cutoff_ms]
    kept: set[FullBackup | LogFile | Start] = set()
    for span in find_spans(listing):
        if any(it.ms > span.end_ms and it.last.index > span.last.index for it in old_fulls):
            continue
        base = max((full for full in span.fulls if full.ms <= cutoff_ms), default=None)
        kept.update(full for full in span.fulls if not base or full >= base)
        kept.update(it.file for it in span.links if not base or it.last_index >= base.last.index)
    first_index = min(
        ((it.after if isinstance(it, LogFile) else it.last).index for it in kept), default=0
    )
    kept.update(start for start in listing.starts if start.last.index >= first_index)
    kept.update(listing.starts[-1:])  # An archiver that has no log file yet goes on from it.
    files: list[FullBackup | LogFile | Start] = [*listing.fulls, *listing.logs, *listing.starts]
    return [file for file in files if file.ms <= cutoff_ms and file not in kept]
