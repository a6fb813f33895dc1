"""The JSON forms of requests for leases and locks."""

from typing import Annotated

import msgspec
from msgspec import Meta

from kvstore.api import limits
from kvstore.api import operations as ops
from kvstore.api.errors import InvalidRequest
from kvstore.api.rest import requests


class Grant(requests.Form, kw_only=True):
    ttl: requests.Ttl


class Acquire(requests.Form, kw_only=True):
    """A request for a lock, under a `lease` or under a new one with this `ttl`.

    A new lease starts at the grant. `wait` is the seconds to queue for. `shared` lets other shared
    holders in, and `holder` is a label for whoever looks at the lock.
    """

    lease: str | None = None
    ttl: requests.Ttl | None = None
    wait: Annotated[float, Meta(ge=0, le=limits.LOCK_WAIT_S_MAX)] = 0
    shared: bool = False
    holder: Annotated[str, Meta(max_length=limits.HOLDER_CHARACTERS_MAX)] = ""

    def to_operation(self, name: bytes) -> ops.Acquire:
        if (self.lease is None) == (self.ttl is None):
            raise InvalidRequest("a lock needs exactly one of lease and ttl")
        return ops.Acquire(
            requests.check_key(name, "lock's name"),
            0 if self.lease is None else requests.lease_id(self.lease),
            requests.to_ms(self.ttl or 0),
            requests.to_ms(self.wait),
            self.shared,
            self.holder,
        )


GRANT = msgspec.json.Decoder(Grant)
ACQUIRE = msgspec.json.Decoder(Acquire)
