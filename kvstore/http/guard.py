"""Keep other sites' pages away from a store that has no access control.

A page can make its visitor's browser send requests to loopback. Those carry the page's `Origin`,
or, if it has pointed its own name at us (DNS rebinding), that name as `Host`.
"""

from collections.abc import Iterable
from ipaddress import ip_address
from urllib.parse import urlsplit

from multidict import CIMultiDictProxy

from kvstore.api.errors import Forbidden, quoted

_REMEMBERED_MAX = 256


class Guard:
    def __init__(self, names: Iterable[str]) -> None:
        self._names = {"localhost", *(name.lower() for name in names)}
        self._allowed = {""}  # Whole `Host` headers. No browser leaves it out.

    def check(self, headers: CIMultiDictProxy[str]) -> None:
        host = headers.get("Host", "")
        if host not in self._allowed:
            self._check_host(host)
        if "Origin" in headers and headers["Origin"].partition("://")[2] != host:
            raise Forbidden(f"requests from the page {quoted(headers['Origin'])} are refused")
        if headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin"):
            raise Forbidden("requests made by another site's page are refused")

    def _check_host(self, host: str) -> None:
        try:
            name = urlsplit(f"//{host}").hostname or ""
            if name not in self._names:
                ip_address(name)  # An address cannot be rebound.
        except ValueError:
            message = f"this node does not go by {quoted(host)}; name it with --allow-host"
            raise Forbidden(message) from None
        if len(self._allowed) < _REMEMBERED_MAX:
            self._allowed.add(host)
