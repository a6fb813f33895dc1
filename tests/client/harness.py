"""Tell one story to both clients, and lose their messages on purpose."""

import asyncio
import http.client
import json
import socket
import threading
from collections.abc import AsyncIterator
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from inspect import isawaitable
from typing import NamedTuple
from urllib.parse import urlsplit

PATIENCE_S = 60


class Awaited:
    """Gives an `AsyncClient`, or its transaction, the face of a blocking one."""

    def __init__(self, target, loop):
        self._target, self._loop = target, loop

    def __getattr__(self, name):
        if not callable(member := getattr(self._target, name)):
            return member

        def call(*arguments, **options):
            result = member(*arguments, **options)
            if isinstance(result, AsyncIterator):
                return iter(lambda: self._wait(anext(result, None)), None)
            return self._wait(result) if isawaitable(result) else result

        return call

    def transact(self, function, *arguments, **options):
        async def on_a_thread(tx):
            return await asyncio.to_thread(function, Awaited(tx, self._loop))

        return self._wait(self._target.transact(on_a_thread, *arguments, **options))

    @contextmanager
    def transaction(self, *arguments, **options):
        block = self._target.transaction(*arguments, **options)
        try:
            yield Awaited(self._wait(block.__aenter__()), self._loop)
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


def refuse(status, code):
    return lambda forward: (
        status,
        {},
        json.dumps({"error": {"code": code, "message": code}}).encode(),
    )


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
            token = reply.getheader("KV-Token")
            return reply.status, {"KV-Token": token} if token else {}, reply.read()


class _Relay(BaseHTTPRequestHandler):
    def relay(self):
        proxy, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        proxy.seen.append(seen := Seen(self.command, self.path, dict(self.headers), body))
        fate = proxy.script.pop(0) if proxy.script else proxy.then
        if isinstance(reply := fate(lambda: proxy.forward(seen)), bytes):
            self.wfile.write(reply)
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


@contextmanager
def dead_url():
    """A port that is ours, and refuses connections."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{holder.getsockname()[1]}"
