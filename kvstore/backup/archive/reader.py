"""Read one cluster's archive. Each file is decrypted, and checked against its name."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import IO

from kvstore.backup import file as backup_file
from kvstore.backup.archive import log_file
from kvstore.backup.archive.layout import FullBackup, LogFile, list_archive
from kvstore.backup.archive.spans import find_spans
from kvstore.backup.building import RestoreError
from kvstore.backup.encryption import Identity, NoKey, decrypt
from kvstore.backup.file import BadBackup
from kvstore.backup.manifest import Manifest
from kvstore.backup.pieces import as_file, pieces_of
from kvstore.backup.place import Place
from kvstore.backup.unpack import unpack
from kvstore.storage.directory import DataDirectory
from kvstore_cluster.records import Entry

_FETCHED_AHEAD = 8  # Log files are small and many, and a store takes a while to answer each.

Contents = tuple[log_file.Header, list[Entry]]


class BadFile(RestoreError):
    """A file is missing, cut, damaged or foreign. The message names it."""


class Archive:
    """What the place held when this was made. A store that fails raises `OSError`."""

    def __init__(
        self,
        place: Place,
        cluster: str,
        identities: Sequence[Identity],
        warn: Callable[[str], None],
        on_read: Callable[[int], None],
    ) -> None:
        self.place = place
        self.cluster = cluster
        self.warn = warn
        self.listing = list_archive(place, cluster)
        self.spans = find_spans(self.listing)
        self._identities = identities
        self._on_read = on_read

    def unpack(
        self, full: FullBackup, directory: DataDirectory, *, thorough: bool = False
    ) -> Manifest:
        with self._opened(full.name) as file:
            manifest, frames = self._read_full(file, full)
            if unpack(manifest, frames, directory, thorough=thorough).index != full.last.index:
                raise BadBackup("it does not end at the entry that its name says")
            return manifest

    def read_manifest(self, full: FullBackup) -> Manifest:
        with self._opened(full.name) as file:
            return self._read_full(file, full)[0]

    def read_log(self, log: LogFile) -> Contents:
        with self._opened(log.name) as file:
            return log_file.read(file, log)

    def read_logs(self, logs: Iterable[LogFile]) -> Generator[Contents | BadFile, None, None]:
        """Yield each file's contents in turn, or what is wrong with it. Close this after use."""
        with ThreadPoolExecutor(_FETCHED_AHEAD) as pool:
            fetching: deque[tuple[LogFile, Future[bytes]]] = deque()
            for log in logs:
                fetching.append((log, pool.submit(self._fetch, log.name)))
                if len(fetching) > _FETCHED_AHEAD:
                    yield self._decode(*fetching.popleft())
            while fetching:
                yield self._decode(*fetching.popleft())

    def describe_missing(self, first_index: int, last_index: int) -> str:
        return (
            f"{self.place}/{self.cluster}/log/*/{last_index:016d}-*: it is missing, and the log "
            f"breaks off after entry {first_index - 1}"
        )

    def describe_foreign(self, name: str) -> str:
        return f"{self.place}/{name}: it is foreign: an archive has no file of such a name"

    def _read_full(
        self, file: IO[bytes], full: FullBackup
    ) -> tuple[Manifest, Iterator[tuple[backup_file.Kind, bytes]]]:
        manifest, frames = backup_file.read(file)
        found = manifest.cluster, manifest.revision, manifest.taken_ms
        if found != (full.cluster, full.revision, full.ms):
            raise BadBackup(
                f"it is another backup, of cluster {manifest.cluster} at revision "
                f"{manifest.revision}"
            )
        return manifest, frames

    def _fetch(self, name: str) -> bytes:
        with self.place.open(name) as file:
            return file.read()

    def _decode(self, log: LogFile, fetched: Future[bytes]) -> Contents | BadFile:
        try:
            with self._naming(log.name):
                self._on_read(len(data := fetched.result()))
                return log_file.read(as_file(decrypt([data], self._identities)), log)
        except BadFile as error:
            return error

    @contextmanager
    def _opened(self, name: str) -> Iterator[IO[bytes]]:
        with self._naming(name), self.place.open(name) as file:
            yield as_file(decrypt(pieces_of(file, self._on_read), self._identities))

    @contextmanager
    def _naming(self, name: str) -> Iterator[None]:
        try:
            yield
        except NoKey as error:
            raise RestoreError(f"{self.place}/{name}: {error}") from None
        except BadBackup as error:
            raise BadFile(f"{self.place}/{name}: {error}") from None
        except FileNotFoundError:
            raise BadFile(f"{self.place}/{name}: it is missing") from None
