"""Join a peer's whole state with a snapshot of ours, a chunk at a time.

A version that both sides have is kept. One that only one side has was either never seen by the
other, and is kept, or is covered by the other's vector, and so was removed there.

The result keeps our place in our own log. Replaying the log from there, as after a crash, adds
whatever this node delivered in the meantime; so it serves all through a merge.
"""

from collections.abc import Iterator

from xxhash import xxh3_64_intdigest

from cluster.clocks.vector import join
from kvstore.api.operations import END, Range
from kvstore.sessions.state import Saved, decode_saved, decode_versions, encode, in_order, saved_in
from kvstore.state.schedule import row_key
from kvstore.storage.tables import Changes, Rows, Snapshot, Tables


class Merge:
    def __init__(self, ours: Snapshot) -> None:
        self._rows = Tables(ours).open("sessions")
        self.ours = saved_in(ours)
        self._theirs = Saved()
        self._start = b""  # Everything below this has been merged.

    def feed(self, table: str, rows: Rows) -> Iterator[Changes]:
        """Take the peer's rows in order, `meta` first, and give rows of the result."""
        if table == "meta" and rows:
            self._theirs = decode_saved(rows[b"saved"])
        elif table == "sessions" and rows:
            yield from self._merge_up_to(next(reversed(rows)) + b"\0", dict(rows))

    def finish(self) -> Iterator[Changes]:
        yield from self._merge_up_to(END, {})
        ours, theirs = self.ours, self._theirs
        saved = Saved(ours.index, join(ours.vector, theirs.vector), max(ours.hlc, theirs.hlc))
        yield {"meta": {b"saved": encode(saved)}}

    def _merge_up_to(self, end: bytes, theirs: Rows) -> Iterator[Changes]:
        for ours in self._rows.chunks(Range(self._start, end)):
            yield self._join({place: (row, theirs.pop(place, b"")) for place, row in ours.items()})
        self._start = end
        yield self._join({place: (b"", row) for place, row in theirs.items()})

    def _join(self, pairs: dict[bytes, tuple[bytes, bytes]]) -> Changes:
        rows: Rows = {}
        expiries: Rows = {}
        for place, pair in pairs.items():
            ours, theirs = (decode_versions(row) if row else [] for row in pair)
            kept = [v for v in ours if v in theirs or not v.is_in(self._theirs.vector)]
            kept += [v for v in theirs if not v.is_in(self.ours.vector)]
            if kept:
                rows[place] = encode(in_order(kept))
            for version in kept:
                if version.expires_ms:
                    expiries[row_key(version.expires_ms, xxh3_64_intdigest(place))] = place
        return {"sessions": rows, "expiries": expiries}
