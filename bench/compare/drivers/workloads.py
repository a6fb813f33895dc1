"""The loads that `wrk` sends, one for each operation. Both stores get the same keys."""

import secrets
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import cycle

from bench.compare.setups import Settings, numbered, value_of
from bench.compare.systems.base import Request, System, urls

KEY, VALUE = "probe", value_of(256)  # For the rows that need just any.
OPERATIONS_PER_REQUEST = 64
DELETES_PER_SECOND = 12_000  # Each must be written first. A faster store just ends early.
FILL_CONNECTIONS = 6
FILL_BYTES_MAX = 1 << 19  # Of values in one request.
PAST_KEYS = 2000


@dataclass(frozen=True)
class Load:
    """Requests to send round and round, or `once`. They all expect the same of their replies."""

    requests: Sequence[Request]
    keys_per_request: int = 1
    idempotency_keys: bool = False
    once: bool = False


Workload = Callable[[System, Settings], Load]


def puts(system: System, settings: Settings) -> Load:
    value = settings.value
    return Load([system.put(key, value) for key in settings.drawn()])


def gets(system: System, settings: Settings) -> Load:
    value = settings.value
    return Load([system.get(key, value) for key in settings.drawn()])


def sequential_puts(system: System, settings: Settings) -> Load:
    return Load([system.put(key, settings.value) for key in _neighbours(settings)])


def sequential_gets(system: System, settings: Settings) -> Load:
    return Load([system.get(key, settings.value) for key in _neighbours(settings)])


def idempotent_puts(system: System, settings: Settings) -> Load:
    """Puts that are safe to repeat, or plain ones for a store that has no such thing."""
    return replace(puts(system, settings), idempotency_keys=system.has_idempotency_keys)


def misses(system: System, settings: Settings) -> Load:
    return Load([system.miss(f"{key}-absent") for key in settings.drawn()])


def creates(system: System, settings: Settings) -> Load:
    """Puts on the condition that the key is new, which it always is."""
    prefix = f"new/{secrets.token_hex(4)}/"
    return Load([system.create(prefix + key, VALUE) for key in settings.drawn()], once=True)


def deletes(system: System, settings: Settings) -> Load:
    keys = [f"doomed/{key}" for key in settings.drawn(DELETES_PER_SECOND * settings.seconds)]
    fill(system, keys)
    return Load([system.delete(key) for key in keys], once=True)


def adds(system: System, settings: Settings) -> Load:
    return Load([system.add(f"counter/{key}") for key in settings.drawn()])


def appends(system: System, settings: Settings) -> Load:
    prefix = f"queue/{secrets.token_hex(4)}/"
    return Load([system.append(prefix, number, VALUE) for number in range(settings.draws)])


def swaps(system: System, settings: Settings) -> Load:
    """One-shot transactions that check the value of one key, and write two."""
    pairs = batches(settings.drawn(), 2)
    return Load([system.swap(pair, settings.value) for pair in pairs])


def transactions(system: System, settings: Settings) -> Load:
    return _many(settings, lambda keys: system.put_many(keys, settings.value))


def batched_puts(system: System, settings: Settings) -> Load:
    return _many(settings, lambda keys: system.put_batch(keys, settings.value))


def batched_gets(system: System, settings: Settings) -> Load:
    return _many(settings, lambda keys: system.get_batch(keys, settings.value))


def lists(size: int) -> Workload:
    def workload(system: System, settings: Settings) -> Load:
        prefixes, found = _prefixes(settings, size)
        return Load([system.list_all(prefix, found) for prefix in prefixes])

    return workload


def counts(size: int) -> Workload:
    def workload(system: System, settings: Settings) -> Load:
        prefixes, found = _prefixes(settings, size)
        return Load([system.count_all(prefix, found) for prefix in prefixes])

    return workload


def past_gets(system: System, settings: Settings) -> Load:
    """Reads at a revision, of keys that have had another value since."""
    keys = numbered("past/", settings.scaled(PAST_KEYS))
    fill(system, keys)
    revision = system.revision()
    fill(system, keys, VALUE[::-1])
    return Load([system.get(key, VALUE, revision=revision) for key in keys])


def fill(system: System, keys: Sequence[str], value: str = VALUE) -> None:
    """Write every key once, in the largest transactions that suit, through all nodes at once."""

    def write(batch: Sequence[str], url: str) -> None:
        system.put_many(batch, value).send(url)

    size = max(1, min(system.puts_per_fill, FILL_BYTES_MAX // len(value)))
    with ThreadPoolExecutor(FILL_CONNECTIONS) as pool:
        list(pool.map(write, batches(keys, size), cycle(urls(system))))


def batches(keys: Sequence[str], size: int) -> list[Sequence[str]]:
    return [keys[start : start + size] for start in range(0, len(keys), size)]


def _many(settings: Settings, request: Callable[[Sequence[str]], Request]) -> Load:
    size = OPERATIONS_PER_REQUEST
    whole = [
        keys for keys in batches(settings.drawn(2 * settings.draws), size) if len(keys) == size
    ]
    return Load([request(keys) for keys in whole], keys_per_request=size)


def _neighbours(settings: Settings) -> Sequence[str]:
    keys, start = settings.keys, settings.round * settings.draws
    return [keys[(start + step) % len(keys)] for step in range(min(settings.draws, len(keys)))]


def _prefixes(settings: Settings, size: int) -> tuple[list[str], int]:
    """Prefixes of `size` keys, a power of ten; and how many each has, in a shrunken run too."""
    digits = len(str(size)) - 1
    return [key[:-digits] for key in settings.drawn(5000)], min(size, len(settings.keys))
