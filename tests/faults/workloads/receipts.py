"""Compare what writers were told with the receipts that their writes left in the store."""

from collections import Counter

from tests.faults.history import Violation


def check(writes, receipts):
    """`writes` has each operation by its receipt. `receipts` lists one for each time applied."""
    applied = Counter(receipts)
    for receipt in applied.keys() - writes.keys():
        yield Violation(f"nobody wrote {receipt}")
    for receipt, op in writes.items():
        if op.ok and not applied[receipt]:
            yield Violation("an acknowledged write was lost", [op])
        elif op.failed and applied[receipt]:
            yield Violation("a refused write was applied", [op])
        elif applied[receipt] > 1:
            yield Violation(f"a write was applied {applied[receipt]} times", [op])
