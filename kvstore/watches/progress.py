"""Tell those who ask once several watchers have all been sent everything up to one revision."""

from collections.abc import Callable, KeysView

from kvstore.watches.watcher import Watcher

Report = Callable[[int], None]  # It takes that revision. No watcher has been sent anything later.


class ProgressRequests:
    def __init__(self) -> None:
        self.waiting: dict[Report, tuple[set[Watcher], int]] = {}  # With the least revision wanted.

    def answer(self, revision: int, behind: KeysView[Watcher]) -> None:
        """Call this between the hub's rounds, when all but those `behind` are at `revision`."""
        for report, (watchers, least) in list(self.waiting.items()):
            if revision >= least and behind.isdisjoint(watchers):
                del self.waiting[report]
                report(revision)
