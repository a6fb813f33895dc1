"""What both clients, and their transactions, watches and sessions, have in common."""

import os
from collections.abc import Iterable
from typing import Generic

from kvstore.api.rest.positions import parse_position
from kvstore.client.core.attempt import Attempt
from kvstore.client.core.encoding import Duration, Key, StoredKey, seconds
from kvstore.client.core.hot_keys import HotKeys
from kvstore.client.core.members import Members
from kvstore.client.core.operations import Operations
from kvstore.client.core.sender import Sender
from kvstore.client.core.sessions import SessionPlans
from kvstore.client.core.typed_values import V
from kvstore.client.core.watch_stream import WatchStream


class BaseClient:
    def __init__(
        self, urls: str | Iterable[str] | None, discover: bool, timeout: Duration, batches: bool
    ) -> None:
        if urls is None and not (urls := os.environ.get("KVSTORE_URL")):
            raise ValueError("give a URL such as http://db1.example:7400, or set KVSTORE_URL")
        self._sender = Sender(Members(urls, discover), seconds(timeout))
        self._plans = Operations(self._sender, batches)
        self._hot_keys = HotKeys()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._sender.members.given})"

    @property
    def token(self) -> str | None:
        """The position that covers all that this client has seen or written.

        Another client can `observe` it. It is not the access token.
        """
        return self._sender.token

    def observe(self, token: str | None) -> None:
        """Make causal reads no older than another client's `token`."""
        if token:
            parse_position(token, "the token")
            self._sender.observe(token)


class BaseSession:
    def __init__(self, plans: SessionPlans) -> None:
        self._plans = plans

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.id!r})"

    @property
    def id(self) -> Key:
        """The session's name."""
        return self._plans.id

    @property
    def token(self) -> str | None:
        """The position that covers all that this object has read or written, or None at first.

        It fits in a cookie as it is.
        """
        return self._plans.seen.text


class BaseWatch(Generic[V]):
    def __init__(self, stream: WatchStream[V]) -> None:
        self._watch_stream = stream

    def __del__(self) -> None:
        self._watch_stream.close()

    @property
    def revision(self) -> int | None:
        """Every change up to this one has been given out, so a new watch may start `after` it."""
        return self._watch_stream.revision


class BaseTransaction:
    def __init__(self, attempt: Attempt) -> None:
        self._plans = attempt

    @property
    def revision(self) -> int | None:
        """Once it has committed its writes, their revision."""
        return self._plans.revision

    @property
    def appended(self) -> list[StoredKey]:
        """Once it has committed, the keys that its appends were given, in order."""
        return self._plans.appended
