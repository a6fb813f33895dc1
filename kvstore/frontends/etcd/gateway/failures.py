"""An error as the gateway writes it: as a whole reply, or within a stream."""

from typing import Any

from kvstore.api.errors import KVError
from kvstore.frontends.etcd.errors import translate
from kvstore.frontends.responses import json_response
from kvstore.net.http1.response import Response
from kvstore.net.http2.grpc import HTTP_STATUSES, Code


def render(error: KVError) -> Response:
    code, text = translate(error)
    response = json_response({"error": text, "message": text, "code": code}, HTTP_STATUSES[code])
    if code is Code.UNAUTHENTICATED:
        response.headers += b"WWW-Authenticate: Bearer\r\n"
    return response


def in_stream(error: KVError) -> dict[str, Any]:
    code, text = translate(error)
    return {"error": {"grpc_code": code, "http_code": HTTP_STATUSES[code], "message": text}}
