"""A bare HTTP client, for the rows that `wrk` cannot drive. Both stores get this same one.

It keeps its connection, sends a request in one write, and retries nothing.
"""

import re
from contextlib import suppress
from time import monotonic
from typing import Self
from urllib.parse import urlsplit

from bench.compare.errors import BenchError
from bench.compare.systems.base import REPLY_TIMEOUT_S, Request, connect

_RECEIVE_BYTES = 64 * 1024
_EVENTS_WAIT_S_MAX = 60  # Silence times out sooner, but progress lines are not silence.
_CONTENT_LENGTH = re.compile(rb"\r\nContent-Length: (\d+)")


class _Link:
    def __init__(self, url: str) -> None:
        link = connect(url)
        link.connect()
        self._host, self._socket = urlsplit(url).netloc, link.sock
        self._socket.settimeout(REPLY_TIMEOUT_S)
        self._unread = b""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._socket.close()

    def fileno(self) -> int:
        return int(self._socket.fileno())

    def _receive(self) -> None:
        if not (data := self._socket.recv(_RECEIVE_BYTES)):
            raise BenchError(f"{self._host} hung up after {self._unread[-200:]!r}")
        self._unread += data

    def _read_until(self, end: bytes) -> bytes:
        while end not in self._unread:
            self._receive()
        data, _, self._unread = self._unread.partition(end)
        return data


class Connection(_Link):
    """One request at a time. Raises `BenchError` for a reply that is not the expected success."""

    def call(self, request: Request) -> bytes:
        self.send(request)
        return self.reply()

    def send(self, request: Request) -> None:
        self._request = request
        self._socket.sendall(request.encode(self._host))

    def reply(self) -> bytes:
        head = self._read_until(b"\r\n\r\n")
        if length := _CONTENT_LENGTH.search(head):
            body = self._read(int(length[1]))
        else:
            body = b""
            while size := int(self._read_until(b"\r\n"), 16):
                body += self._read(size + 2)[:-2]
            while self._read_until(b"\r\n"):  # Trailers.
                pass
        self._request.check(int(head[9:12]), body)
        return body

    def _read(self, size: int) -> bytes:
        while len(self._unread) < size:
            self._receive()
        data, self._unread = self._unread[:size], self._unread[size:]
        return data


class Watch(_Link):
    """An open watch. Events are counted by a `marker` that each has once, and are never parsed."""

    def __init__(self, url: str, request: Request, marker: bytes) -> None:
        super().__init__(url)
        self._marker, self._events = marker, 0
        try:
            self._socket.sendall(request.encode(self._host))
            if (head := self._read_until(b"\r\n\r\n"))[9:12] != b"200":
                raise BenchError(f"a watch was refused: {head[:200]!r}")
            self._read_until(request.expect)
        except BaseException:
            self._socket.close()
            raise

    def await_total(self, events: int) -> None:
        """Read until that many events have come since the watch began, and refuse any more."""
        deadline = monotonic() + _EVENTS_WAIT_S_MAX
        with suppress(TimeoutError):
            while self._count() < events and monotonic() < deadline:
                self._receive()
        if self._events != events:
            raise BenchError(f"a watcher got {self._events} events, not {events}")

    def _count(self) -> int:
        self._events += self._unread.count(self._marker)
        self._unread = self._unread[1 - len(self._marker) :]  # It may be the start of one.
        return self._events
