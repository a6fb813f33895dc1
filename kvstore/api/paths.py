"""Put names in a path so that no proxy can change them.

A proxy may decode a path, merge its slashes and resolve its dots, and so turn one name into
another. A name that is open to that goes as base64url, under the route's name with `_base64`:
`/v1/locks_base64/am9iLy8x` is the lock `job//1`. So does a long name that would be much longer
with percent escapes, since a proxy limits the length of a request line.
"""

import re
from base64 import b64decode, urlsafe_b64encode
from urllib.parse import quote

from kvstore.api.errors import InvalidRequest, quoted

ESCAPED_BYTES_MAX = 2048  # Up to this length, a readable URL matters more than a short one.

# `re` compiles these at their first use, which most commands never reach.
_BASE64_PATH = r"/v1/([a-z]+)_base64/(.*)"
_BASE64_NAME = r"(?a)[\w-]+={0,2}"
# Once decoded, these end a path, split it or start an escape. U+FFFD stands for what is not UTF-8.
_FRAGILE_CHARACTER = r"[\x00-\x1f\x7f%?#;\\\ufffd]"


def path_of(route: str, *names: bytes) -> str:
    """The path of a `route`, such as "locks", for one name, or for a session and its key."""
    if not all(names):
        raise InvalidRequest(f"a name or a key is empty, in a request to /v1/{route}")
    is_split = route == "sessions" and b"/" in names[0]  # The rest would pass for a key.
    if all(map(_survives, names)) and not is_split:
        escaped = "/".join(map(quote, names))
        if len(escaped) <= max(ESCAPED_BYTES_MAX, sum(map(len, names)) * 4 // 3):
            return f"/v1/{route}/{escaped}"
    encoded = (urlsafe_b64encode(name).decode().rstrip("=") for name in names)
    return f"/v1/{route}_base64/" + "/".join(encoded)


def percent_encoded(path: str) -> str | None:
    """What a `_base64` path stands for, with its names escaped. None for any other path."""
    if not (match := re.fullmatch(_BASE64_PATH, path)):
        return None
    names = (quote(_decode(name), safe="").replace(".", "%2E") for name in match[2].split("/"))
    return f"/v1/{match[1]}/" + "/".join(names)


def _survives(name: bytes) -> bool:
    if re.search(_FRAGILE_CHARACTER, name.decode(errors="replace")):
        return False
    return all(segment.strip(b". ") for segment in name.split(b"/"))


def _decode(name: str) -> bytes:
    digits = name.rstrip("=")
    if not re.fullmatch(_BASE64_NAME, name) or len(digits) % 4 == 1:
        raise InvalidRequest(f"{quoted(name)} in the path is not a name in base64url")
    return b64decode(digits + "==", b"-_")
