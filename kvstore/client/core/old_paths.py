"""Reach a node of release 0.2.0, which knows no `_base64` path, during a rolling upgrade.

Such a node takes a name only percent-encoded, so it is sent that way once it is known that nothing
on the way rewrites paths. The node's answer to an unknown route shows the path as it arrived.
"""

from msgspec.structs import replace

from kvstore.api import paths
from kvstore.api.errors import NeedsUpgrade, NoSuchRoute
from kvstore.client.core.effects import NoAnswer, Plan, Response, Send, TransportFailure

_PROBE = "/v1/probe/%2E%2E/%2E/a%2F%2F%25%3F%23%3B%5C%00%FF%2F"


def resend_if_unknown(send: Send, refusal: Response) -> Plan[Response]:
    """`refusal` is a 404. It stands, unless it came because the node is old."""
    path, mark, query = send.target.partition("?")
    plain = paths.percent_encoded(path)
    if not plain or NoSuchRoute.code.encode() not in refusal.body or refusal.context:
        return refusal
    try:
        seen = yield Send(send.url, "GET", _PROBE, send.timeout_s)
    except NoAnswer as error:  # The request itself is not in doubt.
        raise NoAnswer(send.url, TransportFailure.UNREACHED, "it stopped answering") from error
    if _PROBE.encode() not in seen.body or NoSuchRoute.code.encode() not in seen.body:
        raise NeedsUpgrade(
            f"a proxy at {send.url} rewrites paths, so this name cannot reach the older node "
            "behind it unchanged; upgrade that node"
        )
    response: Response = yield replace(send, target=plain + mark + query)
    return response
