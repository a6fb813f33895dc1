"""The replies that `blocking_http` leaves to `http.client`: streams, and those of proxies."""

import http.client
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from socket import socket
from typing import TYPE_CHECKING, cast

from kvstore.client.effects import NoAnswer, Response, Send, Silence

if TYPE_CHECKING:
    from kvstore.client.blocking_http import Connection

_READ_BYTES_MAX = 256 * 1024


def read_reply(connection: "Connection", send: Send) -> Response:
    reply = http.client.HTTPResponse(cast(socket, connection))
    with _as_connection_error(reply):
        reply.begin()
        if send.streams and reply.status == 200:
            return Response(200, b"", None, None, BlockingStream(send.url, connection, reply))
        header = reply.getheader
        token, context = header("KV-Token"), header("KV-Context")
        response = Response(reply.status, reply.read(), token, context, time=header("KV-Time"))
    reply.close()
    if reply.will_close:
        connection.close()
    return response


class BlockingStream:
    """One thread reads it. Any may close it."""

    def __init__(self, url: str, connection: "Connection", reply: http.client.HTTPResponse) -> None:
        self.url = url
        self._connection = connection
        self._reply = reply
        self._pid = os.getpid()
        self._reading = threading.RLock()

    def read(self, timeout_s: float) -> bytes:
        if self._pid != os.getpid():
            raise NoAnswer(self.url, Silence.DROPPED, "the stream is the parent process's")
        try:
            with self._reading, _as_connection_error(self._reply):
                self._connection.socket.settimeout(timeout_s)
                return self._reply.read1(_READ_BYTES_MAX)
        except (OSError, ValueError) as error:
            raise NoAnswer(self.url, Silence.DROPPED, error) from None

    def close(self) -> None:
        if self._pid == os.getpid():
            self._connection.interrupt()
            with self._reading:
                self._reply.close()
                self._connection.close()


@contextmanager
def _as_connection_error(reply: http.client.HTTPResponse) -> Iterator[None]:
    """A reply that was interrupted may have lost bytes, so it is closed whatever the cause."""
    try:
        yield
    except BaseException as error:
        reply.close()
        if isinstance(error, http.client.HTTPException):
            raise ConnectionError(str(error)) from None
        if isinstance(error, OverflowError | MemoryError):
            raise ConnectionError("the reply claims a length that cannot be held") from None
        raise
