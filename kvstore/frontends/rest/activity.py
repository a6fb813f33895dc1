"""`/v1/activity`."""

from typing import Annotated

from msgspec import Meta

from kvstore.api import limits
from kvstore.api.rest import replies
from kvstore.frontends.contexts import context_of
from kvstore.frontends.responses import json_response
from kvstore.frontends.rest.inputs import WriteOptions, parse, query_of
from kvstore.frontends.route import Routes, Rule
from kvstore.metrics.measures import Histogram
from kvstore.net.http1.request import Request
from kvstore.net.http1.response import Response
from kvstore.service.service import Service
from kvstore.usage.traffic import Tally

routes = Routes[Service]()


class ActivityOptions(WriteOptions, frozen=True):
    seconds: Annotated[int, Meta(ge=1, le=limits.ACTIVITY_SECONDS_MAX)] = 10


@routes.add("GET /v1/activity", Rule.TOKEN, "Show the cluster's recent traffic and events",
            replies.Activity, query=(ActivityOptions,))  # fmt: skip
async def activity(service: Service, request: Request, _: bytes) -> Response:
    """It asks every node, and needs no majority. A request with a `KV-Dashboard` header is not
    counted as traffic.
    """
    options = parse(query_of(request), ActivityOptions)
    found = await service.activity.gather(context_of(request, options.timeout), options.seconds)
    traffic = [_second(*each) for each in sorted(found.traffic.items())]
    events = [
        replies.ClusterEvent(round(clock_ms / 1000, 3), kind, node, epoch, seen_by)
        for (clock_ms, kind, node, epoch), seen_by in found.events
    ]
    return json_response(replies.Activity(found.nodes, found.missing, traffic, events))


def _second(time: int, tallies: dict[int, Tally]) -> replies.TrafficSecond:
    times = sum((tally.times for tally in tallies.values()), Histogram())
    return replies.TrafficSecond(
        time,
        requests=sum(times.counts),
        failed=sum(tally.failed for tally in tallies.values()),
        median=times.quantile(0.5),
        p99=times.quantile(0.99),
        nodes=[replies.NodeLoad(node, sum(it.times.counts)) for node, it in tallies.items()],
    )
