"""Where a node listens: `HOST:PORT`."""

from functools import lru_cache
from ipaddress import IPv6Address
from typing import NamedTuple
from urllib.parse import urlsplit

NODE_ID_MAX = (1 << 53) - 1
PEER_PORT_OFFSET = 100  # From the port for clients, unless another is given.


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@lru_cache(maxsize=64)
def parse(text: str) -> Address:
    host, _, port = text.strip().rpartition(":")
    host = host.strip("[]")
    plain = host.isprintable() and not set(host) & set("/,= ")
    if not (host and plain and port.isdecimal() and len(port) <= 5 and 0 < int(port) < 65536):
        raise ValueError(f"{text!r} is not HOST:PORT")
    return Address(host, int(port))


def site_of(text: str) -> tuple[str, int | None]:
    """The name and port in `NAME`, `NAME:PORT` or a URL, whose scheme implies a port."""
    url = text if "://" in text else f"//[{text}]" if is_ipv6(text) else f"//{text}"
    parts = urlsplit(url)
    if not parts.hostname or parts.path.strip("/") or "@" in parts.netloc:
        raise ValueError(f"{text!r} is not a host's name, with or without a port")
    return parts.hostname, parts.port or {"http": 80, "https": 443}.get(parts.scheme)


def is_ipv6(text: str) -> bool:
    try:
        IPv6Address(text)
    except ValueError:
        return False
    return True
