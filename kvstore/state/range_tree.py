"""An interval tree: items filed under ranges that may nest and overlap.

It is an AVL tree in order of the ranges' bounds, and each node knows the highest end beneath it. So
a change takes logarithmic time, and so does each item that a search finds.
"""

from collections.abc import Hashable, Iterator
from typing import Generic, TypeVar

T = TypeVar("T", bound=Hashable)


class Node(Generic[T]):
    __slots__ = ("end", "height", "items", "left", "reach", "right", "start")

    def __init__(self, start: bytes, end: bytes, item: T) -> None:
        self.start, self.end, self.items = start, end, {item: None}
        self.left: Node[T] | None = None
        self.right: Node[T] | None = None
        self.height, self.reach = 1, end


def search(node: Node[T] | None, start: bytes, end: bytes) -> Iterator[T]:
    """The items under ranges that overlap this one, in order of their ranges."""
    above: list[Node[T]] = []
    while True:
        while node and node.reach > start:
            above.append(node)
            node = node.left
        if not above or above[-1].start >= end:
            return
        node = above.pop()
        if node.end > start:
            yield from node.items
        node = node.right


def add(node: Node[T] | None, start: bytes, end: bytes, item: T) -> Node[T]:
    """Returns the new root."""
    if node is None:
        return Node(start, end, item)
    if (start, end) < (node.start, node.end):
        node.left = add(node.left, start, end, item)
    elif (start, end) > (node.start, node.end):
        node.right = add(node.right, start, end, item)
    else:
        node.items[item] = None
    return _balance(node)


def remove(node: Node[T] | None, start: bytes, end: bytes, item: T) -> Node[T] | None:
    """Returns the new root."""
    assert node
    if (start, end) < (node.start, node.end):
        node.left = remove(node.left, start, end, item)
    elif (start, end) > (node.start, node.end):
        node.right = remove(node.right, start, end, item)
    else:
        del node.items[item]
        if not node.items:
            if not node.right:
                return node.left
            left, (node, right) = node.left, _take_first(node.right)
            node.left, node.right = left, right
    return _balance(node)


def _take_first(node: Node[T]) -> tuple[Node[T], Node[T] | None]:
    """The first node of a tree, and the tree without it."""
    if not node.left:
        return node, node.right
    first, node.left = _take_first(node.left)
    return first, _balance(node)


def _balance(node: Node[T]) -> Node[T]:
    if (lean := _measure(node)) > 1:
        assert node.left
        if _measure(node.left) < 0:
            node.left = _lift_right(node.left)
        return _lift_left(node)
    if lean < -1:
        assert node.right
        if _measure(node.right) > 0:
            node.right = _lift_left(node.right)
        return _lift_right(node)
    return node


def _lift_left(node: Node[T]) -> Node[T]:
    top = node.left
    assert top
    node.left, top.right = top.right, node
    _measure(node)
    _measure(top)
    return top


def _lift_right(node: Node[T]) -> Node[T]:
    top = node.right
    assert top
    node.right, top.left = top.left, node
    _measure(node)
    _measure(top)
    return top


def _measure(node: Node[T]) -> int:
    """Bring a node up to date with its children. Returns how much taller the left one is."""
    left, left_reach = (node.left.height, node.left.reach) if node.left else (0, b"")
    right, right_reach = (node.right.height, node.right.reach) if node.right else (0, b"")
    node.height, node.reach = 1 + max(left, right), max(node.end, left_reach, right_reach)
    return left - right
