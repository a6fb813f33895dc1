"""A client, and the steps that a strategy builds its transaction from."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from bench.lab.concurrency.server import SERVER
from bench.lab.world import Peer
from cluster.sim.scheduler import Future
from kvstore.api.operations import Get, Operation, Put, Txn, ValueType
from kvstore.transactions.calls import Begin, Continue, Mode, Step, TransactionId, encode

THINK_MS = 4


class Aborted(Exception):
    pass


class Client(Peer):
    reply: Future[dict[str, Any]]

    async def call(self, call: Begin | Continue) -> dict[str, Any]:
        self.reply = Future()
        self.send(SERVER, "step", encode(call))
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
    name: str
    consulted: bytes
    changed: list[bytes]
    seen: dict[bytes, str | None] = field(default_factory=dict)
    revision: int = 0
    _steps: int = 0

    async def begin_and_consult(
        self, mode: Mode, lock_all: bool = False, release: bool = False
    ) -> None:
        step = self._step([Get(self.consulted)], release)
        begin = Begin(self.client.world.random.getrandbits(63), mode, step)
        if lock_all:
            begin.shared, begin.exclusive = [self.consulted], list(self.changed)
        reply = await self.client.call(begin)
        self._id = TransactionId.parse(reply["id"])
        self._note([self.consulted], reply)

    async def read(self) -> None:
        self._note(self.changed, await self._send(self._step([Get(key) for key in self.changed])))

    async def write(self, release: bool = False) -> None:
        puts = [Put(key, self.name.encode(), ValueType.TEXT) for key in self.changed]
        await self._send(self._step(puts, release))

    async def think_and_commit(self) -> None:
        await self.client.process.sleep(THINK_MS)
        self.revision = (await self._send(self._step([], commit=True)))["revision"]

    def _step(self, work: Sequence[Operation], release: bool = False, commit: bool = False) -> Step:
        """Only the consulted key can be released: the store keeps written ones to the end."""
        self._steps += 1
        return Step(self._steps, Txn([], list(work)), [self.consulted] if release else [], commit)

    async def _send(self, step: Step) -> dict[str, Any]:
        return await self.client.call(Continue(self._id, step))

    def _note(self, keys: list[bytes], reply: dict[str, Any]) -> None:
        for key, result in zip(keys, reply["results"], strict=True):
            self.seen[key] = result["entry"] and result["entry"]["value"]
