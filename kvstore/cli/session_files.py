"""Carry a session object's memory from one command to the next.

The token is in the file that the user named. Beside it, in `PATH.reads`, are the reads that no
write has followed yet, so that `get` and then `put` are as safe as they are in one program.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click
import msgspec

from kvstore.client.core.session_reads import LastRead, SessionReads

if TYPE_CHECKING:
    from kvstore import Client, Session

# By session id, the fields of its `SessionReads`.
_Saved = dict[bytes, tuple[dict[bytes, LastRead], bool]]


def reads_of(session: Session) -> SessionReads:
    return session._plans.reads


@contextmanager
def resumed(db: Client, id: bytes, token_file: Path) -> Iterator[Session]:
    reads_file = token_file.with_name(f"{token_file.name}.reads")
    token, saved = _load(token_file, reads_file)
    session = db.session(id, token=token)
    reads = reads_of(session)
    by_key, reads.has_forgotten = saved.pop(id, ({}, False))
    reads.by_key.update(by_key)
    try:
        yield session
    finally:
        if (reads := reads_of(session)).by_key or reads.has_forgotten:
            saved[id] = dict(reads.by_key), reads.has_forgotten
        _overwrite(token_file, (session.token or "").encode())
        if saved:
            _overwrite(reads_file, msgspec.msgpack.encode(saved))
        else:
            reads_file.unlink(missing_ok=True)


def _overwrite(path: Path, data: bytes) -> None:
    """In one step, so that a signal or a full disk leaves the old contents."""
    path = path.resolve()
    partial = path.with_name(f"{path.name}.partial")
    try:
        partial.touch(path.stat().st_mode & 0o777)
        partial.write_bytes(data)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _load(token_file: Path, reads_file: Path) -> tuple[str, _Saved]:
    try:
        for file in token_file, reads_file:
            file.touch()  # A path that cannot be written must fail before anything is changed.
        token = token_file.read_text(errors="replace").strip()
        data = reads_file.read_bytes() if token else b""  # Dropping the token drops these too.
        return token, msgspec.msgpack.decode(data, type=_Saved) if data else {}
    except OSError as error:
        message = f"cannot keep the token in {error.filename}: {error.strerror}"
        raise click.UsageError(message) from None
    except msgspec.DecodeError:
        raise click.UsageError(f"{reads_file} is damaged; delete it, and read again") from None
