"""etcd's gRPC API through grpcio, for either store. It has the methods and the JSON of `V3`."""

import json
from contextlib import closing
from queue import SimpleQueue
from urllib.parse import urlsplit

import grpc
from google.protobuf import json_format

from kvstore.frontends.etcd.messages import pb
from kvstore.frontends.etcd.methods import METHODS
from kvstore.net.http2.grpc import HTTP_STATUSES
from tests.frontends.etcd.wire import V3
from tests.wire import PATIENCE_S

_METHODS = {path: each for each in METHODS for path in each.json_paths.split() or [each.grpc_path]}
_RESPONSES = {
    "LeaseGrant": pb.LeaseResponse,
    "LeaseKeepAlive": pb.LeaseResponse,
    "Observe": pb.LeaderResponse,
    "Check": pb.HealthCheckResponse,
}
_OPTIONS = {"grpc.max_receive_message_length": -1, "grpc.enable_http_proxy": 0}


def _request(method, body):
    form = json.loads(body) if isinstance(body, bytes) else body
    request = getattr(pb, method.request)()
    return json_format.ParseDict(form, request, ignore_unknown_fields=True).SerializeToString()


def _response(method, data):
    name = method.grpc_path.rpartition("/")[2]
    kind = _RESPONSES.get(name) or getattr(pb, f"{name}Response", pb.HeaderResponse)
    return json_format.MessageToDict(kind.FromString(data), preserving_proto_field_name=True)


def _failure(error):
    code = error.code().value[0]
    return HTTP_STATUSES[code], {"error": error.details(), "message": error.details(), "code": code}


class Grpc(V3):
    def __init__(self, url, options=(), **metadata):
        self.channel = grpc.insecure_channel(
            urlsplit(url).netloc, [*(_OPTIONS | dict(options)).items()]
        )
        self.settings = {"metadata": tuple(metadata.items()), "timeout": PATIENCE_S}

    def __exit__(self, *error):
        self.channel.close()

    def raw(self, path, data):
        """The response's bytes, or the code and the text of the error."""
        try:
            return self.channel.unary_unary(path)(data, **self.settings)
        except grpc.RpcError as error:
            return error.code().value[0], error.details()

    def open(self, path, body):
        return Stream(self, path, body)

    def call(self, path, body):
        with self.open(path, body) as stream:
            stream.stop_sending()
            message = stream.message()
            if error := message.get("error"):
                return error
            return 200, message if _METHODS[path].streams else message["result"]

    def watch(self, *creates, then=()):
        return Stream(self, "watch", *({"create_request": create} for create in creates), *then)


class Stream(closing):
    """Any call, since on the wire a unary one is a stream of one message each way."""

    def __init__(self, client, path, *bodies):
        super().__init__(self)
        self._method, self._requests = _METHODS[path], SimpleQueue()
        self.send(*bodies)
        start = client.channel.stream_stream(self._method.grpc_path)
        self._responses = start(iter(self._requests.get, None), **client.settings)

    def send(self, *bodies):
        for body in bodies:
            self._requests.put(_request(self._method, body))

    def stop_sending(self):
        self._requests.put(None)

    def close(self):
        self.stop_sending()
        self._responses.cancel()

    def message(self):
        """None at the stream's end."""
        try:
            return {"result": _response(self._method, next(self._responses))}
        except StopIteration:
            return None
        except grpc.RpcError as error:
            return {"error": _failure(error)}

    def result(self):
        message = self.message()
        assert "result" in message, message
        return message["result"]

    def error(self):
        _, reply = self.message()["error"]
        return reply["code"], reply["message"]

    def events(self, count):
        events = []
        while len(events) < count:
            events += self.result()["events"]
        return events
