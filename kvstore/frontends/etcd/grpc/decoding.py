"""Decode a request in bounded memory.

Two bytes on the wire can become a message of a hundred. So the parts of a large transaction are
counted before it is decoded, and no other request that has a list may be large.
"""

from collections.abc import Iterator
from typing import Any

from google.protobuf.message import DecodeError

from kvstore.api import limits
from kvstore.frontends.etcd.errors import EtcdError, too_deep, too_large, too_many_operations
from kvstore.frontends.etcd.messages import Proto, pb
from kvstore.net.http2.grpc import Code

_UNCOUNTED_BYTES_MAX = 128 * 1024
_FIELDS_MAX = 4 * limits.OPERATIONS_MAX  # A compare is one, and an operation is two.
_SUCCESS, _FAILURE, _REQUEST_TXN = 2, 3, 4  # Field numbers.
_VARINT, _SIZED = 0, 2  # Wire types.
_FIXED_BYTES = {1: 8, 5: 4}  # By wire type.


def decode(data: bytes, kind: Any) -> Proto:
    try:
        if len(data) > _UNCOUNTED_BYTES_MAX:
            if kind is pb.TxnRequest:
                _Counter().count_txn(memoryview(data), depth=0)
            elif kind is pb.WatchRequest:
                raise too_large()
        return kind.FromString(data)
    except DecodeError:
        text = f"grpc: error unmarshalling request: it is not a {kind.DESCRIPTOR.name}"
        raise EtcdError(text, Code.INTERNAL) from None


class _Counter:
    _fields = 0

    def count_txn(self, txn: memoryview, depth: int) -> None:
        if depth == limits.TXN_DEPTH_MAX:
            raise too_deep()
        for number, operation in self._sized_fields(txn):
            if number in (_SUCCESS, _FAILURE):
                for kind, inner in self._sized_fields(operation):
                    if kind == _REQUEST_TXN:
                        self.count_txn(inner, depth + 1)

    def _sized_fields(self, data: memoryview) -> Iterator[tuple[int, memoryview]]:
        at = 0
        while at < len(data):
            self._fields += 1
            if self._fields > _FIELDS_MAX:
                raise too_many_operations()
            tag, at = _varint(data, at)
            if (wire_type := tag & 7) == _SIZED:
                size, at = _varint(data, at)
                yield tag >> 3, data[at : at + size]
                at += size
            elif wire_type == _VARINT:
                _, at = _varint(data, at)
            elif wire_type in _FIXED_BYTES:
                at += _FIXED_BYTES[wire_type]
            else:
                raise DecodeError


def _varint(data: memoryview, start: int) -> tuple[int, int]:
    """The number, and where it ends."""
    value = 0
    for index, byte in enumerate(data[start : start + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, start + index + 1
    raise DecodeError
