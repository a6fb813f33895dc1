"""A client's access token, and the CA by which it checks the nodes' certificates."""

import os
import re
from contextlib import suppress
from stat import S_ISREG
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ssl import SSLContext

File = str | os.PathLike[str]


def checked_token(text: str) -> str:
    if not re.fullmatch(r"[!-~]{0,512}", token := text.strip()):  # The message must not repeat it.
        raise ValueError("that is not an access token: one is a single word that starts kv_")
    return token


class Credentials:
    """None stands for what the environment says, and "" for none at all."""

    def __init__(self, token: str | None, ca: File | None) -> None:
        token = checked_token(os.environ.get("KVSTORE_TOKEN", "") if token is None else token)
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}
        ca = os.environ.get("KVSTORE_CA", "") if ca is None else ca
        self._ca = os.path.abspath(ca) if ca else None
        self._file = self._ca  # The one that is watched for changes.
        self._tls: SSLContext | None = None
        self._loaded_version: object = None
        if ca:
            self.tls()  # A bad file is reported now, and not as a node that does not answer.

    def tls(self) -> "SSLContext":
        """Trusts only the given CA, or without one the system's, as its file now is.

        While that file is missing or half written, it trusts what it last did.
        """
        if self._tls is None:
            import ssl

            self._file = self._ca or ssl.get_default_verify_paths().cafile
            self._loaded_version, self._tls = self._version(), self._load()
        elif (version := self._version()) not in (None, self._loaded_version):
            with suppress(ValueError):
                self._tls, self._loaded_version = self._load(), version
        return self._tls

    def _version(self) -> object:
        """None for what cannot be read again, such as a pipe."""
        with suppress(OSError):
            if self._file and S_ISREG((stat := os.stat(self._file)).st_mode):
                return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
        return None

    def _load(self) -> "SSLContext":
        import ssl

        try:
            return ssl.create_default_context(cafile=self._ca)
        except OSError as error:
            bad = isinstance(error, ssl.SSLError)
            reason = "it holds no PEM certificate" if bad else error.strerror
            raise ValueError(f"cannot use {self._ca!r} as a CA: {reason}") from None
