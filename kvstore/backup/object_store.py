"""A `Place` in S3 or a store like it, in Google Cloud Storage or in Azure, through obstore.

The library takes credentials, the region and the endpoint from each cloud's usual variables.
"""

import io
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from itertools import chain
from typing import IO, Any
from urllib.parse import urlsplit

import obstore
from obstore import exceptions
from obstore.store import from_url

_SCHEMES = "s3", "s3a", "gs", "az", "azure", "abfs", "abfss"
_REQUEST = re.compile(r".*Error performing [A-Z]+ (https?://[^/ ]+).*? - ")
_URL = re.compile(r"(https?://)(?:[^/ ]*@)?([^? ]*)(?:\?[^ )]*)?")  # Less its user and query.
_REPLY = re.compile(r"<(?:\?xml|Error>).*")
_REPLY_FIELD = re.compile(r"<(?:Code|Message)>([^<]*)")
_PART_BYTES = 16 << 20  # S3 takes 10,000 parts, so a file can have 156 GiB.
_READ_BYTES = 8 << 20


class ObjectStore:
    def __init__(self, url: str) -> None:
        self._url = url.rstrip("/")
        parts = urlsplit(url)
        # These messages must not repeat the URL. A secret key may have a slash in it, and is then
        # not parsed as a password.
        if parts.scheme not in _SCHEMES or not parts.netloc:
            raise ValueError(
                "the URL names no object store: use s3://BUCKET/PATH, gs://BUCKET/PATH or "
                "az://CONTAINER/PATH. For another store like S3, also set AWS_ENDPOINT_URL"
            )
        if ":" in parts.netloc or parts.query:
            raise ValueError(
                "a store's URL takes no password, port or options; set them in variables"
            )
        try:
            # Any `client_options` would replace those from variables, such as AWS_ALLOW_HTTP.
            self._store = from_url(
                self._url,
                retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=15)},
            )
        except (exceptions.BaseError, ValueError) as error:
            raise ValueError(f"{url}: {_summary(error)}") from None

    def __str__(self) -> str:
        return self._url

    def names(self, folder: str = "") -> list[str]:
        with _as_os_error(f"{self}/{folder}"):
            found = obstore.list_with_delimiter(self._store, folder or None)
        paths = chain(found["common_prefixes"], (it["path"] for it in found["objects"]))
        return sorted({path.rpartition("/")[2] for path in paths})

    def open(self, name: str) -> IO[bytes]:
        url = f"{self}/{name}"
        with _as_os_error(url):
            size = obstore.head(self._store, name)["size"]
        return io.BufferedReader(_Download(self._store, name, size, url), _READ_BYTES)

    def create(self, name: str, pieces: Iterable[bytes]) -> None:
        rest, start = iter(pieces), bytearray()
        for piece in rest:
            start += piece
            if len(start) > _PART_BYTES:
                self._create_in_parts(name, chain([bytes(start)], rest))
                return
        with _as_os_error(f"{self}/{name}"):
            try:
                obstore.put(self._store, name, bytes(start), mode="create")
            except exceptions.AlreadyExistsError:
                # The library takes any 409 for this, even one that only means "try again".
                obstore.head(self._store, name)
                raise

    def delete(self, names: list[str]) -> None:
        for name in names:  # One by one, since the library deletes a list in any order.
            with suppress(FileNotFoundError), _as_os_error(f"{self}/{name}"):
                obstore.delete(self._store, name)

    def _create_in_parts(self, name: str, pieces: Iterator[bytes]) -> None:
        """The library cannot make such an upload conditional, so this looks first."""
        url, failures = f"{self}/{name}", []

        def watched() -> Iterator[bytes]:
            try:
                yield from pieces
            except Exception as error:
                failures.append(error)
                raise

        with suppress(FileNotFoundError), _as_os_error(url):
            obstore.head(self._store, name)
            raise FileExistsError(f"{url} exists already")
        try:
            with _as_os_error(url):
                obstore.put(self._store, name, watched(), chunk_size=_PART_BYTES, max_concurrency=2)
        except Exception:
            if failures:  # The library wraps the source's error in one of its own.
                raise failures[0] from None
            raise


class _Download(io.RawIOBase):
    """Each read is a request of its own, so that a slow reader meets no timeout."""

    def __init__(self, store: Any, name: str, size: int, url: str) -> None:
        self._store = store
        self._name = name
        self._size = size
        self._url = url
        self._offset = 0

    def readable(self) -> bool:
        return True

    def readall(self) -> bytes:
        """The inherited method would make a request for each 8 KiB."""
        return b"".join(iter(lambda: self.read(min(_READ_BYTES, self._size)), b""))

    def readinto(self, buffer: Any) -> int:
        if not (length := min(len(buffer), self._size - self._offset)):
            return 0
        with _as_os_error(self._url):
            data = obstore.get_range(self._store, self._name, start=self._offset, length=length)
        buffer[: len(data)] = memoryview(data)
        self._offset += len(data)
        return len(data)


@contextmanager
def _as_os_error(url: str) -> Iterator[None]:
    try:
        yield
    except exceptions.AlreadyExistsError:
        raise FileExistsError(f"{url} exists already") from None
    except (exceptions.NotFoundError, FileNotFoundError) as error:
        raise FileNotFoundError(f"{url}: {_summary(error)}") from None
    except (OSError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # The library's panics, as over a bad variable, are such too.
        raise OSError(f"{url}: {_summary(error)}") from None


def _summary(error: BaseException) -> str:
    """The cause in the library's message, without the request or a dump of its own structures.

    It goes into the log and the status, so it must have no secret. An endpoint's URL may have one,
    and so may a store's reply: S3 repeats a session token that it refuses.
    """
    message = " ".join(str(error).partition("\n\nDebug source")[0].split())
    message = _REPLY.sub(lambda reply: ": ".join(_REPLY_FIELD.findall(reply[0])), message)
    return _URL.sub(r"\1\2", _REQUEST.sub(r"\1: ", message))[:400]
