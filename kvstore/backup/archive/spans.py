"""Work out from an archive's names which unbroken runs of the log it holds.

Files may overlap, because two nodes can both be writing around a failover. They may also branch,
if old data directories were put back and the cluster went on from there.
"""

from bisect import bisect_left
from collections import defaultdict
from typing import NamedTuple

from kvstore.backup.archive.layout import FullBackup, Listing, LogFile, Mark, Pruned, Start


class Link(NamedTuple):
    file: LogFile
    last_index: int  # Its entries after this are in the next link, or are of another history.


class Span(NamedTuple):
    """An unbroken run of one history. It can be restored from its first full backup to its end."""

    fulls: list[FullBackup]  # Oldest first. If there is none, nothing here can be restored.
    links: list[Link]  # Oldest first. If there is none, the span is only its full backups.

    @property
    def begins_after(self) -> Mark:
        return self.links[0].file.after if self.links else self.fulls[0].last

    @property
    def last(self) -> Mark:
        return self.links[-1].file.last if self.links else self.fulls[-1].last

    @property
    def end_ms(self) -> int:
        return max(file.ms for file in self._newest)

    @property
    def end_revision(self) -> int:
        """The span reaches at least this one. See `LogFile.revision`."""
        return max(file.revision for file in self._newest)

    def ends_before(self, file: FullBackup | Start | Pruned) -> bool:
        """Both in time and in the log, which can disagree after a fork or a clock's jump."""
        return self.end_ms < file.ms and self.last.index < file.last.index

    def links_after(self, full: FullBackup) -> list[Link]:
        """What to replay on a backup. Skip the entries that the state already has."""
        return [link for link in self.links if link.last_index > full.last.index]

    @property
    def _newest(self) -> list[FullBackup | LogFile]:
        return [*self.fulls[-1:], *(link.file for link in self.links[-1:])]


def find_spans(listing: Listing) -> list[Span]:
    """Every span, the one that ends last in time first. Branches share their older files."""
    by_epoch: dict[int, list[LogFile]] = defaultdict(list)
    for file in sorted(listing.logs):
        by_epoch[file.last.epoch_id].append(file)
    spans: list[tuple[Span, _Reach]] = []
    for file in sorted(listing.logs, key=lambda file: (file.last.index, file.ms), reverse=True):
        if not any(reach.has(file.last) for _, reach in spans):
            links = _links_up_to(file, by_epoch)
            spans.append((Span([], links), _Reach(links[0].file.after, links)))
    for full in sorted(listing.fulls):
        if not any(reach.has(full.last) for _, reach in spans):
            spans.append((Span([], []), _Reach(full.last, [])))
        for span, reach in spans:
            if reach.has(full.last):
                span.fulls.append(full)
    newest_first = sorted(spans, key=lambda it: (it[0].end_ms, it[0].last), reverse=True)
    return [span for span, _ in newest_first]


def find_missing(listing: Listing, spans: list[Span]) -> list[tuple[int, int]]:
    """The first and last index of each run of entries that was archived, and is not there now.

    A recorded gap is not among them, and neither is what pruning removes.
    """
    missing = set()
    starts = {start.last for start in listing.starts}
    for span in spans:
        begin = span.begins_after
        if not span.links or begin in starts:
            continue
        reach = _Reach(begin, span.links)
        if any(reach.has(it.last) or span.ends_before(it) for it in listing.pruned):
            continue
        earlier = [
            it.last.index
            for it in spans
            if it.fulls and it.last.index < begin.index and it.end_ms <= span.end_ms
        ]
        if earlier:
            missing.add((max(earlier) + 1, begin.index))
    return sorted(missing)


class _Reach:
    """The entries that a span has, or begins right after."""

    def __init__(self, begins_after: Mark, links: list[Link]) -> None:
        self._indexes = {begins_after.epoch_id: (begins_after.index, begins_after.index)}
        for file, last_index in links:
            first, _ = self._indexes.get(file.last.epoch_id, (file.after.index + 1, 0))
            self._indexes[file.last.epoch_id] = first, last_index

    def has(self, mark: Mark) -> bool:
        first, last = self._indexes.get(mark.epoch_id, (1, 0))
        return first <= mark.index <= last


def _links_up_to(file: LogFile, by_epoch: dict[int, list[LogFile]]) -> list[Link]:
    links = [Link(file, file.last.index)]
    while earlier := _file_with(file.after, by_epoch[file.after.epoch_id]):
        links.append(Link(earlier, file.after.index))
        file = earlier
    return links[::-1]


def _file_with(mark: Mark, of_its_epoch: list[LogFile]) -> LogFile | None:
    first = bisect_left(of_its_epoch, mark.index, key=lambda file: file.last.index)
    later = (of_its_epoch[number] for number in range(first, len(of_its_epoch)))
    return next((file for file in later if file.after.index < mark.index), None)
