"""Find the parts of a range that could hold a large key or folder, without reading any key.

A key or a folder is no larger than the segments that it lies in. Either it is inside one, or it is
the folder in which some segment starts.
"""

from bisect import bisect_left
from collections.abc import Callable

from kvstore.api.operations import Range
from kvstore.state.range_counts import Segments
from kvstore.state.steps import Steps


def find(
    segments: Segments, least_bytes: int, folder_of: Callable[[bytes], bytes | None]
) -> Steps[list[Range]]:
    """The parts are in order, and none overlaps another. No folder is partly in one."""
    bounds, sizes = segments
    parts: list[Range] = []

    def add(part: Range) -> None:
        if parts and part.start <= parts[-1].end:
            part = Range(min(part.start, parts[-1].start), max(part.end, parts.pop().end))
        parts.append(part)

    last_folder = None
    for at, size in enumerate(sizes):
        if at and (folder := folder_of(bounds[at])) not in (None, last_folder):
            keys = Range.of_prefix(last_folder := folder or b"")
            if sum(sizes[at - 1 : bisect_left(bounds, keys.end)]) >= least_bytes:
                add(keys)
        if size >= least_bytes:
            add(Range(bounds[at], bounds[at + 1]))
        yield 1
    return parts
