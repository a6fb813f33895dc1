"""A local copy of a prefix, which a watch keeps up to date.

A published dict is never changed: each batch of revisions replaces it with a copy. So readers need
no lock, and never see half of a transaction.
"""

from collections.abc import Callable, ItemsView, Iterator, KeysView, Mapping, ValuesView
from typing import Self

from kvstore.api.errors import KVError
from kvstore.client.core.effects import Job, Plan, Sleep, Spawn
from kvstore.client.core.encoding import Key, StoredKey
from kvstore.client.core.typed_values import V
from kvstore.client.core.watch_stream import Received, WatchStream
from kvstore.client.errors import WrongType
from kvstore.client.tuple_keys import pack_key

_RELOAD_PAUSE_S = 0.25


class _Snapshot(Mapping[StoredKey, V]):
    """The contents at one revision. Only a read of a value that does not fit raises its error."""

    def __init__(self, revision: int, contents: dict[StoredKey, V | WrongType]) -> None:
        self.revision = revision
        self.contents = contents

    def __getitem__(self, key: Key) -> V:
        value = self.contents[pack_key(key) if isinstance(key, tuple) else key]
        if isinstance(value, WrongType):
            raise WrongType(value.message, key=value.key)  # With a traceback of its own.
        return value

    def __contains__(self, key: object) -> bool:
        return (pack_key(key) if isinstance(key, tuple) else key) in self.contents

    def __iter__(self) -> Iterator[StoredKey]:
        return iter(self.contents)

    def __len__(self) -> int:
        return len(self.contents)

    def __repr__(self) -> str:
        return repr(self.contents)


class Mirror(Mapping[StoredKey, V]):
    """A read-only dict of whole keys and their values. Each call on it sees one revision.

    Reading a value that does not fit its `type` raises `WrongType`.

    A thread or task keeps it up to date, and reloads it after a trim. It lags a little, even behind
    your own writes, and it does not follow in a forked child. Its values are shared, so do not
    change them. Each batch of changes copies the dict, so it suits configuration better than a
    large, busy prefix.
    """

    def __init__(
        self, first_watch: WatchStream[V], new_watch: Callable[[], WatchStream[V]]
    ) -> None:
        self._new_watch = new_watch
        self._watch_stream = first_watch
        self._job: Job | None = None
        self._loaded = False
        self._snapshot: _Snapshot[V] = _Snapshot(0, {})

    @property
    def revision(self) -> int:
        """The revision that it shows."""
        return self._snapshot.revision

    @property
    def stale(self) -> bool:
        """Whether it is out of touch with the cluster. It keeps showing what it last knew.

        It is true while the mirror is disconnected, reloading or closed, or has heard nothing for
        7.5 s.
        """
        return not (self._loaded and self._watch_stream.is_live)

    def snapshot(self) -> Mapping[StoredKey, V]:
        """The present contents, which will not change: for reading several keys together."""
        return self._snapshot

    def close(self) -> None:
        """Stop following. It stays readable, and is stale."""
        if self._job:
            self._job.cancel()
        self._watch_stream.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getitem__(self, key: Key) -> V:
        return self._snapshot[key]

    def __contains__(self, key: object) -> bool:
        return key in self._snapshot

    def __iter__(self) -> Iterator[StoredKey]:
        return iter(self._snapshot)

    def __len__(self) -> int:
        return len(self._snapshot)

    def __repr__(self) -> str:
        return f"<Mirror of {len(self)} keys at revision {self.revision}{', stale' * self.stale}>"

    def keys(self) -> KeysView[StoredKey]:
        return self._snapshot.keys()

    def values(self) -> ValuesView[V]:
        return self._snapshot.values()

    def items(self) -> ItemsView[StoredKey, V]:
        return self._snapshot.items()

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

    def _apply(self, updates: list[Received[V]]) -> None:
        contents = {} if updates[0].initial else self._snapshot.contents
        if changes := [change for update in updates for change in update.changes]:
            contents = contents.copy()
        for change in changes:
            if isinstance(change, WrongType):
                contents[change.key] = change
            elif change.entry:
                contents[change.key] = change.entry.value
            else:
                contents.pop(change.key, None)
        self._snapshot, self._loaded = _Snapshot(updates[-1].revision, contents), True
