"""A visitor with a session of its own, who takes its token to another node with each request."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count, cycle
from typing import ClassVar
from uuid import uuid4

from bench.load.checks import expect, sealed, unsealed
from bench.load.user import CheckingUser
from kvstore import Session

_KEYS = ["cart", "draft", "presence"]
_TTL_S = 3600  # Sessions cannot be listed, so only this removes one whose user was killed.


class Sessions(CheckingUser):
    mix: ClassVar = {"get": 10, "put": 10}

    def on_start(self) -> None:
        super().on_start()
        self._id = f"{self.data.prefix}{uuid4().hex}"
        self._token: str | None = None
        self._nodes = cycle(self.data.nodes)
        self._serials = count(1)
        self._floors = dict.fromkeys(_KEYS, 0)  # The highest serial written or read.

    def on_stop(self) -> None:
        if hasattr(self, "_id"):
            self.recorder.run("clear", "Sessions", self._clear)

    def put(self) -> None:
        key, serial = random.choice(_KEYS), next(self._serials)
        value = sealed(self._id + key, self.data.options.value_bytes, f"{serial}:")
        with self._visit() as session:
            session.put(key, value, ttl=_TTL_S)
        self._floors[key] = serial

    def get(self) -> None:
        """A put that was left in doubt may leave an older version, but only beside the newest."""
        key = random.choice(_KEYS)
        with self._visit() as session:
            bodies = [unsealed(self._id + key, it.value) for it in session.versions(key)]
        got = max((int(body.partition(":")[0]) for body in bodies), default=0)
        seen = self._floors[key]
        expect(got >= seen, "a session went back", session=self._id, key=key, got=got, seen=seen)
        self._floors[key] = got

    def _clear(self) -> None:
        with self._visit() as session:
            session.clear()

    @contextmanager
    def _visit(self) -> Iterator[Session]:
        session = next(self._nodes).session(self._id, token=self._token)
        try:
            yield session
        finally:
            self._token = session.token
