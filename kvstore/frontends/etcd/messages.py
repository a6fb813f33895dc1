"""etcd's protobuf messages, declared from their field numbers.

Only the numbers and types reach the wire, so all are in one package. They have a descriptor pool of
their own, and cannot clash with a program's own copy of etcd's messages. Loading protobuf is slow,
so import this module only where it is about to be used.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

Proto = Any  # One of these messages. Their classes are made at import, so mypy cannot see them.

_Field = descriptor_pb2.FieldDescriptorProto
_SCALARS = {
    "bool": _Field.TYPE_BOOL,
    "bytes": _Field.TYPE_BYTES,
    "int64": _Field.TYPE_INT64,
    "string": _Field.TYPE_STRING,
    "uint64": _Field.TYPE_UINT64,
}
_ENUMS = {
    "AlarmAction": "GET ACTIVATE DEACTIVATE",
    "CompareResult": "EQUAL GREATER LESS NOT_EQUAL",
    "CompareTarget": "VERSION CREATE MOD VALUE LEASE",
    "EventType": "PUT DELETE",
    "FilterType": "NOPUT NODELETE",
    "ServingStatus": "UNKNOWN SERVING NOT_SERVING SERVICE_UNKNOWN",
    "SortOrder": "NONE ASCEND DESCEND",
    "SortTarget": "KEY VERSION CREATE MOD VALUE",
}
_HEADER = "1 header ResponseHeader"

# Each field is a number, a name and a type. A type that ends in `*` is repeated, and those that end
# in `?` make up the message's one `oneof`, which is called `kind`.
_MESSAGES = {
    "Empty": "",
    "ResponseHeader": (
        "1 cluster_id uint64, 2 member_id uint64, 3 revision int64, 4 raft_term uint64"
    ),
    "HeaderResponse": _HEADER,  # Stands for each of etcd's responses that has nothing else.
    "KeyValue": (
        "1 key bytes, 2 create_revision int64, 3 mod_revision int64, 4 version int64, "
        "5 value bytes, 6 lease int64"
    ),
    "RangeRequest": (
        "1 key bytes, 2 range_end bytes, 3 limit int64, 4 revision int64, 5 sort_order SortOrder, "
        "6 sort_target SortTarget, 7 serializable bool, 8 keys_only bool, 9 count_only bool, "
        "10 min_mod_revision int64, 11 max_mod_revision int64, 12 min_create_revision int64, "
        "13 max_create_revision int64"
    ),
    "RangeResponse": f"{_HEADER}, 2 kvs KeyValue*, 3 more bool, 4 count int64",
    "PutRequest": (
        "1 key bytes, 2 value bytes, 3 lease int64, 4 prev_kv bool, 5 ignore_value bool, "
        "6 ignore_lease bool"
    ),
    "PutResponse": f"{_HEADER}, 2 prev_kv KeyValue",
    "DeleteRangeRequest": "1 key bytes, 2 range_end bytes, 3 prev_kv bool",
    "DeleteRangeResponse": f"{_HEADER}, 2 deleted int64, 3 prev_kvs KeyValue*",
    "Compare": (
        "1 result CompareResult, 2 target CompareTarget, 3 key bytes, 4 version int64?, "
        "5 create_revision int64?, 6 mod_revision int64?, 7 value bytes?, 8 lease int64?, "
        "64 range_end bytes"
    ),
    "RequestOp": (
        "1 request_range RangeRequest?, 2 request_put PutRequest?, "
        "3 request_delete_range DeleteRangeRequest?, 4 request_txn TxnRequest?"
    ),
    "ResponseOp": (
        "1 response_range RangeResponse?, 2 response_put PutResponse?, "
        "3 response_delete_range DeleteRangeResponse?, 4 response_txn TxnResponse?"
    ),
    "TxnRequest": "1 compare Compare*, 2 success RequestOp*, 3 failure RequestOp*",
    "TxnResponse": f"{_HEADER}, 2 succeeded bool, 3 responses ResponseOp*",
    "CompactionRequest": "1 revision int64, 2 physical bool",
    "WatchCreateRequest": (
        "1 key bytes, 2 range_end bytes, 3 start_revision int64, 4 progress_notify bool, "
        "5 filters FilterType*, 6 prev_kv bool, 7 watch_id int64, 8 fragment bool"
    ),
    "WatchCancelRequest": "1 watch_id int64",
    "WatchRequest": (
        "1 create_request WatchCreateRequest?, 2 cancel_request WatchCancelRequest?, "
        "3 progress_request Empty?"
    ),
    "Event": "1 type EventType, 2 kv KeyValue, 3 prev_kv KeyValue",
    "WatchResponse": (
        f"{_HEADER}, 2 watch_id int64, 3 created bool, 4 canceled bool, 5 compact_revision int64, "
        "6 cancel_reason string, 7 fragment bool, 11 events Event*"
    ),
    "Lease": "1 ID int64",  # Also the request to revoke one, or to keep it alive.
    "LeaseGrantRequest": "1 TTL int64, 2 ID int64",
    "LeaseResponse": f"{_HEADER}, 2 ID int64, 3 TTL int64",  # To a grant or a keep-alive.
    "LeaseTimeToLiveRequest": "1 ID int64, 2 keys bool",
    "LeaseTimeToLiveResponse": (
        f"{_HEADER}, 2 ID int64, 3 TTL int64, 4 grantedTTL int64, 5 keys bytes*"
    ),
    "LeaseLeasesResponse": f"{_HEADER}, 2 leases Lease*",
    "LockRequest": "1 name bytes, 2 lease int64",
    "LockResponse": f"{_HEADER}, 2 key bytes",
    "UnlockRequest": "1 key bytes",
    "LeaderKey": "1 name bytes, 2 key bytes, 3 rev int64, 4 lease int64",
    "CampaignRequest": "1 name bytes, 2 lease int64, 3 value bytes",
    "CampaignResponse": f"{_HEADER}, 2 leader LeaderKey",
    "ProclaimRequest": "1 leader LeaderKey, 2 value bytes",
    "ResignRequest": "1 leader LeaderKey",
    "LeaderRequest": "1 name bytes",
    "LeaderResponse": f"{_HEADER}, 2 kv KeyValue",
    "Member": (
        "1 ID uint64, 2 name string, 3 peerURLs string*, 4 clientURLs string*, 5 isLearner bool"
    ),
    "MemberListRequest": "1 linearizable bool",
    "MemberListResponse": f"{_HEADER}, 2 members Member*",
    "StatusResponse": (
        f"{_HEADER}, 2 version string, 3 dbSize int64, 4 leader uint64, 5 raftIndex uint64, "
        "6 raftTerm uint64, 7 raftAppliedIndex uint64, 8 errors string*, 9 dbSizeInUse int64, "
        "10 isLearner bool"
    ),
    "AlarmRequest": "1 action AlarmAction",
    "AuthenticateRequest": "1 name string, 2 password string",
    "AuthenticateResponse": f"{_HEADER}, 2 token string",
    "AuthStatusResponse": f"{_HEADER}, 2 enabled bool",
    "HealthCheckRequest": "1 service string",
    "HealthCheckResponse": "1 status ServingStatus",
}


def _describe() -> descriptor_pb2.FileDescriptorProto:
    file = descriptor_pb2.FileDescriptorProto(name="etcd.proto", package="etcd", syntax="proto3")
    for name, values in _ENUMS.items():
        # Two enums in one scope may not share the name of a value, so each gets a scope.
        enum = file.message_type.add(name=name).enum_type.add(name="Enum")
        for number, value in enumerate(values.split()):
            enum.value.add(name=value, number=number)
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        if "?" in fields:
            message.oneof_decl.add(name="kind")
        for field in filter(None, fields.split(",")):
            message.field.append(_describe_field(*field.split()))
    return file


def _describe_field(number: str, name: str, marked_type: str) -> _Field:
    label = _Field.LABEL_REPEATED if marked_type.endswith("*") else _Field.LABEL_OPTIONAL
    field, kind = _Field(name=name, number=int(number), label=label), marked_type.rstrip("*?")
    if marked_type.endswith("?"):
        field.oneof_index = 0
    if kind in _SCALARS:
        field.type = _SCALARS[kind]
    elif kind in _ENUMS:
        field.type, field.type_name = _Field.TYPE_ENUM, f".etcd.{kind}.Enum"
    else:
        field.type, field.type_name = _Field.TYPE_MESSAGE, f".etcd.{kind}"
    return field


_pool = descriptor_pool.DescriptorPool()
_pool.Add(_describe())


class _Classes:
    """Has the class of each message as an attribute: `pb.PutRequest(key=b"k")`."""

    def __init__(self) -> None:
        for name in _MESSAGES:
            descriptor = _pool.FindMessageTypeByName(f"etcd.{name}")
            setattr(self, name, message_factory.GetMessageClass(descriptor))


pb: Any = _Classes()
