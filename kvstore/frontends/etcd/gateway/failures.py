"""An error as the gateway writes it: as a whole reply, or within a stream."""

from typing import Any

from kvstore.api.errors import KVError
from kvstore.frontends.etcd.errors import Code, translate
from kvstore.frontends.responses import json_response
from kvstore.net.http1.response import Response

_STATUSES = {
    Code.UNKNOWN: 500,
    Code.INVALID_ARGUMENT: 400,
    Code.DEADLINE_EXCEEDED: 504,
    Code.NOT_FOUND: 404,
    Code.PERMISSION_DENIED: 403,
    Code.RESOURCE_EXHAUSTED: 429,
    Code.FAILED_PRECONDITION: 412,
    Code.OUT_OF_RANGE: 400,
    Code.UNIMPLEMENTED: 501,
    Code.UNAVAILABLE: 503,
    Code.UNAUTHENTICATED: 401,
}


def render(error: KVError) -> Response:
    code, text = translate(error)
    return json_response({"error": text, "message": text, "code": code}, _STATUSES[code])


def in_stream(error: KVError) -> dict[str, Any]:
    code, text = translate(error)
    return {"error": {"grpc_code": code, "http_code": _STATUSES[code], "message": text}}
