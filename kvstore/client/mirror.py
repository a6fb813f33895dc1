"""A local copy of a prefix, which a watch keeps up to date.

A published dict is never changed: each batch of revisions replaces it with a copy. So readers need
no lock, and never see half of a transaction.
"""

from collections.abc import Callable, ItemsView, Iterator, KeysView, Mapping, ValuesView
from types import MappingProxyType
from typing import Any, Self

from kvstore.api.errors import KVError
from kvstore.client.core.effects import Job, Plan, Sleep, Spawn
from kvstore.client.core.encoding import Key
from kvstore.client.core.watch_stream import WatchStream
from kvstore.client.results import Update

_RELOAD_PAUSE_S = 0.25


class Mirror(Mapping[Key, Any]):
    """A read-only dict of whole keys and their values. Each call on it sees one revision."""

    def __init__(self, first_watch: WatchStream, new_watch: Callable[[], WatchStream]) -> None:
        self._new_watch = new_watch
        self._watch_stream = first_watch
        self._job: Job | None = None
        self._loaded = False
        self._state: tuple[int, dict[Key, Any]] = (0, {})

    @property
    def revision(self) -> int:
        """The revision that it shows."""
        return self._state[0]

    @property
    def stale(self) -> bool:
        """Whether it is out of touch with the cluster. It keeps showing what it last knew."""
        return not (self._loaded and self._watch_stream.is_live)

    def snapshot(self) -> Mapping[Key, Any]:
        """The present contents, which will not change: for reading several keys together."""
        return MappingProxyType(self._state[1])

    def close(self) -> None:
        """Stop following. It stays readable, and is stale."""
        if self._job:
            self._job.cancel()
        self._watch_stream.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getitem__(self, key: Key) -> Any:
        return self._state[1][key]

    def __iter__(self) -> Iterator[Key]:
        return iter(self._state[1])

    def __len__(self) -> int:
        return len(self._state[1])

    def __repr__(self) -> str:
        return f"<Mirror of {len(self)} keys at revision {self.revision}{', stale' * self.stale}>"

    def keys(self) -> KeysView[Key]:
        return self._state[1].keys()

    def values(self) -> ValuesView[Any]:
        return self._state[1].values()

    def items(self) -> ItemsView[Key, Any]:
        return self._state[1].items()

    def _start(self) -> Plan[Self]:
        try:
            self._apply((yield from self._watch_stream.next_updates()))
            self._job = yield Spawn(self._follow())
        except BaseException:
            self.close()
            raise
        return self

    def _follow(self) -> Plan[None]:
        while True:
            try:
                while updates := (yield from self._watch_stream.next_updates()):
                    self._apply(updates)
                return
            except KVError:  # Its place was trimmed, say, or the cluster was replaced.
                self._loaded = False
            finally:
                self._watch_stream.close()
            yield Sleep(_RELOAD_PAUSE_S)
            self._watch_stream = self._new_watch()

    def _apply(self, updates: list[Update]) -> None:
        contents = {} if updates[0].initial else self._state[1]
        if changes := [change for update in updates for change in update.changes]:
            contents = contents.copy()
        for change in changes:
            if change.entry:
                contents[change.key] = change.value
            else:
                contents.pop(change.key, None)
        self._state, self._loaded = (updates[-1].revision, contents), True
