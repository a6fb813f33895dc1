"""Sharing a cluster between teams."""

from functools import partial

from bench.compare.rows.row import Row, on
from bench.compare.scenarios.sharing import command_ms, rate_kept, sampling_share
from bench.compare.setups import Setup
from bench.compare.targets import Over, Under

_LOADED = "on a million keys under 1,000 puts/s, ms"
_SECOND = Under(1000)

_COMMANDS = on(
    Setup(keys=0),
    Row("du", f"`kvstore du` of 100 folders {_LOADED}", command_ms("du", expect=b"team-"), _SECOND),
    Row(
        "du-wide",
        f"`kvstore du` of 100,000 folders {_LOADED}",
        command_ms("du", "--delimiter", ":", expect=b"large:"),
        _SECOND,
    ),
    Row("top", f"`kvstore top` {_LOADED}", command_ms("top", expect=b"tokens\t"), _SECOND),
    ours_only=True,
)
_SAMPLING = on(
    Setup(),
    Row("sampling", "CPU for sampling, % of a get's", sampling_share, Under(2)),
    ours_only=True,
)
_RATES = on(
    Setup(nodes=1, keys=1000),
    Row(
        "fair-share",
        "put rate kept beside a token at ten times its rate of 100, %",
        rate_kept,
        Over(80),
        length=2,
    ),
    Row(
        "fair-share-tls",
        "put rate kept beside a token at ten times its rate of 100, with TLS, %",
        partial(rate_kept, secure=True),
        Over(80),
        length=2,
    ),
    ours_only=True,
)

GROUPS = {"sharing": _COMMANDS + _SAMPLING + _RATES}
