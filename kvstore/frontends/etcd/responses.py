"""Write the responses to puts, deletes and transactions, from the results of `operations`."""

from typing import Any

from kvstore.frontends.etcd import ranges
from kvstore.frontends.etcd.messages import Proto
from kvstore.frontends.etcd.pairs import add_pairs, fill_pair
from kvstore.frontends.etcd.revisions import to_etcd
from kvstore.state.results import Branch, Done, Got
from kvstore.state.steps import Steps


def put(response: Proto, request: Proto, result: Any) -> None:
    if request.prev_kv and (before := result.results[0].records):
        fill_pair(response.prev_kv, before[0])


def delete(response: Proto, request: Proto, result: Any) -> Steps[None]:
    if request.prev_kv:
        before, result = result.results
        yield from add_pairs(response.prev_kvs, before.records)
    response.deleted = result.count


class TxnWriter:
    """Each response in a transaction has the revision that the store had just after it."""

    def __init__(self, revision: int) -> None:
        self._revision = to_etcd(revision)
        # The headers so far, until the first change shows that they came a revision earlier.
        self._unchanged: list[Proto] | None = []

    def txn(self, response: Proto, request: Proto, branch: Branch) -> Steps[None]:
        response.succeeded = succeeded = not branch.failed
        add = response.responses.add
        result: Any
        for index, result in enumerate(branch.results):
            if type(result) is Done:  # Only a put has so little to tell.
                self._set_header(add().response_put, changes=True)
            elif type(result) is Got:
                ranges.answer_get(inner := add().response_range, result.record)
                self._set_header(inner, changes=False)
            else:
                taken = request.success if succeeded else request.failure
                yield from self._operation(add(), taken[index], result)
            if index % 64 == 63:
                yield 64

    def _operation(self, response: Proto, request: Proto, result: Any) -> Steps[None]:
        match request.WhichOneof("kind"):
            case "request_range":
                inner = response.response_range
                yield from ranges.answer(inner, request.request_range, result)
                self._set_header(inner, changes=False)
            case "request_put":
                put(inner := response.response_put, request.request_put, result)
                self._set_header(inner, changes=True)
            case "request_delete_range":
                inner = response.response_delete_range
                yield from delete(inner, request.request_delete_range, result)
                self._set_header(inner, changes=inner.deleted > 0)
            case _:
                (inner := response.response_txn).header.SetInParent()  # etcd leaves it empty.
                yield from self.txn(inner, request.request_txn, result)

    def _set_header(self, response: Proto, changes: bool) -> None:
        (header := response.header).revision = self._revision
        if self._unchanged is None:
            return
        if changes:
            for earlier in self._unchanged:
                earlier.revision = self._revision - 1
            self._unchanged = None
        else:
            self._unchanged.append(header)
