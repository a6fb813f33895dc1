"""A joined batch holds the calls of several callers, so none may fail for another.

What would refuse a plain batch whole refuses only the operations that it concerns. That is stored
with the batch's outcome, so it also holds for a repeat after a lost reply.
"""

from xxhash import xxh3_64_intdigest

from kvstore.api.errors import Conflict, DiskFull, Forbidden
from kvstore.api.operations import Batch, Command, Joined, Operation, Refused, may_write
from kvstore.auth.caller import Caller
from kvstore.service.core import Core
from kvstore.state.machine import encode_command
from kvstore_cluster import levels


def as_joined(core: Core, caller: Caller, batch: Batch, idempotency_key: bytes) -> Batch:
    """It stays plain while some member is too old, or if it would write nothing."""
    if core.node.member.level < levels.NEWEST:
        return batch
    operations = batch.operations
    if not _passes_whole(core, caller, batch):
        operations = [_checked(core, caller, operation) for operation in operations]
    plain = encode_command(Command(batch, idempotency_key))
    joined = Joined(operations, xxh3_64_intdigest(plain))
    return joined if may_write(joined) else batch


def _passes_whole(core: Core, caller: Caller, batch: Batch) -> bool:
    try:
        core.check_disk_space(batch)
        return not caller.check(batch)
    except (DiskFull, Forbidden):
        return False


def _checked(core: Core, caller: Caller, operation: Operation) -> Operation:
    try:
        leases = caller.check(operation)
        core.check_disk_space(operation)
    except (DiskFull, Forbidden) as error:
        return Refused(error.code, error.message)
    try:
        core.state.leases.check_owner(leases, caller.id)
    except Forbidden:  # This node may be behind, so only the log can decide.
        return Refused(Conflict.code, "its lease may be another token's; send it alone")
    return operation
