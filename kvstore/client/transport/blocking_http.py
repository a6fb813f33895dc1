"""Send requests once each, on connections that belong to this process.

Invariant: a connection is used again only if its last request went out whole, the whole of that
request's reply came back, and nothing has come since.

A request goes out in one write, on our own sockets: urllib3's `urlopen` was nine tenths of a call's
CPU. `ssl` is imported only when it is needed, because it would slow every command's start-up.
"""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from math import inf
from socket import SHUT_RDWR
from time import monotonic
from typing import Any
from urllib.parse import urlsplit

from kvstore.client.core.credentials import Credentials
from kvstore.client.core.effects import NoAnswer, Plan, Response, Send, TransportFailure
from kvstore.client.transport import dialing, request_ids
from kvstore.client.transport.addresses import AddressOrder
from kvstore.client.transport.reply_parser import ReplyParser
from kvstore.client.transport.threads import ThreadJob
from kvstore.client.transport.waiting import IDLE_S_MAX, Waiting

_IDLE_CONNECTIONS_MAX = 256  # For each node. Busier moments open more, and close them again.
_READ_BYTES_MAX = 64 * 1024
_WRITE_BYTES_MAX = 256 * 1024  # Over TLS, a write shows no progress until it is whole.
_LAST_LOOK_S = 0.001
_SOCKETS_ARE_FILES = os.name != "nt"

Run = Callable[[Plan[None], ThreadJob | None], None]


class Connections:
    """Threads share this without a lock: taking from a list and adding to it are atomic."""

    def __init__(self, credentials: Credentials) -> None:
        self._credentials = credentials
        self._pid = os.getpid()
        self._idle: dict[str, list[Connection]] = {}
        self._addresses = AddressOrder()

    def send(self, send: Send, run: Run, job: ThreadJob | None = None) -> Response:
        """`run` is for the request's watchdog."""
        if self._pid != os.getpid():  # Forked: replies on the inherited sockets are the parent's.
            self.close()
            self._pid = os.getpid()
        idle, wait = self._idle.setdefault(send.url, []), _Wait(send, run, job)
        reused = None if send.is_in_time else _take(idle, wait)
        connection = reused or Connection(wait, self._credentials, self._addresses)
        try:
            send.check_time()
            if job is None:
                response = connection.exchange(wait)
            else:
                with job.interruptible(connection.interrupt):
                    response = connection.exchange(wait)
        except BaseException as error:
            connection.close()
            if isinstance(error, NoAnswer):
                self._addresses.note_failure(connection.address)
                if reused:  # Whatever ended it may have ended the others that lay idle with it.
                    self.close()
            raise
        if response.stream:  # The stream now owns the connection.
            return response
        is_wanted = len(idle) < _IDLE_CONNECTIONS_MAX and self._idle.get(send.url) is idle
        if connection.is_reusable and is_wanted:
            connection.idle_since = monotonic()
            idle.append(connection)
        else:
            connection.close()
        return response

    def close(self) -> None:
        """Close the idle connections now, and each of the others when its reply has come."""
        pools, self._idle = self._idle, {}
        for idle in list(pools.values()):
            # Not `_take`: after a fork it would read the parent's reply.
            with suppress(IndexError):
                while True:
                    idle.pop().close()


class _Wait(Waiting):
    """Runs the watchdog on the waiting thread."""

    __slots__ = ("_job", "_run", "_verdict")

    def __init__(self, send: Send, run: Run, job: ThreadJob | None) -> None:
        Waiting.__init__(self, send)
        self._run, self._job = run, job
        self._verdict: NoAnswer | None = None

    def on_silence(self) -> None:
        if self._verdict:
            raise self._verdict
        self.check_deadline()
        try:
            if watchdog := self.send.watchdog:
                self._run(watchdog.check(self.send, self.link), self._job)
        except NoAnswer as verdict:  # The reply may have come while the watchdog was busy.
            self._verdict, self.slice_s = verdict, _LAST_LOOK_S
        else:
            self.slice_s = max(self.next_slice_s(), _LAST_LOOK_S)

    def on_bytes(self, size: int) -> None:
        """Some have been sent or received, and more are to follow."""
        self.on_progress(size)
        self.check_deadline()
        self._verdict = None
        self.slice_s = max(self.next_slice_s(), _LAST_LOOK_S)

    def check_deadline(self) -> None:
        if monotonic() >= self.deadline:
            raise self.link.timed_out(self.send.url)


class Connection:
    def __init__(self, wait: _Wait, credentials: Credentials, order: AddressOrder) -> None:
        parts = urlsplit(wait.send.url)
        self._root = parts.path
        headers = {"Host": parts.netloc} | credentials.headers
        self._headers = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        self._tls = credentials.tls() if parts.scheme == "https" else None
        self._timeout_s = 0.0
        self.is_reusable = False  # Until an exchange has ended cleanly.
        self.idle_since = -inf
        host, port = parts.hostname or "", parts.port or (443 if self._tls else 80)
        try:
            addresses = order.sort(dialing.resolve(host, port, wait), lambda info: info[4][0])
            self.socket, self.address = dialing.connect(addresses, wait)
            self._shake_hands(host, wait, order)
        except (OSError, ValueError) as error:
            raise NoAnswer(wait.send.url, TransportFailure.REFUSED, error) from None
        wait.on_connected(len(addresses) > 1)

    def close(self) -> None:
        self.socket.close()

    def is_open(self) -> bool:
        """Whether an idle connection can be used: it has not ended, and has nothing to read."""
        try:
            if self._tls or not _SOCKETS_ARE_FILES:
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

    def exchange(self, wait: _Wait) -> Response:
        was_used, self.is_reusable = self.is_reusable, False
        send, request_id = wait.send, request_ids.new()
        try:
            sent_whole = self._write(wait, request_id)
            reply = self._read(wait)
            request_ids.check(request_id, reply.header(b"kv-echo"))
            if reply.has_excess and was_used:  # Then the first reply may be the stray one.
                raise ConnectionError("more came than the one reply")
        except (OSError, ValueError) as error:
            raise NoAnswer(send.url, TransportFailure.DROPPED, error) from None
        if send.streams and reply.status == 200:
            return Response(200, b"", None, None, _Stream(send.url, self, reply))
        self.is_reusable = sent_whole and reply.keeps_alive and not reply.has_excess
        response = Response(reply.status, reply.take_body(), reply.header(b"kv-token"))
        if b"kv-context" in reply.headers or b"kv-time" in reply.headers:
            response.context, response.time = reply.header(b"kv-context"), reply.header(b"kv-time")
        if reply.status != 200:
            response.retry_after = reply.header(b"retry-after")
            response.is_echoed = b"kv-echo" in reply.headers
        return response

    def _set_timeout(self, timeout_s: float) -> None:
        if timeout_s != self._timeout_s:  # Setting it is a system call, which gives up the GIL.
            self.socket.settimeout(timeout_s)
            self._timeout_s = timeout_s

    def _patiently(self, wait: _Wait, call: Callable[[Any], Any], argument: object) -> Any:
        """Repeat a call on the socket until it does not time out, or `wait` gives up."""
        while True:
            if wait.slice_s != self._timeout_s:
                self._set_timeout(wait.slice_s)
            try:
                return call(argument)
            except TimeoutError as error:
                if error.errno:  # The system has given the connection up.
                    raise
            wait.on_silence()

    def _shake_hands(self, host: str, wait: _Wait, order: AddressOrder) -> None:
        if not self._tls:
            return
        try:
            self.socket = secure = self._tls.wrap_socket(
                self.socket, server_hostname=host, do_handshake_on_connect=False
            )
            self._patiently(wait, secure.do_handshake, False)
        except BaseException:
            order.note_failure(self.address)
            self.close()
            raise

    def _write(self, wait: _Wait, request_id: str) -> bool:
        send = wait.send
        body = send.body or b""
        head = f"{send.method} {self._root}{send.target} HTTP/1.1\r\n{self._headers}"
        for name, value in send.headers.items():
            head += f"{name}: {value}\r\n"
        head += f"KV-Echo: {request_id}\r\nContent-Length: {len(body)}\r\n\r\n"
        rest: bytes | memoryview = head.encode() + body
        try:
            while (sent := self._patiently(wait, self.socket.send, rest[:_WRITE_BYTES_MAX])) < len(
                rest
            ):
                rest = memoryview(rest)[sent:]
                wait.on_bytes(sent)
        except OSError:  # The node or a proxy may have sent an error before it hung up.
            return False
        return True

    def _read(self, wait: _Wait) -> ReplyParser:
        """The whole reply, or of a stream its head."""
        reply = ReplyParser(wait.send.method)
        while True:
            reply.feed(data := self._patiently(wait, self.socket.recv, _READ_BYTES_MAX))
            if reply.is_whole or (wait.send.streams and reply.status == 200):
                return reply
            wait.on_bytes(len(data))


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


def _take(idle: list[Connection], wait: _Wait) -> Connection | None:
    try:
        while True:
            connection = idle.pop()
            idle_s = monotonic() - connection.idle_since
            if idle_s < IDLE_S_MAX and connection.is_open():
                wait.on_reused(idle_s)
                return connection
            connection.close()
    except IndexError:
        return None
