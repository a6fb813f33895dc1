"""Who changed a key: what recording that costs, and how quickly `kvstore log` answers."""

from bench.compare.rows.row import Row, on
from bench.compare.scenarios.authors import log_ms, share_of_a_put
from bench.compare.setups import Setup
from bench.compare.targets import Under


def _log(name: str, title: str, prefix: str) -> Row:
    title = f"`kvstore log` of 1,000,000 keys under 1,000 puts/s: {title}, ms"
    return Row(name, title, log_ms(prefix, limit=100), Under(1000))


GROUPS = {
    "authors": on(
        Setup(keys=10_000, scheme="https"),
        Row(
            "author-cost",
            "a put's CPU that its author's name takes, %",
            share_of_a_put,
            Under(2),
            length=2,
        ),
        ours_only=True,
    )
    + on(
        Setup(keys=1_000_000, value_bytes=16),
        _log("log-newest", "the newest 100 changes", ""),
        _log("log-quiet-prefix", "the 100 oldest keys", "key-00000"),
        _log("log-large-prefix", "100 of the 100,000 oldest keys", "key-00"),
        ours_only=True,
        once=True,
    )
}
