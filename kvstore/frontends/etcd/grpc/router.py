"""Find a call's method, hold it to the method's rule, and turn errors into etcd's."""

from collections.abc import Awaitable, Callable

import lmdb

from kvstore.api import limits
from kvstore.api.errors import KVError, quoted
from kvstore.auth.authenticator import Credential
from kvstore.auth.caller import ANYONE
from kvstore.frontends.contexts import certified_token, without_bearer
from kvstore.frontends.etcd import methods
from kvstore.frontends.etcd.errors import refusal, translate, unimplemented
from kvstore.frontends.etcd.grpc.leader_guard import LeaderGuard
from kvstore.frontends.rest.process import Process
from kvstore.frontends.route import Rule
from kvstore.net.clock import now_ms
from kvstore.net.http2.call import Call
from kvstore.net.http2.grpc import Code, GrpcError
from kvstore.service.context import RequestContext
from kvstore.service.service import Service
from kvstore.storage.errors import Damaged

_Serve = Callable[[Service, RequestContext, Call, Credential], Awaitable[bytes | None]]
_METHODS = {method.grpc_path.encode(): method for method in methods.METHODS}
_PUBLIC, _TOKEN, _ADMIN = Rule.PUBLIC, Rule.TOKEN, Rule.ADMIN  # Looking one up is slow.
_TIMEOUT_MS = 1000 * limits.TIMEOUT_S_DEFAULT


class GrpcRouter:
    def __init__(self, process: Process) -> None:
        self._process = process
        self._service = process.service
        self._tokens = process.service.tokens
        self._guard = LeaderGuard(process.service)
        self._loaded: dict[bytes, tuple[methods.Method, _Serve]] = {}

    async def handle(self, call: Call) -> bytes | None:
        try:
            method, serve = self._loaded.get(call.path) or self._load(call.path)
            call.route, caller = method.grpc_path, ANYONE
            credential: Credential = b""
            if b"hasleader" in call.metadata:
                await self._guard.check(call, method.streams)
            if self._tokens.are_required:
                credential = _credential_of(call)
                if (rule := method.rule) is not _PUBLIC:
                    if not credential:
                        raise refusal("user name is empty")
                    caller = self._tokens.find(credential) or await self._tokens.authenticate(
                        credential, touches_keys=rule is not _TOKEN
                    )
                    if rule is _ADMIN:
                        caller.check_admin()
            if (deadline_ms := now_ms() + _TIMEOUT_MS) > call.deadline_ms:
                deadline_ms = call.deadline_ms  # No write is sent once its client has given up.
            context = RequestContext(caller, deadline_ms, call.is_closed)
            return await serve(self._service, context, call, credential)
        except KVError as error:
            raise GrpcError(*translate(error)) from None
        except (Damaged, lmdb.Error) as error:
            self._process.fail(error)
        finally:
            self._guard.streams.discard(call)

    def _load(self, path: bytes) -> tuple[methods.Method, _Serve]:
        """The codec is loaded at the first call, since most nodes never get one."""
        if (method := _METHODS.get(path)) is None:
            for start, _, advice in methods.UNSERVED:
                if path.startswith(start.encode()):
                    raise unimplemented(quoted(path), advice)
            raise GrpcError(Code.UNIMPLEMENTED, f"unknown method {quoted(path)}")
        from kvstore.frontends.etcd.grpc.handlers import Handler

        self._loaded[path] = method, Handler(method).serve
        return self._loaded[path]


def _credential_of(call: Call) -> Credential:
    if token := call.metadata.get(b"token") or call.metadata.get(b"authorization"):
        return without_bearer(token)
    return certified_token(call.connection.transport)
