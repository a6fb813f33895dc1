"""All of a running etcd, as the source of a new cluster. Every failure is a `RestoreError`."""

from collections.abc import Callable, Iterator

from kvstore.api.errors import quoted
from kvstore.api.limits import MIB, VALUE_BYTES_MAX
from kvstore.backup.building import RestoreError
from kvstore.backup.copied import CopiedKey, CopiedLease
from kvstore.cli.moving.connection import EtcdConnection, ReplyTooLarge
from kvstore.frontends.etcd.messages import Proto, pb
from kvstore.frontends.etcd.revisions import from_etcd

# etcd counts all the keys that remain for each page, so few large pages are much the quickest.
_PAGE_KEYS_FIRST, _PAGE_KEYS_MAX = 16, 8192
_PAGE_BYTES = 8 * MIB  # What a page aims for.
_FIRST_KEY = _NO_END = b"\0"
_LEASE_IDS = 1 << 64  # etcd's are signed, and ours are not.


class EtcdSource:
    def __init__(self, etcd: EtcdConnection, on_keys: Callable[[int], None]) -> None:
        self._call = etcd.call
        self._on_keys = on_keys
        self._etcd_revision = self._current_revision()
        self._lease_ids = self._list_leases()

    @property
    def revision(self) -> int:
        return from_etcd(self._etcd_revision)

    def read_keys(self) -> Iterator[CopiedKey]:
        for page in self._pages():
            for pair in page.kvs:
                if pair.lease and pair.lease not in self._lease_ids:
                    raise _changed(f"it does not list lease {pair.lease:x}, which a key has")
                revisions = from_etcd(pair.mod_revision), from_etcd(pair.create_revision)
                lease = pair.lease % _LEASE_IDS
                yield CopiedKey(pair.key, pair.value, *revisions, pair.version, lease)
            self._on_keys(len(page.kvs))

    def read_leases(self) -> Iterator[CopiedLease]:
        for lease_id in sorted(self._lease_ids):
            request = pb.LeaseTimeToLiveRequest(ID=lease_id)
            lease = self._call("Lease/LeaseTimeToLive", request, pb.LeaseTimeToLiveResponse)
            if lease.grantedTTL <= 0:
                raise _changed(f"lease {lease_id:x} ended")
            yield CopiedLease(
                lease_id % _LEASE_IDS, 1000 * lease.grantedTTL, 1000 * max(lease.TTL, 0)
            )

    def check_unchanged(self) -> None:
        self._check_revision(self._current_revision())
        if self._list_leases() != self._lease_ids:  # That alone does not change the revision.
            raise _changed("a lease began or ended")

    def _pages(self) -> Iterator[Proto]:
        start, limit = _FIRST_KEY, _PAGE_KEYS_FIRST
        while True:
            rest = {"key": start, "range_end": _NO_END}
            try:
                page = self._range(**rest, limit=limit)
            except ReplyTooLarge:
                if limit == 1:
                    limit_text = f"the limit is {VALUE_BYTES_MAX:,} bytes"
                    name = quoted(self._range(**rest, limit=1, keys_only=True).kvs[0].key)
                    raise RestoreError(f"the value of {name} is too large; {limit_text}") from None
                limit = max(limit // 16, 1)
                continue
            self._check_revision(page.header.revision)
            yield page
            if not (page.more and page.kvs):
                return
            start = page.kvs[-1].key + b"\0"
            limit = max(1, min(limit * _PAGE_BYTES // page.ByteSize(), 2 * limit, _PAGE_KEYS_MAX))

    def _check_revision(self, revision: int) -> None:
        if revision != self._etcd_revision:
            raise _changed(f"its revision went from {self._etcd_revision} to {revision}")

    def _current_revision(self) -> int:
        return int(self._range(key=_FIRST_KEY, count_only=True).header.revision)

    def _list_leases(self) -> set[int]:
        listed = self._call("Lease/LeaseLeases", pb.Empty(), pb.LeaseLeasesResponse)
        return {lease.ID for lease in listed.leases}

    def _range(self, **fields: object) -> Proto:
        return self._call("KV/Range", pb.RangeRequest(**fields), pb.RangeResponse)


def _changed(how: str) -> RestoreError:
    return RestoreError(f"etcd changed during the copy: {how}. Stop its writers, and try again")
