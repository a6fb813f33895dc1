"""The JSON form of a take. The operations on jobs are in `requests`, with the other operations."""

from typing import Annotated

import msgspec
from msgspec import Meta

from kvstore.api import limits
from kvstore.api import operations as ops
from kvstore.api.rest import requests


class Take(requests.Form, kw_only=True):
    wait: Annotated[float, Meta(ge=0, le=limits.TAKE_WAIT_S_MAX)] = 0
    visibility: requests.Visibility = limits.VISIBILITY_S_DEFAULT
    limit: Annotated[int, Meta(ge=1, le=limits.TAKE_JOBS_MAX)] = 1

    def to_operation(self, name: bytes) -> ops.Take:
        return ops.Take(requests.check_queue(name), requests.to_ms(self.visibility), self.limit)


TAKE = msgspec.json.Decoder(Take)
