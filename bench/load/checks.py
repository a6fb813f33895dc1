"""What a violation is, and values that prove which key they were written to."""

import random

from xxhash import xxh3_64_hexdigest

_SEAL_CHARACTERS = 16


class Violation(Exception):
    """The store broke a promise. Reports group these by `rule`, and the log has the evidence."""

    def __init__(self, rule: str, evidence: object) -> None:
        super().__init__(rule)
        self.evidence = evidence


def expect(holds: bool, rule: str, **evidence: object) -> None:
    if not holds:
        raise Violation(rule, evidence)


def sealed(key: str, size: int, label: str = "") -> str:
    """A new value of `size` bytes: a checksum of the key and the rest, `label`, and noise."""
    body = (label + random.randbytes(size // 2).hex())[: size - _SEAL_CHARACTERS]
    return _seal(key, body) + body


def unsealed(key: str, value: object) -> str:
    """What follows the checksum, which must be right."""
    text = value if isinstance(value, str) else ""
    body = text[_SEAL_CHARACTERS:]
    intact = text[:_SEAL_CHARACTERS] == _seal(key, body)
    expect(intact, "a value does not match its key", key=key, value=value)
    return body


def _seal(key: str, body: str) -> str:
    return xxh3_64_hexdigest(f"{key}\n{body}".encode())
