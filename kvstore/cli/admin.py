"""A client with the operator's calls too, which applications have no use for."""

import os
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

import msgspec

from kvstore.api import limits
from kvstore.api.paths import path_of
from kvstore.client.blocking import Client
from kvstore.client.core import encoding, proxy_replies
from kvstore.client.core.effects import Kind, Send
from kvstore.client.core.encoding import Json
from kvstore.client.core.queues import QueueDepth
from kvstore.client.core.worker import WireJob, Worker
from kvstore.client.results import decode_object

T = TypeVar("T")

_GRACE_S = 1  # For a node's own "time is up" to arrive.


class Admin(Client):
    @property
    def urls(self) -> list[str]:
        return self._sender.members.given

    def read(self, path: str, **query: Any) -> Json:
        return self.read_as(decode_object, path, **query)

    def read_as(self, decode: Callable[[bytes], T], path: str, **query: Any) -> T:
        if fields := encoding.query(**query):
            path += f"?{urlencode(fields)}"
        return self._run(self._sender.request(Kind.READ, "GET", path, None, decode))

    def pages(self, path: str, field: str) -> Iterator[Json]:
        """The items of a list that has a cursor."""
        yield from (page := self.read(path))[field]
        while page["cursor"]:
            yield from (page := self.read(path, cursor=page["cursor"]))[field]

    def all_claims(self) -> Iterator[Json]:
        for lock in self.pages("/v1/locks", "locks"):
            if lock.pop("holding") + lock.pop("waiting") == 1:
                yield lock | {"state": "holding"}
            else:
                yield from self.claims(name_in(lock, "name"))

    def claims(self, lock: bytes) -> Iterator[Json]:
        """A lock's holders and then its waiters, each with the lock's name and its `state`."""
        try:
            named: Json = {"name": lock.decode()}
        except UnicodeDecodeError:
            named = {"name_base64": b64encode(lock).decode()}
        after = None
        while True:
            page = self.read(path_of("locks", lock), after=after)
            for field, state in ("holders", "holding"), ("waiters", "waiting"):
                for claim in page[field]:
                    after = claim["fence"]
                    yield named | claim | {"state": state}
            if not page.get("more"):
                return

    def release(self, lock: bytes, fence: int) -> Json:
        return self._change("DELETE", f"{path_of('locks', lock)}?fence={fence}", None)

    def end_lease(self, lease: int) -> Json:
        return self._change("DELETE", f"/v1/leases/{lease}", None)

    def abort(self, transaction: str) -> Json:
        path = f"/v1/transactions/{quote(os.fsencode(transaction), safe='')}"
        return self._run(self._sender.request(Kind.COMMIT, "DELETE", path, None, decode_object))

    def add_member(self, node: int, peer: str, read_only: bool) -> Json:
        body = msgspec.json.encode({"id": node, "peer": peer, "read_only": read_only})
        return self._change("POST", "/v1/members", body)

    def remove_member(self, node: int) -> Json:
        return self._change("DELETE", f"/v1/members/{node}", None)

    def take(self, queue: str, visibility_s: float, wait_s: float) -> WireJob | None:
        """One job as the node gave it, which is not extended."""
        return self._run(Worker(self._sender, queue, visibility_s, wait_s).take())

    def queues(self) -> Iterator[QueueDepth]:
        path: str | None = "/v1/queues"
        while path:
            page = self._run(self._sender.request(Kind.READ, "GET", path, None, decode_object))
            yield from msgspec.convert(page["queues"], list[QueueDepth])
            path = page["cursor"] and "/v1/queues?" + urlencode({"cursor": page["cursor"]})

    @contextmanager
    def backup_from(self, url: str) -> Iterator[Callable[[], bytes]]:
        """Gives a function that returns the next piece, or none at the end. Asks only once.

        Raises `NoAnswer`, or the node's `KVError`.
        """
        wait_s = min(self._sender.timeout_s, limits.READ_TIMEOUT_S_MAX)
        target, timeout_s = f"/v1/backup?timeout={wait_s:g}", wait_s + _GRACE_S
        response = self._connections.send(
            Send(url, "GET", target, timeout_s, streams=True), self._run
        )
        if not (stream := response.stream):
            raise proxy_replies.error_in(url, response)
        with closing(stream):
            yield lambda: stream.read(timeout_s)

    def _change(self, method: str, path: str, body: bytes | None) -> Json:
        return self._run(self._sender.request(Kind.WRITE, method, path, body, decode_object))


def name_in(document: Json, field: str) -> bytes:
    """A key or a name from a reply, which has it as text or as base64. It is empty if missing."""
    if field in document:
        return encoding.to_bytes(document[field])
    return b64decode(document.get(f"{field}_base64", ""))
