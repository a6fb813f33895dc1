"""Tell one story to both clients, and lose their messages on purpose."""

import asyncio
import http.client
import json
import select
import socket
import socketserver
import threading
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import closing, contextmanager, suppress
from functools import wraps
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from inspect import isawaitable
from typing import NamedTuple
from urllib.parse import urlsplit

from kvstore import AsyncWatch

PATIENCE_S = 60


def eventually(holds):
    deadline = time.monotonic() + PATIENCE_S
    while not holds():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


def claims(url, lock):
    """The labels of a lock's holders, and its waiters' fences by their labels."""
    found = shown(url, f"/v1/locks/{lock}")
    waiters = {claim["holder"]: claim["fence"] for claim in found["waiters"]}
    return [claim["holder"] for claim in found["holders"]], waiters


class Awaited:
    """Gives an `AsyncClient`, or its transaction, the face of a blocking one."""

    def __init__(self, target, loop):
        self._target, self._loop = target, loop

    def __getattr__(self, name):
        if not callable(member := getattr(self._target, name)):
            return member

        def call(*arguments, **options):
            result = member(*arguments, **options)
            if isinstance(result, AsyncWatch):
                return Awaited(self._wait(result.__aenter__()), self._loop)
            if isinstance(result, AsyncIterator):
                return iter(lambda: self._wait(anext(result, None)), None)
            return self._wait(result) if isawaitable(result) else result

        return call

    def __iter__(self):
        return self

    def __next__(self):
        if (item := self._wait(anext(self._target, None))) is None:
            raise StopIteration
        return item

    def transact(self, function, *arguments, **options):
        @wraps(function)
        async def on_a_thread(tx):
            return await asyncio.to_thread(function, Awaited(tx, self._loop))

        return self._wait(self._target.transact(on_a_thread, *arguments, **options))

    def session(self, *arguments, **options):
        return Awaited(self._target.session(*arguments, **options), self._loop)

    def transaction(self, *arguments, **options):
        return self._block(self._target.transaction(*arguments, **options))

    def lease(self, *arguments, **options):
        return self._block(self._target.lease(*arguments, **options), self._with_blocking_wait)

    def lock(self, *arguments, **options):
        return self._block(self._target.lock(*arguments, **options), self._with_blocking_wait)

    def _with_blocking_wait(self, handle):
        handle.lost = Awaited(handle.lost, self._loop)
        return handle

    @contextmanager
    def _block(self, block, adapt=None):
        entered = self._wait(block.__aenter__())
        try:
            yield adapt(entered) if adapt else Awaited(entered, self._loop)
        except Exception as error:
            self._wait(block.__aexit__(type(error), error, error.__traceback__))
            raise
        self._wait(block.__aexit__(None, None, None))

    def _wait(self, awaitable):
        async def wait():
            return await awaitable

        return asyncio.run_coroutine_threadsafe(wait(), self._loop).result(PATIENCE_S)


class Seen(NamedTuple):
    method: str
    path: str
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


def deliver(forward):
    return forward()


def lose_reply(forward):
    forward()


def lose_request(forward):
    pass


def refuse(status, code, **details):
    body = json.dumps({"error": {"code": code, "message": code, **details}}).encode()
    return lambda forward: (status, {}, body)


class Proxy(ThreadingHTTPServer):
    """Stands before a node. Each request meets the next fate in `script`, or else `then`."""

    def __init__(self, url):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.target = url
        self.script, self.then, self.seen = [], deliver, []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()

    def forward(self, seen):
        with closing(http.client.HTTPConnection(urlsplit(self.target).netloc)) as connection:
            connection.request(seen.method, seen.path, seen.body, seen.headers)
            reply = connection.getresponse()
            # HAProxy puts the names in lower case.
            found = [(name.title(), text) for name, text in reply.getheaders()]
            ours = {"KV" + name[2:]: text for name, text in found if name.startswith("Kv-")}
            return reply.status, ours, reply.read()


class _Relay(BaseHTTPRequestHandler):
    def relay(self):
        proxy, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        proxy.seen.append(seen := Seen(self.command, self.path, dict(self.headers), body))
        fate = proxy.script.pop(0) if proxy.script else proxy.then
        if isinstance(reply := fate(lambda: proxy.forward(seen)), bytes):
            self.wfile.write(reply)
        elif isinstance(reply, Iterator):
            for piece in reply:
                self.wfile.write(piece)
        elif reply:
            status, headers, body = reply
            self.send_response(status)
            for header in (headers | {"Content-Length": len(body)}).items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)

    do_GET = do_PUT = do_POST = do_DELETE = relay

    def log_message(self, *_):
        pass


class Balancer(socketserver.ThreadingTCPServer):
    """Passes bytes on to a node, each reply after `delay_s`. It can forget its connections."""

    daemon_threads, request_queue_size = True, 64

    def __init__(self, url, delay_s=0):
        super().__init__(("127.0.0.1", 0), _Pipe)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.target, self.delay_s = urlsplit(url), delay_s
        self.known, self.requests = set(), []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def forget(self):
        """From now on, what comes on the open connections is dropped without a word."""
        self.known.clear()

    def count(self, text):
        return sum(text in request for request in self.requests)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Pipe(socketserver.BaseRequestHandler):
    def handle(self):
        balancer, client = self.server, self.request
        balancer.known.add(client)
        address = balancer.target.hostname, balancer.target.port
        with suppress(OSError), socket.create_connection(address) as node:
            while data := (source := select.select([client, node], [], [])[0][0]).recv(65536):
                if client not in balancer.known:
                    continue
                if source is client:
                    balancer.requests.append(data)
                    node.sendall(data)
                else:
                    time.sleep(balancer.delay_s)
                    client.sendall(data)


@contextmanager
def hung_url(host="127.0.0.1", port=0):
    """A port that takes connections, and never answers."""
    with socket.create_server((host, port)) as listener:
        yield f"http://{host}:{listener.getsockname()[1]}"


def shown(url, path):
    with closing(http.client.HTTPConnection(urlsplit(url).netloc)) as connection:
        connection.request("GET", path)
        return json.load(connection.getresponse())


@contextmanager
def dead_url():
    """A port that is ours, and refuses connections."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{holder.getsockname()[1]}"
