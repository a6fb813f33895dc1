"""Build the HTTP responses that hold a stored value, JSON or an error."""

from math import ceil

from kvstore.api.errors import KVError, MethodNotAllowed, RateLimited, Unauthenticated, Unavailable
from kvstore.api.operations import ValueType
from kvstore.api.rest import replies
from kvstore.net.http1.response import Response

JSON = b"Content-Type: application/json\r\n"
CONTENT_TYPES = {
    ValueType.TEXT: b"Content-Type: text/plain; charset=utf-8\r\n",
    ValueType.JSON: JSON,
    ValueType.BYTES: b"Content-Type: application/octet-stream\r\n",
}


def json_response(value: object, status: int = 200) -> Response:
    return Response(status, JSON, replies.encode(value))


def error_response(error: KVError, headers: bytes = b"") -> Response:
    if isinstance(error, RateLimited):
        headers += b"Retry-After: %d\r\n" % ceil(error.retry_after)
    elif isinstance(error, Unavailable):
        headers += b"Retry-After: 1\r\n"
    elif isinstance(error, Unauthenticated):
        headers += b"WWW-Authenticate: Bearer\r\n"
    elif isinstance(error, MethodNotAllowed):
        headers += b"Allow: %s\r\n" % error.allowed
    return Response(error.status, JSON + headers, replies.encode(replies.Error.of(error)))
