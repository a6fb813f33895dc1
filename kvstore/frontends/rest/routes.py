"""All our routes: those that go to the service, and those that need the process."""

import asyncio
from functools import cache

from kvstore.api.rest import replies
from kvstore.frontends import dashboard
from kvstore.frontends.responses import JSON
from kvstore.frontends.rest import (
    activity,
    history,
    keys,
    leases,
    locks,
    members,
    names,
    process,
    queues,
    quotas,
    sessions,
    tokens,
    top,
    transactions,
    watches,
)
from kvstore.frontends.rest.inputs import NoOptions, parse, query_of
from kvstore.frontends.route import Routes, Rule
from kvstore.net.http1.request import Request
from kvstore.net.http1.response import Response
from kvstore.net.scheduler import in_task
from kvstore.service.service import Service

routes = Routes[Service]()
for _part in keys, transactions, watches, history, leases, locks, queues, sessions, members, tokens:
    routes += _part.routes
routes += names.routes + top.routes + activity.routes + quotas.routes + dashboard.routes

host_routes = Routes[process.Host](process.routes)


@host_routes.add("GET /openapi.json", Rule.PUBLIC, "Describe this API", {"application/json": dict})
async def openapi(host: process.Host, request: Request, _: bytes) -> Response:
    parse(query_of(request), NoOptions)
    async with host.one_document:
        return Response(200, JSON, await in_task(asyncio.to_thread(_document)))


DESCRIBED = [*routes, *host_routes]


@cache
def _document() -> bytes:
    from kvstore.frontends.rest.openapi import build  # Most nodes are never asked for it.

    return replies.encode(build(DESCRIBED))
