"""Write the archive: the committed log every few seconds, and a full backup on a schedule.

Invariants: only applied entries are written, so nothing in the archive is ever taken back. A log
file follows one that the place has acknowledged, or a `Start`. The archiver keeps nothing on the
node's disk: whoever gets the turn asks the place where to go on.

A restore can trust the archive only up to the time of its last entry, since later writes may have
been lost. So on an idle cluster the writer proposes empty entries. Each costs a file, so they get
rarer the longer it is idle.

It does no I/O itself, so the simulator runs it too. Nothing in the node waits for it.

The writer says in its heartbeats how far it has got, and every node keeps its log from there on.
Two writers at once only make files that overlap, so the role needs no lock.
"""

from collections.abc import Callable, Coroutine, Iterable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeVar

from kvstore.api.errors import KVError
from kvstore.backup.archive import layout, log_file
from kvstore.backup.archive.layout import FullBackup, Listing, LogFile, Mark, Start
from kvstore.backup.archive.progress import Progress
from kvstore.backup.archive.pruning import prune
from kvstore.backup.archive.settings import ArchiveSettings
from kvstore.backup.checkpoint import Checkpoint
from kvstore.backup.place import Place
from kvstore.node.node import Node
from kvstore.state.lease_commands import Expire
from kvstore.state.machine import encode_command
from kvstore_cluster.clocks import hybrid
from kvstore_cluster.records import Entry

T = TypeVar("T")

_SLICE_ENTRIES, _SLICE_BYTES = 256, 256 << 10  # Read between turns of the event loop.
_CHECK_MS = 60_000  # How often the writer looks that its full backup is still there.
_IDLE_BACKOFF = 3  # The next empty entry waits this many times the idle time so far.
_NOTHING = encode_command(Expire(clock_ms=0))


class Host(Protocol):
    @property
    def has_spare_room(self) -> bool:
        """Whether the node's disk can keep more log than usual."""

    async def sleep(self, duration_ms: float) -> None: ...

    async def call(self, work: Callable[[Place], T]) -> T:
        """Run blocking work away from the event loop. It may take any time, or raise `OSError`."""

    async def save_backup(self, name_for: Callable[[Checkpoint], str]) -> None:
        """Take a backup into the place. Raises `OSError` or `KVError`."""

    def encrypt(self, pieces: Iterable[bytes]) -> Iterable[bytes]: ...

    def note(self, line: str) -> None: ...

    def warn(self, line: str) -> None: ...


class _End(NamedTuple):
    """Where the archive's log ends, and the index of the `Start` that it goes back to."""

    last: Mark
    revision: int
    start_index: int


class _Unwatched:
    def set_result(self, result: object) -> None:
        pass


class Archiver:
    def __init__(self, node: Node, host: Host, settings: ArchiveSettings) -> None:
        self.progress = Progress(node, settings)
        self.gaps = 0  # That this process has recorded.
        self._node = node
        self._member = node.member
        self._host = host
        self._settings = settings
        self._end: _End | None = None  # Known only to the writer.
        self._full_index = -1  # Of the newest full backup of this history.
        self._full_due_ms = self._check_due_ms = self._proposal_due_ms = 0.0
        self._full_failures = 0
        self._idle_since = -1, 0  # At which revision; when.

    def jobs(self) -> list[Coroutine[Any, Any, None]]:
        """Run these side by side, for as long as the node runs."""
        return [self._follow(), self._write_log(), self._write_full_backups()]

    @property
    def has_unwritten(self) -> bool:
        return bool(self._end and self._end.last.index < self._member.applied)

    @property
    def _cluster(self) -> str:
        return f"{self._member.cluster:016x}"

    async def _follow(self) -> None:
        while True:
            self.progress.update(self._host.has_spare_room)
            await self._host.sleep(self._settings.poll_ms)

    # The log.

    async def _write_log(self) -> None:
        member, settings, due_ms = self._member, self._settings, 0.0
        while True:
            if not self.progress.is_writer:
                self._end, due_ms = None, 0
            elif not self._end:
                if self.progress.is_up_to_date:
                    await self._attempt("log", self._find_end())
            elif self.has_unwritten and (member.now_ms >= due_ms or member.leaving):
                due_ms = member.now_ms + settings.log_every_ms
                await self._write_applied()
            elif not self.has_unwritten:
                self._propose_entry_if_idle()
            await self._host.sleep(settings.poll_ms)

    def _propose_entry_if_idle(self) -> None:
        member, settings, state = self._member, self._settings, self._node.state
        revision, entry_ms = state.revision, hybrid.wall_ms(state.position.hlc)
        if self._idle_since[0] != revision:
            self._idle_since = revision, entry_ms
        wait_ms: float = _IDLE_BACKOFF * (entry_ms - self._idle_since[1])
        wait_ms = min(max(wait_ms, settings.idle_ms_min), settings.idle_ms_max)
        if member.clock_ms >= entry_ms + wait_ms and member.now_ms >= self._proposal_due_ms:
            self._proposal_due_ms = member.now_ms + settings.log_every_ms
            member.forwarder.submit(_NOTHING, self._proposal_due_ms, _Unwatched())

    async def _find_end(self) -> None:
        """Go on from the archive's end if any node can, and otherwise start again."""
        listing = await self._list_newest()
        if self._resume(listing) is None:
            return
        if is_gap := bool(listing.starts or listing.logs or self.progress.restorable):
            # Give a peer whose log reaches further back the time to take the turn, and a primary
            # that has been replaced the time to find out.
            await self._host.sleep(3 * self._settings.poll_ms + 2 * self._member.timers.timeout_ms)
            listing = await self._list_newest()
        may_write = self.progress.is_writer and self.progress.is_up_to_date
        if may_write and (reason := self._resume(listing)):
            await self._start(reason, is_gap)

    async def _list_newest(self) -> Listing:
        listing = await self._host.call(partial(layout.list_newest, cluster=self._cluster))
        files: list[FullBackup | LogFile] = [*listing.fulls, *listing.logs]
        newest = max(files, key=lambda file: file.ms, default=None)
        if newest and newest.is_encrypted and not self._settings.is_encrypted:
            raise PermissionError(
                f"the archive is encrypted, and node {self._member.id} has no --encrypt-to; "
                "give it one, or give every node a new place"
            )
        return listing

    def _resume(self, listing: Listing) -> str | None:
        """Take the listing's end as the place to go on from, or else return why not."""
        ends: list[LogFile | Start] = [*listing.logs, *listing.starts]
        if not ends and self.progress.restorable:
            return "the place lacks what was archived; it is new, emptied, or not shared by all"
        if not ends:
            return "the archive begins here"
        files: list[FullBackup | LogFile | Start] = [*ends, *listing.fulls]
        own_ends = [file for file in ends if self._is_own(file.last)]
        if not (own_ends and self._is_own(max(files, key=lambda file: file.ms).last)):
            self.progress.archived = self.progress.restorable = None
            return "the archive ends with entries that the cluster does not have"
        end = max(own_ends, key=lambda file: file.last.index)
        starts = [start.last.index for start in listing.starts if self._is_own(start.last)]
        self._take_fulls(listing.fulls)
        self._set_end(_End(end.last, end.revision, max(starts, default=0)))
        if end.last.index < self._member.log.base.index:
            self._end = None
            return f"no node still has the entries that follow revision {end.revision}"
        return None

    async def _start(self, reason: str, is_gap: bool) -> None:
        position, (revision, _) = self._node.state.position, self._node.apply_loop.last_applied
        last = Mark.of(position)
        start = Start(self._cluster, last, revision, hybrid.wall_ms(position.hlc))
        self.progress.archived = last.index  # So that the log is kept while the record is written.
        await self._host.call(partial(_create, start.name, [f"{reason}\n".encode()]))
        self._full_index, self._full_due_ms = -1, 0
        self._set_end(_End(last, revision, last.index))
        if is_gap:
            self.gaps += 1
            self._host.warn(f"the archive has a gap before revision {revision}: {reason}")

    async def _write_applied(self) -> None:
        """Write all that is applied by now, unless the place fails or the turn passes."""
        last_index, (revision, digest) = self._member.applied, self._node.apply_loop.last_applied
        while self.progress.is_writer and (end := self._end) and end.last.index < last_index:
            if not (entries := await self._read_after(end.last.index, last_index)):
                self._end = None
                return
            is_last = entries[-1].index == last_index
            file = LogFile(
                self._cluster,
                Mark(entries[-1].index, entries[0].epoch_id or end.last.epoch_id),
                revision if is_last else end.revision,
                hybrid.wall_ms(entries[-1].hlc),
                end.last,
                self._settings.is_encrypted,
            )
            pieces = log_file.pack(file, digest if is_last else None, entries)
            create = partial(_create, file.name, self._host.encrypt(pieces))
            if not await self._attempt("log", self._host.call(create)):
                return
            self._set_end(_End(file.last, file.revision, end.start_index))

    async def _read_after(self, index: int, last_index: int) -> list[Entry]:
        """The entries for one file. There are none if the log no longer reaches that far back."""
        log, entries = self._member.log, list[Entry]()
        size = size_at_pause = 0
        while log.base.index <= index < last_index and size < self._settings.file_bytes_max:
            entry = log.entry(index := index + 1)
            if entry.epoch_id and entries:
                break
            entries.append(entry)
            size += entry.size
            if size - size_at_pause > _SLICE_BYTES or not len(entries) % _SLICE_ENTRIES:
                size_at_pause = size
                await self._host.sleep(0)
        return entries

    def _set_end(self, end: _End) -> None:
        self._end, self.progress.archived = end, end.last.index
        if self._full_index >= end.start_index:
            self.progress.restorable = end.last.index

    def _is_own(self, mark: Mark) -> bool:
        return self._member.log.epoch_id_at(mark.index) == mark.epoch_id

    # Full backups.

    async def _write_full_backups(self) -> None:
        member, settings = self._member, self._settings
        while True:
            await self._host.sleep(settings.poll_ms)
            if not (self._end and self.progress.is_writer and member.is_keeping_up()):
                continue
            is_needed = self._full_index < self._end.start_index
            if is_needed or member.now_ms >= self._full_due_ms:
                await self._prune()
                await self._write_full_backup()
            elif member.now_ms >= self._check_due_ms:
                self._check_due_ms = member.now_ms + _CHECK_MS
                await self._attempt("check", self._check_full_backup())

    async def _write_full_backup(self) -> None:
        settings, began_ms, taken = self._settings, self._member.now_ms, list[FullBackup]()

        def name_for(checkpoint: Checkpoint) -> str:
            manifest = checkpoint.manifest
            point = Mark.of(checkpoint.position), manifest.revision, manifest.taken_ms
            taken.append(FullBackup(manifest.cluster, *point, settings.is_encrypted))
            return taken[0].name

        if not await self._attempt("full backup", self._host.save_backup(name_for)):
            self._full_failures = min(self._full_failures + 1, 5)
            await self._host.sleep(settings.log_every_ms * 2**self._full_failures)
            return
        self._host.note(f"archived a full backup of revision {taken[0].revision}")
        self._full_failures, self._full_index = 0, taken[0].last.index
        self._full_due_ms = began_ms + settings.full_every_ms
        self._check_due_ms = self._member.now_ms + _CHECK_MS
        self.progress.errors.pop("check", None)
        if self._end:
            self._set_end(self._end)

    async def _check_full_backup(self) -> None:
        fulls = await self._host.call(partial(layout.list_fulls, cluster=self._cluster))
        if not any(full.last.index == self._full_index for full in fulls):
            self._host.warn("the archive has lost its newest full backup")
            self._full_index = -1

    def _take_fulls(self, fulls: list[FullBackup]) -> None:
        """Go on with the last writer's schedule."""
        member, every_ms = self._member, self._settings.full_every_ms
        newest = max((full for full in fulls if self._is_own(full.last)), default=None)
        self._full_index = newest.last.index if newest else -1
        if newest:
            self._full_due_ms = member.now_ms + every_ms - max(0, member.clock_ms - newest.ms)

    async def _prune(self) -> None:
        cutoff_ms = int(self._member.clock_ms - self._settings.keep_ms)
        if cutoff_ms > 0:
            work = partial(prune, cluster=self._cluster, cutoff_ms=cutoff_ms)
            await self._attempt("pruning", self._host.call(work))

    async def _attempt(self, job: str, work: Coroutine[Any, Any, None]) -> bool:
        """Returns whether it worked. Only the first of a run of failures is logged."""
        errors = self.progress.errors
        try:
            await work
        except (OSError, KVError) as error:
            if job not in errors:
                self._host.warn(f"the archive's {job} failed, and will be tried again: {error}")
            errors[job] = f"its {job} failed: {error}"
            await self._host.sleep(self._settings.log_every_ms / 2)
            return False
        if errors.pop(job, None):
            self._host.note(f"the archive's {job} works again")
        return True


def _create(name: str, pieces: Iterable[bytes], place: Place) -> None:
    with suppress(FileExistsError):  # A file of that name holds the same entries.
        place.create(name, pieces)
