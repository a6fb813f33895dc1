"""A client, and the transaction that it runs under each strategy."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from bench.lab.concurrency.server import SERVER
from bench.lab.world import Peer
from kvstore.api.operations import Get, Operation, Put, Range, Txn, ValueType
from kvstore.transactions.calls import Begin, Continue, Mode, TransactionId, TransactionStep, encode
from kvstore_cluster.sim.scheduler import Future

STEPS = "begin", "read", "write", "commit"
THINK_MS = 4


class Strategy(NamedTuple):
    mode: Mode
    lock_all: bool = False  # At the start.
    release_after: str | None = None  # One of the steps.


class Aborted(Exception):
    pass


class Client(Peer):
    reply: Future[dict[str, Any]]

    async def call(self, kind: str, call: Begin | Continue) -> dict[str, Any]:
        self.reply = Future()
        self.send(SERVER, kind, encode(call))
        if "error" in (body := await self.reply):
            raise Aborted(body["error"]["code"])
        return body

    def on_ok(self, sender: int, body: dict[str, Any]) -> None:
        self.reply.set_result(body)

    on_committed = on_conflict = on_deadlock = on_ok


@dataclass
class Attempt:
    """It consults one key, and changes two others. What it writes is its own name."""

    client: Client
    strategy: Strategy
    name: str
    consulted: bytes
    changed: list[bytes]
    seen: dict[bytes, str | None] = field(default_factory=dict)
    revision: int = 0

    async def run(self) -> None:
        await self._begin()
        self._note(self.changed, await self._send("read", [Get(key) for key in self.changed]))
        puts = [Put(key, self.name.encode(), ValueType.TEXT) for key in self.changed]
        await self._send("write", puts)
        await self.client.process.sleep(THINK_MS)
        self.revision = (await self._send("commit", []))["revision"]

    async def _begin(self) -> None:
        step = self._step("begin", [Get(self.consulted)])
        begin = Begin(self.client.world.random.getrandbits(63), self.strategy.mode, step)
        if self.strategy.lock_all:
            begin.shared, begin.exclusive = [self.consulted], list(self.changed)
        reply = await self.client.call("begin", begin)
        self._id = TransactionId.parse(reply["id"])
        self._note([self.consulted], reply)

    def _step(self, kind: str, work: Sequence[Operation]) -> TransactionStep:
        """Only the consulted key can be released: the store keeps written ones to the end."""
        released: list[bytes | Range] = (
            [self.consulted] if kind == self.strategy.release_after else []
        )
        return TransactionStep(
            STEPS.index(kind) + 1, Txn([], list(work)), released, kind == "commit"
        )

    async def _send(self, kind: str, work: Sequence[Operation]) -> dict[str, Any]:
        return await self.client.call(kind, Continue(self._id, self._step(kind, work)))

    def _note(self, keys: list[bytes], reply: dict[str, Any]) -> None:
        for key, result in zip(keys, reply["results"], strict=True):
            self.seen[key] = result["entry"] and result["entry"]["value"]
