"""A client's access token, and the CA by which it checks the nodes' certificates."""

import os
import re
from functools import cached_property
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
        self._ca = os.environ.get("KVSTORE_CA", "") if ca is None else ca
        if self._ca:
            _ = self.tls  # A bad file is reported now, and not as a node that does not answer.

    @cached_property
    def tls(self) -> "SSLContext":
        """Trusts only the given CA, or without one the system's."""
        import ssl

        if not self._ca:
            return ssl.create_default_context()
        try:
            return ssl.create_default_context(cafile=self._ca)
        except OSError as error:
            bad = isinstance(error, ssl.SSLError)
            reason = "it holds no PEM certificate" if bad else error.strerror
            raise ValueError(f"cannot use {os.fspath(self._ca)!r} as a CA: {reason}") from None
