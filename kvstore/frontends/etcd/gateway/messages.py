"""How a watch is written for etcd's clients: a JSON message on a line, with whole revisions."""

from kvstore.api.errors import KVError
from kvstore.frontends.etcd.gateway import failures, shapes
from kvstore.frontends.etcd.gateway.shapes import Json
from kvstore.frontends.etcd.revisions import to_etcd
from kvstore.service.service import Service
from kvstore.watches.messages import Event, Message


def encode_event(event: Event) -> bytes:
    if (record := event.record).version:
        shown: Json = {"kv": shapes.pair(record)}
    else:
        deleted = {"key": shapes.base64(record.key), "mod_revision": str(to_etcd(record.revision))}
        shown = {"type": "DELETE", "kv": deleted}
    if event.previous:
        shown["prev_kv"] = shapes.pair(event.previous)
    return shapes.encode(shown)


class JsonCodec:
    """A `WatchCodec`."""

    def __init__(self, service: Service) -> None:
        self._service = service

    def events(self, watch_id: int, message: Message) -> bytes:
        data = b",".join([event.encoded(encode_event) for event in message.events])
        if message.is_first_part:
            fields = shapes.encode(self._result(watch_id, message.revision))[:-1]
            data = b'{"result":%s,"events":[%s' % (fields, data)
        elif data:
            data = b"," + data
        return data + b"]}}\n" if message.is_last_part else data

    def notice(self, watch_id: int, revision: int, **fields: bool | str) -> bytes:
        return shapes.encode({"result": self._result(watch_id, revision) | fields}) + b"\n"

    def compacted(self, watch_id: int, oldest: int) -> bytes:
        compact_revision = str(to_etcd(oldest))
        return self.notice(watch_id, oldest - 1, canceled=True, compact_revision=compact_revision)

    def failure(self, error: KVError) -> bytes:
        return shapes.encode(failures.in_stream(error)) + b"\n"

    def _result(self, watch_id: int, revision: int) -> Json:
        result: Json = {"header": shapes.header(self._service, revision)}
        if watch_id:
            result["watch_id"] = str(watch_id)
        return result
