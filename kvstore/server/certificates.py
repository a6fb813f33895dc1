"""A node's certificate, key and CA: checked before they are used, and reloaded when they change.

They must pass the strict checks of RFC 5280, as Python 3.13's clients demand. Release 0.2.0 took
files that do not, so a node that has run before may start with such files, and keep to such until
it is given good ones. For the same reason, what other nodes present is not checked strictly.
"""

import asyncio
import logging
import ssl
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from kvstore.api.certificate_names import node_name
from kvstore.net.preface import ALPN_PROTOCOLS
from kvstore.net.tls import reason_of

log = logging.getLogger("kvstore")

_LOOK_EVERY_S = 1
_DAY_S = 86_400
_WARN_DAYS = 30


class BadCertificate(Exception):
    pass


class Contexts(NamedTuple):
    for_clients: ssl.SSLContext  # Asks for a certificate, and goes on without one.
    for_browsers: ssl.SSLContext  # Asks for none.
    for_peers: ssl.SSLContext
    dialing: ssl.SSLContext  # A peer, or the node that this one joins through.
    expires: float
    flaw: str  # Why a strict client would refuse the certificate, if it would.


class Certificates:
    """Each new connection takes `current`. Those that are open keep what they began with."""

    def __init__(self, node: int, cert: Path, key: Path, ca: Path, has_run: bool = False) -> None:
        self._node = node
        self._cert, self._key, self._ca = cert, key, ca
        self._contents = self._read()
        self.current = self._load(allow_flaw=has_run)

    async def keep_fresh(self) -> None:
        last_problem, warned_at = None, 0.0
        while True:
            try:
                if await asyncio.to_thread(self._reload):
                    log.info("loaded new certificates, valid until %s", self._expiry())
                last_problem = None
            except BadCertificate as error:
                if str(error) != last_problem:
                    log.warning("keeping the old certificates: %s", last_problem := str(error))
            now = time.time()
            if now - warned_at > _DAY_S and (warning := self._warning(now)):
                warned_at = now
                log.warning("%s", warning)
            await asyncio.sleep(_LOOK_EVERY_S)

    def _warning(self, now: float) -> str:
        if self.current.expires - now < _WARN_DAYS * _DAY_S:
            return f"{self._cert} is valid only until {self._expiry()}; renew it"
        return self.current.flaw

    def _expiry(self) -> str:
        return time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(self.current.expires))

    def _reload(self) -> bool:
        """Load the files if they have changed. Bad ones are retried, as they may become valid."""
        if (contents := self._read()) == self._contents:
            return False
        self.current, self._contents = self._load(allow_flaw=bool(self.current.flaw)), contents
        return True

    def _read(self) -> list[bytes]:
        try:
            return [path.read_bytes() for path in (self._cert, self._key, self._ca)]
        except OSError as error:
            raise BadCertificate(f"cannot read {error.filename}: {error.strerror}") from None

    def _load(self, allow_flaw: bool) -> Contexts:
        for_browsers = self._context(ssl.PROTOCOL_TLS_SERVER)
        for_clients = self._context(ssl.PROTOCOL_TLS_SERVER)
        for_clients.verify_mode = ssl.CERT_OPTIONAL
        for context in (for_browsers, for_clients):
            context.set_alpn_protocols(ALPN_PROTOCOLS)
        for_peers = self._context(ssl.PROTOCOL_TLS_SERVER)
        for_peers.verify_mode = ssl.CERT_REQUIRED
        for_peers.minimum_version = ssl.TLSVersion.TLSv1_3
        for_peers.num_tickets = 0  # A resumed session would skip the check of the certificate.
        dialing = self._context(ssl.PROTOCOL_TLS_CLIENT)
        dialing.hostname_checks_common_name = False
        # Offered in the clear and never chosen. It tells a proxy, such as a test's, who is dialing.
        dialing.set_alpn_protocols(["http/1.1", f"{node_name(self._node)}/peer"])
        name = node_name(self._node)
        try:
            own = _handshake_with_self(dialing, for_peers, name)
        except ssl.SSLError as error:
            raise BadCertificate(
                f"other nodes would refuse {self._cert}: {reason_of(error)}. It must be current, "
                f"signed by {self._ca}, and for the name {name}; see `kvstore init --help`"
            ) from None
        if (flaw := self._flaw(for_peers)) and not allow_flaw:
            raise BadCertificate(flaw)
        expires = ssl.cert_time_to_seconds(own["notAfter"])
        return Contexts(for_clients, for_browsers, for_peers, dialing, expires, flaw)

    def _flaw(self, accepting: ssl.SSLContext) -> str:
        strict = self._context(ssl.PROTOCOL_TLS_CLIENT)
        strict.verify_flags |= ssl.VERIFY_X509_STRICT
        try:
            _handshake_with_self(strict, accepting, node_name(self._node))
        except ssl.SSLError as error:
            return (
                f"strict clients, such as Python 3.13's, would refuse {self._cert} or its CA in "
                f'{self._ca}: {reason_of(error)}. See "Your own CA" in docs/guides/security.md'
            )
        return ""

    def _context(self, side: int) -> ssl.SSLContext:
        context = ssl.SSLContext(side)
        context.options |= ssl.OP_NO_RENEGOTIATION
        try:
            context.load_verify_locations(self._ca)
        except OSError:
            raise BadCertificate(f"{self._ca} does not hold a certificate in PEM") from None
        try:
            context.load_cert_chain(self._cert, self._key, password="")  # Never prompt for one.
        except OSError as error:
            if getattr(error, "reason", None) == "KEY_VALUES_MISMATCH":
                raise BadCertificate(f"{self._key} is not the key of {self._cert}") from None
            raise BadCertificate(
                f"{self._cert} and {self._key} must hold a certificate and its key, "
                "in PEM and with no password"
            ) from None
        return context


def _handshake_with_self(
    dialing: ssl.SSLContext, accepting: ssl.SSLContext, name: str
) -> dict[str, Any]:
    """Run a handshake in memory, to make every check that a peer will. Returns the certificate."""
    there, back = ssl.MemoryBIO(), ssl.MemoryBIO()
    dialer = dialing.wrap_bio(back, there, server_hostname=name)
    acceptor = accepting.wrap_bio(there, back, server_side=True)
    for end in (dialer, acceptor) * 3:
        with suppress(ssl.SSLWantReadError):
            end.do_handshake()
    return dict(acceptor.getpeercert() or {})
