"""Flags: how they are declared, and the spellings of their values."""

import re
from collections.abc import Callable
from math import inf
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import urlsplit

import click

from kvstore.api import addresses
from kvstore.api.addresses import NODE_ID_MAX, Address
from kvstore.cli.variables import Flag

if TYPE_CHECKING:
    from pathlib import Path

F = TypeVar("F", bound=Callable[..., Any])

_NTP_PORT = 123
_QUANTITY = re.compile(r"([0-9]{1,15}(?:\.[0-9]+)?) ?([a-z]*)")
_MILLISECONDS = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000}
_BYTES = {"": 1, "b": 1} | {
    f"{prefix}{suffix}": base**power
    for power, prefix in enumerate("kmgt", 1)
    for suffix, base in (("b", 1000), ("ib", 1024))
}


class CommaSeparated(click.types.StringParamType):
    envvar_list_splitter = ","  # In a variable. An SSH key has spaces in it.


def option(flag: str, *names: str, **settings: Any) -> Callable[[F], F]:
    """`click.option`, with a `KVSTORE_*` variable that is refused unless `variables` lists it."""
    variable = "KVSTORE_" + flag.removeprefix("--").replace("-", "_").upper()
    return click.option(flag, *names, cls=Flag, envvar=variable, show_default=True, **settings)


def defaults_from_file(context: click.Context, _: click.Parameter, path: "Path | None") -> None:
    """Take the command's defaults from a settings file. Paths in it start from its directory."""
    if path is None:
        return
    from difflib import get_close_matches

    from kvstore.setup import settings_file

    flags = {str(it.envvar): it for it in context.command.params if it.envvar and it.expose_value}
    try:
        variables = settings_file.read(path)
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    context.default_map = {}
    for name, text in variables.items():
        if not (flag := flags.get(name)):
            hints = "".join(f"; try {it}" for it in get_close_matches(name.upper(), flags, 1, 0.8))
            raise click.UsageError(f"{path}: {name[:80]!r} is not a setting of a node{hints}")
        if not text:
            continue
        if isinstance(flag.type, click.Path) and "://" not in text:
            text = str(path.parent / text)
        try:
            flag.type.convert(text, flag, context)
        except click.BadParameter as error:
            raise click.UsageError(f"{path}: {name}: {error.message}") from None
        value = flag.type.split_envvar_value(text) if flag.multiple else text
        context.default_map[str(flag.name)] = value


def duration(text: str) -> float:
    """In milliseconds. It may have several parts, the largest unit first."""
    rest, total, last_unit = text.strip().lower(), 0.0, inf
    while (part := _QUANTITY.match(rest)) and _MILLISECONDS.get(part[2], inf) < last_unit:
        last_unit = _MILLISECONDS[part[2]]
        rest, total = rest[part.end() :].lstrip(), total + float(part[1]) * last_unit
    if rest or not total:
        raise ValueError(f"{text!r} is not a duration such as 400ms, 30s, 10m, 1h30m or 7d")
    return total


def seconds(text: str) -> float:
    """A duration, or a bare number of seconds as the HTTP API has them, which may be 0."""
    if re.fullmatch(r"[0-9]{1,15}(\.[0-9]+)?s?", text := text.strip()):
        return float(text.removesuffix("s"))
    return duration(text) / 1000


def positive_seconds(text: str) -> float:
    if not (found := seconds(text)):
        raise ValueError(f"{text!r} is not a duration of more than 0")
    return found


def size(text: str) -> int:
    """In bytes."""
    match = _QUANTITY.fullmatch(text.strip().lower())
    if not match or match[2] not in _BYTES or not float(match[1]):
        raise ValueError(f"{text!r} is not a size such as 500MB or 1GiB")
    return min(int(float(match[1]) * _BYTES[match[2]]), 1 << 62)


def address(text: str) -> Address:
    """`fd00::1:7400` is refused, because it is also a whole IPv6 address with no port."""
    found = addresses.parse(text)
    if ":" in found.host and not (text.strip().startswith("[") and addresses.is_ipv6(found.host)):
        raise ValueError(f"{text!r} is not HOST:PORT; write IPv6 as [fd00::1]:7400")
    return found


def ntp_servers(text: str) -> list[Address]:
    return list(dict.fromkeys(_ntp_server(it.strip()) for it in text.split(",") if it.strip()))


def _ntp_server(text: str) -> Address:
    if addresses.is_ipv6(text):
        return Address(text, _NTP_PORT)
    has_port = ":" in text.rpartition("]")[2]
    return address(text if has_port else f"{text}:{_NTP_PORT}")


def members(text: str) -> dict[int, Address]:
    found: dict[int, Address] = {}
    for item in filter(str.strip, text.split(",")):
        node, _, place = item.strip().partition("=")
        if not node.isdecimal() or int(node) > NODE_ID_MAX:
            raise ValueError(f"{item!r} is not ID=HOST:PORT")
        if int(node) in found or address(place) in found.values():
            raise ValueError(f"{item!r} repeats an id or an address")
        found[int(node)] = address(place)
    return found


def url(text: str) -> str:
    parts = urlsplit(text)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError(f"{text!r} is not a URL such as http://db1.example:7400")
    return text.rstrip("/")


def token(text: str) -> str:
    from kvstore.client.core.credentials import checked_token

    return checked_token(text)


def token_hash(text: str) -> str:
    if not re.fullmatch(r"[0-9a-f]{64}", text := text.strip().lower()):  # It may be the token.
        raise ValueError("give the token's SHA-256, as 64 hex digits, and not the token")
    return text
