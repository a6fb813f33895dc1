"""Serve the dashboard: the files in `static/`, as they are. They hold no data, so they are public.

The page gets everything that it shows from the same API as any other client.
"""

from functools import cache
from importlib.resources import files

from kvstore.api.errors import NoSuchRoute, quoted
from kvstore.frontends.route import Routes, Rule
from kvstore.net.http1.request import Request
from kvstore.net.http1.response import PAGE_START, Response

_TYPES = {
    "html": b"text/html; charset=utf-8",
    "css": b"text/css; charset=utf-8",
    "js": b"text/javascript; charset=utf-8",
    "svg": b"image/svg+xml",
}


routes = Routes[object]()


@routes.add("GET /", Rule.PUBLIC, "Open the dashboard", {"text/html": str})
async def dashboard(_service: object, request: Request, _: bytes) -> Response:
    return _replies()[b"index.html"]


@routes.add("GET /dashboard/{file}", Rule.PUBLIC, "Fetch one of its files",
            {"text/*": str, "image/svg+xml": str})  # fmt: skip
async def dashboard_file(_service: object, request: Request, name: bytes) -> Response:
    if (reply := _replies().get(name)) is None:
        raise NoSuchRoute(f"the dashboard has no file {quoted(name)}")
    return reply


@cache
def _replies() -> dict[bytes, Response]:
    """Read together, so that an upgrade under a running node cannot mix two versions."""
    return {
        file.name.encode(): Response(
            200, b"Content-Type: %s\r\n" % kind, file.read_bytes(), PAGE_START
        )
        for file in (files(__name__) / "static").iterdir()
        if (kind := _TYPES.get(file.name.rpartition(".")[2]))
    }
