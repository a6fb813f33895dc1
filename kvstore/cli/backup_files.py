"""Fetch, check and restore backup files, with progress shown and failures put in one line."""

import errno
import io
import signal
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, TYPE_CHECKING, Any

import click
from msgspec import to_builtins

from kvstore.api.addresses import Address
from kvstore.api.errors import Forbidden, KVError, Unauthenticated, Unavailable
from kvstore.backup import file as backup_file
from kvstore.backup.file import PIECE_BYTES, BadBackup
from kvstore.backup.manifest import Manifest
from kvstore.cli.commands.tokens import print_tokens
from kvstore.cli.output import Output, printable
from kvstore.cli.progress import progress, spinner

if TYPE_CHECKING:
    from kvstore.backup.restore import Restored
    from kvstore.cli.admin import Admin
    from kvstore.cli.moving.connection import Credentials

_SET_TMPDIR = "set TMPDIR to a directory with room for its data"


class Refused(click.ClickException):
    exit_code = 6

    def __init__(self, message: str) -> None:
        super().__init__(printable(message))


def fetch(db: "Admin", path: Path) -> Manifest:
    """From the first node that sends a whole one. It is checked as it arrives."""
    from kvstore.client.core.effects import NoAnswer

    problems = []
    for url in db.urls:
        try:
            with (
                _unwinding_on_signals(),
                backup_file.write_atomically(path.resolve()) as file,
                progress("Backing up", None) as advance,
                db.backup_from(url) as next_piece,
            ):
                return backup_file.verify(_reader(next_piece, lambda it: advance(file.write(it))))
        except NoAnswer as error:
            problems.append(str(error))
        except (Unauthenticated, Forbidden):
            raise  # Every node would say the same.
        except KVError as error:
            problems.append(f"{url}: {error.message}")
        except BadBackup as error:
            problems.append(f"{url}: what it sent was refused: {error}")
        except OSError as error:
            raise Refused(f"cannot write {path}: {error.strerror}") from None
    raise Unavailable(f"no node gave a backup ({'; '.join(problems)})")


def check(path: Path) -> Manifest:
    from kvstore.backup.restore import audit

    with _unwinding_on_signals(), _scratch(path) as scratch, _reading(path, "Verifying") as file:
        try:
            return audit(file, Path(scratch))
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise Refused(f"no room to unpack {path} in {scratch}; {_SET_TMPDIR}") from None


def _scratch(backup: Path) -> "TemporaryDirectory[str]":
    """In the temporary directory, or beside the backup on a host that has none."""
    for parent in (None, backup.parent):
        with suppress(OSError):
            return TemporaryDirectory("-verify", ".kvstore-", parent)
    raise Refused(f"there is no writable directory to unpack {backup} in; {_SET_TMPDIR}")


def restore(
    source: Path,
    target: Path,
    node: int,
    at: int | float | None,
    keep_tokens: bool,
    new_tokens: bool,
) -> "Restored":
    """`at` is a revision if it is an `int`, and a Unix time if it is a `float`."""
    from kvstore.backup.replay import At
    from kvstore.backup.restore import RestoreError, Tokens, from_backup, from_directory

    if keep_tokens and new_tokens:
        raise click.UsageError("give --keep-tokens or --new-tokens, not both")
    tokens = Tokens.KEEP if keep_tokens else Tokens.NEW if new_tokens else None
    point = None if at is None else At(revision=at) if isinstance(at, int) else At(seconds=at)
    try:
        with _unwinding_on_signals():
            if source.is_dir():
                with spinner("Restoring"):
                    return from_directory(source, target, node, point, tokens)
            with _reading(source, "Restoring") as file:
                return from_backup(file, target, node, point, tokens)
    except RestoreError as error:
        raise Refused(f"cannot restore: {error}") from None


def move_in(
    address: Address, credentials: "Credentials", target: Path, node: int, new_tokens: bool
) -> "Restored":
    from kvstore.backup.restore import RestoreError, Tokens, from_copy
    from kvstore.cli.moving.connection import EtcdConnection
    from kvstore.cli.moving.source import EtcdSource

    try:
        with (
            _unwinding_on_signals(),
            closing(EtcdConnection(address, credentials)) as etcd,
            progress("Copying", None, "keys") as advance,
        ):
            tokens = Tokens.NEW if new_tokens else None
            return from_copy(EtcdSource(etcd, advance), target, node, tokens)
    except RestoreError as error:
        raise Refused(f"cannot restore: {error}") from None


def show_tokens(restored: "Restored") -> None:
    if secret := restored.admin_token:
        click.echo("Every old token has ended. This is the new admin token, shown only once:")
        click.echo(f"  {secret}")
    elif restored.tokens:
        from kvstore.frontends.rest import encoding  # Other commands need not load the server.

        click.echo("These tokens work again. Revoke any that has been revoked since:")
        with Output(as_json=False) as out:
            print_tokens(out, to_builtins([*map(encoding.token, restored.tokens)]))


@contextmanager
def _reading(path: Path, title: str) -> Iterator[IO[bytes]]:
    try:
        with path.open("rb") as file, progress(title, path.stat().st_size or None) as advance:
            yield _reader(partial(file.read, PIECE_BYTES), lambda piece: advance(len(piece)))
    except BadBackup as error:
        raise Refused(f"cannot use {path}: {error}") from None
    except OSError as error:
        raise Refused(f"cannot read {path}: {error.strerror}") from None


def _reader(next_piece: Callable[[], bytes], on_piece: Callable[[bytes], object]) -> IO[bytes]:
    return io.BufferedReader(_Pieces(next_piece, on_piece))


class _Pieces(io.RawIOBase):
    def __init__(
        self, next_piece: Callable[[], bytes], on_piece: Callable[[bytes], object]
    ) -> None:
        self._next_piece = next_piece
        self._on_piece = on_piece
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._rest:
            self._on_piece(piece := self._next_piece())
            self._rest = memoryview(piece)
        taken, self._rest = self._rest[: len(buffer)], self._rest[len(buffer) :]
        buffer[: len(taken)] = taken
        return len(taken)


@contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    """End as Ctrl-C does, so that what is half made is removed. Under `nohup`, HUP is ignored."""
    fatal = [n for n in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) == signal.SIG_DFL]
    for number in fatal:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)
