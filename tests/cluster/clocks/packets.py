"""What an NTP server says, laid out as in RFC 5905, figure 8, and not by the client's code."""


def answer(request, unix_ms, *, held_ms=0, leap=0, mode=4, stratum=2, code=b"\0" * 4, doubt_s=0):
    precision = -20
    header = bytes([leap << 6 | 4 << 3 | mode, stratum, 0, precision % 256])
    root = bytes(4) + int(doubt_s * 65536).to_bytes(4)
    received, sent = _timestamp(unix_ms), _timestamp(unix_ms + held_ms)
    return header + root + code + received + request[40:48] + received + sent


def _timestamp(unix_ms):
    return ((round(unix_ms * 2**32 / 1000) + (2_208_988_800 << 32)) % 2**64).to_bytes(8)
