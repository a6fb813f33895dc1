"""Encrypt and decrypt streams in the age format (age-encryption.org/v1), in flat memory.

An encrypted file is a plain one passed through `age`, so that program can read and write it too.
No message repeats the text of a key, since that may be a secret given by mistake.
"""

import codecs
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import chain
from queue import SimpleQueue
from typing import NewType

import pyrage
from pyrage import passphrase, ssh, x25519

from kvstore.backup.file import BadBackup

Recipient = NewType("Recipient", object)  # A public key.
Identity = NewType("Identity", object)  # A private key.

_HEADERS = b"age-encryption.org/", b"-----BEGIN AGE ENCRYPTED FILE-----"
_HEADER_BYTES = max(map(len, _HEADERS))
_SECRET = "AGE-SECRET-KEY-"


class NoKey(BadBackup):
    """The file may well be whole."""


def parse_recipient(text: str) -> Recipient:
    """Raises `ValueError`."""
    text = text.strip()
    if _SECRET in text.upper():
        raise ValueError("that is a private key; give the public key, which age-keygen -y prints")
    try:
        return Recipient((ssh if text.startswith("ssh-") else x25519).Recipient.from_str(text))
    except pyrage.RecipientError:
        raise ValueError(
            "it is not an X25519 public key of age (age1...), or an Ed25519 or RSA one of SSH"
        ) from None


def parse_identities(content: bytes, ask_passphrase: Callable[[], str]) -> list[Identity]:
    """The keys in a file from age-keygen, or an SSH private key. Raises `ValueError`."""
    if content.lstrip().startswith(_HEADERS):
        try:
            content = passphrase.decrypt(content.lstrip(), ask_passphrase())
        except pyrage.DecryptError:
            raise ValueError("it is encrypted, and that passphrase does not open it") from None
    # Windows PowerShell saves a program's output as UTF-16, and Notepad may add a byte order mark.
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = content.decode("utf-16" if is_utf16 else "utf-8-sig", errors="replace")
    lines = [line.strip() for line in text.splitlines()]
    if "PRIVATE KEY-----" in text:
        try:
            return [
                Identity(ssh.Identity.from_buffer("\n".join([*filter(None, lines), ""]).encode()))
            ]
        except pyrage.IdentityError:
            raise ValueError("an SSH key must be Ed25519 or RSA, with no passphrase") from None
    identities = []
    for number, line in enumerate(lines, 1):
        if line.upper().startswith(("AGE-PLUGIN-", f"{_SECRET}PQ-")):
            raise ValueError(f"line {number} is a plugin's or post-quantum key; use an X25519 one")
        if line.upper().startswith(_SECRET):
            try:
                identities.append(Identity(x25519.Identity.from_str(line.split()[0])))
            except pyrage.IdentityError:
                raise ValueError(f"the key on line {number} is cut short or mistyped") from None
    if not identities:
        raise ValueError(f"it has no private key, which is a line that starts with {_SECRET}1")
    return identities


class Cipher:
    """Takes a stream a piece at a time, from any one thread at a time. Close it after use.

    pyrage only copies a whole stream from a reader to a writer. So it runs on a thread of its own,
    and this object is its reader and writer. That thread runs only while a caller waits for it.
    """

    def __init__(self, copy: Callable[["Cipher", "Cipher"], None]) -> None:
        self._inputs: SimpleQueue[bytes] = SimpleQueue()
        self._outputs: SimpleQueue[bytes | Exception] = SimpleQueue()
        self._unread = memoryview(b"")
        self._written: list[bytes] = []
        self._has_ended = False
        self._thread = threading.Thread(target=self._run, args=[copy], daemon=True)
        self._thread.start()

    def update(self, piece: bytes) -> bytes:
        """Returns what output is ready, which may be none."""
        return self._exchange(piece) if piece else b""

    def finish(self) -> bytes:
        return self._exchange(b"")

    def close(self) -> None:
        self._inputs.put(b"")
        self._thread.join()

    def _exchange(self, piece: bytes) -> bytes:
        self._inputs.put(piece)
        if isinstance(output := self._outputs.get(), Exception):
            raise output
        return output

    def _run(self, copy: Callable[["Cipher", "Cipher"], None]) -> None:
        self._take_input()
        try:
            copy(self, self)
            if not self._has_ended:
                raise pyrage.DecryptError("more follows its end")
            self._outputs.put(b"".join(self._written))
        except Exception as error:
            self._outputs.put(error)

    def _take_input(self) -> None:
        self._unread = memoryview(self._inputs.get())
        self._has_ended = not self._unread

    def read(self, size: int) -> bytes:
        if not self._unread and not self._has_ended:
            self._outputs.put(b"".join(self._written))
            self._written.clear()
            self._take_input()
        taken, self._unread = self._unread[:size], self._unread[size:]
        return bytes(taken)

    def write(self, data: bytes) -> int:
        self._written.append(data)
        if len(data) >= 1 << 16:
            time.sleep(0)  # pyrage holds the GIL, which a node's event loop may be waiting for.
        return len(data)


def encryptor(recipients: Sequence[Recipient]) -> Cipher:
    return Cipher(lambda reader, writer: pyrage.encrypt_io(reader, writer, list(recipients)))


def encrypt(pieces: Iterable[bytes], recipients: Sequence[Recipient]) -> Iterator[bytes]:
    """With no recipients, the pieces pass as they are."""
    if not recipients:
        yield from pieces
        return
    with closing(encryptor(recipients)) as cipher:
        yield from filter(None, map(cipher.update, pieces))
        yield cipher.finish()


def decrypt(pieces: Iterable[bytes], identities: Sequence[Identity]) -> Iterator[bytes]:
    """A stream that is not encrypted passes as it is. Raises `BadBackup`."""
    pieces, head = iter(pieces), b""
    while len(head) < _HEADER_BYTES and (piece := next(pieces, None)) is not None:
        head += piece
    pieces = chain([head], pieces)
    if not head.startswith(_HEADERS):
        yield from pieces
        return
    if not identities:
        raise NoKey("it is encrypted; give its private key with --identity FILE")
    cipher = Cipher(lambda reader, writer: pyrage.decrypt_io(reader, writer, list(identities)))
    with closing(cipher):
        for piece in chain(filter(None, pieces), [b""]):
            try:
                plain = cipher.update(piece) if piece else cipher.finish()
            except (pyrage.DecryptError, OSError) as error:
                if "No matching keys" in str(error):
                    raise NoKey("it is encrypted to a key that --identity lacks") from None
                raise BadBackup("it is cut short, or damaged: it cannot be decrypted") from None
            yield plain
