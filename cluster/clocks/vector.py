"""Vector clocks: for each sender, how many of its messages are counted. A missing slot is 0."""

Vector = dict[int, int]


def covers(vector: Vector, other: Vector) -> bool:
    return all(vector.get(slot, 0) >= count for slot, count in other.items())


def join(vector: Vector, other: Vector) -> Vector:
    """The least vector that covers both."""
    joined = dict(vector)
    for slot, count in other.items():
        if count > joined.get(slot, 0):
            joined[slot] = count
    return joined
