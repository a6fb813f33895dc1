"""Costs that must not grow with the size of a range, the history, or the number of watchers."""

from bench.compare.rows.row import Row, on
from bench.compare.scenarios import catching_up, pages, watches
from bench.compare.setups import Setup
from bench.compare.targets import Over, Under

_CATCH_UP = catching_up.caught_up_ms(watchers=2000, revisions=5000, puts_per_second=1000)
_CAUGHT_UP = "2,000 watchers catch up 5,000 revisions under 1,000 puts/s"
_COUNTS = "counts/s of 50,000 keys, through etcd's API"
_PAGES = "pages/s of 500 with a count of 50,000, through etcd's API"
_WRITTEN = ", under 1,000 puts/s"


GROUPS = {
    "growth": on(
        Setup(keys=0),
        Row("catch-up", f"{_CAUGHT_UP}, ms", _CATCH_UP, Under(2000)),
    )
    + on(
        Setup(),
        Row(
            "idle-watchers",
            "put rate kept with 10,000 idle watchers, %",
            watches.put_rate_kept(watchers=10_000, leases=0),
            Over(95),
            ours_only=True,
            length=3,
        ),
    )
    + on(
        Setup(keys=50_000, gateway=True),
        Row("count-50k", _COUNTS, pages.rate(paged=False)),
        Row("page-500", _PAGES, pages.rate(paged=True)),
        Row("count-50k-written", _COUNTS + _WRITTEN, pages.rate(paged=False, puts_per_second=1000)),
        Row("page-500-written", _PAGES + _WRITTEN, pages.rate(paged=True, puts_per_second=1000)),
        Row("gateway-catch-up", f"{_CAUGHT_UP}, through etcd's API, ms", _CATCH_UP, Under(2000)),
    )
}
