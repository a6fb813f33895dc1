"""The limits on a request. Some are checked at apply, so changing those changes the protocol."""

MIB = 1 << 20

KEY_BYTES_MAX = 4096  # Likewise the name of a lock or a session, and a key in a session.
BOUND_BYTES_MAX = KEY_BYTES_MAX + 1  # Of a range's start or end, which may lie just after a key.
APPEND_SUFFIX_BYTES = 22
APPEND_PREFIX_BYTES_MAX = KEY_BYTES_MAX - APPEND_SUFFIX_BYTES
VALUE_BYTES_MAX = 4 * MIB
JSON_DEPTH_MAX = 128  # Far below where a parser's answer starts to depend on its caller's stack.
BODY_BYTES_MAX = 16 * MIB
OPERATIONS_MAX = 10_000  # Likewise conditions. Nested ones count.
TXN_DEPTH_MAX = 16
IDEMPOTENCY_KEY_BYTES_MAX = 255

PAGE_ENTRIES_DEFAULT = 1000
PAGE_ENTRIES_MAX = 10_000
PAGE_BYTES_MAX = 4 * MIB  # A page ends with the entry that reaches this.
DELIMITER_BYTES_MAX = 64
READ_BYTES_MAX = 32 * MIB  # Of entries read by one request, as they would be in JSON.
DELETED_KEYS_MAX = 1_000_000  # By one request. They are all in memory until the next flush.
DELETED_KEYS_BYTES_MAX = 512 * MIB
# What one request may touch, whether it returns it or skips it. Each is a few seconds' work.
WORK_ROWS_MAX, WORK_BYTES_MAX = 2_000_000, 1024 * MIB

TRANSACTIONS_MAX = 10_000  # Interactive ones that are open at once.
OPEN_BYTES_MAX = 256 * MIB  # Of all their steps and replies; then no more begin.
TRANSACTION_BYTES_MAX = 32 * MIB  # Of one's steps and replies.
TRANSACTION_WRITES_MAX = 100_000
TRANSACTION_RANGES_MAX = 1000  # That it locks.
TRANSACTION_AGE_S, TRANSACTION_AGE_S_MAX = 60, 240  # Well within the time that outcomes are kept.
TRANSACTION_IDLE_S, TRANSACTION_BLOCKING_IDLE_S = 10, 2
WRITER_WAIT_S = 2  # In all, for transactions whose tokens may not write what they have locked.

SESSION_VERSIONS_MAX, SESSION_VERSIONS_BYTES_MAX = 100, 16 * MIB  # Concurrent ones, of one key.
WRITE_ID_S = 600  # How far the time in a session write's id may be from the cluster's, either way.

TTL_S_MAX = 10 * 366 * 86_400
LEASES_MAX = 1_000_000
LOCK_WAITERS_MAX = 10_000  # For one lock.
LOCK_WAIT_S_MAX = 86_400
HOLDER_CHARACTERS_MAX = 1024
CLAIMS_SHOWN_MAX = 2000  # Of one lock's holders and waiters.
WATCHERS_MAX = 100_000  # On one node.

QUEUE_BYTES_MAX = 255  # Of a queue's name, not counting a final "/dead".
TAKE_JOBS_MAX = 100  # Their receipts must fit in a stored outcome.
TAKE_WAIT_S_MAX = 3600
VISIBILITY_S_DEFAULT, VISIBILITY_S_MAX = 30, 86_400
ATTEMPTS_DEFAULT, ATTEMPTS_MAX = 10, 1_000_000

TOKENS_MAX = 10_000
TOKEN_NAME_CHARACTERS_MAX = 200
GRANTS_MAX, GRANTS_BYTES_MAX = 200, 8192  # Of one token; and of all its prefixes.
RATE_MIN, RATE_MAX = 0.01, 1e9  # Of a token's `max_rate`, in operations a second.
UNKNOWN_TOKENS_MAX = 2000  # Requests on one node that wait to learn whether their token is new.

QUOTAS_MAX, QUOTA_PREFIX_BYTES_MAX = 1000, 1024
TOP_SECONDS_MAX, TOP_ROWS_MAX = 60, 100

TARGET_BYTES_MAX = 40 * 1024  # A path and query. Two percent-encoded bounds and a cursor fit.
HEADER_BYTES_MAX = 8190
HEADERS_MAX, HEAD_BYTES_MAX = 128, 64 * 1024
CONNECTIONS_MAX = 120_000  # To one node, if it may open that many files.
REQUESTS_BYTES_MAX, REPLIES_BYTES_MAX = 64 * MIB, 128 * MIB  # Of all in progress on one node.
STALL_S, OVERLOADED_STALL_S = 10, 2  # To send 16 KiB more of a request, or take any of a reply.
IDLE_S = 3600

STREAMS_MAX, CALLS_MAX = 20_000, 120_000  # gRPC calls on one connection, and on one node.
METADATA_BYTES_MAX = 16 * 1024  # Of one call's headers, with 32 more for each.
STREAM_BUFFER_BYTES = MIB  # Of whole messages that wait on one stream, in each direction.
RESETS_MAX, RESETS_PER_S_MAX = 2 * STREAMS_MAX, 10_000  # Of unanswered calls on one connection.

TIMEOUT_S_DEFAULT = 5
WRITE_TIMEOUT_S_MAX = 60
READ_TIMEOUT_S_MAX = 3600

INTEGER_MIN, INTEGER_MAX = -(1 << 63), (1 << 63) - 1
