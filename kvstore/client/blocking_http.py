"""Send requests once each, on connections that belong to this process.

A request goes out in one write, and a reply of the shape that nodes send is read with one pattern:
urllib3's `urlopen` was nine tenths of a call's CPU, most of it in parsing headers. Any other reply
is left to `http.client`. That and `ssl` are imported only when they are needed, because they
would be a third of a command's start-up.
"""

import os
import re
from contextlib import suppress
from io import BufferedReader
from socket import IPPROTO_TCP, SHUT_RDWR, TCP_NODELAY, create_connection, socket
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from kvstore.client.blocking_jobs import ThreadJob
from kvstore.client.credentials import Credentials
from kvstore.client.effects import NoAnswer, Response, Send, Silence

if TYPE_CHECKING:
    from ssl import SSLContext

_IDLE_CONNECTIONS_MAX = 256  # For each node. Busier moments open more, and close them again.

_NODE_HEAD = re.compile(
    rb"HTTP/1\.1 ([245][0-9][0-9]) [^\r]*\r\n"
    rb"(?:KV-Token: ([!-~]+)\r\n(?:KV-Context: ([!-~]+)\r\n(?:KV-Time: ([0-9]+)\r\n)?)?"
    rb"|(?!(?i:Connection|Transfer-Encoding|KV-Token|KV-Context|KV-Time):)[^\r]+\r\n)*?"
    rb"Content-Length: ([0-9]{1,9})\r\n\r\n"
)


class Connections:
    """Threads share this without a lock: taking from a list and adding to it are atomic."""

    def __init__(self, credentials: Credentials) -> None:
        self._credentials = credentials
        self._pid = os.getpid()
        self._idle: dict[str, list[Connection]] = {}

    def send(self, send: Send, job: ThreadJob | None = None) -> Response:
        if self._pid != os.getpid():  # Forked: replies on the inherited sockets are the parent's.
            self.close()
            self._pid = os.getpid()
        idle = self._idle.setdefault(send.url, [])
        connection = _take(idle) or Connection(send.url, send.timeout_s, self._credentials)
        try:
            if job is None:
                response = connection.exchange(send)
            else:
                with job.interruptible(connection.interrupt):
                    response = connection.exchange(send)
        except BaseException:
            connection.close()
            raise
        if response.stream:  # Which now owns the connection.
            return response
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


class Connection:
    def __init__(self, url: str, timeout_s: float, credentials: Credentials) -> None:
        parts = urlsplit(url)
        self._root = parts.path
        headers = {"Host": parts.netloc} | credentials.headers
        self._headers = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        self._tls = credentials.tls if parts.scheme == "https" else None
        port = 443 if self._tls else 80
        try:
            self.socket = _dial(parts.hostname or "", parts.port or port, timeout_s, self._tls)
        except (OSError, ValueError) as error:
            late = isinstance(error, TimeoutError)
            raise NoAnswer(url, Silence.UNREACHED if late else Silence.REFUSED, error) from None
        self._reader = self.socket.makefile("rb")

    def close(self) -> None:
        self._reader.close()
        self.socket.close()

    def is_open(self) -> bool:
        """After lying idle, when there should be nothing to read."""
        try:
            self.socket.settimeout(0)
            self.socket.recv(1)
        except OSError as error:
            if not self._tls:
                return isinstance(error, BlockingIOError)
            from ssl import SSLWantReadError

            return isinstance(error, SSLWantReadError)
        return False

    def interrupt(self) -> None:
        """Wake a thread that is blocked on it."""
        # A TLS socket's own method turns TLS off first, so that thread could send in the clear.
        link: Any = super(type(self.socket), self.socket) if self._tls else self.socket
        with suppress(OSError):
            link.shutdown(SHUT_RDWR)

    def exchange(self, send: Send) -> Response:
        body = send.body or b""
        head = f"{send.method} {self._root}{send.target} HTTP/1.1\r\n{self._headers}"
        for name, value in send.headers.items():
            head += f"{name}: {value}\r\n"
        try:
            self.socket.settimeout(send.timeout_s)
            with suppress(ConnectionError):  # It may have said why before it hung up.
                self.socket.sendall(
                    b"%bContent-Length: %d\r\n\r\n%b" % (head.encode(), len(body), body)
                )
            return self._read(send)
        except TimeoutError as error:
            raise NoAnswer(send.url, Silence.TIMED_OUT, error) from None
        except (OSError, ValueError) as error:
            raise NoAnswer(send.url, Silence.DROPPED, error) from None

    def makefile(self, _: str) -> BufferedReader:
        """For `HTTPResponse`, which must start with what has been buffered, and then closes it."""
        reader, self._reader = self._reader, self.socket.makefile("rb")
        return reader

    def _read(self, send: Send) -> Response:
        if send.streams or not (head := _NODE_HEAD.match(self._reader.peek())):
            from kvstore.client.blocking_replies import read_reply

            return read_reply(self, send)
        self._reader.read(head.end())
        status, token, context, time, digits = head.groups()
        if len(body := self._reader.read(length := int(digits))) < length:
            raise ConnectionError("the reply was cut short")
        return Response(
            int(status),
            body,
            token.decode() if token else None,
            context.decode() if context else None,
            time=time.decode() if time else None,
        )


def _dial(host: str, port: int, timeout_s: float, tls: "SSLContext | None") -> socket:
    link = create_connection((host, port), timeout_s)
    link.setsockopt(IPPROTO_TCP, TCP_NODELAY, 1)
    return tls.wrap_socket(link, server_hostname=host) if tls else link


def _take(idle: list[Connection]) -> Connection | None:
    try:
        while not (connection := idle.pop()).is_open():
            connection.close()
    except IndexError:
        return None
    return connection
