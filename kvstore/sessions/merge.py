"""Join a peer's whole state with a snapshot of ours, a chunk at a time.

A version that both sides have is kept. One that only one side has was either never seen by the
other, and is kept, or is covered by the other's vector, and so was removed there. The other side
may also have removed another copy of it, and then it has a tombstone for the version's id.

The result keeps our place in our own log. Replaying the log from there, as after a crash, adds
whatever this node delivered in the meantime. So the node can go on serving during a merge.
"""

from collections.abc import Iterator

from xxhash import xxh3_64_intdigest

from kvstore.api.operations import END, Range
from kvstore.sessions.state import (
    Saved,
    Version,
    decode_saved,
    decode_versions,
    encode,
    encode_versions,
    in_order,
    saved_in,
)
from kvstore.state.schedule import row_key
from kvstore.storage.tables import Changes, Rows, Snapshot, Tables
from kvstore_cluster.clocks.vector import join


class Merge:
    def __init__(self, ours: Snapshot) -> None:
        self._rows = Tables(ours).open("sessions")
        self._tombstones = Tables(ours).open("graves")
        # The ids of our versions of which the peer has removed another copy.
        self._removed_ids: set[bytes] = set()
        self.ours = saved_in(ours)
        self._theirs = Saved()
        self._start = b""  # Everything below this has been merged.

    def feed(self, table: str, rows: Rows) -> Iterator[Changes]:
        """Take the peer's rows in order, with `sessions` last, and give rows of the result."""
        if table == "meta" and rows:
            self._theirs = decode_saved(rows[b"saved"])
        elif table == "graves" and rows:
            self._note_tombstones(rows)
            yield {"graves": rows}
        elif table == "sessions" and rows:
            yield from self._merge_up_to(next(reversed(rows)) + b"\0", dict(rows))

    def finish(self) -> Iterator[Changes]:
        yield from self._merge_up_to(END, {})
        for tombstones in self._tombstones.chunks(Range(b"", END)):
            yield {"graves": dict(tombstones)}
        ours, theirs = self.ours, self._theirs
        saved = Saved(ours.index, join(ours.vector, theirs.vector), max(ours.hlc, theirs.hlc))
        saved.promises = ours.promises | {
            slot: promise
            for slot, promise in theirs.promises.items()
            if theirs.vector[slot] > ours.vector.get(slot, 0)
        }
        yield {"meta": {b"saved": encode(saved)}}

    def _note_tombstones(self, tombstones: Rows) -> None:
        by_place: dict[bytes, set[bytes]] = {}
        for id, place in tombstones.items():
            by_place.setdefault(place, set()).add(id)
        for place, ids in by_place.items():
            row = self._rows.get(place)
            for version in decode_versions(row) if row else ():
                if version.id in ids and not version.is_in(self._theirs.vector):
                    self._removed_ids.add(version.id)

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
            if kept := self._survivors(ours, theirs):
                rows[place] = encode_versions(in_order(kept))
            for version in kept:
                if version.expires_ms:
                    expiries[row_key(version.expires_ms, xxh3_64_intdigest(place))] = place
        return {"sessions": rows, "expiries": expiries}

    def _survivors(self, ours: list[Version], theirs: list[Version]) -> list[Version]:
        kept = []
        for version in ours:
            if same_write := _same_write_in(version, theirs):
                theirs.remove(same_write)
                kept.append(version.joined_with(same_write))
            elif not (version.is_in(self._theirs.vector) or version.id in self._removed_ids):
                kept.append(version)
        for version in theirs:
            if not (
                version.is_in(self.ours.vector) or (version.id and self._tombstones.get(version.id))
            ):
                kept.append(version)
        return kept


def _same_write_in(version: Version, others: list[Version]) -> Version | None:
    """The one among `others` that the same write made."""
    return next((v for v in others if v == version or (v.id and v.id == version.id)), None)
