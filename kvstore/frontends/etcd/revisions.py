"""etcd's empty store is at revision 1 and ours at 0, so each revision is one higher on its side."""


def to_etcd(revision: int) -> str:
    """As a string, which is how protobuf's JSON writes a 64-bit integer."""
    return str(revision + 1)


def from_etcd(revision: int) -> int:
    return revision - 1


def named_by(revision: int) -> int | None:
    """Our revision for one in a request, where 0 or less means that none is named."""
    return from_etcd(revision) if revision > 0 else None
