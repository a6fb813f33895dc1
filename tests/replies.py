"""Outcomes as a status and a JSON body, which is how most tests read them.

The stored form of release 0.2.0 covers every kind of result, so it gives the body. A retry that
crosses an upgrade gets that form in place of the REST front end's, so each outcome that a test
reads also checks that the two agree.
"""

from typing import NamedTuple

import orjson
from msgspec.structs import replace

from kvstore.frontends.rest.encoding import to_json
from kvstore.state import legacy_outcomes, results

# The front end makes these into replies together with more than the outcome holds.
_PARTS = (
    results.Got, results.Listed, results.Counted, results.Scanned, results.Appended,
    results.TokenCreated, results.TokenRevoked, results.Claimed,
)  # fmt: skip


class Reply(NamedTuple):
    status: int
    revision: int
    body: bytes
    replayed: bool
    result: object

    @classmethod
    def of(cls, outcome: results.Outcome):
        if isinstance(outcome.result, results.Taken):  # Release 0.2.0 has no form for it.
            return cls(200, outcome.revision, b"", outcome.replayed, outcome.result)
        listed = replace(outcome, result=_with_scans_as_lists(outcome.result))
        status, body = legacy_outcomes.encode(listed)
        # A list of transactions is never retried, and has gained fields.
        if not isinstance(outcome.result, (*_PARTS, results.TransactionList)):
            assert orjson.loads(to_json(listed)) == orjson.loads(body)
        return cls(status, outcome.revision, body, outcome.replayed, outcome.result)


def _with_scans_as_lists(result):
    """Only the etcd front end shows a scan."""
    if isinstance(result, results.Scanned):
        return results.Listed(result.records, result.more, keys_only=False)
    if isinstance(result, results.Branch | results.StepDone | results.Committed):
        return replace(result, results=list(map(_with_scans_as_lists, result.results)))
    return result
