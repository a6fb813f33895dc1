"""A blocking gRPC client on one connection, which makes one unary call at a time."""

import socket
import ssl
from urllib.parse import unquote

import ngh2

from kvstore.api.addresses import Address
from kvstore.net.http2.grpc import PREFIX, PREFIX_BYTES, Code, GrpcError
from kvstore.net.http2.session import Fields

_CONNECT_TIMEOUT_S = 5
_WINDOW_BYTES = 16 << 20
_READ_BYTES = 1 << 20


class GrpcClient:
    """Its methods raise `OSError` if the connection fails, or the other end does not speak gRPC."""

    def __init__(self, address: Address, tls: ssl.SSLContext | None) -> None:
        self._socket = socket.create_connection(address, _CONNECT_TIMEOUT_S)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if tls:
            tls.set_alpn_protocols(["h2"])
            self._socket = tls.wrap_socket(self._socket, server_hostname=address.host)
        self._target = (
            (b":scheme", b"https" if tls else b"http"),
            (b":authority", str(address).encode()),
        )
        self._engine = ngh2.Connection(ngh2.Role.CLIENT)
        self._engine.initiate_connection({ngh2.Setting.INITIAL_WINDOW_SIZE: _WINDOW_BYTES})
        self._engine.set_local_window_size(_WINDOW_BYTES)

    def close(self) -> None:
        self._socket.close()

    def call(
        self, path: str, request: bytes, metadata: Fields, silence_s: float, reply_bytes_max: int
    ) -> bytes:
        """Returns the reply's message. Raises `GrpcError`, also for one that is too large."""
        self._socket.settimeout(silence_s)
        head = (b":method", b"POST"), (b":path", path.encode()), *self._target
        kind = (b"content-type", b"application/grpc"), (b"te", b"trailers")
        try:
            stream_id = self._engine.send_request((*head, *kind, *metadata))
            message = PREFIX.pack(0, len(request)) + request
            self._engine.send_data(stream_id, message, end_stream=True)
            fields, body = self._receive(stream_id, reply_bytes_max)
        except ngh2.NGH2Error as error:
            raise ConnectionError(f"HTTP/2 failed: {error}") from None
        if not (status := fields.get(b"grpc-status", b"")).isdigit():
            raise ConnectionError("its reply has no gRPC status")
        if int(status) != Code.OK:
            raise GrpcError(int(status), unquote(fields.get(b"grpc-message", b"")))
        if not body.startswith(PREFIX.pack(0, max(len(body) - PREFIX_BYTES, 0))):
            raise ConnectionError("its reply is not one whole message")
        return bytes(memoryview(body)[PREFIX_BYTES:])

    def _receive(self, stream_id: int, bytes_max: int) -> tuple[dict[bytes, bytes], bytearray]:
        """The reply's headers and trailers together, and its body."""
        engine, fields, body = self._engine, dict[bytes, bytes](), bytearray()
        while True:
            self._socket.sendall(engine.data_to_send())
            if not (data := self._socket.recv(_READ_BYTES)):
                raise ConnectionError("it closed the connection")
            engine.receive_data(data)
            for event in engine.events():
                match event:
                    case ngh2.DataReceived() if event.stream_id == stream_id:
                        body += event.data
                    case ngh2.ResponseReceived() | ngh2.TrailersReceived():
                        if event.stream_id == stream_id:
                            fields.update(event.headers)
                    case ngh2.StreamClosed() if event.stream_id == stream_id:
                        return fields, body
                    case ngh2.ConnectionClosed():
                        raise ConnectionError("it does not speak HTTP/2, or ended the session")
            if len(body) > bytes_max:
                engine.reset_stream(stream_id)
                raise GrpcError(Code.RESOURCE_EXHAUSTED, f"a reply is over {bytes_max:,} bytes")
