"""Call etcd with etcdctl's credentials. Every failure is a `RestoreError` that names its cause.

It speaks gRPC, because etcd's JSON gateway may be off, and takes no user from a certificate.
"""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from google.protobuf.message import DecodeError

from kvstore.api.addresses import Address
from kvstore.api.limits import MIB
from kvstore.backup.building import RestoreError
from kvstore.frontends.etcd.messages import Proto, pb
from kvstore.net.http2.client import GrpcClient
from kvstore.net.http2.grpc import Code, GrpcError
from kvstore.net.http2.session import Fields
from kvstore.net.tls import reason_of

_FIRST_REPLY_S, _SILENCE_S = 10, 60
_REPLY_BYTES_MAX = 32 * MIB


class ReplyTooLarge(RestoreError):
    pass


class Credentials(NamedTuple):
    """etcdctl's flags of these names."""

    cacert: str | None
    cert: str | None
    key: str | None
    user: str | None
    password: str | None


class EtcdConnection:
    def __init__(self, address: Address, credentials: Credentials) -> None:
        self._address = address
        self._credentials = credentials
        self._tls = _tls_context(credentials) if credentials.cacert or credentials.cert else None
        self._metadata: Fields = ()
        self._has_answered = False
        with self._explaining():
            self._client = GrpcClient(address, self._tls)

    def close(self) -> None:
        self._client.close()

    def call(self, method: str, request: Proto, reply_class: Proto) -> Proto:
        with self._explaining():
            if self._credentials.user and not self._has_answered:
                self._authenticate()
            try:
                return self._send(method, request, reply_class)
            except GrpcError as error:
                if error.code != Code.UNAUTHENTICATED or not self._metadata:
                    raise
            self._authenticate()  # The token has expired during a long copy.
            return self._send(method, request, reply_class)

    def _authenticate(self) -> None:
        self._metadata, credentials = (), self._credentials
        request = pb.AuthenticateRequest(name=credentials.user, password=credentials.password)
        try:
            reply = self._send("Auth/Authenticate", request, pb.AuthenticateResponse)
        except GrpcError as error:
            if error.code != Code.FAILED_PRECONDITION:  # That means that it needs no password.
                raise
        else:
            self._metadata = ((b"token", reply.token.encode()),)

    def _send(self, method: str, request: Proto, reply_class: Proto) -> Proto:
        path, body = f"/etcdserverpb.{method}", request.SerializeToString()
        silence_s = _SILENCE_S if self._has_answered else _FIRST_REPLY_S
        reply = self._client.call(path, body, self._metadata, silence_s, _REPLY_BYTES_MAX)
        self._has_answered = True
        return reply_class.FromString(reply)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except GrpcError as error:
            kind = ReplyTooLarge if error.code == Code.RESOURCE_EXHAUSTED else RestoreError
            lacks_access = error.code in (Code.INVALID_ARGUMENT, Code.PERMISSION_DENIED)
            hint = ". Give the --user of etcd's root role" if lacks_access else ""
            raise kind(f"etcd at {self._address} refused: {error.message}{hint}") from None
        except (OSError, DecodeError, UnicodeError) as error:
            why = f"cannot read etcd at {self._address}: {_reason(error)}"
            if isinstance(error, ssl.SSLError | ConnectionError) and not self._has_answered:
                why += ". Check the address, and the --cacert, --cert and --key that etcdctl needs"
            raise RestoreError(why) from None


def _tls_context(credentials: Credentials) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=credentials.cacert)
    except OSError as error:
        raise RestoreError(f"cannot use {credentials.cacert} as a CA: {_reason(error)}") from None
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Take the certificates that etcdctl takes.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if credentials.cert:
        try:
            context.load_cert_chain(credentials.cert, credentials.key, password="")
        except OSError:
            raise RestoreError(
                "--cert and --key must name a certificate and its key, in PEM and with no password"
            ) from None
    return context


def _reason(error: Exception) -> str:
    if isinstance(error, ssl.SSLError):
        return reason_of(error)
    return getattr(error, "strerror", None) or str(error)
