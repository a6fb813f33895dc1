"""TLS between a socket's transport and a protocol, which sees the same flow control as without it.

The event loop's own TLS transport cannot stand in. It does not count what it has handed to the
socket's transport, so a large reply that nobody reads never pauses its writer. It encrypts all of a
write at once, so each stalled watcher would hold its own copy. It runs every handshake that is
ready in one turn, keeps connections from their protocol's limits until then, hides why one failed,
and fixes the certificate when the port is opened.
"""

import asyncio
import ssl
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, cast

from kvstore.net.browsers import is_browser

_PIECE_BYTES = 64 * 1024  # OpenSSL's buffers never shrink, so each is given this much at a time.
_RECORD_BYTES = 16 * 1024
_HANDSHAKES_S_MIN, _HANDSHAKES_S_MAX = 0.002, 0.02  # In one turn of the event loop.
_EXPIRY_CHECK_S = 60  # A timer does not follow the wall clock, which may be stepped.
_HANDSHAKE = 0x16  # The first byte of every TLS connection.

Bytes = bytes | bytearray | memoryview


class TlsError(ConnectionError):
    """Given to the protocol's `connection_lost`."""


def reason_of(error: ssl.SSLError) -> str:
    """OpenSSL's words, without its codes and line numbers."""
    words = (getattr(error, "reason", None) or "the handshake failed").lower().replace("_", " ")
    return str(getattr(error, "verify_message", None) or words).rstrip(".")


def _expiry_of(certificate: dict[str, Any]) -> float:
    return ssl.cert_time_to_seconds(certificate["notAfter"])


def _names_in(certificate: dict[str, Any] | None) -> tuple[str, ...]:
    """A resumed session has the certificate of an earlier one, which may have expired since."""
    if not certificate or _expiry_of(certificate) < time.time():
        return ()
    return tuple(name for kind, name in certificate.get("subjectAltName", ()) if kind == "DNS")


class TlsEndpoint:
    """What the connections of one port, or one dialer, share."""

    def __init__(
        self,
        context: Callable[[], ssl.SSLContext],
        plain_reply: Callable[[], bytes] | None = None,
        browser_context: Callable[[], ssl.SSLContext] | None = None,
        ends_at_expiry: bool = False,
    ) -> None:
        """With `ends_at_expiry`, a connection lasts no longer than the other side's certificate."""
        self.ends_at_expiry = ends_at_expiry
        self.context = context
        self.browser_context = browser_context
        self.plain_reply = plain_reply  # For whoever does not speak TLS.
        self.buffer = memoryview(bytearray(_PIECE_BYTES))
        self._handshakes: deque[Callable[[], None]] = deque()

    def queue_handshake(self, step: Callable[[], None]) -> None:
        """Handshakes queue, so that many new clients at once cannot hold up the event loop."""
        self._handshakes.append(step)
        if len(self._handshakes) == 1:
            asyncio.get_running_loop().call_soon(self._run_handshakes, time.monotonic())

    def _run_handshakes(self, since: float) -> None:
        """Run for about as long as the loop's other work took, so a busy node still admits some."""
        now = time.monotonic()
        until = now + min(max(now - since, _HANDSHAKES_S_MIN), _HANDSHAKES_S_MAX)
        try:
            while self._handshakes:
                self._handshakes.popleft()()
                if time.monotonic() >= until:
                    break
        finally:
            if self._handshakes:
                asyncio.get_running_loop().call_soon(self._run_handshakes, time.monotonic())


class TlsTransport(asyncio.BufferedProtocol, asyncio.Transport):
    """The socket's protocol, and the transport of `protocol`.

    With `expected`, the name that the other side must prove, this is the client side.

    `protocol` is connected at once, so its limits and timeouts cover the handshake. It is given no
    byte, and none of its own is sent, until that has succeeded.
    """

    def __init__(
        self, endpoint: TlsEndpoint, protocol: asyncio.BaseProtocol, expected: str | None = None
    ) -> None:
        self._endpoint = endpoint
        self._protocol = protocol
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._ssl = endpoint.context().wrap_bio(
            self._incoming, self._outgoing, not expected, expected
        )
        self.handshake_ended = asyncio.Event()  # Set on success, or when the connection is lost.
        self._secure = False  # Whether the handshake has succeeded.
        self._handshake_begun = bool(expected)
        self._peer_names: tuple[str, ...] = ()
        self._expiry_check: asyncio.TimerHandle | None = None
        self._reading = True
        self._blocked = False  # The socket's transport has asked for a pause.
        self._unsent: deque[memoryview] = deque()  # Encrypted only as the socket takes it.
        self._unsent_bytes = 0
        self._ending: Callable[[], None] | None = None  # To run after the last byte is sent.
        self._closing = False
        self._raw_has_ended = False  # The socket has nothing more, though `_incoming` may.
        self._error: TlsError | None = None

    # What the protocol calls.

    def write(self, data: Bytes) -> None:
        if self._ending or not data:
            return
        if self._secure and not self._blocked and not self._unsent and len(data) <= _PIECE_BYTES:
            self._send(data)
        else:
            self._unsent.append(memoryview(data))
            self._unsent_bytes += len(data)
            self._flush()

    def writelines(self, pieces: Iterable[Bytes]) -> None:
        small: list[Bytes] = []  # Joined, so that they share a record and a system call.
        for piece in pieces:
            if len(piece) < _RECORD_BYTES:
                small.append(piece)
            else:
                self.write(b"".join(small))
                self.write(piece)
                small.clear()
        self.write(b"".join(small))

    def get_write_buffer_size(self) -> int:
        return self._unsent_bytes + self._raw.get_write_buffer_size()

    def set_write_buffer_limits(self, high: int | None = None, low: int | None = None) -> None:
        self._raw.set_write_buffer_limits(high, low)

    def can_write_eof(self) -> bool:
        return True

    def write_eof(self) -> None:
        if not self._ending:
            self._ending = self._raw.write_eof
            self._flush()

    def close(self) -> None:
        if not self._closing:
            self._closing, self._ending = True, self._raw.close
            self._flush()
        if not self._secure:
            self._raw.close()

    def abort(self) -> None:
        self._raw.abort()

    def is_closing(self) -> bool:
        return self._closing or self._raw.is_closing()

    def pause_reading(self) -> None:
        self._reading = False
        self._raw.pause_reading()

    def resume_reading(self) -> None:
        self._reading = True
        asyncio.get_running_loop().call_soon(self._continue_reading)

    def set_protocol(self, protocol: asyncio.BaseProtocol) -> None:
        self._protocol = protocol

    def get_extra_info(self, name: str, default: Any = None) -> Any:
        if name == "peer_names":  # The DNS names in the other side's verified certificate, if any.
            return self._peer_names
        return self._raw.get_extra_info(name, default)

    # What the event loop calls.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._raw = cast(asyncio.Transport, transport)
        self._protocol.connection_made(self)
        if self._handshake_begun:
            self._handshake()

    def get_buffer(self, size_hint: int) -> memoryview:
        return self._endpoint.buffer

    def buffer_updated(self, size: int) -> None:
        data = self._endpoint.buffer[:size]
        if self._secure:
            if not self._ending:
                self._incoming.write(data)
                self._deliver()
        elif self._error:
            return
        elif self._handshake_begun or data[0] == _HANDSHAKE:
            if not self._handshake_begun:
                self._begin_handshake(bytes(data))
            self._incoming.write(data)
            self._raw.pause_reading()
            self._endpoint.queue_handshake(self._handshake)
        else:
            self._refuse_plain()

    def eof_received(self) -> bool:
        self._raw_has_ended = True
        if self._secure and not self._ending:
            self._deliver()
        else:
            self.close()
        return True

    def pause_writing(self) -> None:
        self._blocked = True
        self._protocol.pause_writing()

    def resume_writing(self) -> None:
        self._blocked = False
        self._flush()
        if not self._blocked:
            self._protocol.resume_writing()

    def connection_lost(self, error: Exception | None) -> None:
        self._unsent.clear()
        self._unsent_bytes, self._ending = 0, None
        self.handshake_ended.set()
        if self._expiry_check:
            self._expiry_check.cancel()
        # Break the reference cycle with the protocol, because the garbage collector runs rarely.
        protocol, self._protocol = self._protocol, asyncio.Protocol()
        protocol.connection_lost(self._error or error)

    # Between the two.

    def _begin_handshake(self, hello: bytes) -> None:
        self._handshake_begun = True
        if (context := self._endpoint.browser_context) and is_browser(hello):
            self._ssl = context().wrap_bio(self._incoming, self._outgoing, server_side=True)

    def _handshake(self) -> None:
        if self.is_closing():
            return
        try:
            with suppress(ssl.SSLWantReadError):
                self._ssl.do_handshake()
                self._secure = True
        except ssl.SSLError as error:
            self._fail(reason_of(error), self._outgoing.read())
            return
        self._raw.write(self._outgoing.read())
        if self._secure:
            self._peer_names = _names_in(certificate := self._ssl.getpeercert())
            if certificate and self._peer_names and self._endpoint.ends_at_expiry:
                self._end_at(_expiry_of(certificate))
            self.handshake_ended.set()
            self._flush()
        self._continue_reading()

    def _end_at(self, unix_s: float) -> None:
        """A refusal of each request would leave watches running, and would not make a client that
        has a new certificate present it."""
        if (left_s := unix_s - time.time()) < 0:
            self.abort()
        else:
            wait_s = min(left_s, _EXPIRY_CHECK_S)
            self._expiry_check = asyncio.get_running_loop().call_later(wait_s, self._end_at, unix_s)

    def _continue_reading(self) -> None:
        if self._secure:
            self._deliver()
        if self._reading and not self._raw.is_closing():
            self._raw.resume_reading()

    def _deliver(self) -> None:
        """Hand over all that has arrived, unless the protocol asks for a pause."""
        while self._reading and not self._ending and not self._raw.is_closing():
            protocol = self._protocol
            buffered = protocol if isinstance(protocol, asyncio.BufferedProtocol) else None
            buffer = memoryview(buffered.get_buffer(-1)) if buffered else self._endpoint.buffer
            size, ended = self._decrypt_into(buffer)
            if size and buffered:
                buffered.buffer_updated(size)
            elif size:
                cast(asyncio.Protocol, protocol).data_received(bytes(buffer[:size]))
            if ended or (self._raw_has_ended and size < len(buffer)):
                self._deliver_eof()
            if size < len(buffer):
                break

    def _deliver_eof(self) -> None:
        """As without TLS, the protocol says whether it has more to write."""
        if self._ending or not cast(asyncio.Protocol, self._protocol).eof_received():
            self.close()

    def _decrypt_into(self, buffer: memoryview) -> tuple[int, bool]:
        """Returns the size, and whether the other side has said that it is done."""
        size = 0
        try:
            # Asking first spares an exception for each request.
            while size < len(buffer) and (self._incoming.pending or self._ssl.pending()):
                read: Any = self._ssl.read  # Given a buffer, it returns a count.
                if not (count := read(len(buffer) - size, buffer[size:] if size else buffer)):
                    return size, True
                size += count
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLError as error:
            self._fail(reason_of(error), self._outgoing.read())
            return 0, False
        # Before TLS 1.3, a read produces output only to refuse a renegotiation. Nothing would send
        # those refusals, so they would pile up in memory.
        if self._outgoing.pending and self._ssl.version() != "TLSv1.3":
            self._fail("it asked to renegotiate", self._outgoing.read())
            return 0, False
        return size, False

    def _flush(self) -> None:
        """Encrypt and send while the socket takes more. After the last byte, end it if asked."""
        unsent = self._unsent
        while self._secure and unsent and not self._blocked and not self._raw.is_closing():
            data = unsent.popleft()
            if len(data) > _PIECE_BYTES:
                unsent.appendleft(data[_PIECE_BYTES:])
            self._unsent_bytes -= len(piece := data[:_PIECE_BYTES])
            self._send(piece)
        if self._secure and self._ending and not unsent and not self._raw.is_closing():
            with suppress(ssl.SSLError):  # It raises since the other side has yet to close.
                self._ssl.unwrap()
            if close_notify := self._outgoing.read():
                self._raw.write(close_notify)
            if not self._raw.is_closing():
                self._ending()

    def _send(self, data: Bytes) -> None:
        if self._raw.is_closing():
            return
        try:
            self._ssl.write(data)
        except ssl.SSLError as error:
            self._fail(reason_of(error), b"")
        else:
            self._raw.write(self._outgoing.read())

    def _refuse_plain(self) -> None:
        self._error = TlsError("it does not use TLS")
        if self._endpoint.plain_reply:  # Closing with its body unread would reset the connection.
            self._raw.write(self._endpoint.plain_reply())
            if not self._raw.is_closing():
                self._raw.write_eof()
        else:
            self._raw.close()

    def _fail(self, reason: str, alert: bytes) -> None:
        self._error = TlsError(reason)
        self._raw.write(alert)
        self._raw.close()
