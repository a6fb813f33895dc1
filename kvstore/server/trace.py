"""`serve --trace`: a JSON line for each change of role or epoch, stamped with a vector clock.

The vector counts only those lines, and rides on every message to a peer. A line reaches the kernel
before any message that counts it leaves, so a kill loses nothing that another trace refers to. A
node that starts again carries on from its last line. `kvstore_cluster.predicates` reads it.

Give each node a file of its own, outside its data directory. To ask whether two primaries were
possible:

    lines = {node: read(Path(f"node{node}.trace")) for node in (1, 2, 3)}
    traces = {node: [Event(line.vector, line.role) for line in lines[node]] for node in lines}
    possibly(traces, lambda roles: list(roles.values()).count("primary") > 1)
"""

import logging
import time
from pathlib import Path

import msgspec

from kvstore.node.status import role_of
from kvstore.server.peers.connections import PeerConnections
from kvstore.server.settings import SettingsError
from kvstore_cluster.clocks.vector import Vector, join
from kvstore_cluster.member import Member
from kvstore_cluster.messages import Envelope

log = logging.getLogger("kvstore")

_LINE_START = b'{"node":'


class Line(msgspec.Struct):
    node: int
    role: str  # As in `/v1/status`.
    epoch: int
    primary: int | None
    vector: Vector
    monotonic_s: float  # For people: it compares only with other times from the same machine.


def read(path: Path) -> list[Line]:
    return _parse(path.read_bytes())[0]


def _parse(data: bytes) -> tuple[list[Line], int]:
    """The lines, and the size of one after them that a full disk or a power cut left unfinished."""
    whole, _, torn = data.rpartition(b"\n")
    if not _LINE_START.startswith(torn[: len(_LINE_START)]):
        raise msgspec.DecodeError("its last line is something else")
    return msgspec.json.Decoder(Line).decode_lines(whole), len(torn)


class Trace:
    """Stands between a member and its peers."""

    def __init__(self, path: Path, member: Member, peers: PeerConnections) -> None:
        self._path: Path | None = path
        self._member = member
        self._peers = peers
        self._vector = _resume(path, member.id)
        self._recorded: tuple[str, int, int | None] | None = None
        self.observe()

    def send(self, messages: list[tuple[int, Envelope]]) -> None:
        self.observe()
        for _, envelope in messages:
            envelope.trace = self._vector
        self._peers.send(messages)

    def receive(self, node: int, envelope: Envelope) -> None:
        self.observe()  # First, so that an earlier change does not seem caused by this message.
        self._vector = join(self._vector, envelope.trace or {})
        self._member.receive(node, envelope)
        self.observe()

    def observe(self) -> None:
        """Write a line if the role has changed since the last."""
        member, node = self._member, self._member.id
        state = role_of(member), member.log.hard_state.epoch, member.bully.primary
        # A new node's first line would have no causes, and so double the number of cuts.
        is_new = not (member.cluster or node in self._vector)
        if state == self._recorded or is_new or not self._path:
            return
        vector = self._vector | {node: self._vector.get(node, 0) + 1}
        try:
            with self._path.open("ab") as file:
                file.write(
                    msgspec.json.encode(Line(node, *state, vector, time.monotonic())) + b"\n"
                )
        except OSError as error:
            log.warning("the trace ends here: cannot write %s: %s", self._path, error.strerror)
            self._path = None
        else:
            self._recorded, self._vector = state, vector


def _resume(path: Path, node: int) -> Vector:
    try:
        if path.exists() and not path.is_file():
            raise SettingsError(f"--trace: {path} is not a regular file")
        with path.open("a+b") as file:
            file.seek(0)
            lines, torn = _parse(file.read())
            if lines and lines[-1].node != node:
                raise SettingsError(f"--trace: {path} is the trace of node {lines[-1].node}")
            file.truncate(file.tell() - torn)
    except OSError as error:
        raise SettingsError(f"--trace: cannot write {path}: {error.strerror}") from None
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise SettingsError(f"--trace: {path} is not a trace: {error}") from None
    return lines[-1].vector if lines else {}
