"""etcd's gRPC API with no library between, so that a status is always a node's own verdict."""

import asyncio
from contextlib import asynccontextmanager
from types import SimpleNamespace
from urllib.parse import urlsplit

from ngh2 import NGH2Error

from kvstore.api.errors import HistoryTrimmed, KVError, OutcomeUnknown, Unavailable
from kvstore.frontends.etcd.messages import pb
from kvstore.frontends.etcd.revisions import from_etcd, to_etcd
from kvstore.net.http2.grpc import PREFIX_BYTES, Code, message_end
from tests.net.http2_rig import Client
from tests.net.http2_wire import message

_PATIENCE_MS = 200, 200, 400, 1000
_GRACE_S = 0.2
_ERRORS = {Code.UNAVAILABLE: Unavailable, Code.DEADLINE_EXCEEDED: OutcomeUnknown}


class EtcdClient:
    """Sends each call once, to `node`. The revisions that it takes and gives are ours."""

    def __init__(self, urls, rng):
        self.node = None
        self._urls, self._rng = urls, rng
        self._url = None
        self._idle = {}  # By URL: a connection with no call in progress.
        self._revisions = {None: 0}  # etcd's, by each value that it has read.

    def move(self, node=None):
        urls = self._urls()
        self.node = node if node in urls else self._rng.choice(sorted(urls))
        self._url = urls[self.node]

    async def close(self):
        for link in self._idle.values():
            link.writer.close()

    async def get(self, key):
        request = pb.RangeRequest(key=key.encode(), limit=self._rng.randrange(2))
        for pair in (await self._call("Range", request, pb.RangeResponse)).kvs:
            self._revisions[value := pair.value.decode()] = pair.mod_revision
            return value
        return None

    async def put(self, key, value):
        request = pb.PutRequest(key=key.encode(), value=value.encode())
        await self._call("Put", request, pb.PutResponse)

    async def swap(self, key, old, new):
        """As Kubernetes does: compare the revision of `old`, and put, or else get."""
        key = key.encode()
        request = pb.TxnRequest(
            compare=[{"key": key, "target": "MOD", "mod_revision": self._revisions[old]}],
            success=[{"request_put": {"key": key, "value": new.encode()}}],
            failure=[{"request_range": {"key": key}}],
        )
        return (await self._call("Txn", request, pb.TxnResponse)).succeeded

    async def txn(self, then):
        request = pb.TxnRequest()
        for op in then:
            if op["op"] == "put":
                put = {"key": op["key"].encode(), "value": op["value"].encode()}
                request.success.add(request_put=put)
            else:
                request.success.add(request_delete_range={"key": op["key"].encode()})
        done = await self._call("Txn", request, pb.TxnResponse)
        results = [{"deleted": it.response_delete_range.deleted} for it in done.responses]
        return SimpleNamespace(revision=from_etcd(done.header.revision), results=results)

    async def watch(self, prefix, after, on_response):
        """It asks for progress at once, and again after most responses."""
        create = pb.WatchCreateRequest(key=prefix.encode(), prev_kv=self._rng.random() < 0.5)
        create.range_end = create.key[:-1] + bytes([create.key[-1] + 1])
        create.start_revision = 0 if after is None else to_etcd(after + 1)
        async with self._connection() as link:
            stream = link.open(b"/etcdserverpb.Watch/Watch", *self._metadata())
            link.send(stream, message(pb.WatchRequest(create_request=create).SerializeToString()))
            while True:
                response = pb.WatchResponse.FromString(await _receive(link, stream))
                if response.compact_revision:
                    raise HistoryTrimmed(f"compacted at {response.compact_revision}")
                on_response(create, response)
                if response.created or self._rng.random() < (0.8 if response.events else 0.3):
                    request = pb.WatchRequest(progress_request={})
                    link.send(stream, message(request.SerializeToString()))

    async def _call(self, method, request, kind):
        patience_ms, path = self._rng.choice(_PATIENCE_MS), f"/etcdserverpb.KV/{method}".encode()
        metadata = (b"grpc-timeout", b"%dm" % patience_ms), *self._metadata()
        async with self._connection() as link, asyncio.timeout(patience_ms / 1000 + _GRACE_S):
            stream = link.call(path, request.SerializeToString(), *metadata)
            return kind.FromString(await _receive(link, stream))

    def _metadata(self):
        return self._rng.choice([[], [(b"hasleader", b"true")]])

    @asynccontextmanager
    async def _connection(self):
        """It is used again only if the block ends well."""
        url, address = self._url, urlsplit(self._url)
        try:
            async with asyncio.timeout(1):
                link = self._idle.pop(url, None) or Client(
                    *await asyncio.open_connection(address.hostname, address.port)
                )
        except OSError as error:
            raise Unavailable("could not connect") from error
        try:
            yield link
            self._idle[url] = link
        except (OSError, NGH2Error) as error:
            raise OutcomeUnknown(f"no reply: {type(error).__name__}") from error
        finally:
            if url not in self._idle:
                link.writer.close()


async def _receive(link, stream):
    """The stream's next message. Its end is an error."""
    data, fields = link.data[stream], link.headers[stream]
    await link.until(
        lambda: message_end(data) <= len(data) or b"grpc-status" in fields or stream in link.closed
    )
    if (end := message_end(data)) <= len(data):
        body, data[:end] = bytes(data[PREFIX_BYTES:end]), b""
        return body
    if b"grpc-status" not in fields:
        raise OutcomeUnknown("the stream was reset")
    code, text = await link.status(stream)
    raise _ERRORS.get(code, KVError)(f"code {code}: {text}")
