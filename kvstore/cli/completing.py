"""Complete a key in a shell, one folder at a time. Any failure only means that none is offered."""

import os
from collections.abc import Mapping
from typing import Any

from kvstore import Client, Folder
from kvstore.api.errors import KVError
from kvstore.cli.connecting import DEFAULT_URLS

_TIMEOUT_S = 1
_NAMES_MAX = 500


def keys_starting_with(typed: str, flags: Mapping[str, Any]) -> list[str]:
    given = {name: it for name in ("url", "token", "ca") if isinstance(it := flags.get(name), str)}
    urls, token, ca = given.get("url", DEFAULT_URLS), given.get("token"), given.get("ca")
    try:
        with Client(urls, timeout=_TIMEOUT_S, token=token, ca=ca) as db:
            names = _level(db, typed)
            # A shell would put a space after a lone folder, so offer what is in it.
            while len(names) == 1 and names[0].endswith("/") and names[0] != typed:
                names = _level(db, typed := names[0]) or names
            return names
    except (KVError, OSError, ValueError):
        return []


def _level(db: Client, typed: str) -> list[str]:
    level = db.children(os.fsencode(typed), limit=_NAMES_MAX, keys_only=True, consistency="causal")
    names = [it.prefix if isinstance(it, Folder) else it.key for it in level]
    found = [name for name in names if isinstance(name, str) and name.isprintable()]
    # Of a part of the names, a shell might insert a common start that the rest do not have.
    return [typed, *found] if len(names) == _NAMES_MAX and typed else found
