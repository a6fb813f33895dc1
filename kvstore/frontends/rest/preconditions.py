"""`If-Match` and `If-None-Match` (RFC 9110, section 13.1). A key's entity tag is its revision.

A weak tag counts like a strong one, even in `If-Match`. This server makes none, so it is one of
ours that a proxy weakened when it compressed the reply, and it still names exactly one value.
"""

import re

from kvstore.api.errors import ConditionFailed, InvalidRequest, quoted
from kvstore.api.operations import Condition, KeyCondition, RevisionIn
from kvstore.frontends.responses import error_response
from kvstore.net.http1.request import Request
from kvstore.net.http1.response import Response
from kvstore.service.service import Service

_TAG = re.compile(rb'[ \t,]*(?:(?:W/)?"([^"\x00-\x20\x7f]*)"|([0-9]{1,18}))[ \t]*(?:,[ \t,]*|\Z)')
_REVISION_DIGITS_MAX = 18


def are_present(request: Request) -> bool:
    return b"if-match" in request.headers or b"if-none-match" in request.headers


def refuse(request: Request) -> None:
    if are_present(request):
        raise InvalidRequest('If-Match and If-None-Match are for single keys; use "if" in /v1/txn')


def for_write(service: Service, request: Request, key: bytes) -> tuple[Condition, ...]:
    conditions: tuple[Condition, ...] = ()
    if (header := request.headers.get(b"if-match")) is not None:
        if header == b"*":
            conditions = (KeyCondition(key, exists=True),)
        elif len(revisions := _revisions_in(header)) == 1:
            conditions = (KeyCondition(key, revision=revisions[0]),)
        else:
            service.require_level("an If-Match that is not one revision")
            conditions = (RevisionIn(key, revisions),)
    if (header := request.headers.get(b"if-none-match")) is not None:
        if header == b"*":
            conditions += (KeyCondition(key, exists=False),)
        else:
            revisions = _revisions_in(header)
            service.require_level("a write's If-None-Match that is not *")
            conditions += (RevisionIn(key, revisions, negated=True),)
    return conditions


def unmet_by_read(request: Request, revision: int, headers: bytes) -> Response | None:
    """The reply in place of the value, if there is one."""

    def matches(header: bytes) -> bool:
        return header == b"*" or revision in _revisions_in(header)

    if not matches(request.headers.get(b"if-match", b"*")):
        error = ConditionFailed(f"the key is at revision {revision}", failed=[0])
        return error_response(error, headers)
    if (header := request.headers.get(b"if-none-match")) and matches(header):
        return Response(304, headers, b"")
    return None


def _revisions_in(header: bytes) -> list[int]:
    """A tag that is well formed but no revision is left out, since it can never match."""
    revisions, at = [], 0
    while at < len(header) or not at:
        if not (match := _TAG.match(header, at)):
            raise InvalidRequest(
                f'If-Match and If-None-Match take *, or tags such as "7", not {quoted(header)}'
            )
        tag, at = match[1] or match[2] or b"", match.end()
        if tag.isdigit() and len(tag) <= _REVISION_DIGITS_MAX:
            revisions.append(int(tag))
    return revisions
