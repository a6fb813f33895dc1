"""Fetch a backup from a node, and write it to a file, to standard output or to an object store."""

import sys
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path

import click

from kvstore.api.errors import Forbidden, KVError, Unauthenticated, Unavailable
from kvstore.backup import file as backup_file
from kvstore.backup.encryption import Recipient, encrypt
from kvstore.backup.file import BadBackup
from kvstore.backup.manifest import Manifest
from kvstore.backup.pieces import as_file
from kvstore.cli import require_unix
from kvstore.cli.admin import Admin
from kvstore.cli.backups.refused import cannot
from kvstore.cli.progress import progress
from kvstore.client.core.effects import NoAnswer


def save(db: Admin, target: str, recipients: Sequence[Recipient]) -> tuple[Manifest, int]:
    """From the first node that sends a whole one. Returns its manifest, and its size as written."""
    write, problems = _writer_for(target), []
    for url in db.urls:
        transfer = _Transfer()
        try:
            with (
                progress("Backing up", None) as advance,
                closing(transfer.fetch(db, url)) as pieces,
            ):
                write(transfer.counted(encrypt(pieces, recipients), advance))
                return transfer.manifest, transfer.size
        except NoAnswer as error:
            problems.append(str(error))
        except (Unauthenticated, Forbidden):
            raise  # Every node would say the same.
        except KVError as error:
            problems.append(f"{url}: {error.message}")
        except BadBackup as error:
            problems.append(f"{url}: what it sent was refused: {error}")
        except OSError as error:
            if target == "-":
                raise
            raise cannot("write", target, error) from None
        if target == "-" and transfer.size:  # A pipe cannot start again.
            raise Unavailable(f"the backup was cut short, and is of no use ({problems[-1]})")
    raise Unavailable(f"no node gave a backup ({'; '.join(problems)})")


class _Transfer:
    manifest: Manifest
    size = 0

    def fetch(self, db: Admin, url: str) -> Generator[bytes, None, None]:
        """Pass a backup on as it arrives. Raises `BadBackup` before its end unless it is whole."""
        arrived: list[bytes] = []

        def receive() -> bytes:
            arrived.append(next_piece())
            return arrived[-1]

        with db.backup_from(url) as next_piece:
            self.manifest, frames = backup_file.read_packed(as_file(iter(receive, b"")))
            for _ in frames:
                yield from arrived[:-1]  # The last may hold the end, which is not checked yet.
                del arrived[:-1]
        yield from arrived

    def counted(self, pieces: Iterable[bytes], advance: Callable[[int], None]) -> Iterator[bytes]:
        for piece in pieces:
            self.size += len(piece)
            advance(len(piece))
            yield piece


def _writer_for(target: str) -> Callable[[Iterable[bytes]], None]:
    if target == "-":
        if sys.stdout.isatty():
            raise click.UsageError("a backup is not text; pipe it to a program, or name a file")
        return _write_to_stdout
    if "://" in target:
        require_unix("a backup to a URL")
        from kvstore.cli.backups.sources import split_url

        place, name = split_url(target)
        return lambda pieces: place.create(name, pieces)
    if (path := Path(target)).exists() and not path.is_file():
        raise click.UsageError("FILE must be a regular file; for a pipe, give -")

    def write_to_file(pieces: Iterable[bytes]) -> None:
        with backup_file.write_atomically(path.resolve()) as file:
            file.writelines(pieces)

    return write_to_file


def _write_to_stdout(pieces: Iterable[bytes]) -> None:
    sys.stdout.buffer.writelines(pieces)
    sys.stdout.buffer.flush()
