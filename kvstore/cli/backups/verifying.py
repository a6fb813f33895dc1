"""Check a backup or an archive, and show what it can restore."""

from collections.abc import Sequence
from pathlib import Path

import click

from kvstore.backup.archive.check import Report, check
from kvstore.backup.encryption import Identity
from kvstore.backup.manifest import Manifest, left_out_text, time_text
from kvstore.backup.unpack import audit
from kvstore.cli.backups.refused import Refused
from kvstore.cli.backups.sources import Archives, BackupFile, find_source, refusing, scratch_for
from kvstore.cli.output import Output, printable

_Lines = list[tuple[str, str]]


def verify(text: str, cluster: str | None, identities: Sequence[Identity], out: Output) -> None:
    with refusing("verify"):
        source = find_source(text, cluster)
    if isinstance(source, Path):
        raise click.UsageError(f"{source} is a data directory, which its node checks by itself")
    if isinstance(source, BackupFile):
        _verify_file(source, identities, out)
    else:
        _verify_archives(source, identities, out)


def _verify_file(source: BackupFile, identities: Sequence[Identity], out: Output) -> None:
    with refusing("verify"), scratch_for(source) as scratch:  # noqa: SIM117
        with source.open(identities, "Verifying") as file:
            manifest = audit(file, scratch)
    if out.as_json:
        out.json(manifest)
    else:
        click.echo(f"{printable(str(source))} is whole.")
        _show(_describe_backup(manifest))


def _verify_archives(source: Archives, identities: Sequence[Identity], out: Output) -> None:
    problems = 0
    for cluster in source.clusters:
        with (
            refusing("verify"),
            scratch_for(source) as scratch,
            source.open(cluster, identities, "Verifying") as archive,
        ):
            report = check(archive, scratch)
        if out.as_json:
            out.json(report)
        else:
            _show(_describe_archive(report))
        for problem in report.problems:
            click.echo(printable(problem), err=True)
        problems += len(report.problems)
    if problems:
        raise Refused(f"{source} is not whole: it has {problems:,} problem{'s' * (problems > 1)}")
    if not out.as_json:
        click.echo(f"{printable(str(source))} is whole.")


def _show(lines: _Lines) -> None:
    for name, text in lines:
        click.echo(f"{name:<12} {printable(text)}")


def _describe_backup(manifest: Manifest) -> _Lines:
    taken = time_text(manifest.taken_ms)
    lines = [
        ("cluster", manifest.cluster),
        ("taken", f"{taken} by node {manifest.taken_by}, release {manifest.release}"),
        ("revision", str(manifest.revision)),
        *_reach(manifest.oldest_revision, manifest.oldest_ms, manifest.revision, manifest.taken_ms),
    ]
    for node in manifest.nodes:
        state = f"log index {node.index}, digest {node.digest:016x}"
        lines.append((f"node {node.id}", f"{state}, {node.in_flight} session messages in flight"))
    if manifest.left_out:
        lines.append(("left out", left_out_text(manifest)))
    return lines


def _describe_archive(report: Report) -> _Lines:
    lines = [
        ("cluster", report.cluster),
        ("good files", f"{report.full_backups:,} of full backups, {report.log_files:,} of log"),
    ]
    for it in report.spans:
        lines += _reach(it.oldest_revision, it.oldest_ms, it.newest_revision, it.newest_ms)
    for gap in report.gaps:
        lines.append(("gap", f"up to revision {gap.revision}, {time_text(gap.ms)}: {gap.reason}"))
    return lines


def _reach(oldest_revision: int, oldest_ms: int, revision: int, ms: int) -> _Lines:
    since = time_text(oldest_ms + 1) if oldest_ms else "the cluster's founding"
    return [
        ("--at", f"revisions {oldest_revision} to {revision}"),
        ("", f"times from {since} to {time_text(ms)}"),
    ]
