"""An archive in a simulated store that is slow, fails and hangs, and the checks of what it holds.

The nodes run the production `Archiver`. A full backup's file only stands for its snapshot.
"""

import io
from random import Random

from kvstore.api.errors import Unavailable
from kvstore.backup.archive import layout, log_file
from kvstore.backup.archive.archiver import Archiver
from kvstore.backup.archive.pruning import prune
from kvstore.backup.archive.settings import ArchiveSettings
from kvstore.backup.archive.spans import find_missing, find_spans
from kvstore.backup.checkpoint import Checkpoint
from kvstore.state.machine import Machine
from kvstore_cluster.clocks import hybrid
from kvstore_cluster.waiting import Failure
from tests.simulation.referee import contents, require
from tests.simulation.snapshot import MemorySnapshot
from tests.simulation.workloads.checkpoints import take

QUICK = ArchiveSettings(log_every_ms=200)


class MemoryPlace:
    def __init__(self):
        self.files = {}
        self.deletes_left = None  # Before one fails.

    def names(self, folder=""):
        prefix = folder and f"{folder}/"
        inside = (name.removeprefix(prefix) for name in self.files if name.startswith(prefix))
        return sorted({name.partition("/")[0] for name in inside})

    def open(self, name):
        return io.BytesIO(self.files[name])

    def create(self, name, pieces):
        if name in self.files:
            raise FileExistsError(name)
        self.files[name] = b"".join(pieces)

    def delete(self, names):
        for name in names[: self.deletes_left]:
            self.files.pop(name, None)
        if names[: self.deletes_left] != names:
            raise OSError("the store failed halfway")


class Archive:
    """Make it before the nodes start."""

    def __init__(self, sim, settings=QUICK):
        self.sim = sim
        self.settings = settings
        self.place = MemoryPlace()
        self.snapshots = {}  # By the name of a full backup.
        self.archivers = {}  # By node.
        self.random = Random(sim.random.getrandbits(64))
        self.delay_ms_max = 10
        self.failures = 0  # The share of calls that fail, half of them after taking effect.
        self.hangs = False
        self.cut_off = set()  # The nodes for which alone it hangs.
        self.has_spare_room = True
        sim.archive = self

    def attach(self, server):
        self.archivers[server.id] = archiver = Archiver(
            server.node, _Host(self, server), self.settings
        )
        for job in archiver.jobs():
            server.process.spawn(job)

    async def make_trouble(self, until):
        choice = self.random.choice
        while not until.done:
            self.delay_ms_max, self.failures = choice([1, 10, 300]), choice([0, 0, 0.3, 1])
            self.hangs = self.random.random() < 0.15
            await self.sim.sleep(self.random.uniform(0, 1000))
        self.delay_ms_max, self.failures, self.hangs = 10, 0, False

    async def perform(self, work):
        """It runs outside the node, so it may take effect after the node has died."""
        await self.sim.sleep(self.random.random() * self.delay_ms_max)
        while self.hangs:
            await self.sim.sleep(50)
        fails = self.random.random() < self.failures
        if fails and self.random.random() < 0.5:
            return OSError("the store refused")
        self.place.deletes_left = self.random.randrange(5) if fails else None
        is_pruning = getattr(work, "func", None) is prune
        needed = self._restorable_after(work.keywords["cutoff_ms"]) if is_pruning else set()
        try:
            result = work(self.place)
        except OSError as error:
            result = error
        if needed:
            lost = needed - self._restorable_after(-1)
            require(not lost, "safe pruning", f"entries {sorted(lost)} cannot be restored")
        await self.sim.sleep(self.random.random() * self.delay_ms_max)
        return OSError("the store's reply was lost") if fails else result

    @property
    def listing(self):
        clusters = layout.list_clusters(self.place) or [""]
        return layout.list_archive(self.place, clusters[0])

    @property
    def spans(self):
        """Those that can be restored."""
        return [span for span in find_spans(self.listing) if span.fulls]

    def catch_up(self):
        """Wait until a restore would have all that has been applied by now."""
        primary = self.sim.settle().primary
        last = layout.Mark.of(primary.node.state.position)

        def has_it(span):
            is_own = primary.member.log.epoch_id_at(span.last.index) == span.last.epoch_id
            return is_own and span.last.index >= last.index

        for _ in range(300):
            known = [self.archivers[node.id].progress.restorable or 0 for node in self.sim]
            if max(known) >= last.index and any(map(has_it, self.spans)):
                return
            self.sim.run_for(100)
        require(False, "progress", f"the archive does not reach entry {last.index}")

    def check(self):
        """Every span replays, from its oldest and its newest backup, to what the cluster had."""
        self.catch_up()
        listing, spans = self.listing, self.spans
        missing = find_missing(listing, find_spans(listing))
        require(not missing, "whole archive", f"entries {missing} are in no file and no gap")
        model = Machine(MemorySnapshot())
        for span in sorted(spans, key=lambda span: span.last):
            for index in range(model.position.index + 1, span.last.index + 1):
                _apply(model, self.sim.referee.entries[index])
            for full in sorted({span.fulls[0], span.fulls[-1]}):
                is_true = contents(self.replay(span, full)) == contents(model)
                require(is_true, "true archive", f"{full.name} replays to another state")

    def replay(self, span, full):
        machine = Machine(self.snapshots[full.name])
        for file, last_index in span.links_after(full):
            header, entries = log_file.read(self.place.open(file.name), file)
            for entry in entries:
                if machine.position.index < entry.index <= last_index:
                    _apply(machine, entry)
            if header.digest is not None and last_index == file.last.index:
                agrees = (machine.revision, machine.digest) == (file.revision, header.digest)
                require(agrees, "true archive", f"{file.name} names another state")
        return machine

    def _restorable_after(self, cutoff_ms):
        """The entries that a restore can stop at: the newest, and those after the cutoff."""
        spans, entries, found = self.spans, self.sim.referee.entries, set()
        for span in spans:
            first = span.fulls[0]
            for index in range(first.last.index, span.last.index + 1):
                if cutoff_ms < 0 or hybrid.wall_ms(entries[index].hlc) > max(cutoff_ms, first.ms):
                    found.add(index)
        return found | {span.last.index for span in sorted(spans, key=lambda it: it.last)[-1:]}


class _Host:
    def __init__(self, archive, server):
        self._archive = archive
        self._server = server
        self._process = server.process
        self.note = self.warn = server.note

    @property
    def has_spare_room(self):
        return self._archive.has_spare_room and self._server.has_room

    async def sleep(self, duration_ms):
        await self._process.sleep(duration_ms)

    async def call(self, work):
        while self._server.id in self._archive.cut_off:
            await self.sleep(50)
        result = await self._archive.sim.spawn(self._archive.perform(work))
        if isinstance(result, OSError):
            raise result
        return result

    async def save_backup(self, name_for):
        opened = await take(self._server, 6 * self._server.sim.timers.timeout_ms)
        if isinstance(opened, Failure):
            raise Unavailable("no checkpoint could be taken")
        name = name_for(Checkpoint(opened.manifest, [], opened.keys.position))
        self._archive.snapshots[name] = opened.snapshot
        await self.call(lambda place: place.files.setdefault(name, b""))

    def encrypt(self, pieces):
        return pieces


def _apply(machine, entry):
    for _ in machine.apply(entry):
        pass
