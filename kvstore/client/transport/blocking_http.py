"""Send requests once each, on connections that belong to this process.

Invariant: a connection is used again only if its last request went out whole, the whole of that
request's reply came back, and nothing has come since.

A request goes out in one write, on our own sockets: urllib3's `urlopen` was nine tenths of a call's
CPU. `ssl` is imported only when it is needed, because it would slow every command's start-up.
"""

import os
import threading
from contextlib import suppress
from socket import IPPROTO_TCP, SHUT_RDWR, TCP_NODELAY, create_connection, socket
from time import monotonic
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from kvstore.client.core.credentials import Credentials
from kvstore.client.core.effects import NoAnswer, Response, Send, TransportFailure
from kvstore.client.transport import request_ids
from kvstore.client.transport.reply_parser import ReplyParser
from kvstore.client.transport.threads import ThreadJob

if TYPE_CHECKING:
    from ssl import SSLContext

_IDLE_CONNECTIONS_MAX = 256  # For each node. Busier moments open more, and close them again.
_READ_BYTES_MAX = 64 * 1024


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
        connection = None if send.is_in_time else _take(idle)
        connection = connection or Connection(send.url, send.timeout_s, self._credentials)
        try:
            send.check_time()
            if job is None:
                response = connection.exchange(send)
            else:
                with job.interruptible(connection.interrupt):
                    response = connection.exchange(send)
        except BaseException:
            connection.close()
            raise
        if response.stream:  # The stream now owns the connection.
            return response
        if connection.is_reusable and len(idle) < _IDLE_CONNECTIONS_MAX:
            idle.append(connection)
        else:
            connection.close()
        return response

    def close(self) -> None:
        pools, self._idle = self._idle, {}
        for idle in list(pools.values()):
            # Not `_take`: after a fork it would read the parent's reply.
            with suppress(IndexError):
                while True:
                    idle.pop().close()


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
            failure = TransportFailure.UNREACHED if late else TransportFailure.REFUSED
            raise NoAnswer(url, failure, error) from None
        self._timeout_s = timeout_s
        self.is_reusable = False  # Until an exchange has ended cleanly.

    def close(self) -> None:
        self.socket.close()

    def is_open(self) -> bool:
        """Whether an idle connection can be used: it has not ended, and has nothing to read."""
        try:
            if self._tls:
                self._set_timeout(0)
                self.socket.recv(1)
            else:  # Underneath, a socket with a timeout never blocks, so this is one system call.
                os.read(self.socket.fileno(), 1)
        except OSError as error:
            if not self._tls:
                return isinstance(error, BlockingIOError)
            from ssl import SSLWantReadError

            return isinstance(error, SSLWantReadError)
        return False

    def interrupt(self) -> None:
        """Wake a thread that is blocked on it."""
        # A TLS socket's own method turns TLS off first, so that thread could send in the clear.
        sock: Any = super(type(self.socket), self.socket) if self._tls else self.socket
        with suppress(OSError):
            sock.shutdown(SHUT_RDWR)

    def exchange(self, send: Send) -> Response:
        was_used, self.is_reusable = self.is_reusable, False
        request_id, deadline = request_ids.new(), monotonic() + send.timeout_s
        try:
            sent_whole = self._write(send, request_id)
            reply = self._read(send, deadline)
            request_ids.check(request_id, reply.header(b"kv-echo"))
            if reply.has_excess and was_used:  # Then the first reply may be the stray one.
                raise ConnectionError("more came than the one reply")
        except TimeoutError as error:
            raise NoAnswer(send.url, TransportFailure.TIMED_OUT, error) from None
        except (OSError, ValueError) as error:
            raise NoAnswer(send.url, TransportFailure.DROPPED, error) from None
        if send.streams and reply.status == 200:
            return Response(200, b"", None, None, _Stream(send.url, self, reply))
        self.is_reusable = sent_whole and reply.keeps_alive and not reply.has_excess
        token, context = reply.header(b"kv-token"), reply.header(b"kv-context")
        time = reply.header(b"kv-time")
        return Response(reply.status, reply.take_body(), token, context, time=time)

    def _set_timeout(self, timeout_s: float) -> None:
        if timeout_s != self._timeout_s:  # Setting it is a system call, which gives up the GIL.
            self.socket.settimeout(timeout_s)
            self._timeout_s = timeout_s

    def _write(self, send: Send, request_id: str) -> bool:
        body = send.body or b""
        head = f"{send.method} {self._root}{send.target} HTTP/1.1\r\n{self._headers}"
        for name, value in send.headers.items():
            head += f"{name}: {value}\r\n"
        head += f"KV-Echo: {request_id}\r\nContent-Length: {len(body)}\r\n\r\n"
        self._set_timeout(send.timeout_s)
        try:
            self.socket.sendall(head.encode() + body)
        except ConnectionError:  # The node may have sent an error before it hung up.
            return False
        return True

    def _read(self, send: Send, deadline: float) -> ReplyParser:
        """The whole reply, or of a stream its head."""
        reply = ReplyParser(send.method)
        while True:
            reply.feed(self.socket.recv(_READ_BYTES_MAX))
            if reply.is_whole or (send.streams and reply.status == 200):
                return reply
            if not reply.status:  # Or else interim replies could keep a call waiting for ever.
                if (left_s := deadline - monotonic()) <= 0:
                    raise TimeoutError
                self._set_timeout(left_s)


class _Stream:
    """One thread reads it. Any may close it."""

    def __init__(self, url: str, connection: Connection, reply: ReplyParser) -> None:
        self.url = url
        self._connection = connection
        self._reply = reply
        self._pid = os.getpid()
        self._reading = threading.RLock()
        self._is_closed = False

    def read(self, timeout_s: float) -> bytes:
        if self._pid != os.getpid():
            raise NoAnswer(self.url, TransportFailure.DROPPED, "the stream is the parent process's")
        try:
            with self._reading:
                return self._read(timeout_s)
        except BaseException as error:
            self.close()  # Whatever the cause, bytes may have been lost.
            if isinstance(error, OSError | ValueError):
                raise NoAnswer(self.url, TransportFailure.DROPPED, error) from None
            raise

    def close(self) -> None:
        if self._pid == os.getpid():
            self._is_closed = True
            self._connection.interrupt()
            with self._reading:
                self._connection.close()

    def _read(self, timeout_s: float) -> bytes:
        if self._is_closed:
            raise ConnectionError("the stream was closed")
        reply, sock = self._reply, self._connection.socket
        sock.settimeout(timeout_s)
        while not (piece := reply.take_body()) and not reply.is_whole:
            reply.feed(sock.recv(_READ_BYTES_MAX))
        return piece


def _dial(host: str, port: int, timeout_s: float, tls: "SSLContext | None") -> socket:
    # Given a `str`, Python would import the IDNA codec and Unicode's tables, even for ASCII.
    name: Any = host.encode() if host.isascii() else host
    sock = create_connection((name, port), timeout_s)
    sock.setsockopt(IPPROTO_TCP, TCP_NODELAY, 1)
    return tls.wrap_socket(sock, server_hostname=host) if tls else sock


def _take(idle: list[Connection]) -> Connection | None:
    try:
        while not (connection := idle.pop()).is_open():
            connection.close()
    except IndexError:
        return None
    return connection
