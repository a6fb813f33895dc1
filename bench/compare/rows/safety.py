"""Faults, overload and backups."""

from bench.compare.drivers.workloads import puts
from bench.compare.measures import Finding, elections, gap_ms
from bench.compare.rows.row import Row, on
from bench.compare.scenarios import archive_cost, backups, overload
from bench.compare.scenarios.archive_restore import replay_memory, replay_speed
from bench.compare.scenarios.failover import freeze_gap_s, kill_gap_s
from bench.compare.setups import Setup
from bench.compare.targets import AtLeast, AtMost, Never, Over, Target, Under

_SOAK = elections(puts, connections=256)
_FAULTS = on(
    Setup(),
    Row("kill", "gap in writes, primary killed, ms", gap_ms(kill_gap_s), AtMost(0.25)),
    Row("freeze", "gap in writes, primary frozen, ms", gap_ms(freeze_gap_s), AtMost(0.5)),
    # The worst round counts: a median would hide one that had an election.
    Row("elections", "elections under puts, 256 connections", _SOAK, Never(), max, length=3),
)

_SURGE, _CROWDED = overload.survey(saturating=256), "at 2,560 connections in 1 GiB, %"
_OVERLOAD = on(
    Setup(),
    Row("overload-put", f"put rate kept {_CROWDED}", Finding(_SURGE, "puts"), Over(70), length=2),
    Row("overload-get", f"get rate kept {_CROWDED}", Finding(_SURGE, "gets"), Over(70), length=2),
    Row(
        "overload-elections",
        "elections meanwhile",
        Finding(_SURGE, "elections"),
        Never(),
        max,
        length=2,
    ),
    ours_only=True,
)


def _backups(keys: int, suffix: str) -> list[Row]:
    survey = backups.survey(size=keys)

    def row(name: str, title: str, finding: str, target: Target) -> Row:
        title = f"{title}, {keys:,} keys"
        return Row(f"{name}-{suffix}", title, Finding(survey, finding), target, length=3)

    return on(
        Setup(keys=0),
        row("import", "keys/s, import / 64-put transactions", "import", AtLeast(2)),
        row("backup", "backup, ms", "time", AtMost(1)),
        row("restore", "restore to first read, ms", "restore", AtMost(1)),
        row("backup-size", "backup file, KiB", "size", AtMost(0.5)),
        # The same bound for every size: a tenth of the data at the larger one.
        row("backup-memory", "memory added by a backup, MiB", "memory", Under(25)),
        row("backup-writes", "put rate kept during backups, %", "writes", Over(50)),
        row("backup-elections", "elections during backups", "elections", Never()),
        once=True,
    )


_BACKUPS = _backups(100_000, "100k") + _backups(1_000_000, "1m")

_ARCHIVE = on(
    Setup(keys=0),
    Row("archive-put", "put rate kept with --archive, %", archive_cost.put_rate_kept, Over(95)),
    Row("replay", "replay of an archive, times the put rate", replay_speed, Over(5), length=10),
    Row(
        "replay-memory",
        "memory of a replay, 1,000,000 keys against 100,000, %",
        replay_memory,
        Under(125),
    ),
    ours_only=True,
    once=True,
)

GROUPS = {"faults": _FAULTS, "overload": _OVERLOAD, "backups": _BACKUPS + _ARCHIVE}
