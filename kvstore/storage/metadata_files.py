"""Small checksummed files that describe the large ones, such as `LOG_END`, `SEAL` and `CLUSTER`.

Each holds an 8-byte checksum, a 4-byte length and a MessagePack body. It is overwritten in place,
so that works on a full disk too. One that is missing or fails its checksum reads as None. Losing it
means that a check is skipped, and never that data is lost.
"""

import os
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec
from xxhash import xxh3_64_digest

from kvstore.storage.files import sync_data, sync_path

T = TypeVar("T")


def read_metadata(path: Path, kind: type[T]) -> T | None:
    with suppress(FileNotFoundError, msgspec.DecodeError):
        data = path.read_bytes()
        body = data[12 : 12 + int.from_bytes(data[8:12])]
        if xxh3_64_digest(body) == data[:8]:
            return msgspec.msgpack.decode(body, type=kind)
    return None


def encode_metadata(content: msgspec.Struct) -> bytes:
    body = msgspec.msgpack.encode(content)
    return xxh3_64_digest(body) + len(body).to_bytes(4) + body


def write_metadata(path: Path, content: msgspec.Struct, *, durably: bool = True) -> None:
    is_new = not path.exists()
    fd = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
    try:
        os.pwrite(fd, encode_metadata(content), 0)
        if durably:
            sync_data(fd)
    finally:
        os.close(fd)
    if is_new:
        sync_path(path.parent)
