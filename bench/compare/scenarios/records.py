"""JSON documents for the rows on backups. Each has random parts, so as not to compress away."""

import random
from collections.abc import Iterator

PREFIX = "user/"

_PLANS = ["free", "team", "business", "enterprise"]
_CITIES = ["Lagos", "Lima", "Osaka", "Oslo", "Perth", "Pune", "Quebec", "Tunis"]


def records(count: int) -> Iterator[tuple[str, str]]:
    """Keys in order, as an export has them, each with about 256 bytes of compact JSON."""
    bits = random.Random(0).getrandbits
    for number in range(count):
        name = f"{bits(40):010x}"
        document = (
            f'{{"id":"{bits(128):032x}","name":"{name}","email":"{name}@example.com",'
            f'"plan":"{_PLANS[bits(2)]}","balance":{bits(20)},"created":{1_700_000_000 + bits(26)},'
            f'"address":{{"city":"{_CITIES[bits(3)]}","postcode":"{bits(16):05}"}},'
            f'"settings":{{"newsletter":{"true" if bits(1) else "false"},"theme":"dark"}}}}'
        )
        yield f"{PREFIX}{number:07}", document
