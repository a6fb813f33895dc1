"""Keep other sites' pages away from the store.

A page can make its visitor's browser send requests to loopback. Those carry the page's `Origin`,
or, if it has pointed its own name at us (DNS rebinding), that name as `Host`. Such a page has no
access token, so where one is needed any `Host` will do.
"""

from collections.abc import Iterable
from ipaddress import ip_address
from urllib.parse import urlsplit

from kvstore.api.errors import Forbidden, quoted
from kvstore.net.http1.request import Request

_REMEMBERED_MAX = 256


class OriginCheck:
    def __init__(self, names: Iterable[str]) -> None:
        self._names = {"localhost", *(name.lower() for name in names)}
        self._allowed = {b""}  # Whole `Host` headers. No browser leaves it out.

    def check(self, request: Request, any_host: bool = False) -> None:
        headers = request.headers
        host = headers.get(b"host", b"")
        if not (any_host or host in self._allowed):
            self._check_host(host)
        if b"origin" in headers and headers[b"origin"].partition(b"://")[2] != host:
            raise Forbidden(f"requests from the page {quoted(headers[b'origin'])} are refused")
        site = headers.get(b"sec-fetch-site", b"none")
        if site not in (b"none", b"same-origin") and not _is_link_to_dashboard(request):
            raise Forbidden("requests made by another site's page are refused")

    def _check_host(self, host: bytes) -> None:
        try:
            name = urlsplit(f"//{host.decode()}").hostname or ""
            if name not in self._names:
                ip_address(name)  # An address cannot be rebound.
        except ValueError:
            message = f"this node does not go by {quoted(host)}; name it with --allow-host"
            raise Forbidden(message) from None
        if len(self._allowed) < _REMEMBERED_MAX:
            self._allowed.add(host)


def _is_link_to_dashboard(request: Request) -> bool:
    """Opening the page changes nothing, and the site that linked to it cannot read it."""
    return request.path == b"/" and request.headers.get(b"sec-fetch-dest") == b"document"
