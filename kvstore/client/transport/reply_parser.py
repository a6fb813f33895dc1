"""Cut one reply out of a connection's bytes. llhttp, through httptools, does the parsing."""

import sys

import httptools

from kvstore.api.limits import HEAD_BYTES_MAX


class ReplyParser:
    """The final reply to one request. The `on_` methods are the parser's callbacks."""

    def __init__(self, method: str) -> None:
        self.status = 0  # Until the head has come.
        self.headers: dict[bytes, bytes] = {}  # Names are in lower case.
        self.is_whole = False
        self.has_excess = False  # Bytes came after it.
        self.keeps_alive = False
        self._is_head = method == "HEAD"
        self._pieces: list[bytes] = []
        self._other_bytes = 0  # Since the last piece of the body. The parser keeps them.
        self._parser = httptools.HttpResponseParser(self)

    def header(self, name: bytes) -> str | None:
        value = self.headers.get(name)
        return None if value is None else value.decode("latin-1").rstrip()

    def take_body(self) -> bytes:
        """What has come of it since the last call."""
        pieces, self._pieces = self._pieces, []
        return b"".join(pieces)

    def feed(self, data: bytes) -> None:
        """No bytes mean that the connection has ended. Raises `ConnectionError`."""
        if not data:
            return self._on_end()
        self._other_bytes += len(data)
        handled = sys.exception()
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserCallbackError as error:
            # Our callbacks raise nothing, so this is from a signal's handler. httptools loses it
            # if the caller is in an `except` block.
            cause = error.__context__
            raise (cause if cause and cause is not handled else KeyboardInterrupt) from None
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            if not self.is_whole:
                raise ConnectionError(f"the reply is not well-formed HTTP: {error}") from None
            self.has_excess = True
        if self.is_whole:
            del self._parser  # It refers back to us.
        elif self._other_bytes > HEAD_BYTES_MAX:
            raise ConnectionError(f"the reply has over {HEAD_BYTES_MAX:,} bytes of headers")

    def on_message_begin(self) -> None:
        self.has_excess = self.is_whole

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:
            self.headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        if self.status:
            return
        if (status := self._parser.get_status_code()) < 200:
            self.headers = {}  # The final reply is still to come.
            return
        self.status = status
        # These have no body whatever their headers say, and a proxy may send one all the same.
        self.is_whole = self._is_head or status in (204, 304)
        self.keeps_alive = self._parser.should_keep_alive() and not self.is_whole

    def on_body(self, piece: bytes) -> None:
        if not self.is_whole:
            self._pieces.append(piece)
            self._other_bytes = 0

    def on_message_complete(self) -> None:
        self.is_whole = self.status != 0

    def _on_end(self) -> None:
        has_length = b"content-length" in self.headers or b"transfer-encoding" in self.headers
        if not self.status or has_length:
            raise ConnectionError("the reply was cut short" if self.status else "it hung up")
        self.is_whole, self.keeps_alive = True, False
