"""Send requests once each, on connections that belong to this process.

urllib3 dials, speaks TLS and notices a connection that was closed while idle. Its `urlopen` is not
used: that was nine tenths of a call's CPU, most of it in reading headers with the `email` parser.
A request goes out in one write, and a reply of the shape that nodes send is read with one pattern.
Any other, such as a proxy's, is left to `http.client`.
"""

import http.client
import os
import re
from contextlib import suppress
from io import BufferedReader
from socket import socket
from typing import cast
from urllib.parse import urlsplit

from urllib3.connection import HTTPConnection, HTTPSConnection
from urllib3.exceptions import ConnectTimeoutError, HTTPError

from kvstore.client.effects import NoAnswer, Response, Send, Silence

_IDLE_CONNECTIONS_MAX = 256  # For each node. Busier moments open more, and close them again.

_NODE_HEAD = re.compile(
    rb"HTTP/1\.1 ([245][0-9][0-9]) [^\r]*\r\n"
    rb"(?:KV-Token: ([!-~]+)\r\n|(?!(?i:Connection|Transfer-Encoding|KV-Token):)[^\r]+\r\n)*?"
    rb"Content-Length: ([0-9]{1,9})\r\n\r\n"
)


class Connections:
    """Threads share this without a lock: taking from a list and adding to it are atomic."""

    def __init__(self) -> None:
        self._pid = os.getpid()
        self._idle: dict[str, list[_Connection]] = {}

    def send(self, send: Send) -> Response:
        if self._pid != os.getpid():  # Forked: replies on the inherited sockets are the parent's.
            self.close()
            self._pid = os.getpid()
        idle = self._idle.setdefault(send.url, [])
        connection = _take(idle) or _Connection(send.url, send.timeout_s)
        try:
            response = connection.exchange(send)
        except BaseException:
            connection.close()
            raise
        if len(idle) < _IDLE_CONNECTIONS_MAX:
            idle.append(connection)
        else:
            connection.close()
        return response

    def close(self) -> None:
        pools, self._idle = self._idle, {}
        for idle in list(pools.values()):
            while connection := _take(idle):
                connection.close()


class _Connection:
    def __init__(self, url: str, timeout_s: float) -> None:
        parts = urlsplit(url)
        self._root, self._host = parts.path, parts.netloc
        try:
            dial = HTTPSConnection if parts.scheme == "https" else HTTPConnection
            self._link = dial(
                parts.hostname or "", parts.port or dial.default_port, timeout=timeout_s
            )
            self._link.connect()
        except (HTTPError, OSError, ValueError, http.client.InvalidURL) as error:
            late = type(error) in (ConnectTimeoutError, TimeoutError)
            raise NoAnswer(url, Silence.UNREACHED if late else Silence.REFUSED, error) from None
        self._socket: socket = self._link.sock
        self._reader = self._socket.makefile("rb")

    @property
    def is_open(self) -> bool:
        return self._link.is_connected

    def close(self) -> None:
        self._reader.close()
        self._link.close()

    def exchange(self, send: Send) -> Response:
        body = send.body or b""
        head = f"{send.method} {self._root}{send.target} HTTP/1.1\r\nHost: {self._host}\r\n"
        for name, value in send.headers.items():
            head += f"{name}: {value}\r\n"
        try:
            self._socket.settimeout(send.timeout_s)
            with suppress(ConnectionError):  # It may have said why before it hung up.
                self._socket.sendall(
                    b"%bContent-Length: %d\r\n\r\n%b" % (head.encode(), len(body), body)
                )
            return self._read()
        except TimeoutError as error:
            raise NoAnswer(send.url, Silence.TIMED_OUT, error) from None
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise NoAnswer(send.url, Silence.DROPPED, error) from None

    def makefile(self, _: str) -> BufferedReader:
        """For `HTTPResponse`, which must start with what has been buffered, and then closes it."""
        reader, self._reader = self._reader, self._socket.makefile("rb")
        return reader

    def _read(self) -> Response:
        if not (head := _NODE_HEAD.match(self._reader.peek())):
            return self._read_any()
        self._reader.read(head.end())
        if len(body := self._reader.read(length := int(head[3]))) < length:
            raise ConnectionError("the reply was cut short")
        return Response(int(head[1]), body, head[2].decode() if head[2] else None)

    def _read_any(self) -> Response:
        with http.client.HTTPResponse(cast(socket, self)) as reply:
            reply.begin()
            response = Response(reply.status, reply.read(), reply.getheader("KV-Token"))
        if reply.will_close:
            self.close()
        return response


def _take(idle: list[_Connection]) -> _Connection | None:
    try:
        while not (connection := idle.pop()).is_open:
            connection.close()
    except IndexError:
        return None
    return connection
