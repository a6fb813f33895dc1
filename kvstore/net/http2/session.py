"""One connection's HTTP/2 state. It is all of the server that knows ngh2, and it does no I/O.

libnghttp2 validates frames, answers pings and settings, and keeps to the client's windows. It reads
all that it is given before we hear of any of it, so a stream may be gone by the time that we answer
it. What is sent to such a stream is dropped, and `Listener.on_closed` follows.

The binding is young, so its version is pinned.
"""

import struct
from collections.abc import Sequence
from contextlib import suppress
from typing import Protocol

import ngh2
from ngh2 import DataReceived, ErrorCode, NGH2Error, RequestReceived, Setting, StreamClosed

from kvstore.api import limits

Fields = Sequence[tuple[bytes, bytes]]

_SLICE_BYTES = 8192  # Parsed at once. Decoded headers can be a thousand times their bytes.
_CONFIGURATION = ngh2.Configuration(
    auto_window_update=False,
    max_inbound_header_list_size=limits.METADATA_BYTES_MAX,
    max_inbound_header_count=limits.HEADERS_MAX,
    max_outbound_ack=8192,  # The protocol stops reading long before, so no client meets this.
    stream_reset_rate_limit=(1 << 40, 0),  # The protocol counts them, since it knows which matter.
)
_SETTINGS = {
    Setting.MAX_CONCURRENT_STREAMS: limits.STREAMS_MAX,
    Setting.INITIAL_WINDOW_SIZE: limits.STREAM_BUFFER_BYTES,
    Setting.MAX_HEADER_LIST_SIZE: limits.METADATA_BYTES_MAX,
    Setting.NO_RFC7540_PRIORITIES: 1,  # Without this, `take_turns` has no effect.
}
# Only streams have a window that matters, so that those which wait cannot hold up the others.
_CONNECTION_WINDOW_BYTES = 1 << 30
_IN_TURNS = ngh2.Priority(incremental=True)
_GOAWAY, _LAST_STREAM_ID = 0x7, (1 << 31) - 1


class Listener(Protocol):
    def on_request(self, stream_id: int, fields: Fields, ended: bool) -> None: ...
    def on_data(self, stream_id: int, data: bytes, ended: bool) -> None: ...
    def on_reset(self, stream_id: int) -> None: ...
    def on_closed(self, stream_id: int) -> None: ...
    def on_window(self, stream_id: int) -> None: ...
    def on_settings(self) -> None: ...


class Session:
    def __init__(self) -> None:
        self._engine = engine = ngh2.Connection(ngh2.Role.SERVER, _CONFIGURATION)
        engine.initiate_connection(_SETTINGS)
        engine.set_local_window_size(_CONNECTION_WINDOW_BYTES)
        self.has_ended = False  # Close the socket after the next `output`.
        self._last_frame: bytes | None = None  # Sent in place of all that the engine has queued.
        self._may_be_mid_frame = False

    def receive(self, data: memoryview, listener: Listener) -> int:
        """Tell the listener what these bytes say. Returns the number of events."""
        count = 0
        for start in range(0, len(data), _SLICE_BYTES):
            if self.has_ended:
                break
            try:
                self._engine.receive_data(data[start : start + _SLICE_BYTES])
            except ngh2.DenialOfServiceError as error:
                self.end_as_over_limit(str(error))
            except (NGH2Error, ValueError) as error:
                self._end(ErrorCode.PROTOCOL_ERROR, str(error))
            else:
                count += self._report(listener)
        return count

    def output(self, bytes_max: int, listener: Listener) -> bytes:
        """The next bytes for the socket. The listener hears of the streams that they close."""
        if self._last_frame is not None:
            return self._last_frame
        data = self._engine.data_to_send(bytes_max)
        self._may_be_mid_frame = len(data) == bytes_max
        self._report(listener)
        return data

    def send(
        self, stream_id: int, headers: Fields | None, data: bytes, trailers: Fields | None
    ) -> None:
        """Queue the next parts of a reply."""
        engine = self._engine
        try:
            if headers:
                engine.send_response(stream_id, headers)
            if data:
                engine.send_data(stream_id, data)
            if trailers:
                engine.send_trailers(stream_id, trailers)
        except NGH2Error:
            pass

    def send_data(self, stream_id: int, first: bytes, second: bytes) -> None:
        """Neither piece is copied until it is sent."""
        try:
            self._engine.send_data(stream_id, first)
            self._engine.send_data(stream_id, second)
        except NGH2Error:
            pass

    def respond(self, stream_id: int, headers: Fields, body: bytes = b"") -> None:
        """Queue a whole reply that has no trailers."""
        with suppress(NGH2Error):
            self._engine.send_response(stream_id, headers, end_stream=not body)
            if body:
                self._engine.send_data(stream_id, body, end_stream=True)

    def acknowledge(self, stream_id: int, size: int) -> None:
        """Let the client send that much more. Each byte that arrives needs this in the end."""
        try:  # noqa: SIM105 (`suppress` would cost more than the call.)
            self._engine.acknowledge_received_data(size, stream_id)
        except NGH2Error:
            pass

    def take_turns(self, stream_id: int) -> None:
        """Interleave this stream's frames with others'. By default the oldest stream goes first."""
        with suppress(NGH2Error):
            self._engine.set_stream_priority(stream_id, _IN_TURNS, ignore_client_signal=True)

    def unsent_bytes(self, stream_id: int) -> int:
        return self._engine.queued_body_size(stream_id)

    def has_window(self, stream_id: int) -> bool:
        try:
            return self._engine.stream_remote_window_size(stream_id) > 0
        except NGH2Error:
            return False

    def refuse(self, stream_id: int) -> None:
        """Tell the client that nothing was done, so that it may send the request again."""
        with suppress(NGH2Error):
            self._engine.reset_stream(stream_id, ErrorCode.REFUSED_STREAM)

    def reset(self, stream_id: int) -> None:
        """etcd's client resumes a watch after this error code, and not after a cancellation."""
        with suppress(NGH2Error):
            self._engine.reset_stream(stream_id, ErrorCode.INTERNAL_ERROR)

    def announce_shutdown(self) -> None:
        """Ask for no more requests. Those on their way are still taken."""
        with suppress(NGH2Error):
            self._engine.send_shutdown_notice()

    def shut_down(self) -> None:
        """Take no more requests. The session ends when its last stream has closed."""
        with suppress(NGH2Error):
            self._engine.send_goaway()

    def end_as_over_limit(self, why: str) -> None:
        self._end(ErrorCode.ENHANCE_YOUR_CALM, why)

    def _report(self, listener: Listener) -> int:
        events = self._engine.events()
        for event in events:
            if type(event) is DataReceived:
                listener.on_data(event.stream_id, event.data, event.end_stream)
            elif type(event) is RequestReceived:
                listener.on_request(event.stream_id, event.headers, event.end_stream)
            elif type(event) is StreamClosed:
                listener.on_closed(event.stream_id)
            elif type(event) is ngh2.StreamReset:
                listener.on_reset(event.stream_id)
            elif type(event) is ngh2.WindowUpdated:
                listener.on_window(event.stream_id)
            elif type(event) is ngh2.TrailersReceived:
                listener.on_data(event.stream_id, b"", True)
            elif type(event) is ngh2.SettingsReceived:
                listener.on_settings()
            elif type(event) is ngh2.ConnectionClosed:
                self.has_ended = True
        return len(events)

    def _end(self, code: ErrorCode, why: str) -> None:
        """After most errors the engine sends a GOAWAY. Once it has raised, it can send nothing."""
        payload = struct.pack(">II", _LAST_STREAM_ID, code) + why.encode()
        frame = len(payload).to_bytes(3) + struct.pack(">BBI", _GOAWAY, 0, 0) + payload
        self.has_ended, self._last_frame = True, b"" if self._may_be_mid_frame else frame
