"""Find out what a source is, and open it with progress shown and failures put in one line."""

import errno
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, NamedTuple

import click
import lmdb

from kvstore.api.errors import KVError
from kvstore.backup.archive.layout import list_archive, list_clusters, list_hours
from kvstore.backup.archive.reader import Archive
from kvstore.backup.building import RestoreError
from kvstore.backup.encryption import Identity, decrypt
from kvstore.backup.file import BadBackup
from kvstore.backup.manifest import time_text
from kvstore.backup.pieces import as_file, pieces_of
from kvstore.backup.place import Directory, Place, is_url, open_place
from kvstore.cli.backups.refused import Refused, cannot
from kvstore.cli.output import printable
from kvstore.cli.progress import progress
from kvstore.storage.errors import StorageError

_SET_TMPDIR = "set TMPDIR to a directory with room for its data"


class BackupFile(NamedTuple):
    name: str
    open_raw: Callable[[], AbstractContextManager[IO[bytes]]]
    path: Path | None = None

    def __str__(self) -> str:
        return self.name

    @contextmanager
    def open(self, identities: Sequence[Identity], title: str) -> Iterator[IO[bytes]]:
        try:
            size = self.path.stat().st_size if self.path else None
            with self.open_raw() as file, progress(title, size or None) as advance:
                yield as_file(decrypt(pieces_of(file, advance), identities))
        except BadBackup as error:
            raise Refused(f"cannot use {self}: {error}") from None
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise cannot("read", self.name, error) from None


class Archives(NamedTuple):
    """A place, and the clusters that have an archive there."""

    place: Place
    clusters: list[str]

    def __str__(self) -> str:
        return str(self.place)

    def choose(self) -> str:
        """The only cluster, or the one that the person at the terminal names."""
        if len(self.clusters) == 1:
            return self.clusters[0]
        lines = "".join(f"\n  {cluster}  {self._describe(cluster)}" for cluster in self.clusters)
        question = f"{printable(str(self))} holds the archives of several clusters:{lines}"
        if not sys.stdin.isatty():
            raise click.UsageError(f"{question}\nSay which with --cluster ID.")
        click.echo(question, err=True)
        choices = click.Choice(self.clusters)
        return str(click.prompt("Which cluster", type=choices, show_choices=False, err=True))

    @contextmanager
    def open(self, cluster: str, identities: Sequence[Identity], title: str) -> Iterator[Archive]:
        with progress(title, None) as advance:
            yield Archive(self.place, cluster, identities, _warn, advance)

    def _describe(self, cluster: str) -> str:
        listing = list_archive(self.place, cluster, list_hours(self.place, cluster)[-1:])
        if not (times := [full.ms for full in listing.fulls]):
            return "no full backup"
        newest_ms = max(times + [log.ms for log in listing.logs])
        return f"from {time_text(min(times))} to {time_text(newest_ms)}"


def find_source(text: str, cluster: str | None) -> BackupFile | Archives | Path:
    """A `Path` is a node's data directory. `cluster` narrows a place to that cluster's archive."""
    source = _at_url(text) if is_url(text) else _on_this_machine(text)
    if cluster is None:
        return source
    if not isinstance(source, Archives):
        raise click.UsageError(f"--cluster is for an archive, and {source} is not one")
    if (cluster := cluster.lower()) not in source.clusters:
        raise Refused(f"{source} has no cluster {cluster}; it has {', '.join(source.clusters)}")
    return Archives(source.place, [cluster])


def split_url(url: str) -> tuple[Place, str]:
    """The folder and the name of one file in an object store."""
    _open_place(url)
    folder, _, name = url.rpartition("/")
    if not name or not is_url(folder):
        raise click.UsageError(f"{url} names no file; add a name, as in s3://BUCKET/today.backup")
    return _open_place(folder), name


@contextmanager
def refusing(verb: str) -> Iterator[None]:
    try:
        yield
    except (RestoreError, OSError, StorageError, KVError, lmdb.Error) as error:
        raise Refused(f"cannot {verb}: {error}") from None


@contextmanager
def scratch_for(source: BackupFile | Archives) -> Iterator[Path]:
    """A folder to unpack in: a temporary one, or one beside the file on a host that has none."""
    beside = [source.path.parent] if isinstance(source, BackupFile) and source.path else []
    for parent in (None, *beside):
        with suppress(OSError):
            scratch = TemporaryDirectory("-unpacked", ".kvstore-", parent)
            break
    else:
        raise Refused(f"there is no writable directory to unpack {source} in; {_SET_TMPDIR}")
    try:
        with scratch as path:
            yield Path(path)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise Refused(f"no room to unpack {source} in {scratch.name}; {_SET_TMPDIR}") from None


def _on_this_machine(text: str) -> BackupFile | Archives | Path:
    if text == "-":
        if sys.stdin.isatty():
            raise click.UsageError("- stands for a pipe, but standard input is a terminal")
        return BackupFile("standard input", lambda: nullcontext(sys.stdin.buffer))
    click.Path(exists=True).convert(text, None, click.get_current_context(silent=True))
    if not (path := Path(text)).is_dir():
        return BackupFile(text, lambda: path.open("rb"), path)
    if (path / "FORMAT").exists():
        return path
    if archives := _find_archives(Directory(path), *_folder_of(path.resolve())):
        return archives
    raise Refused(f"{path} is not a kvstore data directory, and holds no archive")


def _folder_of(path: Path) -> tuple[Place, str]:
    return Directory(path.parent), path.name


def _at_url(url: str) -> BackupFile | Archives:
    place = _open_place(url := url.rstrip("/"))
    if not is_url(url.rpartition("/")[0]):  # It is a whole bucket.
        if not (clusters := list_clusters(place)):
            raise Refused(f"{url} holds no archive")
        return Archives(place, clusters)
    folder, name = split_url(url)
    try:
        archives, problem = _find_archives(place, folder, name), None
    except OSError as error:  # Whoever may read one file need not be allowed to list any.
        archives, problem = None, error

    def open_file() -> IO[bytes]:
        try:
            return folder.open(name)
        except FileNotFoundError:
            raise problem or OSError("there is no such file, and no archive") from None

    return archives or BackupFile(url, open_file)


def _find_archives(place: Place, parent: Place, name: str) -> Archives | None:
    """`place` is the folder `name` of `parent`. It may be the folder of one cluster."""
    if clusters := list_clusters(place):
        return Archives(place, clusters)
    if {"full", "log"} & set(place.names()) and name in list_clusters(parent):
        return Archives(parent, [name])
    return None


def _open_place(url: str) -> Place:
    try:
        return open_place(url)
    except ValueError as error:
        raise click.UsageError(str(error)) from None


def _warn(message: str) -> None:
    click.echo(f"Warning: {printable(message)}.", err=True)
