"""A batch with `KV-Joined` holds the calls of several callers, so none may fail for another.

What would refuse a plain batch whole refuses only the operations that it concerns. That is stored
with the batch's outcome, so it also holds for a repeat after a lost reply.
"""

from xxhash import xxh3_64_intdigest

from kvstore.api.errors import Conflict, DiskFull, Forbidden, NeedsUpgrade
from kvstore.api.operations import Batch, Command, Joined, Operation, Refused, may_write
from kvstore.auth.caller import Caller
from kvstore.frontends.rest.inputs import idempotency_key_of
from kvstore.net.http1.request import Request
from kvstore.service.service import Service
from kvstore.state.machine import encode_command


def as_joined(batch: Batch, request: Request, service: Service) -> Batch:
    """It stays plain while some member is too old, or if it would write nothing."""
    try:
        service.require_level("KV-Joined")
    except NeedsUpgrade:
        return batch
    caller, operations = request.caller, batch.operations
    if not _passes_whole(batch, caller, service):
        operations = [_checked(operation, caller, service) for operation in operations]
    plain = encode_command(Command(batch, idempotency_key_of(request.headers)))
    joined = Joined(operations, xxh3_64_intdigest(plain))
    return joined if may_write(joined) else batch


def _passes_whole(batch: Batch, caller: Caller, service: Service) -> bool:
    try:
        service.refuse_growth_if_full(batch)
        return not caller.check(batch)
    except (DiskFull, Forbidden):
        return False


def _checked(operation: Operation, caller: Caller, service: Service) -> Operation:
    try:
        leases = caller.check(operation)
        service.refuse_growth_if_full(operation)
    except (DiskFull, Forbidden) as error:
        return Refused(error.code, error.message)
    try:
        for lease in leases:
            service.check_owner(lease, caller.id)
    except Forbidden:  # This node may be behind, so the verdict is left to the log.
        return Refused(Conflict.code, "its lease may be another token's; send it alone")
    return operation
