"""errors.md: each error code, with its HTTP status and its Python exception."""

from collections.abc import Iterator

import kvstore
from docgen.markdown import link, prose, table
from kvstore.api.errors import KVError, error_class, error_classes
from kvstore.api.rest import replies


def blocks() -> Iterator[str]:
    from_nodes = sorted(_with_own_code(replies.ERRORS), key=lambda it: it.status)
    from_clients = [it for it in error_classes() if it.__module__ == kvstore.LockLost.__module__]
    yield "# Errors"
    yield prose(replies.Problem.__doc__)
    yield table(
        ["status", "code", "Python exception", "retryable"],
        (
            [_statuses(it), link(f"`{it.code}`", it.code), _name(it), "yes" * it.retryable]
            for it in from_nodes
        ),
    )
    yield "## Errors that nodes send"
    for error in from_nodes:
        yield from _section(error.code, error)
    yield "## Errors that the Python client raises by itself"
    for error in from_clients:
        yield from _section(error.__name__, error)


def _with_own_code(errors: list[type[KVError]]) -> list[type[KVError]]:
    return [it for it in errors if error_class(it.code) is it]


def _statuses(error: type[KVError]) -> str:
    return ", ".join(str(it.status) for it in replies.ERRORS if it.code == error.code)


def _name(error: type[KVError]) -> str:
    """Empty for an error that no call of the client can get."""
    return f"`{error.__name__}`" if error.__name__ in kvstore.__all__ else ""


def _section(heading: str, error: type[KVError]) -> Iterator[str]:
    yield f"### {heading}"
    yield prose(error.__doc__)
    if (parent := error.__mro__[1]) not in (KVError, Exception):
        yield f"In Python, {_name(error)} is a kind of `{parent.__name__}`."
    yield "\n".join(
        f"- `{name}`: {prose(member.__doc__)}"
        for name, member in vars(error).items()
        if isinstance(member, property) and member.__doc__
    )
