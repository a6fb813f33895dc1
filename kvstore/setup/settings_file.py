"""A node's settings as `KVSTORE_*=value` lines, which systemd and Docker can read too."""

import io
from collections.abc import Mapping
from pathlib import Path

from dotenv.parser import parse_stream

_CHARACTERS_MAX = 1 << 20


def render(variables: Mapping[str, object]) -> bytes:
    """With no quotes, which Docker would keep."""
    return "".join(f"{name}={value}\n" for name, value in variables.items()).encode()


def read(path: Path) -> dict[str, str]:
    """Raises `ValueError`, which never repeats a line: it may hold a token."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(_CHARACTERS_MAX + 1)
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise ValueError(f"{path} is not UTF-8 text; save it as UTF-8")
    if len(text) > _CHARACTERS_MAX:
        raise ValueError(f"{path} is over 1 MiB, so it is not a settings file")
    variables = {}
    for entry in parse_stream(io.StringIO(text)):
        if entry.key and entry.value is not None:
            variables[entry.key] = entry.value
        elif entry.key or entry.error:
            source, line = entry.original  # It starts with any blank lines before the entry.
            line += source.removesuffix(source.lstrip()).count("\n")
            raise ValueError(f"{path}, line {line}: expected NAME=value")
    if not variables:
        raise ValueError(f"{path} holds no settings")
    return variables
