"""A client with the operator's calls too, which applications have no use for."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from urllib.parse import urlencode

import msgspec

from kvstore.api import limits
from kvstore.client.blocking import Client
from kvstore.client.core import proxy_replies
from kvstore.client.core.effects import Kind, Send
from kvstore.client.core.encoding import Json
from kvstore.client.core.queues import QueueDepth
from kvstore.client.core.worker import WireJob, Worker
from kvstore.client.results import decode_object

_GRACE_S = 1  # For a node's own "time is up" to arrive.


class Admin(Client):
    @property
    def urls(self) -> list[str]:
        return self._sender.members.given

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
