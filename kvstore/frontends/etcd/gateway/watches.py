"""The handler for `/v3/watch`. One body may create several watches, which share its stream."""

from functools import cache

from kvstore.api.errors import InvalidRequest
from kvstore.frontends.contexts import context_of
from kvstore.frontends.etcd.gateway import forms
from kvstore.frontends.etcd.gateway.forms import Form, flag, integer
from kvstore.frontends.etcd.gateway.messages import JsonCodec
from kvstore.frontends.etcd.revisions import named_by
from kvstore.frontends.etcd.streams import Stream, Streams
from kvstore.frontends.etcd.watches import Create, WatchRequest, WatchServer
from kvstore.frontends.responses import JSON
from kvstore.net.http1.request import Request
from kvstore.service.service import Service
from kvstore.watches.messages import Filter

_FILTERS = "NOPUT", "NODELETE"


async def watch(service: Service, request: Request, _: bytes) -> None:
    requests = [_request_in(form) for form in forms.read_stream(await request.read()) or [{}]]
    context = context_of(request)
    await service.watches.prepare(context, [it.span for it in requests if isinstance(it, Create)])
    request.open_stream(JSON)
    await WatchServer(Stream(_streams_of(service), request.connection), context).serve(requests)


@cache
def _streams_of(service: Service) -> Streams:
    return Streams(service, JsonCodec(service))


def _request_in(form: Form) -> WatchRequest:
    if (inner := form.get("create_request")) is not None:
        return _create_in(forms.form_of(inner, "create_request"))
    if (inner := form.get("cancel_request")) is not None:
        return integer(forms.form_of(inner, "cancel_request"), "watch_id")
    if form.get("progress_request") is None:
        raise InvalidRequest("a watch takes create_request, cancel_request or progress_request")
    return None


def _create_in(form: Form) -> Create:
    left_out = {
        _FILTERS[forms.choice(f, "a filter", _FILTERS)] for f in forms.items(form, "filters")
    }
    return Create(
        forms.data(form, "key") or b"\0",
        forms.data(form, "range_end"),
        named_by(integer(form, "start_revision")),
        Filter(puts="NOPUT" not in left_out, deletes="NODELETE" not in left_out),
        flag(form, "prev_kv"),
        flag(form, "progress_notify"),
        integer(form, "watch_id"),
    )
