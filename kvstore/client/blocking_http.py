"""Send requests with urllib3: once each, on connections that belong to this process."""

import os
import ssl
from urllib.parse import urlsplit

import urllib3
from urllib3 import exceptions

from kvstore.client.effects import NoAnswer, Response, Send, Silence

_IDLE_CONNECTIONS_MAX = 256  # For each node. Busier moments open more, and close them again.


class Connections:
    def __init__(self) -> None:
        self._pid = os.getpid()
        self._pools: dict[str, tuple[urllib3.HTTPConnectionPool, str]] = {}

    def send(self, send: Send) -> Response:
        if self._pid != os.getpid():  # Forked: replies on the inherited sockets are the parent's.
            self._pools, self._pid = {}, os.getpid()
        try:
            pool, root = self._pools.get(send.url) or self._open(send.url)
            response = pool.urlopen(
                send.method,
                root + send.target,
                send.body,
                send.headers,
                retries=False,
                redirect=False,
                assert_same_host=False,
                timeout=send.timeout_s,
            )
        except exceptions.HTTPError as error:
            raise NoAnswer(send.url, _silence(error), error) from None
        return Response(response.status, response.data, response.headers.get("KV-Token"))

    def close(self) -> None:
        pools, self._pools = self._pools, {}
        if self._pid == os.getpid():  # An inherited pool's lock may be held for ever.
            for pool, _ in pools.values():
                pool.close()

    def _open(self, url: str) -> tuple[urllib3.HTTPConnectionPool, str]:
        pool = urllib3.connection_from_url(url, maxsize=_IDLE_CONNECTIONS_MAX)
        return self._pools.setdefault(url, (pool, urlsplit(url).path))


def _silence(error: exceptions.HTTPError) -> Silence:
    if isinstance(error, exceptions.NewConnectionError | exceptions.LocationValueError):
        return Silence.REFUSED
    if error.args and isinstance(error.args[0], ssl.SSLCertVerificationError):
        return Silence.REFUSED
    if isinstance(error, exceptions.ConnectTimeoutError):
        return Silence.UNREACHED
    return Silence.TIMED_OUT if isinstance(error, exceptions.TimeoutError) else Silence.DROPPED
