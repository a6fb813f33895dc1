"""The data, and the requests made of it. Every store sees the same keys in the same order."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import cycle

from bench.systems.base import Request, System

KEY_COUNT = 100_000
VALUE_BYTES = 256
PUTS_PER_TRANSACTION = 64
PUTS_PER_TRANSACTION_MAX = 128  # The most that etcd takes by default.

KEYS = [f"key-{number:06}" for number in random.Random(0).sample(range(KEY_COUNT), KEY_COUNT)]
VALUE = random.Random(0).randbytes(VALUE_BYTES // 2).hex()


@dataclass(frozen=True)
class Load:
    """Requests to send round and round. They all expect the same of their replies."""

    requests: Sequence[Request]
    keys_per_request: int = 1
    idempotency_keys: bool = False


Workload = Callable[[System], Load]


def puts(system: System) -> Load:
    return Load([system.put(key, VALUE) for key in KEYS])


def idempotent_puts(system: System) -> Load:
    """Puts that are safe to repeat, or plain ones for a store that has no such thing."""
    return replace(puts(system), idempotency_keys=system.has_idempotency_keys)


def gets(system: System) -> Load:
    return Load([system.get(key, VALUE) for key in KEYS])


def transactions(system: System) -> Load:
    size = PUTS_PER_TRANSACTION
    starts = range(0, KEY_COUNT - size + 1, size)
    requests = [system.put_many(KEYS[start : start + size], VALUE) for start in starts]
    return Load(requests, keys_per_request=size)


def fill(system: System, keys: Sequence[str] = KEYS, value: str = VALUE) -> None:
    """Write every key once, through each node in turn."""
    for batch, node in zip(batches(keys), cycle(system.nodes.ids)):
        system.put_many(batch, value).send(system.nodes.url(node))


def batches(keys: Sequence[str], size: int = PUTS_PER_TRANSACTION_MAX) -> list[Sequence[str]]:
    return [keys[start : start + size] for start in range(0, len(keys), size)]
