"""Send more requests than fit in memory, once each, without building them on the clock."""

import pickle
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPException
from pathlib import Path
from threading import Lock

from bench.compare.errors import BenchError
from bench.compare.systems.base import Request, connect


def sending_s(requests: Iterable[Request], urls: Sequence[str], path: Path) -> float:
    """The time to send them all, on one connection to each of `urls`. They wait in `path`."""
    with path.open("w+b") as file:
        for request in requests:
            pickle.dump(request, file)
        pickle.dump(None, file)
        file.seek(0)
        turn, ended = Lock(), False

        def take() -> Request | None:
            nonlocal ended
            with turn:
                request: Request | None = None if ended else pickle.load(file)
                ended = request is None
                return request

        def send(url: str) -> None:
            with closing(connect(url)) as link:
                while request := take():
                    try:
                        link.request(request.method, request.path, request.body)
                        reply = link.getresponse()
                        request.check(reply.status, reply.read())
                    except HTTPException as error:
                        raise BenchError(f"{url}: {error}") from error

        began = time.monotonic()
        with ThreadPoolExecutor(len(urls)) as pool:
            list(pool.map(send, urls))
        return time.monotonic() - began
