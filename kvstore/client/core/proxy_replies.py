"""Read an error reply, which may be a node's, or else the page of a proxy that stands before it.

Only the status of a proxy's page counts. A 4xx says that this copy of the request was not passed
on. After any other it may have been: a proxy gives 502, 503 or 504 both before and after it has.
"""

from contextlib import suppress
from time import time

from kvstore.api import errors
from kvstore.api.errors import KVError
from kvstore.client.core.effects import NoAnswer, Response, TransportFailure
from kvstore.client.results import decode_object, to_error

DETAIL = "proxy_status"  # In the `details` of an error that a proxy gave.

_TIMEOUTS = (408, 460, 499)  # Some proxies give these after they have passed a request on.
_REFUSALS: dict[int, tuple[type[KVError], str]] = {
    400: (errors.InvalidRequest, "could not read the request; check whether it wants https"),
    401: (errors.Unauthenticated, "wants credentials of its own"),
    403: (errors.Forbidden, "forbids the request"),
    407: (errors.Unauthenticated, "wants credentials of its own"),
    413: (errors.TooLarge, "takes no body this large; raise its limit"),
    414: (errors.TooLarge, "takes no URL as long as these names make; raise its limit"),
    421: (errors.Unavailable, "did not pass the request on"),
    425: (errors.Unavailable, "did not pass the request on"),
    429: (errors.Overloaded, "limits the rate of requests"),
    431: (errors.TooLarge, "takes no headers this large; raise its limit"),
}


def error_in(url: str, response: Response) -> KVError | NoAnswer:
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        fields = decode_object(response.body)["error"]
        error = to_error(fields)
        # A gateway's JSON may have the same shape, and even one of our codes.
        is_like_ours = error.code == fields["code"] and error.status == response.status
        if is_like_ours or response.is_echoed:
            return error
    return not_from_a_node(url, response.status)


def not_from_a_node(url: str, status: int) -> KVError | NoAnswer:
    if status in _REFUSALS:
        kind, reason = _REFUSALS[status]
        return kind(f"the proxy at {url} answered {status}: it {reason}", **{DETAIL: status})
    reason = f"it answered {status}, but not as a node would"
    if 300 <= status < 500 and status not in _TIMEOUTS:
        return errors.NoSuchRoute(f"{url}: {reason}", **{DETAIL: status})
    return NoAnswer(url, TransportFailure.DROPPED, reason)


def retry_after_s(response: Response) -> float:
    """From `Retry-After`, which has seconds or a date. It is 0 if there is neither."""
    if not (text := response.retry_after):
        return 0
    if text.isascii() and text.isdigit():
        return float(text)
    from email.utils import mktime_tz, parsedate_tz  # It is slow to load.

    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(text):
            return max(0, mktime_tz(date) - time())
    return 0
