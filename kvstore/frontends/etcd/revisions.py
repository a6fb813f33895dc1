"""etcd's empty store is at revision 1 and ours at 0, so each revision is one higher on its side.

Only this module applies that offset. Everywhere else, a revision in a variable is ours.
"""

from kvstore.api.operations import Relation


def to_etcd(revision: int) -> int:
    return revision + 1


def from_etcd(revision: int) -> int:
    return revision - 1


def named_by(revision: int) -> int | None:
    """Our revision for one in a request, where 0 or less means that none is named."""
    return from_etcd(revision) if revision > 0 else None


def compared_with(operand: int, relation: Relation) -> int:
    """Our operand for a comparison of a key's revision with etcd's `operand`.

    A missing key's revision is 0 on both sides, so it has no offset. That leaves no number of ours
    for etcd's 1, which is above a missing key's revision and below that of every key that exists.
    """
    if operand <= 0:
        return operand
    if operand > 1:
        return from_etcd(operand)
    if relation is Relation.GREATER:
        return 0  # True of the keys that exist.
    if relation is Relation.LESS:
        return 1  # True of a missing key.
    return -1  # Equal to no key's revision.
