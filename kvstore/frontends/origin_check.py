"""Check a request's `Host`, and keep other sites' pages away from the store.

A page can make its visitor's browser send requests to loopback. Those carry the page's `Origin`,
or, if it has pointed its own name at us (DNS rebinding), that name as `Host`. Such a page has no
access token, so where one is needed any `Host` will do.

A proxy may rewrite `Host`, so that it no longer matches the dashboard's `Origin`. The operator then
names that origin in `--allow-host`. `X-Forwarded-Host` is never read: a page could set it.
"""

import re
from collections.abc import Iterable
from ipaddress import ip_address

from kvstore.api.addresses import site_of
from kvstore.api.errors import Forbidden, InvalidRequest, quoted
from kvstore.net.http1.request import Request

_REMEMBERED_MAX = 256
_HOST = re.compile(rb"(?:\[([\w:.%]+)\]|([\w.~!$&'()*+,;=%-]*))(?::[0-9]*)?")  # RFC 3986.


class OriginCheck:
    def __init__(self, own_names: Iterable[str], allowed_hosts: Iterable[str]) -> None:
        self._sites = set(map(site_of, allowed_hosts))
        self._names = {"", "localhost", *map(str.lower, own_names), *(it[0] for it in self._sites)}
        self._passed: set[bytes | None] = set()  # Whole `Host` headers.

    def check(self, request: Request, any_host: bool = False) -> None:
        headers = request.headers
        if (host := headers.get(b"host")) not in self._passed:
            self._check_host(host, request.is_http_10, any_host)
        if b"origin" in headers and not self._is_own_page(origin := headers[b"origin"], host):
            raise Forbidden(
                f"requests from the page {quoted(origin)} are refused; if that is this node "
                "behind a proxy, name it with --allow-host"
            )
        site = headers.get(b"sec-fetch-site", b"none")
        if site not in (b"none", b"same-origin") and not _is_link_to_dashboard(request):
            raise Forbidden("requests made by another site's page are refused")

    def _check_host(self, host: bytes | None, is_http_10: bool, any_host: bool) -> None:
        if host is None:
            if not is_http_10:
                raise InvalidRequest("an HTTP/1.1 request needs a Host header")
            return
        if not (match := _HOST.fullmatch(host)):  # Repeated headers are joined, and fail here too.
            raise InvalidRequest(f"a request needs one valid Host header, not {quoted(host)}")
        if (name := (match[1] or match[2]).decode().lower()) not in self._names:
            try:
                ip_address(name)  # An address cannot be rebound.
            except ValueError:
                if not any_host:
                    message = f"this node does not go by {quoted(host)}; name it with --allow-host"
                    raise Forbidden(message) from None
        if len(self._passed) < _REMEMBERED_MAX:  # Once tokens are needed, they always are.
            self._passed.add(host)

    def _is_own_page(self, origin: bytes, host: bytes | None) -> bool:
        _, has_scheme, authority = origin.partition(b"://")
        if not has_scheme or authority == host:
            return bool(authority)
        try:
            name, port = site_of(origin.decode())
        except ValueError:
            return False
        return not self._sites.isdisjoint([(name, port), (name, None)])


def _is_link_to_dashboard(request: Request) -> bool:
    """Opening the page changes nothing, and the site that linked to it cannot read it."""
    return request.path == b"/" and request.headers.get(b"sec-fetch-dest") == b"document"
