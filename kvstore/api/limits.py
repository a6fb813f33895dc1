"""The limits on a request. Some are checked at apply, so changing those changes the protocol.

docs/reference/limits.md is made from the headings and the `#:` comments in this file.
"""

MIB = 1 << 20
INTEGER_MIN, INTEGER_MAX = -(1 << 63), (1 << 63) - 1

# Keys and values

#: A key, the name of a lock or a session, or a key in a session.
KEY_BYTES_MAX = 4096
#: A range's `start` or `end`, which may lie just after the longest key.
BOUND_BYTES_MAX = KEY_BYTES_MAX + 1
APPEND_SUFFIX_BYTES = 22
#: The prefix of an `append`.
APPEND_PREFIX_BYTES_MAX = KEY_BYTES_MAX - APPEND_SUFFIX_BYTES
#: The value of a key or a job.
VALUE_BYTES_MAX = 4 * MIB
#: The levels of nesting in a JSON value.
JSON_DEPTH_MAX = 128  # Far below where a parser's answer starts to depend on its caller's stack.
#: A `ttl`, or a job's `delay`.
TTL_S_MAX = 10 * 366 * 86_400

# One request

#: The body. Likewise a gRPC message, both before and after gzip, which is the only compression.
BODY_BYTES_MAX = 16 * MIB
#: The path and the query together.
TARGET_BYTES_MAX = 40 * 1024  # Two percent-encoded bounds and a cursor fit.
#: The number of headers.
HEADERS_MAX = 128
#: One header.
HEADER_BYTES_MAX = 8190
#: All the headers together.
HEAD_BYTES_MAX = 64 * 1024
#: An `Idempotency-Key`.
IDEMPOTENCY_KEY_BYTES_MAX = 255
#: The number of operations, and likewise of conditions. Nested ones count.
OPERATIONS_MAX = 10_000
#: The levels of nested `txn` operations.
TXN_DEPTH_MAX = 16
#: The entries that it reads, as they would be in JSON.
READ_BYTES_MAX = 32 * MIB
#: The number of keys that it deletes.
DELETED_KEYS_MAX = 1_000_000  # They are all in memory until the next flush.
#: The keys that it deletes, without their values.
DELETED_KEYS_BYTES_MAX = 512 * MIB
#: The work of a transaction or a batch, in keys and versions. Those that it skips count too: its
#: own deletes, and changes after a revision that it reads. Counting a range costs at most 260, plus
#: the changes since its revision. Comparing JSON values that differ costs one for each 16 bytes.
#: A lone list, count or get has no such limit.
WORK_ROWS_MAX = 2_000_000  # This and the next are each a few seconds' work.
#: The size of those keys and versions.
WORK_BYTES_MAX = 1024 * MIB
#: The `timeout` of a request that gives none.
TIMEOUT_S_DEFAULT = 5
#: The `timeout` of a write.
WRITE_TIMEOUT_S_MAX = 60
#: The `timeout` of a read.
READ_TIMEOUT_S_MAX = 3600

# Lists

#: The entries in a page, if the request gives no `limit`.
PAGE_ENTRIES_DEFAULT = 1000
#: The entries in a page.
PAGE_ENTRIES_MAX = 10_000
#: A page ends with the entry that reaches this size.
PAGE_BYTES_MAX = 4 * MIB
#: The keys that one page of a search by name looks at.
SEARCH_KEYS_MAX = 50_000
#: A `delimiter`.
DELIMITER_BYTES_MAX = 64

# Interactive transactions

#: The transactions that are open at once.
TRANSACTIONS_MAX = 10_000
#: The steps and replies of all open transactions. Past this, no more begin.
OPEN_BYTES_MAX = 256 * MIB
#: The steps and replies of one transaction.
TRANSACTION_BYTES_MAX = 32 * MIB
#: The writes of one transaction.
TRANSACTION_WRITES_MAX = 100_000
#: The ranges that one transaction locks.
TRANSACTION_RANGES_MAX = 1000
#: The age of a transaction that gives no `timeout`.
TRANSACTION_AGE_S = 60
#: A transaction's `timeout`.
TRANSACTION_AGE_S_MAX = 240  # Well within the time that outcomes are kept.
#: The pause between the steps of a transaction that gives no `idle_timeout`.
TRANSACTION_IDLE_S = 10
#: That pause, while another request waits for the transaction's locks.
TRANSACTION_BLOCKING_IDLE_S = 2
#: A writer's whole wait for transactions whose access tokens may not write what they have locked.
WRITER_WAIT_S = 2

# Leases, locks and watches

#: The leases in a cluster.
LEASES_MAX = 1_000_000
#: The waiters for one lock.
LOCK_WAITERS_MAX = 10_000
#: The `wait` for a lock.
LOCK_WAIT_S_MAX = 86_400
#: The characters in a lock's `holder`.
HOLDER_CHARACTERS_MAX = 1024
#: The holders and waiters that are shown for one lock.
CLAIMS_SHOWN_MAX = 2000
#: Those that a list of locks gives for each lock.
CLAIMS_LISTED_MAX = 50
#: The watches on one node.
WATCHERS_MAX = 100_000

# Queues

#: A queue's name, not counting a final `/dead`.
QUEUE_BYTES_MAX = 255
#: The jobs in one take.
TAKE_JOBS_MAX = 100  # Their receipts must fit in a stored outcome.
#: The `wait` for a job.
TAKE_WAIT_S_MAX = 3600
#: The `visibility` of a take that gives none.
VISIBILITY_S_DEFAULT = 30
#: A job's `visibility`.
VISIBILITY_S_MAX = 86_400
#: The attempts at a job that has no `max_attempts`.
ATTEMPTS_DEFAULT = 10
#: A job's `max_attempts`.
ATTEMPTS_MAX = 1_000_000

# Sessions

#: The concurrent versions of one key.
SESSION_VERSIONS_MAX = 100
#: The size of those versions.
SESSION_VERSIONS_BYTES_MAX = 16 * MIB
#: How far the time in a write's id may be from the cluster's, either way.
WRITE_ID_S = 600

# Access tokens and quotas

#: The access tokens in a cluster.
TOKENS_MAX = 10_000
#: The characters in an access token's name.
TOKEN_NAME_CHARACTERS_MAX = 200
#: The grants of one access token.
GRANTS_MAX = 200
#: The prefixes of those grants together.
GRANTS_BYTES_MAX = 8192
#: The lowest `max_rate`, in operations a second.
RATE_MIN = 0.01
#: The highest `max_rate`.
RATE_MAX = 1e9
#: The quotas in a cluster.
QUOTAS_MAX = 1000
#: A quota's prefix.
QUOTA_PREFIX_BYTES_MAX = 1024
#: The seconds that `top` looks back.
TOP_SECONDS_MAX = 60
#: The rows in each of its tables.
TOP_ROWS_MAX = 100

# One node

#: The seconds of its traffic that it remembers, for `/v1/activity`.
ACTIVITY_SECONDS_MAX = 300
#: The events in the cluster that it remembers.
ACTIVITY_EVENTS_MAX = 50
#: Connections, if the node may open that many files. The next gets 429, which a gRPC client reports
#: as a failure to connect.
CONNECTIONS_MAX = 120_000
#: The requests in memory. Past this, those over 16 KiB get 429, or `UNAVAILABLE` in gRPC.
REQUESTS_BYTES_MAX = 64 * MIB
#: The unsent replies in memory. Past this, those over 16 KiB become a 429, or a 504 for a POST. In
#: gRPC, a call other than `Range` then ends with `RESOURCE_EXHAUSTED`, and has taken effect.
REPLIES_BYTES_MAX = 128 * MIB
#: The requests that wait for the node to learn whether their access token is new. More get 429.
UNKNOWN_TOKENS_MAX = 2000
#: The time that a client has to send the next 16 KiB of a request, or to take any of a reply.
STALL_S = 10
#: That time, while the node is refusing other requests.
OVERLOADED_STALL_S = 2
#: The time between two requests on a connection.
IDLE_S = 3600

# Limits of gRPC

#: The calls in progress on one connection. A cancelled call counts until its work ends.
STREAMS_MAX = 20_000
#: The calls in progress on one node. The next is refused before it starts.
CALLS_MAX = 120_000
#: One call's headers, with 32 bytes more for each. Past this, the connection is closed.
METADATA_BYTES_MAX = 16 * 1024
#: The whole messages that wait on one stream, in each direction. Past this, the sender waits. A
#: stream that is not read is reset only when its memory is needed. While the node's memory is full,
#: a connection that holds this much gets `UNAVAILABLE` for its new calls, however small they are.
STREAM_BUFFER_BYTES = MIB
#: The calls on one connection that are cancelled before any reply, in one burst. Past this, the
#: connection is closed.
RESETS_MAX = 2 * STREAMS_MAX
#: Such calls in each second after the burst.
RESETS_PER_S_MAX = 10_000
