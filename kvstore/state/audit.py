"""The wording of the lines in a node's log that say who did something of consequence.

Users choose the names of tokens and locks. Each is quoted and escaped, so that none can start a
line of its own, pass for the rest of this one, or control a terminal.
"""

from kvstore.api.errors import quoted
from kvstore.state.access import AccessToken, id_of


def line(actor: str, deed: str) -> str:
    return f"audit: {actor} {deed}"


def token(token_id: int, name: str) -> str:
    if not token_id:
        return "a client with no token"
    return f"token {name!r} ({token_id:016x})" if name else f"token {token_id:016x}"


def holder_of(held: AccessToken | None) -> str:
    return token(id_of(held.hash), held.name) if held else token(0, "")


def grants(held: AccessToken) -> str:
    rate = f", at most {held.max_rate:,.10g} times a second" if held.max_rate else ""
    if held.admin:
        return "do anything" + rate
    rights = [
        f"{'write' if permit.write else 'read'} {quoted(permit.prefix)}"
        for permit in held.prefix_permits
    ]
    return (", ".join(rights + ["compact"] * held.may_compact) or "touch no key") + rate
