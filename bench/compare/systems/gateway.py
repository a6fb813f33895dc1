"""kvstore through etcd's API: it is sent the very requests that etcd is."""

from bench.compare.systems.base import System
from bench.compare.systems.etcd import Etcd


class Gateway(Etcd):
    def __init__(self, ours: System) -> None:
        super().__init__(ours.nodes)
        self._ours = ours

    def steady_primary(self) -> int | None:
        return self._ours.steady_primary()
