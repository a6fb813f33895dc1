"""All that one session has seen, as the `KV-Token` that says so."""

from kvstore.api.rest import positions
from kvstore.api.rest.positions import Vector


class SessionToken:
    """It only grows: replies to concurrent calls come from any node, in any order."""

    def __init__(self, text: str | None = None) -> None:
        self._cluster, self._revision = 0, 0
        self._vector: Vector = {}
        if text:
            self._cluster, token = positions.parse_position(text, "the token")
            self._revision, self._vector = token.revision, token.vector

    @property
    def text(self) -> str | None:
        if not self._cluster:
            return None
        return positions.write_position(self._cluster, self._revision, self._vector.copy()).decode()

    def observe(self, text: str) -> None:
        self._cluster, token = positions.parse_position(text)
        for slot, count in token.vector.items():
            self._vector.setdefault(slot, 0)
            # Nothing from here on calls or loops, so no other thread runs before the store.
            if count > self._vector[slot]:
                self._vector[slot] = count
