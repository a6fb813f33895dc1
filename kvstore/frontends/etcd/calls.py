"""What a codec gives the handler of a call."""

from typing import Protocol

from msgspec import Struct

from kvstore.api import limits
from kvstore.auth.authenticator import Credential
from kvstore.frontends.etcd.messages import Proto
from kvstore.frontends.etcd.revisions import to_etcd
from kvstore.service.context import RequestContext
from kvstore.service.futures import Wakeup
from kvstore.service.service import Service
from kvstore.watches.messages import Event


class Link(Protocol):
    """The way to one call's client: an HTTP/1.1 connection, or an HTTP/2 stream."""

    @property
    def is_open(self) -> bool: ...
    @property
    def blocked(self) -> bool:
        """Whether the client has yet to take some of what was sent."""

    @property
    def change(self) -> Wakeup:
        """Await this until a request arrives, sending is unblocked, the call ends, or `notify`."""

    def notify(self) -> None: ...
    def abort(self) -> None: ...


class Call(Struct, gc=False):
    service: Service
    context: RequestContext
    link: Link
    credential: Credential  # What the client showed. A public call has not checked it.

    def stamp(self, response: Proto, revision: int | None = None) -> Proto:
        """Fill in a response's header. The revision is by default this node's newest."""
        service, header = self.service, response.header
        header.cluster_id, header.member_id, header.raft_term = service.members.identify()
        header.revision = to_etcd(service.revision if revision is None else revision)
        return response

    def renew_deadline(self) -> None:
        """A call that lasts has the usual time for each of its steps."""
        self.context.deadline_ms = self.service.runner.now_ms() + 1000 * limits.TIMEOUT_S_DEFAULT

    async def drain(self) -> None:
        """Wait until the client has taken what was sent, or has gone."""
        while self.link.is_open and self.link.blocked:
            await self.link.change


class Batch(Struct, eq=False):
    """A `WatchResponse` with events, which all the watches of a group share."""

    response: Proto  # All but the events. A codec sets its `watch_id` for each watch.
    events: bytes
    whole: tuple[int, bytes] | None = None  # A codec may keep its last encoding here, with that id.


class Channel(Protocol):
    """The messages of a streaming call. An error that its handler raises ends the stream."""

    @property
    def has_ended(self) -> bool:
        """Whether the client's last request has been taken."""

    def take(self) -> list[Proto]:
        """Some of the requests that have arrived, or none. It does not wait."""

    def send(self, response: Proto) -> None: ...
    def send_batch(self, batch: Batch, watch_id: int) -> None: ...

    @staticmethod
    def encode_event(event: Event) -> bytes:
        """The encodings of several events, joined, are the `events` of a `Batch`."""
