"""Tell a browser from other clients by its first TLS message, the ClientHello.

A browser that is asked for a client certificate offers its user every one that it has, and the
handshake fails with whichever they pick. Servers usually prevent that by naming the CAs that they
accept, which Python's `ssl` cannot do. So browsers are not asked.

A wrong guess lets nobody in: a client that is not asked for a certificate needs a token.
"""

_SESSION_ID_AT = 43  # After the record's and the message's headers, the version and the random.
_DELEGATED_CREDENTIAL = b"\x00\x22"  # The extension of RFC 9345, which Firefox offers.


def is_browser(hello: bytes) -> bool:
    """`hello` may be cut short. What is looked for lies in its first few hundred bytes."""
    _, at = _vector(hello, _SESSION_ID_AT, 1)
    cipher_suites, at = _vector(hello, at, 2)
    if _is_grease(cipher_suites[:2]):
        return True
    _, at = _vector(hello, at, 1)  # The compression methods.
    extensions, _ = _vector(hello, at, 2)
    at = 0
    for _ in range(32):  # No browser sends more.
        if extensions[at : at + 2] == _DELEGATED_CREDENTIAL:
            return True
        _, at = _vector(extensions, at + 2, 2)
    return False


def _vector(data: bytes, at: int, length_bytes: int) -> tuple[bytes, int]:
    """A field that starts with its length, and where the next field begins."""
    start = at + length_bytes
    end = start + int.from_bytes(data[at:start])
    return data[start:end], end


def _is_grease(value: bytes) -> bool:
    """Chromium and Safari put one of the meaningless values of RFC 8701 first in their list."""
    return len(value) == 2 and value[0] == value[1] and value[0] & 0x0F == 0x0A
