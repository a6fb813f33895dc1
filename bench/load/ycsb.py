"""The core workloads of the Yahoo! Cloud Serving Benchmark, in its `workloads/` proportions.

A record is one value, so an update writes all of it, where YCSB's writes one field of ten.
"""

import random
from typing import ClassVar

from bench.load.user import CheckingUser

_SCAN_RECORDS_MAX = 100


class Ycsb(CheckingUser):
    abstract = True

    def read(self) -> None:
        self.data.table.read(self._pick())

    def update(self) -> None:
        self.data.table.write(self._pick())

    def insert(self) -> None:
        self.data.table.insert()

    def scan(self) -> None:
        self.data.table.scan(self.data.table.pick(), random.randint(1, _SCAN_RECORDS_MAX))

    def modify(self) -> None:
        """A read and then a write, which are not atomic in YCSB either."""
        self.data.table.read(key := self._pick())
        self.data.table.write(key)

    def _pick(self) -> str:
        return self.data.table.key(self.data.table.pick())


class YcsbA(Ycsb):
    mix: ClassVar = {"read": 10, "update": 10}


class YcsbB(Ycsb):
    mix: ClassVar = {"read": 19, "update": 1}


class YcsbC(Ycsb):
    mix: ClassVar = {"read": 20}


class YcsbD(Ycsb):
    mix: ClassVar = {"read": 19, "insert": 1}

    def _pick(self) -> str:
        return self.data.table.pick_latest()


class YcsbE(Ycsb):
    mix: ClassVar = {"scan": 19, "insert": 1}


class YcsbF(Ycsb):
    mix: ClassVar = {"read": 10, "modify": 10}
