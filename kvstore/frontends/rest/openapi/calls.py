"""What each route takes and gives. The forms are the ones that its handler validates with."""

from typing import Any, NamedTuple

from kvstore.api.rest import lease_forms, requests, token_forms, transaction_forms
from kvstore.frontends.rest import census, keys, members, operating, sessions, watches
from kvstore.frontends.rest import leases as tenure_handlers
from kvstore.frontends.rest.inputs import NoOptions, ReadOptions, WriteOptions
from kvstore.frontends.rest.openapi import replies

JSON = "application/json"
Content = dict[str, Any]  # Types by media type.


class Call(NamedTuple):
    name: str
    summary: str
    query: tuple[type, ...]
    reply: type | Content
    body: type | Content | None = None
    headers: tuple[str, ...] = ()
    reply_headers: tuple[str, ...] = ()
    statuses: tuple[int, ...] = ()  # Besides 200, and the errors that any request can get.
    path: str = ""  # If it is more exact than the route's.
    unused: tuple[str, ...] = ()  # Fields of the query's forms that have no meaning here.
    defaults: tuple[tuple[str, object], ...] = ()  # In place of the forms'. None removes one.


_VALUE = {"text/plain": str, JSON: Any, "application/octet-stream": None}
_SEEN = ("KV-Token",)
_ONCE = (*_SEEN, "Idempotency-Key")
_CONDITIONAL = ("If-Match", "If-None-Match")
_WRITE = (422, 504, 507)
_GUARDED = (412, *_WRITE)
_STEP = (404, 409, *_GUARDED)
_MAY_WRITE = (("consistency", None),)  # A generated client sends defaults, and a write refuses it.
_SESSION, _SESSION_KEY = "/v1/sessions/{session}", "/v1/sessions/{session}/{key}"
_SESSION_READ, _SESSION_WRITE = ("KV-Context", "KV-Time"), (*_SEEN, "KV-Context", "KV-Write-Id")

# fmt: off
CALLS: dict[tuple[str, str], list[Call]] = {
    ("GET", "/v1/kv/{key}"): [Call(
        "get", "Read a value, or with `entry` its Entry", (keys.GetOptions,), _VALUE,
        headers=_SEEN + _CONDITIONAL, reply_headers=("ETag",), statuses=(304, 412))],
    ("PUT", "/v1/kv/{key}"): [Call(
        "put", "Write a value", (keys.PutOptions,), replies.Revision, _VALUE,
        _ONCE + _CONDITIONAL, ("ETag",), _GUARDED)],
    ("DELETE", "/v1/kv/{key}"): [Call(
        "delete", "Delete a key", (keys.FencedOptions,), replies.Deleted,
        headers=_ONCE + _CONDITIONAL, statuses=_GUARDED)],
    ("POST", "/v1/kv/{key}"): [Call(
        "add", "Add to a counter", (keys.AddOptions,), replies.Sum, None,
        _ONCE + _CONDITIONAL, ("ETag",), _GUARDED)],
    ("GET", "/v1/kv"): [Call(
        "list", "List a range of keys", (requests.List, ReadOptions), replies.Page,
        headers=_SEEN, unused=("key", "for_update"))],
    ("DELETE", "/v1/kv"): [Call(
        "delete_range", "Delete a range of keys", (requests.Delete, WriteOptions), replies.Deleted,
        headers=_ONCE, statuses=_WRITE)],
    ("POST", "/v1/txn"): [Call(
        "txn", "Run operations atomically, if conditions hold", (ReadOptions,),
        replies.TxnResults, requests.TxnBody, _ONCE, statuses=(404, *_GUARDED),
        defaults=_MAY_WRITE)],
    ("POST", "/v1/batch"): [Call(
        "batch", "Run independent operations, each with its own result or error", (ReadOptions,),
        replies.Results, requests.BatchBody, (*_ONCE, "KV-Joined"), statuses=_WRITE,
        defaults=_MAY_WRITE)],

    ("POST", "/v1/transactions"): [Call(
        "begin", "Begin an interactive transaction", (WriteOptions,), replies.StepResults,
        transaction_forms.Begin, _ONCE, statuses=_STEP)],
    ("GET", "/v1/transactions"): [Call(
        "list_transactions", "Show what open transactions hold and wait for", (WriteOptions,),
        replies.OpenTransactions, headers=_SEEN, statuses=(504,))],
    ("POST", "/v1/transactions/{id}"): [Call(
        "step", "Take a step, or commit", (WriteOptions,), replies.StepResults,
        transaction_forms.StepForm, _SEEN, statuses=_STEP)],
    ("DELETE", "/v1/transactions/{id}"): [Call(
        "abort", "Abort a transaction", (WriteOptions,), replies.Ending,
        headers=_SEEN, statuses=(504,))],

    ("GET", "/v1/watch"): [Call(
        "watch", "Stream changes, a line for each revision", (watches.WatchOptions, ReadOptions),
        {"application/x-ndjson": replies.WatchLine, "text/event-stream": str},
        headers=(*_SEEN, "Last-Event-ID"))],
    ("GET", "/v1/history"): [Call(
        "revision_at", "Find the revision at a time", (watches.TimeOptions,), replies.Revision,
        headers=_SEEN)],
    ("GET", "/v1/history/{key}"): [Call(
        "history", "List a key's changes, newest first", (watches.HistoryOptions,),
        replies.History, headers=_SEEN)],

    ("GET", "/v1/leases"): [Call(
        "list_leases", "List the live leases", (census.PageOptions,), replies.LeasePage,
        headers=_SEEN)],
    ("POST", "/v1/leases"): [Call(
        "grant_lease", "Make a lease", (WriteOptions,), replies.Lease, lease_forms.Grant, _ONCE,
        statuses=_WRITE)],
    ("POST", "/v1/leases/{id}"): [Call(
        "renew_lease", "Renew a lease", (WriteOptions,), replies.Lease,
        headers=_ONCE, statuses=_WRITE, path="/v1/leases/{id}/renew")],
    ("GET", "/v1/leases/{id}"): [Call(
        "get_lease", "Show a lease", (ReadOptions,), replies.Lease, headers=_SEEN)],
    ("DELETE", "/v1/leases/{id}"): [Call(
        "revoke_lease", "End a lease, with its keys and locks", (WriteOptions,),
        replies.EndedLease, headers=_ONCE, statuses=_WRITE)],
    ("GET", "/v1/locks"): [Call(
        "list_locks", "List the locks that are held", (census.PageOptions,), replies.LockPage,
        headers=_SEEN)],
    ("POST", "/v1/locks/{name}"): [Call(
        "acquire_lock", "Take a lock, or wait for it", (WriteOptions,), replies.Granted,
        lease_forms.Acquire, _ONCE, statuses=(409, *_WRITE))],
    ("GET", "/v1/locks/{name}"): [Call(
        "get_lock", "Show who holds a lock and who waits", (ReadOptions,), replies.Claims,
        headers=_SEEN)],
    ("DELETE", "/v1/locks/{name}"): [Call(
        "release_lock", "Release a lock", (tenure_handlers.ReleaseOptions,), replies.Released,
        headers=_ONCE, statuses=_WRITE)],

    ("GET", "/v1/sessions/{place}"): [
        Call("get_session_key", "Read a value, or with `all` its SessionVersions",
             (sessions.GetOptions,), _VALUE, None, _SEEN, (*_SESSION_READ, "KV-Conflicts"),
             path=_SESSION_KEY),
        Call("list_session", "List a session's keys", (sessions.ListOptions,),
             replies.SessionPage, None, _SEEN, _SESSION_READ, path=_SESSION)],
    ("PUT", "/v1/sessions/{place}"): [Call(
        "put_session_key", "Write a value", (sessions.PutOptions,), replies.Copies, _VALUE,
        _SESSION_WRITE, statuses=(504, 507), path=_SESSION_KEY)],
    ("DELETE", "/v1/sessions/{place}"): [
        Call("delete_session_key", "Delete a key", (WriteOptions,), replies.Copies,
             headers=_SESSION_WRITE, statuses=(504,), path=_SESSION_KEY),
        Call("delete_session", "Delete all of a session's keys", (WriteOptions,), replies.Copies,
             headers=_SESSION_WRITE, statuses=(504,), path=_SESSION)],

    ("POST", "/v1/members"): [Call(
        "add_member", "Add a member, or change its address", (WriteOptions,), replies.Members,
        members.NewMember, statuses=(409, 504))],
    ("DELETE", "/v1/members/{id}"): [Call(
        "remove_member", "Remove a member", (WriteOptions,), replies.Members,
        statuses=(409, 504))],
    ("POST", "/v1/tokens"): [Call(
        "create_token", "Make an access token", (WriteOptions,), replies.MadeToken,
        token_forms.NewToken, _ONCE, statuses=_WRITE)],
    ("GET", "/v1/tokens"): [Call(
        "list_tokens", "List the access tokens", (ReadOptions,), replies.Tokens, headers=_SEEN)],
    ("DELETE", "/v1/tokens/{id}"): [Call(
        "revoke_token", "Revoke an access token", (WriteOptions,), replies.Revoked,
        headers=_ONCE, statuses=_WRITE)],
    ("GET", "/v1/backup"): [Call(
        "backup", "Stream a backup file", (ReadOptions,), {"application/octet-stream": None},
        unused=("consistency",), defaults=(("timeout", members.BACKUP_TIMEOUT_S),))],
    ("GET", "/v1/time"): [Call("time", "Read the cluster's clock", (NoOptions,), replies.Time)],
    ("GET", "/v1/status"): [Call(
        "status", "Show the cluster as this node sees it", (NoOptions,), replies.Status)],
    ("GET", "/health"): [Call(
        "health", "Say whether this node can serve", (operating.HealthOptions,), replies.Health,
        defaults=(("timeout", operating.HEALTH_TIMEOUT_S),))],
    ("GET", "/metrics"): [Call(
        "metrics", "Give metrics for Prometheus", (NoOptions,), {"text/plain": str})],
    ("GET", "/openapi.json"): [Call("openapi", "Describe this API", (NoOptions,), {JSON: dict})],
    ("GET", "/"): [Call("dashboard", "Open the dashboard", (), {"text/html": str})],
    ("GET", "/dashboard/{file}"): [Call(
        "dashboard_file", "Fetch one of its files", (), {"text/*": str, "image/svg+xml": str})],
}
# fmt: on

# Bodies that only an option brings.
OTHER_REPLIES = [replies.Entry, replies.SessionVersions, replies.Error]

MEANINGS = {
    "key": "Any bytes, percent-encoded.",
    "name": "The lock's name, percent-encoded.",
    "session": "The session's name, percent-encoded.",
    "prefix": "The keys that begin with this.",
    "start": "The first key of a range.",
    "end": "The key before which a range ends.",
    "timeout": "Seconds to wait at most. A request that writes takes up to 60.",
    "consistency": "`causal` reads this node's own copy, no older than `KV-Token`. For reads only.",
    "revision": "Read as of this revision.",
    "entry": "Give the entry as JSON, in place of the raw value.",
    "ttl": "Seconds until the key expires.",
    "lease": "The id of a lease that the key ends with.",
    "keep_ttl": "Keep the key's present expiry or lease.",
    "lock": "Write only while this lock is held with `fence`.",
    "fence": "The number that came with the lock's grant.",
    "add": "A decimal 64-bit integer.",
    "limit": "How many to give in a page.",
    "cursor": "The last page's cursor.",
    "reverse": "Last key first.",
    "keys_only": "Leave the values out.",
    "count_only": "Give only how many keys there are.",
    "all": "On a delete, allow a range with no bound. On a read, give each concurrent version.",
    "after": "Start after this revision. By default, now.",
    "initial": "First send the entries as they are at the start.",
    "previous": "With each event, send the entry that it replaced.",
    "at": "Unix seconds.",
    "local": "Ask only whether the node has joined its cluster and is not shutting down.",
    "KV-Token": "Covers all that its client has seen. Send the last one back.",
    "Idempotency-Key": "For ten minutes, a repeat changes nothing and gets the first outcome.",
    "Idempotent-Replayed": "Present if this is the stored outcome of an earlier attempt.",
    "KV-Joined": "`true`: leave out, each with its error, the operations that would wait or be "
    "refused, and run the others.",
    "If-Match": 'A revision, such as "7", or *.',
    "If-None-Match": "*, or on a read a revision.",
    "ETag": "The key's revision, in quotes.",
    "Last-Event-ID": "A revision to resume after.",
    "KV-Context": "Names the versions that a read saw. A write with it replaces just those.",
    "KV-Write-Id": "Makes all copies of a session write one write, and needs `KV-Context`. It is "
    "the Unix time in milliseconds, within ten minutes of `KV-Time`; a hyphen; and 8 to 64 random "
    "letters, digits, hyphens or underscores.",
    "KV-Time": "The cluster's Unix time in milliseconds, for a `KV-Write-Id`.",
    "KV-Conflicts": "How many other concurrent versions there are, if any.",
    "Retry-After": "Seconds to wait.",
}
