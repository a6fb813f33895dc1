"""HTTP/2 frames made by hand, which no library would send, and a handler to send them to."""

import struct

from kvstore.net.http2.grpc import Code, GrpcError

DATA, HEADERS, RESET, SETTINGS, PING, GOAWAY, WINDOW, CONTINUATION = 0, 1, 3, 4, 6, 7, 8, 9
END_STREAM, END_HEADERS = 1, 4


def frame(kind, stream=0, payload=b"", flags=0):
    return len(payload).to_bytes(3) + struct.pack(">BBI", kind, flags, stream) + payload


def frames_in(data):
    """The kind, stream and payload of each whole frame."""
    at = 0
    while at + 9 + (size := int.from_bytes(data[at : at + 3])) <= len(data):
        kind, _, stream = struct.unpack_from(">BBI", data, at + 3)
        yield kind, stream, bytes(data[at + 9 : at + 9 + size])
        at += 9 + size


def fields(path, *more):
    first = {b":method": b"POST", b":scheme": b"http", b":path": path, b":authority": b"node"}
    return list((first | {b"content-type": b"application/grpc"} | dict(more)).items())


def request(stream, path, *more):
    literals = [b"\0%c%b%c%b" % (len(n), n, len(v), v) for n, v in fields(path, *more)]
    return frame(HEADERS, stream, b"".join(literals), END_HEADERS)


def message(body):
    return struct.pack(">BI", 0, len(body)) + body


def call(stream, path, body, *more):
    return request(stream, path, *more) + frame(DATA, stream, message(body), END_STREAM)


def reset(stream):
    return frame(RESET, stream, (8).to_bytes(4))


PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(SETTINGS)


async def handle(call):
    """`/echo` and `/chat` return what they get, `/zeros` that many bytes, and `/wait` nothing."""
    if call.path == b"/echo":
        return await call.receive()
    if call.path == b"/zeros":
        return bytes(int(await call.receive() or 0))
    if call.path == b"/chat":
        call.open_stream()
        while (received := await call.receive()) is not None:
            call.send(received)
            while call.blocked:
                await call.change
    elif call.path == b"/wait":
        call.open_stream()
        while call.is_open:
            await call.change
    else:
        raise GrpcError(Code.UNIMPLEMENTED, "there is no such method: 100% süre")
