"""The calls on what uses a cluster, and on quotas."""

from urllib.parse import urlencode

from kvstore.client.core import encoding
from kvstore.client.core.effects import Kind, Plan
from kvstore.client.core.encoding import Json, Key
from kvstore.client.core.sender import Sender
from kvstore.client.results import decode_object


class UsagePlans:
    sender: Sender

    def top(self, *, seconds: int = 10, limit: int = 10) -> Plan[Json]:
        """The busiest `keys` and `tokens` of the whole cluster, and the keys with the most `waits`
        and `conflicts`, as far as this token may see them."""
        path = "/v1/top?" + urlencode({"seconds": seconds, "limit": limit})
        return self.sender.request(Kind.READ, "GET", path, None, decode_object)

    def quotas(self) -> Plan[list[Json]]:
        """The `prefix`, `max_bytes` and `used_bytes` of each quota on keys that may be read."""
        reply = yield from self.sender.request(Kind.READ, "GET", "/v1/quotas", None, decode_object)
        return list(reply["quotas"])

    def set_quota(self, prefix: Key, max_bytes: int) -> Plan[None]:
        """Refuse writes that would take a prefix past this size. It needs an admin token."""
        yield from self._change_quota("PUT", prefix, max_bytes)

    def remove_quota(self, prefix: Key) -> Plan[bool]:
        """Returns whether there was a quota on just this prefix. It needs an admin token."""
        return bool((yield from self._change_quota("DELETE", prefix, None))["deleted"])

    def _change_quota(self, method: str, prefix: Key, max_bytes: int | None) -> Plan[Json]:
        query = encoding.query(prefix=encoding.to_prefix(prefix), max_bytes=max_bytes)
        path = "/v1/quotas?" + urlencode(query)
        return self.sender.request(Kind.WRITE, method, path, None, decode_object)
