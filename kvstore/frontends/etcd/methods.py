"""The table of etcd's calls, from which both codecs make their routes.

Handlers and messages are named and not imported, since most nodes never need to load them.
"""

from importlib import import_module
from typing import Any, NamedTuple

from kvstore.frontends.route import Rule

# Whose behaviour this follows. Clients turn features on by it: Kubernetes asks for the progress of
# watches from 3.5.13 on.
VERSION, CLUSTER_VERSION = "3.5.30", "3.5.0"

PUBLIC_BYTES_MAX = 8192  # Of a request that needs no token.


class Method(NamedTuple):
    grpc_path: str
    json_paths: str  # Under /v3/, with spaces between them.
    rule: Rule
    request: str
    handler: str  # It takes a `Call` and the request, and returns the response.
    streams: bool = False  # Then the handler takes a `Call` and a `Channel`.

    def load(self) -> tuple[Any, Any]:
        """The handler, and the class of its requests."""
        module, function = self.handler.split(".")
        handler = getattr(import_module(f"{__package__}.{module}"), function)
        return handler, getattr(import_module(f"{__package__}.messages").pb, self.request)


_KEYS, _TOKEN, _ADMIN, _PUBLIC = Rule.KEYS, Rule.TOKEN, Rule.ADMIN, Rule.PUBLIC
_KV, _LEASE, _AUTH = "/etcdserverpb.KV/", "/etcdserverpb.Lease/Lease", "/etcdserverpb.Auth/"
_CLUSTER, _UPKEEP = "/etcdserverpb.Cluster/", "/etcdserverpb.Maintenance/"
_LOCK, _ELECTION, _HEALTH = "/v3lockpb.Lock/", "/v3electionpb.Election/", "/grpc.health.v1.Health/"

# fmt: off
METHODS = [
    Method(_KV + "Range", "kv/range", _KEYS, "RangeRequest", "kv.read_range"),
    Method(_KV + "Put", "kv/put", _KEYS, "PutRequest", "kv.put"),
    Method(_KV + "DeleteRange", "kv/deleterange", _KEYS, "DeleteRangeRequest", "kv.delete"),
    Method(_KV + "Txn", "kv/txn", _KEYS, "TxnRequest", "kv.txn"),
    Method(_KV + "Compact", "kv/compaction", _KEYS, "CompactionRequest", "kv.compact"),
    Method("/etcdserverpb.Watch/Watch", "watch", _KEYS, "WatchRequest", "watches.watch", True),
    Method(_LEASE + "Grant", "lease/grant", _KEYS, "LeaseGrantRequest", "leases.grant"),
    Method(_LEASE + "KeepAlive", "lease/keepalive", _KEYS, "Lease", "leases.keep_alive", True),
    Method(_LEASE + "Revoke", "lease/revoke kv/lease/revoke", _KEYS, "Lease", "leases.revoke"),
    Method(_LEASE + "TimeToLive", "lease/timetolive kv/lease/timetolive", _KEYS,
           "LeaseTimeToLiveRequest", "leases.time_to_live"),
    Method(_LEASE + "Leases", "lease/leases kv/lease/leases", _ADMIN, "Empty", "leases.list_all"),
    Method(_LOCK + "Lock", "lock/lock", _KEYS, "LockRequest", "locks.lock"),
    Method(_LOCK + "Unlock", "lock/unlock", _KEYS, "UnlockRequest", "locks.unlock"),
    Method(_ELECTION + "Campaign", "election/campaign", _KEYS, "CampaignRequest",
           "elections.campaign"),
    Method(_ELECTION + "Proclaim", "election/proclaim", _KEYS, "ProclaimRequest",
           "elections.proclaim"),
    Method(_ELECTION + "Resign", "election/resign", _KEYS, "ResignRequest", "elections.resign"),
    Method(_ELECTION + "Leader", "election/leader", _KEYS, "LeaderRequest", "elections.leader"),
    Method(_ELECTION + "Observe", "election/observe", _KEYS, "LeaderRequest",
           "elections.observe", True),
    Method(_CLUSTER + "MemberList", "cluster/member/list", _PUBLIC, "MemberListRequest",
           "cluster.members"),
    Method(_UPKEEP + "Status", "maintenance/status", _TOKEN, "Empty", "cluster.status"),
    Method(_UPKEEP + "Alarm", "maintenance/alarm", _TOKEN, "AlarmRequest", "cluster.alarm"),
    Method(_UPKEEP + "Defragment", "maintenance/defragment", _TOKEN, "Empty", "cluster.defragment"),
    Method(_AUTH + "Authenticate", "auth/authenticate", _PUBLIC, "AuthenticateRequest",
           "cluster.authenticate"),
    Method(_AUTH + "AuthStatus", "auth/status", _TOKEN, "Empty", "cluster.auth_status"),
    Method(_HEALTH + "Check", "", _PUBLIC, "HealthCheckRequest", "cluster.check_health"),
    Method(_HEALTH + "Watch", "", _PUBLIC, "HealthCheckRequest", "cluster.watch_health", True),
]
# fmt: on

# The calls that are not served: how their gRPC paths begin, their JSON paths, and our own way.
UNSERVED = [
    (_AUTH + "Auth", "auth/enable auth/disable", "use `kvstore serve --admin-token-hash`"),
    (_AUTH, "auth/user/{call} auth/role/{call}", "use `kvstore token`"),
    (_CLUSTER, "cluster/member/{call}", "use `kvstore member`"),
    (_UPKEEP + "Snapshot", "maintenance/snapshot", "use `kvstore backup`"),
    (
        _UPKEEP + "Hash",
        "maintenance/hash maintenance/hashkv",
        "the nodes compare their state all the time; use `kvstore status`",
    ),
    (
        _UPKEEP + "MoveLeader",
        "maintenance/transfer-leadership",
        "a primary hands its role over when you stop `kvstore serve`",
    ),
    (
        _UPKEEP + "Downgrade",
        "maintenance/downgrade",
        "use `kvstore restore` with a backup from before the upgrade",
    ),
]
